"""Inference by running the rules, or a Python function, on samples.

The estimate of p(y|x) is unbiased, and so is its gradient. Three things keep their variance low:

- The most likely vector is counted exactly, and only the rest of the mass is sampled.
- Samples come from a slightly flattened distribution, with importance weights, so that a network
  which is sure and wrong still meets the right vector.
- The gradient has a leave-one-out baseline, as in RLOO.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longway.knowledge.compiler.forms import Forms
from longway.knowledge.compiler.listing import Indices
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.nn.reasoning.engines.base import Engine, Marginals, Masses, precise
from longway.nn.reasoning.engines.decoding import Decoder, drawn, joined
from longway.nn.reasoning.layout import Layout
from longway.nn.reasoning.logspace import divided, logsumexp, scatter_logsumexp

_FLATTENED = 0.5
"""So many concepts of a sample, on average, are drawn uniformly."""
_LEAST_MASS = 1e-6
"""With less beside the most likely vector, a baseline would only magnify rounding."""


class _Samples(NamedTuple):
    """Number 0 is the most likely vector."""

    vectors: Tensor
    """`(rows, concepts, 1 + samples)`."""
    log_weights: Tensor
    """`(rows, 1 + samples)`. Their exponentials add up to an estimate of 1."""


class Sampled(Engine):
    exact = has_mode = False

    def __init__(self, layout: Layout, forms: Forms, samples: int) -> None:
        super().__init__(layout)
        self._forms, self._lister, self.samples = forms, forms.lister, samples
        self._decoder = Decoder(layout, forms)
        self.cells = 4 * samples * len(layout.sizes)
        self.description = f"{samples:,} samples for each row"
        self.approximation = (
            f"Inference is approximate: the loss and the confidences are estimated from "
            f"{self.description}."
        )

    def _draw(self, logits: Tensor, generator: torch.Generator | None) -> _Samples:
        layout = self.layout
        by_slot = layout.by_slot(layout.log_probabilities(precise(logits)))
        with torch.no_grad():
            possible = by_slot > -math.inf
            share = min(0.25, _FLATTENED / layout.concepts)
            uniform = possible / possible.sum(2, keepdim=True).clamp(min=1).to(by_slot)
            proposal = ((1 - share) * by_slot.exp() + share * uniform).log()
            top = by_slot.argmax(2, keepdim=True)
            others = drawn(proposal, self.samples, generator)
            ends = top.new_tensor(layout.sizes[: layout.concepts])[:, None] - 1
            vectors = torch.cat([top, others], 2).minimum(ends)
            corrections = proposal.gather(2, others).sum(1) + math.log(self.samples)
            corrections = corrections.masked_fill((others == top).all(1), math.inf)
        log_probs = by_slot.gather(2, vectors).sum(1)
        return _Samples(vectors, torch.cat([log_probs[:, :1], log_probs[:, 1:] - corrections], 1))

    def _inside(self, rows: Rows) -> Indices:
        """The rows with no value outside its domain."""
        return np.flatnonzero((rows < np.array(self.layout.sizes)).all(axis=1))

    def _models(self, rows: Rows) -> tuple[Indices, Rows, Indices]:
        """The models that agree with `rows`: the index of the row, the model, and its Z(c)."""
        labels = self.layout.labels
        inside = self._inside(rows)
        hits = inside[self._lister.holds(rows[inside])]
        origins, models = self._forms.completions(rows[hits], labels)
        divisors, origins = np.bincount(origins)[origins], hits[origins]
        kept = ((rows[origins] == models) | (rows[origins] == UNKNOWN)).all(axis=1)
        return origins[kept], models[kept], divisors[kept]

    def _estimate(self, log_weights: Tensor, outcomes: NDArray[np.number]) -> Tensor:
        """log Σ weight * outcome."""
        values = torch.from_numpy(outcomes).to(log_weights.dtype).to(log_weights.device)
        terms = log_weights + values.reshape(log_weights.shape).log()
        total = logsumexp(terms, 1)
        if self.samples < 2:
            return total
        # The weights add up to 1 in expectation, so a multiple of their gradient adds no bias if
        # it does not depend on the sample. Here it is the mean outcome, by the other samples.
        shares = divided(terms, total[:, None]).detach().exp()[:, 1:]
        others = (shares.sum(1, keepdim=True) - shares) * self.samples / (self.samples - 1)
        sampled_mass = -log_weights[:, :1].detach().expm1()
        baselines = (others / sampled_mass).masked_fill(sampled_mass < _LEAST_MASS, 0)
        weights = log_weights.exp()
        control = (baselines * (weights[:, :1] / self.samples + weights[:, 1:])).sum(1)
        return total - (control - control.detach())

    def log_prob(
        self, logits: Tensor, evidence: Tensor, generator: torch.Generator | None
    ) -> Tensor:
        vectors, log_weights = self._draw(logits, generator)
        origins, _, divisors = self._models(joined(vectors, evidence))
        outcomes = np.bincount(origins, 1 / divisors, log_weights.numel())
        return self._estimate(log_weights, outcomes).to(logits.dtype)

    def log_satisfied(
        self, logits: Tensor, evidence: Tensor, generator: torch.Generator | None, *, partial: bool
    ) -> Tensor:
        vectors, log_weights = self._draw(logits, generator)
        rows = joined(vectors, evidence)
        inside, outcomes = self._inside(rows), np.zeros(len(rows))
        outcomes[inside] = self._forms.admits(rows[inside])
        return self._estimate(log_weights, outcomes).to(logits.dtype)

    def marginals(
        self, logits: Tensor, evidence: Tensor, *, weighted: bool = True, rough: bool = False
    ) -> Marginals:
        """Always from the same random numbers, so that predictions can be repeated."""
        layout, device = self.layout, logits.device
        vectors, log_weights = self._draw(logits, torch.Generator().manual_seed(0))
        origins, models, divisors = self._models(joined(vectors, evidence))

        # Each row's models side by side, padded with ones of no weight.
        rows, numbers = np.divmod(origins, log_weights.shape[1])
        places = np.arange(len(rows)) - np.searchsorted(rows, rows)
        shape = len(logits), places.max(initial=0) + 1
        table, factors = np.zeros((*shape, models.shape[1] + 1), np.int64), np.zeros(shape)
        table[rows, places] = np.column_stack([models, numbers])
        factors[rows, places] = 1 / divisors if weighted else 1
        cells = torch.from_numpy(table).to(device)
        scores = log_weights.gather(1, cells[..., -1])
        scores = (scores + torch.from_numpy(factors).to(scores.dtype).to(device).log()).to(
            logits.dtype
        )

        total = logsumexp(scores, 1)
        columns = cells[..., : layout.concepts] + cells.new_tensor(layout.starts[: layout.concepts])
        spread = scores[..., None].expand_as(columns).flatten(1)
        concepts = scatter_logsumexp(spread, columns.flatten(1), layout.concept_columns)
        if rough:  # a value that no sample had is not impossible
            prior = layout.log_probabilities(logits) + total[:, None]
            valid = np.bincount(origins, minlength=log_weights.numel()) > 0
            free = torch.from_numpy(valid.reshape(log_weights.shape).all(axis=1)).to(device)
            share = 1 / (1 + self.samples)
            parts = torch.stack([concepts + math.log1p(-share), prior + math.log(share)])
            concepts = torch.where(free[:, None], prior, logsumexp(parts, 0))
        return Marginals(total, concepts, [Masses(scores, cells[..., s]) for s in layout.labels])

    def best(self, logits: Tensor, evidence: Tensor) -> Tensor:
        return self._decoder.best(logits, evidence)

    def sample(self, logits: Tensor, evidence: Tensor, generator: torch.Generator | None) -> Tensor:
        return self._decoder.sample(logits, evidence, generator)[0]
