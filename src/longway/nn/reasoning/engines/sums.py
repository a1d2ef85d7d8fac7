"""Exact inference on a long sum, by convolution."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from longway.knowledge.compiler.sums import LongSum
from longway.nn.reasoning import convolution
from longway.nn.reasoning.engines.base import Engine, Marginals, Masses, precise
from longway.nn.reasoning.layout import Layout
from longway.nn.reasoning.logspace import is_eager, logsumexp, scatter_logsumexp, with_gumbel


class Convolved(Engine):
    """The addends give a distribution over the sum, and the cases give a weight to each sum."""

    columns: Tensor
    values: Tensor
    cases: Tensor
    sums: Tensor
    origins: Tensor
    divisors: Tensor

    def __init__(self, layout: Layout, total: LongSum) -> None:
        super().__init__(layout)
        self._total, self._others, self._length = total, total.others, total.length
        self._deterministic = bool((total.divisors == 1).all())
        addends = total.addends
        # Two more columns, of log 1 and log 0, pad the addends to one shape.
        one, zero = layout.concept_columns, layout.concept_columns + 1
        joint = max(len(addend.values) for addend in addends)
        columns = np.full((len(addends), joint, max(len(addend.slots) for addend in addends)), one)
        values = np.zeros(columns.shape[:2], np.int64)
        for index, addend in enumerate(addends):
            starts = [layout.starts[slot] for slot in addend.slots]
            columns[index, : len(addend.values), : len(starts)] = addend.positions + starts
            columns[index, len(addend.values) :] = zero
            values[index, : len(addend.values)] = addend.values
        self._width = int(values.max()) + 1
        self._in_order = joint == self._width and bool((values == np.arange(joint)).all())
        arrays = {"columns": columns, "values": values, "cases": total.cases}
        arrays |= {name: getattr(total, name) for name in ("sums", "origins", "divisors")}
        for name, array in arrays.items():
            self.register_buffer(name, torch.from_numpy(array.astype(np.int64)), persistent=False)
        self.cells = self._length**2 // 4
        self.description = total.description
        self._known_level = False

    @property
    def length(self) -> int:
        """The number of sums."""
        return self._length

    @property
    def is_total(self) -> bool:
        """Whether every sum that can occur admits a label, whatever the other variables are."""
        total, layout = self._total, self.layout
        sizes = (layout.sizes[slot] for slot in self._others if slot not in layout.labels)
        admitting = np.unique(total.origins[total.reachable[total.sums]])
        return len(admitting) == int(total.reachable.sum()) * math.prod(sizes)

    @contextmanager
    def with_labels_open(self) -> Iterator[None]:
        """A promise that no evidence has a label, which a tracer cannot see for itself."""
        self._known_level = self.is_total
        try:
            yield
        finally:
            self._known_level = False

    def _addends(self, log_probs: Tensor) -> Tensor:
        """`(rows, addends, joint values)`."""
        padded = functional.pad(functional.pad(log_probs, (0, 1)), (0, 1), value=-math.inf)
        columns = self.columns.to(padded.device)
        return padded.index_select(1, columns.flatten()).reshape(-1, *columns.shape).sum(3)

    def _terms(self, addends: Tensor) -> Tensor:
        """`(rows, addends, values)`."""
        if self._in_order:
            return addends
        starts = self._width * torch.arange(addends.shape[1], device=addends.device)
        places = (self.values.to(addends.device) + starts[:, None]).reshape(1, -1)
        terms = scatter_logsumexp(addends.flatten(1), places, len(starts) * self._width)
        return terms.reshape(-1, len(starts), self._width)

    def _scores(self, log_probs: Tensor, evidence: Tensor, *, weighted: bool) -> Tensor:
        """The log weight of each case, apart from its sum: `(rows, cases)`."""
        layout, cases = self.layout, self.cases.to(log_probs.device)
        scores = log_probs.new_zeros(log_probs.shape[0], len(cases))
        if weighted and not self._deterministic:
            scores = scores - self.divisors.to(scores).log()
        for slot, positions in zip(self._others, cases.T, strict=True):
            if slot < layout.concepts:
                scores = scores + log_probs.index_select(1, layout.starts[slot] + positions)
            else:
                seen = evidence[:, slot - layout.concepts, None]
                scores = scores.masked_fill((seen != positions) & (seen >= 0), -math.inf)
        return scores

    def _by_sum(self, scores: Tensor) -> Tensor:
        return scatter_logsumexp(scores, self.sums.to(scores.device)[None], self._length)

    def _expectation(self, log_probs: Tensor, scores: Tensor) -> Tensor:
        terms = self._terms(self._addends(log_probs))
        return convolution.log_expectation(terms, self._by_sum(scores))

    def log_prob(
        self, logits: Tensor, evidence: Tensor, generator: torch.Generator | None
    ) -> Tensor:
        log_probs = self.layout.log_probabilities(precise(logits))
        scores = self._scores(log_probs, evidence, weighted=True)
        return self._expectation(log_probs, scores).to(logits.dtype)

    def log_satisfied(
        self, logits: Tensor, evidence: Tensor, generator: torch.Generator | None, *, partial: bool
    ) -> Tensor:
        log_probs = self.layout.log_probabilities(precise(logits))
        scores = self._scores(log_probs, evidence, weighted=False)
        if partial and not self._deterministic:  # the labels that fit share their vector's mass
            origins, fits = self.origins.to(scores.device), (scores > -math.inf).to(scores)
            counts = fits.new_zeros(len(fits), int(self._total.origins.max()) + 1)
            scores = scores - counts.index_add(1, origins, fits)[:, origins].clamp(min=1).log()
        return self._expectation(log_probs, scores).to(logits.dtype)

    def marginals(
        self, logits: Tensor, evidence: Tensor, *, weighted: bool = True, rough: bool = False
    ) -> Marginals:
        layout, device = self.layout, logits.device
        log_probs = layout.log_probabilities(precise(logits))
        addends, scores = (
            self._addends(log_probs),
            self._scores(log_probs, evidence, weighted=weighted),
        )
        terms, weights = self._terms(addends), self._by_sum(scores)
        indifferent = self._is_level(weights)
        levels = [] if rough and indifferent else convolution.tree(terms)
        if levels:
            by_sum = levels[-1][:, 0, : self._length]
        else:
            by_sum = convolution.rough_log_distribution(terms, self._length)
        scores = scores + by_sum.index_select(1, self.sums.to(device))
        total = logsumexp(scores, 1)

        if indifferent:
            addends = addends + total[:, None, None]
        else:
            outside = convolution.log_marginals(levels, weights, terms.shape[1])
            addends = addends + outside.gather(2, self.values.to(device).expand_as(addends))
        columns = self.columns.to(device)
        masses, places = (
            [addends[..., None].expand(-1, *columns.shape).flatten(1)],
            [columns.flatten()],
        )
        labels = []
        for slot, positions in zip(self._others, self.cases.to(device).T, strict=True):
            if slot < layout.concepts:
                masses.append(scores)
                places.append(layout.starts[slot] + positions)
            elif slot in layout.labels:
                labels.append(Masses(scores.to(logits.dtype), positions[None]))
        size = layout.concept_columns
        concepts = scatter_logsumexp(torch.cat(masses, 1), torch.cat(places)[None], size + 2)
        return Marginals(total.to(logits.dtype), concepts[:, :size].to(logits.dtype), labels)

    def best(self, logits: Tensor, evidence: Tensor) -> Tensor:
        return self._model(logits, evidence, sample=False, generator=None)

    def sample(self, logits: Tensor, evidence: Tensor, generator: torch.Generator | None) -> Tensor:
        return self._model(logits, evidence, sample=True, generator=generator)

    @torch.no_grad()
    def _model(
        self, logits: Tensor, evidence: Tensor, *, sample: bool, generator: torch.Generator | None
    ) -> Tensor:
        """First the sum, then each addend's value and joint value, and last a case."""

        def choose(scores: Tensor, allowed: Tensor | None = None) -> Tensor:
            scores = with_gumbel(scores, generator) if sample else scores
            if allowed is not None:
                scores = scores.clamp(min=torch.finfo(scores.dtype).min).masked_fill(
                    ~allowed, -math.inf
                )
            return scores.argmax(-1)

        layout, device = self.layout, logits.device
        log_probs = layout.log_probabilities(precise(logits))
        addends, scores = (
            self._addends(log_probs),
            self._scores(log_probs, evidence, weighted=sample),
        )
        values, sums = self.values.to(device).expand_as(addends), self.sums.to(device)
        if sample:
            terms, weights = self._terms(addends), self._by_sum(scores)
        else:
            terms = _scatter_max(addends, values, self._width)
            weights = _scatter_max(scores, sums.expand_as(scores), self._length)
        if self._is_level(weights):
            joint = choose(addends)
        else:
            levels = convolution.tree(terms, logsumexp if sample else torch.amax)
            total = choose(levels[-1][:, 0, : self._length] + weights)
            own = convolution.split(levels, total, sample=sample, generator=generator)
            joint = choose(addends, values == own[:, : terms.shape[1], None])
        case = choose(scores, sums == values.gather(2, joint[..., None]).sum(1))

        columns = self.columns.to(device)[torch.arange(addends.shape[1], device=device), joint]
        chosen = torch.zeros(
            logits.shape[0], layout.concept_columns + 2, dtype=torch.bool, device=device
        )
        chosen = chosen.scatter(1, columns.flatten(1), True)[:, :-2]
        found = functional.pad(layout.positions(chosen), (0, len(layout.sizes) - layout.concepts))
        found[:, self._others] = self.cases.to(device)[case]
        return found

    def _is_level(self, weights: Tensor) -> bool:
        """Whether all sums that can occur weigh the same, so that the addends stay independent."""
        if weights.requires_grad or not is_eager(weights):
            return self._known_level
        weights = weights[:, torch.from_numpy(self._total.reachable).to(weights.device)]
        return bool((weights.amax(1) - weights.amin(1) < 1e-14).all())


def _scatter_max(scores: Tensor, places: Tensor, size: int) -> Tensor:
    lowest = scores.new_full((*scores.shape[:-1], size), -math.inf)
    return lowest.scatter_reduce(-1, places, scores, "amax")
