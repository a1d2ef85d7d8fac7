"""The distribution over labels that a `Reasoner` returns."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from longway.errors import LimitError
from longway.knowledge.variables import Variable
from longway.nn.reasoning import codec
from longway.nn.reasoning.codec import Tensors

if TYPE_CHECKING:
    from longway.nn.reasoning.reasoner import Reasoner, TaskCircuit

_MODE_EDGES = 2_000_000
_CHUNK_CELLS = 2**24


class LabelDistribution:
    """Labels given one batch of logits.

    Labels are passed and returned by name, with the shape `(*batch, *array_shape)`. They hold the
    values of an integer domain and the positions of a named one. A label that is left out, or whose
    `mask` is false in a row, is summed over. Impossible is `-inf`: there is no epsilon.
    """

    def __init__(self, reasoner: Reasoner, logits: Tensors, given: Tensors) -> None:
        self._reasoner = reasoner
        self.batch_shape = codec.batch_shape(reasoner.concepts, logits)
        self._rows = math.prod(self.batch_shape)
        parts = [
            logits[name].reshape(self._rows, math.prod(codec.logit_shape(variable)))
            for name, variable in reasoner.concepts.items()
        ]
        flat = torch.cat(parts, 1)
        self._logits = flat.to(torch.promote_types(flat.dtype, torch.float32))
        self._given = [
            codec.positions(variable, given[name], self.batch_shape, flat)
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
        if len(found) == 1:
            return found[0]
        return torch.cat(found or [like.new_zeros(self._rows, 0, dtype=torch.long)], 1)

    def _potentials(self, logits: Tensor, evidence: Tensor, *, partial: bool = False) -> Tensor:
        """With `partial`, the position just past a label's values stands for 'unknown'."""
        reasoner, columns, unknown = self._reasoner, [], []
        shapes = [(n, *codec.logit_shape(v)[len(v.shape) :]) for v, n in reasoner.runs]
        pieces = logits.split([math.prod(shape) for shape in shapes], 1)
        for (variable, _), piece, shape in zip(reasoner.runs, pieces, shapes, strict=True):
            columns.append(codec.log_probabilities(variable, piece.unflatten(1, shape)).flatten(1))
        start = 0
        for variable in (*reasoner.given.values(), *reasoner.labels.values()):
            found = evidence[:, start : start + len(variable.slots)]
            columns.append(codec.indicator(variable, found, logits))
            if partial and variable.role == "label":
                unknown.append((found == len(variable.domain)).to(logits).log())
            start += len(variable.slots)
        return torch.cat(columns + unknown, 1)

    def potentials(self, labels: Tensors | None = None, mask: Tensors | None = None) -> Tensor:
        """What a circuit of the reasoner takes: `(rows, columns)`."""
        return self._potentials(self._logits, self._evidence(labels, mask))

    def _total(self, circuit: TaskCircuit, evidence: Tensor, *, partial: bool = False) -> Tensor:
        def plain(logits: Tensor) -> Tensor:
            total: Tensor = circuit(self._potentials(logits, evidence, partial=partial))
            return total

        total = circuit.fused(self._logits, evidence, plain)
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
        """The most likely valid concepts, and a label that they admit, in one dict."""
        return self._by_name(self._reasoner.models.path(self.potentials()), self._variables())

    def sample(self, *, generator: torch.Generator | None = None) -> dict[str, Tensor]:
        """Concepts and labels drawn for each row, given that the concepts are valid."""
        drawn = self._reasoner.likelihood.path(self.potentials(), sample=True, generator=generator)
        return self._by_name(drawn, self._variables())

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
        first = reasoner.knowledge.label_slots[0]
        options = torch.full((choices.count, len(reasoner.knowledge.slots)), -1)
        options[:, list(choices.variables)] = torch.from_numpy(choices.rows()).long()
        options = options.to(self._logits.device)
        evidence = options[:, first:].split([len(v.slots) for v in reasoner.labels.values()], 1)
        pairs = zip(reasoner.labels.values(), evidence, strict=True)
        tails = torch.cat([codec.indicator(v, e, self._logits) for v, e in pairs], 1)
        start, stop = reasoner.starts[widest : widest + 2]
        winners = []
        heads = self.potentials().detach()[:, : reasoner.starts[first]]
        for head in heads.split(1 + _CHUNK_CELLS // (edges * len(tails))):
            both = [head.repeat_interleave(len(tails), 0), tails.repeat(len(head), 1)]
            scores = reasoner.likelihood.log_marginals(torch.cat(both, 1))[0][:, start:stop]
            winners.append(scores.reshape(len(head), len(tails) * (stop - start)).argmax(1))
        winner = torch.cat(winners)
        found = options[winner // (stop - start)]
        found[:, widest] = winner % (stop - start)
        return self._by_name(found, reasoner.labels.values())

    def _variables(self) -> list[Variable]:
        return [*self._reasoner.concepts.values(), *self._reasoner.labels.values()]

    def _by_name(self, found: Tensor, variables: Iterable[Variable]) -> dict[str, Tensor]:
        return {
            v.name: codec.values_at(v, found[:, v.slots.start : v.slots.stop], self.batch_shape)
            for v in variables
        }
