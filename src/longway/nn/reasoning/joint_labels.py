"""The mass on every combination of labels, from which their mode and their entropy are read."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from longway.nn.reasoning.concepts import mixed
from longway.nn.reasoning.engines.base import CHUNK_CELLS
from longway.nn.reasoning.logspace import has_open_batch
from longway.nn.reasoning.query import Query

_MAJORITY = 0.501
"""More than half, whatever the rounding."""


class JointLabels:
    """A combination is a position of the widest label slot, and an *option* for all the others.

    Raises `LimitError` if there are too many.
    """

    def __init__(self, query: Query) -> None:
        engine, concepts, logits, evidence = self._query = query
        self._engine, self._log_weights = engine, concepts.log_weights
        self._widest, options = engine.label_options()
        self._options = options.to(logits.device)
        count = len(concepts.components)
        shape = count, logits.shape[0] // count
        givens = engine.layout.labels.start - engine.layout.concepts
        self._logits = logits.unflatten(0, shape)
        self._given = evidence[:, :givens].unflatten(0, shape)

    def masses(self, *, rough: bool) -> Iterator[Tensor]:
        """For chunks of rows: `(rows, options, columns of the widest slot)` log masses."""
        engine, options, slot = self._engine, self._options, self._widest
        layout, (count, rows) = engine.layout, self._logits.shape[:2]
        size = 1 + CHUNK_CELLS // ((engine.cells + layout.widths[slot]) * len(options) * count)
        chunks = [slice(None)]
        if not has_open_batch(self._query.logits):
            chunks = [slice(first, first + size) for first in range(0, max(1, rows), size)]
        for chunk in chunks:
            own, seen = (part[:, chunk].flatten(0, 1) for part in (self._logits, self._given))
            both = [seen.repeat_interleave(len(options), 0), options.repeat(own.shape[0], 1)]
            arguments = own.repeat_interleave(len(options), 0), torch.cat(both, 1)
            masses = engine.marginals(*arguments, rough=rough).labels[slot - layout.labels.start]
            scores = masses.scores if slot in layout.kept else masses.dense(layout.sizes[slot])
            scores = scores.reshape(own.shape[0], len(options), scores.shape[1])
            weights = self._log_weights
            yield scores if weights is None else mixed(scores, weights[:, chunk])

    @torch.no_grad()
    def mode(self) -> Tensor:
        """The positions of the most likely combination: `(rows, labels)`."""
        engine, concepts, logits, evidence = self._query
        is_mixture = self._log_weights is not None
        if len(self._options) == 1 or is_mixture or not engine.has_kernel_for(logits):
            return self._compared()
        # The labels of the best concepts usually have most of the mass, and then no rival.
        best = engine.best(logits, evidence)[:, engine.layout.concepts :]
        share = engine.log_prob(logits, best, None) - engine.log_prob(logits, evidence, None)
        found, is_open = engine.layout.of_labels(best), ~(share > math.log(_MAJORITY))
        if is_open.any():
            rest = Query(engine, concepts, logits[is_open], evidence[is_open])
            found[is_open] = JointLabels(rest)._compared()
        return found

    def _compared(self) -> Tensor:
        layout, slot, found = self._engine.layout, self._widest, []
        for scores in self.masses(rough=self._engine.has_mode):
            winner = scores.flatten(1).argmax(1)
            labels, places = self._options[winner // scores.shape[2]], winner % scores.shape[2]
            positions = layout.kept_like(slot, places)[places] if slot in layout.kept else places
            found.append(labels.select_scatter(positions, 1, slot - layout.labels.start))
        return torch.cat(found)
