"""The mass on every combination of labels, from which their mode and their entropy are read."""

from collections.abc import Iterator

import torch
from torch import Tensor

from longway.nn.reasoning.concepts import mixed
from longway.nn.reasoning.engines.base import CHUNK_CELLS
from longway.nn.reasoning.query import Query


class JointLabels:
    """A combination is a position of the widest label slot, and an *option* for all the others.

    Raises `LimitError` if there are too many.
    """

    def __init__(self, query: Query) -> None:
        engine, concepts, logits, evidence = query
        self._engine, self._log_weights = engine, concepts.log_weights
        self._widest, options = engine.label_options()
        self._options = options.to(logits.device)
        count = len(concepts.components)
        shape = count, len(logits) // count
        givens = engine.layout.labels.start - engine.layout.concepts
        self._logits = logits.unflatten(0, shape)
        self._given = evidence[:, :givens].unflatten(0, shape)

    def masses(self, *, rough: bool) -> Iterator[Tensor]:
        """For chunks of rows: `(rows, options, columns of the widest slot)` log masses."""
        engine, options, slot = self._engine, self._options, self._widest
        layout, (count, rows) = engine.layout, self._logits.shape[:2]
        size = 1 + CHUNK_CELLS // ((engine.cells + layout.widths[slot]) * len(options) * count)
        for first in range(0, max(1, rows), size):
            chunk = slice(first, first + size)
            own, seen = (part[:, chunk].flatten(0, 1) for part in (self._logits, self._given))
            both = [seen.repeat_interleave(len(options), 0), options.repeat(len(own), 1)]
            arguments = own.repeat_interleave(len(options), 0), torch.cat(both, 1)
            masses = engine.marginals(*arguments, rough=rough).labels[slot - layout.labels.start]
            scores = masses.scores if slot in layout.kept else masses.dense(layout.sizes[slot])
            scores = scores.reshape(len(own), len(options), scores.shape[1])
            weights = self._log_weights
            yield scores if weights is None else mixed(scores, weights[:, chunk])

    @torch.no_grad()
    def mode(self) -> Tensor:
        """The positions of the most likely combination: `(rows, labels)`."""
        layout, slot, found = self._engine.layout, self._widest, []
        for scores in self.masses(rough=self._engine.has_mode):
            winner = scores.flatten(1).argmax(1)
            labels, places = self._options[winner // scores.shape[2]], winner % scores.shape[2]
            positions = layout.kept[slot].to(places)[places] if slot in layout.kept else places
            found.append(labels.select_scatter(positions, 1, slot - layout.labels.start))
        return torch.cat(found)
