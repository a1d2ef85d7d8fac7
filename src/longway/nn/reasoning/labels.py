"""The distribution over labels that a `Reasoner` returns."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from longway.errors import LimitError
from longway.knowledge.variables import Variable
from longway.nn.reasoning import codec
from longway.nn.reasoning.circuit import with_gumbel
from longway.nn.reasoning.codec import Tensors
from longway.nn.reasoning.concepts import ConceptDistribution, mixed, split_log_probabilities

if TYPE_CHECKING:
    from longway.nn.reasoning.reasoner import Reasoner, TaskCircuit

_MODE_EDGES = 2_000_000
_CHUNK_CELLS = 2**24


class LabelDistribution:
    """p(y|x) for one batch of concepts, which may be a mixture.

    Labels are passed and returned by name, with the shape `(*batch, *array_shape)`. They hold the
    values of an integer domain and the positions of a named one. A label that is left out, or whose
    `mask` is false in a row, is summed over. Impossible is `-inf`: there is no epsilon.
    """

    def __init__(self, reasoner: Reasoner, logits: Tensors, given: Tensors) -> None:
        self._reasoner = reasoner
        self._concepts = ConceptDistribution.of(reasoner.knowledge, logits)
        self.batch_shape = self._concepts.batch_shape
        self._rows = math.prod(self.batch_shape)
        self._logits = self._concepts.flat()
        self._given = [
            codec.positions(variable, given[name], self.batch_shape, self._logits)
            for name, variable in reasoner.given.items()
        ]

    def _evidence(self, labels: Tensors | None, mask: Tensors | None) -> Tensor:
        """The position of each given and label slot, with -1 where it is unknown."""
        labels, mask, like = labels or {}, mask or {}, self._logits
        codec.check_names([*labels, *mask], self._reasoner.labels, "label")
        found = self._given + [
            codec.positions(v, labels[name], self.batch_shape, like, mask.get(name))
            if name in labels
            else like.new_full((self._rows, len(v.slots)), -1, dtype=torch.long)
            for name, v in self._reasoner.labels.items()
        ]
        found = found or [like.new_zeros(self._rows, 0, dtype=torch.long)]
        return self._concepts.repeat(found[0] if len(found) == 1 else torch.cat(found, 1))

    def _potentials(self, logits: Tensor, evidence: Tensor, *, partial: bool = False) -> Tensor:
        """With `partial`, the position just past a label's values stands for 'unknown'."""
        reasoner = self._reasoner
        columns = split_log_probabilities(reasoner.runs, logits)
        unknown = []
        start = 0
        for variable in (*reasoner.given.values(), *reasoner.labels.values()):
            found = evidence[:, start : start + len(variable.slots)]
            columns.append(codec.indicator(variable, found, logits))
            if partial and variable.role == "label":
                unknown.append((found == len(variable.domain)).to(logits).log())
            start += len(variable.slots)
        return torch.cat(columns + unknown, 1)

    def potentials(self, labels: Tensors | None = None, mask: Tensors | None = None) -> Tensor:
        """What a circuit of the reasoner takes: `(rows, columns)`, for each component in turn."""
        return self._potentials(self._logits, self._evidence(labels, mask))

    def _total(self, circuit: TaskCircuit, evidence: Tensor, *, partial: bool = False) -> Tensor:
        def plain(logits: Tensor) -> Tensor:
            total: Tensor = circuit(self._potentials(logits, evidence, partial=partial))
            return total

        total = self._concepts.mix(circuit.fused(self._logits, evidence, plain))
        return total if len(self.batch_shape) == 1 else total.reshape(self.batch_shape)

    def log_prob(self, labels: Tensors | None = None, *, mask: Tensors | None = None) -> Tensor:
        """log p(labels|x), with the shape `batch_shape`."""
        total = self._total(self._reasoner.likelihood, self._evidence(labels, mask))
        if self._reasoner.renormalise:
            valid = self._total(self._reasoner.likelihood, self._evidence(None, None))
            total = total - valid.masked_fill(valid == -math.inf, 0)
        return total

    def log_satisfied(
        self, labels: Tensors | None = None, *, mask: Tensors | None = None
    ) -> Tensor:
        """log P(the concepts admit `labels`): minus the semantic loss. There is no 1 / Z(c).

        With no argument, it is the probability that the concepts admit any label.
        """
        reasoner, evidence = self._reasoner, self._evidence(labels, mask)
        if reasoner.deterministic or not (mask or len(labels or {}) < len(reasoner.labels)):
            return self._total(reasoner.models, evidence)
        observed = reasoner.knowledge.slots[len(reasoner.knowledge.concept_slots) :]
        ends = evidence.new_tensor([len(slot.domain) for slot in observed])
        evidence = torch.where(evidence < 0, ends, evidence + (evidence == ends))
        return self._total(reasoner.partial, evidence, partial=True)

    def log_marginals(
        self, labels: Tensors | None = None, *, mask: Tensors | None = None
    ) -> dict[str, Tensor]:
        """log p(variable | x, labels) for every concept and label, given valid concepts.

        Each has the shape `(*batch, *array_shape, n_values)`, booleans too.
        """
        columns, total = self._reasoner.likelihood.log_marginals(self.potentials(labels, mask))
        columns, total = self._concepts.mix(columns), self._concepts.mix(total)
        columns = columns - total.masked_fill(total == -math.inf, 0)[:, None]
        starts = self._reasoner.starts
        return {
            v.name: columns[:, starts[v.slots.start] : starts[v.slots.stop]].reshape(
                (*self.batch_shape, *v.shape, len(v.domain))
            )
            for v in self._variables()
        }

    def posterior(
        self, labels: Tensors | None = None, *, mask: Tensors | None = None
    ) -> dict[str, Tensor]:
        """Each concept's marginals given `labels`, in the shape of its logits.

        A boolean's is the probability of true. Where the labels are impossible, all are 0.
        """
        marginals = self.log_marginals(labels, mask=mask)
        return {
            name: (marginals[name][..., 1] if v.domain.kind == "bool" else marginals[name]).exp()
            for name, v in self._reasoner.concepts.items()
        }

    def best(self) -> dict[str, Tensor]:
        """The most likely valid concepts, and a label that they admit, in one dict.

        Of a mixture, it gives the most likely pair of a component and its concepts.
        """
        potentials = self.potentials()
        paths = self._reasoner.models.path(potentials)
        if self._concepts.log_weights is not None:
            columns = paths + paths.new_tensor(self._reasoner.starts[:-1])
            paths = self._of_best_component(paths, potentials.gather(1, columns).sum(1))
        return self._by_name(paths, self._variables())

    def sample(self, *, generator: torch.Generator | None = None) -> dict[str, Tensor]:
        """Concepts and labels drawn for each row, given that the concepts are valid."""
        circuit, potentials = self._reasoner.likelihood, self.potentials().detach()
        paths = circuit.path(potentials, sample=True, generator=generator)
        if self._concepts.log_weights is not None:
            paths = self._of_best_component(paths, with_gumbel(circuit(potentials), generator))
        return self._by_name(paths, self._variables())

    def _of_best_component(self, paths: Tensor, scores: Tensor) -> Tensor:
        """For each row, the path of the component whose score plus log weight is highest."""
        weights = self._concepts.log_weights
        assert weights is not None
        best = (scores.reshape(weights.shape) + weights).argmax(0)
        return paths[best * self._rows + torch.arange(self._rows, device=best.device)]

    @property
    def mode(self) -> dict[str, Tensor]:
        """The most likely labels, jointly and exactly. With too many to compare, use `best`."""
        reasoner = self._reasoner
        if not reasoner.labels:
            return {}
        widest, choices = reasoner.label_choices
        edges = sum(reasoner.likelihood.sizes)
        if choices.count > max(1, _MODE_EDGES // edges):
            raise LimitError(
                "there are too many combinations of labels to find the most likely one exactly. "
                "best() gives the label of the most likely concepts."
            )
        options = torch.full((choices.count, len(reasoner.knowledge.slots)), -1)
        options[:, list(choices.variables)] = torch.from_numpy(choices.rows()).long()
        options = options.to(self._logits.device)
        winner = torch.cat([scores.argmax(1) for scores in self._joint_scores(options, widest)])
        size = len(reasoner.knowledge.slots[widest].domain)
        found = options[winner // size]
        found[:, widest] = winner % size
        return self._by_name(found, reasoner.labels.values())

    def _joint_scores(self, options: Tensor, slot: int) -> Iterator[Tensor]:
        """log p(each option, each value of `slot`): `(rows, options * values)`, in chunks."""
        reasoner, weights = self._reasoner, self._concepts.log_weights
        labels = [
            codec.indicator(v, options[:, v.slots.start : v.slots.stop], self._logits)
            for v in reasoner.labels.values()
        ]
        tails = torch.cat(labels, 1)
        heads = self.potentials().detach()[:, : -tails.shape[1]]
        heads = heads.unflatten(0, (len(self._concepts.components), self._rows))
        start, stop = reasoner.starts[slot : slot + 2]
        size = 1 + _CHUNK_CELLS // (sum(reasoner.likelihood.sizes) * len(tails) * len(heads))
        for first in range(0, max(1, self._rows), size):
            head = heads[:, first : first + size].flatten(0, 1)
            both = [head.repeat_interleave(len(tails), 0), tails.repeat(len(head), 1)]
            scores = reasoner.likelihood.log_marginals(torch.cat(both, 1))[0][:, start:stop]
            scores = scores.reshape(len(head), len(tails) * (stop - start))
            yield scores if weights is None else mixed(scores, weights[:, first : first + size])

    def _variables(self) -> list[Variable]:
        return [*self._reasoner.concepts.values(), *self._reasoner.labels.values()]

    def _by_name(self, found: Tensor, variables: Iterable[Variable]) -> dict[str, Tensor]:
        return {
            v.name: codec.values_at(v, found[:, v.slots.start : v.slots.stop], self.batch_shape)
            for v in variables
        }
