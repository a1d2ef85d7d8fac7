"""The families of readings: which outputs of an encoder are renamed together, and into which."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from longway.knowledge.diagram import Rows
from longway.knowledge.variables import Encoder

MOST_SWAPS, MOST_JOINT_VALUES = 120, 2000
Output = tuple[int, int]
"""The index of an encoder, and of one of the concepts that it predicts."""
Tables = dict[tuple[int, int, tuple[int, ...]], NDArray[np.float32]]
"""A reading, or a mean of readings. For an encoder, one of its concepts and some of its outputs:
the chance of each value of the concept, for each joint value of the outputs. Tables for the same
concept add up."""


@dataclass(frozen=True)
class Block:
    """A reading sends each joint value of the outputs `sources` to one of `targets`."""

    encoder: int
    sources: tuple[int, ...]
    targets: tuple[int, ...]
    sizes: tuple[int, ...]

    @cached_property
    def size(self) -> int:
        return math.prod(self.sizes)

    @cached_property
    def positions(self) -> NDArray[np.int32]:
        """`(targets, size)`: each target's position in each joint value."""
        return np.array(np.unravel_index(np.arange(self.size), self.sizes), np.int32)

    @property
    def concepts(self) -> Iterator[tuple[int, int, NDArray[np.int32]]]:
        """Each target, its number of values, and its `positions`."""
        return zip(self.targets, self.sizes, self.positions, strict=True)

    def value_of(self, predicted: Rows) -> NDArray[np.int64]:
        """From the positions of all the encoder's outputs to the joint value of `sources`."""
        return np.asarray(np.ravel_multi_index(tuple(predicted[:, self.sources].T), self.sizes))

    def tables(self, chances: NDArray[np.float64]) -> Tables:
        """`chances[value, name]`, for each target by itself."""
        return {
            (self.encoder, target, self.sources): (chances @ np.eye(size)[found]).astype(np.float32)
            for target, size, found in self.concepts
        }


@dataclass(frozen=True)
class Layout:
    """Blocks that cover the taught outputs. Each value of each block is a numbered *unknown*."""

    blocks: tuple[Block, ...]

    @cached_property
    def starts(self) -> list[int]:
        """The first unknown of each block, and then the number of unknowns."""
        return [0, *itertools.accumulate(block.size for block in self.blocks)]

    @cached_property
    def block_of(self) -> NDArray[np.int64]:
        return np.repeat(np.arange(len(self.blocks)), [block.size for block in self.blocks])

    @cached_property
    def own(self) -> NDArray[np.int64]:
        """For each unknown, the name that the model itself gives it."""
        return np.asarray(np.arange(self.starts[-1]) - np.array(self.starts)[self.block_of])

    def tables(self, names: NDArray[np.int64]) -> Tables:
        """The reading that gives the unknowns these names."""
        tables = {}
        for block, start in zip(self.blocks, self.starts, strict=False):
            own = names[start : start + block.size]
            for target, size, found in block.concepts:
                table = np.eye(size, dtype=np.float32)[found[own]]
                tables[block.encoder, target, block.sources] = table
        return tables


def _block(encoder: int, sources: Sequence[int], targets: Sequence[int], of: Encoder) -> Block:
    sizes = tuple(len(of.domains[target]) for target in targets)
    return Block(encoder, tuple(sources), tuple(targets), sizes)


def _swappable(encoders: Sequence[Encoder], taught: Collection[Output]) -> list[list[Output]]:
    groups = defaultdict(list)
    for encoder, output in sorted(taught):
        groups[encoder, len(encoders[encoder].domains[output])].append((encoder, output))
    return list(groups.values())


def count_swaps(encoders: Sequence[Encoder], taught: Collection[Output]) -> int:
    return math.prod(math.factorial(len(group)) for group in _swappable(encoders, taught))


def simple_layouts(encoders: Sequence[Encoder], taught: Collection[Output]) -> Iterator[Layout]:
    """Outputs of one size change places, and each one's values are renamed. First, none moves."""
    groups = _swappable(encoders, taught)
    orders = [[tuple(group)] for group in groups]
    if count_swaps(encoders, taught) <= MOST_SWAPS:
        orders = [list(itertools.permutations(group)) for group in groups]
    for chosen in itertools.product(*orders):
        pairs = zip(itertools.chain(*chosen), itertools.chain(*groups), strict=True)
        yield Layout(
            tuple(_block(e, [source], [target], encoders[e]) for (e, source), (_, target) in pairs)
        )


def joint_layout(encoders: Sequence[Encoder], taught: Collection[Output]) -> Layout:
    """Any map of each encoder's joint values."""
    outputs = defaultdict(list)
    for encoder, output in sorted(taught):
        outputs[encoder].append(output)
    return Layout(tuple(_block(e, own, own, encoders[e]) for e, own in outputs.items()))
