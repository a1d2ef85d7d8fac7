"""The distribution over labels that a `Reasoner` returns."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from longway.errors import LimitError
from longway.knowledge.variables import Variable
from longway.nn import codec
from longway.nn.codec import Tensors

if TYPE_CHECKING:
    from longway.nn.reasoner import Reasoner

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
        self._fixed = [
            codec.log_probabilities(v, logits[name]).reshape(
                self._rows, len(v.slots) * len(v.domain)
            )
            for name, v in reasoner.concepts.items()
        ]
        self._like = self._fixed[0]
        for name, variable in reasoner.given.items():
            found = codec.positions(variable, given[name], self.batch_shape, self._like)
            self._fixed.append(codec.indicator(variable, found, self._like))

    def _evidence(self, labels: Tensors | None, mask: Tensors | None) -> list[Tensor]:
        """The positions of each label, with -1 where it is unknown."""
        labels, mask = labels or {}, mask or {}
        codec.check_names([*labels, *mask], self._reasoner.labels, "label")
        return [
            codec.positions(v, labels[name], self.batch_shape, self._like, mask.get(name))
            if name in labels
            else self._like.new_full((self._rows, len(v.slots)), -1, dtype=torch.long)
            for name, v in self._reasoner.labels.items()
        ]

    def _potentials(self, evidence: list[Tensor]) -> Tensor:
        pairs = zip(self._reasoner.labels.values(), evidence, strict=True)
        return torch.cat([*self._fixed, *(codec.indicator(v, e, self._like) for v, e in pairs)], 1)

    def potentials(self, labels: Tensors | None = None, mask: Tensors | None = None) -> Tensor:
        """What a circuit of the reasoner takes: `(rows, columns)`."""
        return self._potentials(self._evidence(labels, mask))

    def log_prob(self, labels: Tensors | None = None, *, mask: Tensors | None = None) -> Tensor:
        """log p(labels|x), with the shape `batch_shape`."""
        total: Tensor = self._reasoner.likelihood(self.potentials(labels, mask))
        if self._reasoner.renormalise:
            valid = self._reasoner.likelihood(self.potentials())
            total = total - valid.masked_fill(valid == -math.inf, 0)
        return total.reshape(self.batch_shape)

    def log_satisfied(
        self, labels: Tensors | None = None, *, mask: Tensors | None = None
    ) -> Tensor:
        """log P(the concepts admit `labels`): minus the semantic loss. There is no 1 / Z(c).

        With no argument, it is the probability that the concepts admit any label.
        """
        reasoner, evidence = self._reasoner, self._evidence(labels, mask)
        circuit, potentials = reasoner.models, self._potentials(evidence)
        if not reasoner.deterministic and (mask or len(labels or {}) < len(reasoner.labels)):
            pairs = zip(reasoner.labels.values(), evidence, strict=True)
            values = [
                codec.indicator(v, e.where(e >= 0, len(v.domain)), self._like) for v, e in pairs
            ]
            unknown = (torch.cat(evidence, 1) < 0).to(self._like).log()
            circuit, potentials = reasoner.partial, torch.cat([*self._fixed, *values, unknown], 1)
        total: Tensor = circuit(potentials)
        return total.reshape(self.batch_shape)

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
        options = options.to(self._like.device)
        evidence = options[:, first:].split([len(v.slots) for v in reasoner.labels.values()], 1)
        pairs = zip(reasoner.labels.values(), evidence, strict=True)
        tails = torch.cat([codec.indicator(v, e, self._like) for v, e in pairs], 1)
        start, stop = reasoner.starts[widest : widest + 2]
        winners = []
        for head in (
            torch.cat(self._fixed, 1).detach().split(1 + _CHUNK_CELLS // (edges * len(tails)))
        ):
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
