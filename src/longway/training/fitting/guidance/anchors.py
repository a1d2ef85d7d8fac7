"""The annotated inputs of one encoder, and the unannotated inputs that look most like them."""

from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longway.data.examples import Examples
from longway.data.inputs.sources import Indices
from longway.data.inputs.stores import Chained
from longway.knowledge.diagram import UNKNOWN
from longway.nn.encoders.perception import Perception

_POOL = 4000
_SCARCE, _MOST_SCARCE = 5, 64
_TAUGHT, _HELD_OUT = 10, 20


class Anchors:
    """Inputs are numbered `input * rows + row`, over the encoder's inputs.

    A network can memorise a lone annotated image and send the rest of its class elsewhere. So the
    nearest neighbours of a scarce annotation may be taught with it, and the next nearest, which are
    never taught, show whether it generalised.
    """

    def __init__(self, perception: Perception, index: int, examples: Examples) -> None:
        parts = zip(*perception.feeds[index], strict=True)
        self._columns = [Chained([examples.inputs[key] for key in keys]) for keys in parts]
        encoder = perception.encoders[index]
        values = np.concatenate([examples.values[:, item.slots] for item in encoder.inputs])
        self.items = np.flatnonzero((values != UNKNOWN).any(axis=1))
        self.targets = values[self.items].astype(np.int64)
        _, groups, sizes = np.unique(self.targets, axis=0, return_inverse=True, return_counts=True)
        self._sizes = sizes[groups.ravel()]
        """For each annotated input, how many have the same annotation."""
        scarce = np.flatnonzero(self._sizes < _SCARCE)
        self._scarce = scarce if len(scarce) <= _MOST_SCARCE else scarce[:0]
        self._modality_of = partial(perception.modality, index)
        self._neighbours = self._nearest(len(values), max(map(len, encoder.domains)))

    @property
    def can_be_checked(self) -> bool:
        """Whether a memorised annotation would show: each scarce one has untaught neighbours."""
        if not len(self._scarce):
            return bool((self._sizes >= _SCARCE).all())
        return bool(self._neighbours.shape[1] >= _TAUGHT)

    def inputs(self, items: Indices) -> Tensor:
        stack = torch.cat([column.take(items) for column in self._columns], -1)
        return stack / 255 if stack.dtype == torch.uint8 else stack

    def _nearest(self, total: int, classes: int) -> Indices:
        """For each scarce annotation, the most similar distinct inputs, nearest first."""
        none = np.zeros((len(self._scarce), 0), np.int64)
        if not len(self._scarce):
            return none
        modality = self._modality_of(first := self.inputs(self.items[:1]))
        if not modality.comparable(first):
            return none
        pool = np.random.default_rng(0).permutation(total)[:_POOL]
        items = np.concatenate([self.items[self._scarce], pool])
        points = modality.points(self.inputs, items)
        distinct = np.unique(points.numpy(), axis=0, return_index=True)[1]
        distinct = distinct[distinct >= len(self._scarce)]
        wanted = min(_TAUGHT + _HELD_OUT, len(distinct) // (3 * classes))  # well within one class
        if not wanted:
            return none
        distances = torch.cdist(points[: len(self._scarce)], points[distinct])
        nearest: Indices = distances.topk(wanted, largest=False).indices.numpy()
        return np.asarray(items[distinct[nearest]])

    def draw(
        self,
        size: int,
        random: np.random.Generator,
        *,
        balanced: bool,
        neighbours: bool,
        omit: int | None,
    ) -> tuple[Indices, NDArray[np.int64]]:
        """Items and their targets. `balanced` makes every annotated value equally likely.

        With `omit`, one of the scarce annotations is never drawn: the next for each number.
        """
        weights = 1 / self._sizes if balanced else np.ones(len(self.items))
        if omit is not None and len(self._scarce) > 1:
            weights[self._scarce[omit % len(self._scarce)]] = 0
        chosen = random.choice(len(self.items), size, p=weights / weights.sum())
        items = self.items[chosen]
        taught = self._neighbours.shape[1] // 3
        if neighbours and taught:
            swapped = np.isin(chosen, self._scarce) & (random.random(size) < 0.5)
            ranks = random.integers(taught, size=swapped.sum())
            items[swapped] = self._neighbours[np.searchsorted(self._scarce, chosen[swapped]), ranks]
        return items, self.targets[chosen]

    def held_out(self) -> tuple[Indices, NDArray[np.int64]]:
        """The neighbours that are never taught, and the targets that they should mostly share."""
        untaught = self._neighbours[:, self._neighbours.shape[1] // 3 :]
        return untaught.ravel(), self.targets[self._scarce].repeat(untaught.shape[1], axis=0)
