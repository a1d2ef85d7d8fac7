"""Planning the product of a diagram's layers, so that it takes few tensor operations.

A layer is a sparse matrix from its source nodes to its target nodes, and the circuit's value is
their product. A *stage* multiplies many pairs of neighbours at once, so a narrow chain of n layers
needs about log n stages. Where products would fill in, the two ends move inwards instead. Equal
entries are computed once (hash-consing), which turns the layers of a sum into convolutions.

A *cell* holds one number for each row of the batch: a potential, a constant, or an entry that a
stage has computed.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]

ONE = 0
"""The cell that holds the constant 1."""

# Costs are in units of one factor of one term. They were measured on a CPU, and the stage's was
# then doubled, because launching an operation weighs more on an accelerator.
_TERM, _ENTRY, _STAGE = 3, 4, 3000
_EXPLORED_TERMS = 300_000
"""How many terms of large products are listed in all, in the hope that they have equal entries."""


class Stage(NamedTuple):
    """New cells, each a sum of terms, each a product of older cells."""

    factors: Indices
    """`(terms, factors)`."""
    owners: Indices
    """For each term, the new cell that it adds to, counted from 0."""
    size: int

    @property
    def cost(self) -> int:
        return _cost(*self.factors.shape) + _ENTRY * self.size


@dataclass(frozen=True, eq=False)
class Matrix:
    """Terms, sorted by source. An entry is the sum of those with its source and target."""

    sources: Indices
    targets: Indices
    factors: Indices
    is_summed: bool = False
    """Whether each entry is one cell."""

    def __len__(self) -> int:
        return len(self.sources)

    @cached_property
    def degrees(self) -> Indices:
        return np.bincount(self.sources)

    def terms_with(self, other: Matrix) -> int:
        return int(other.degrees[self.targets].sum())

    def __matmul__(self, other: Matrix) -> Matrix:
        counts = other.degrees[self.targets]
        starts = np.searchsorted(other.sources, self.targets)
        left = np.repeat(np.arange(len(self)), counts)
        right = np.arange(len(left)) + (starts - np.cumsum(counts) + counts)[left]
        factors = np.hstack([self.factors[left], other.factors[right]])
        return Matrix(self.sources[left], other.targets[right], factors)

    @cached_property
    def sums(self) -> tuple[Stage, Matrix]:
        """What computes each distinct entry, and the matrix of the cells that it makes."""
        factors = np.sort(self.factors, axis=1)
        places = self.sources * (self.targets.max() + 1) + self.targets
        order = np.lexsort((*factors.T, places))
        factors = factors[order]
        _, starts, counts = np.unique(places[order], return_index=True, return_counts=True)
        text, bounds = factors.tobytes(), np.append(starts, len(order)) * factors[0].nbytes
        numbers: dict[bytes, int] = {}
        keys = (text[start:stop] for start, stop in itertools.pairwise(bounds.tolist()))
        cells = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
        is_first = np.diff(np.maximum.accumulate(cells), prepend=-1) > 0
        kept = np.repeat(is_first, counts)
        stage = Stage(factors[kept], np.repeat(cells, counts)[kept], len(numbers))
        entries = order[starts]
        return stage, Matrix(self.sources[entries], self.targets[entries], cells[:, None], True)


def merge(matrices: Sequence[Matrix], cells: int) -> list[Stage]:
    """The stages that follow so many `cells`. Their last cell is the product of `matrices`."""
    plan, pairing = _Plan(cells), _Pairing()
    chain = list(matrices)
    while not (len(chain) == 1 and chain[0].is_summed):
        paired = pairing.paired(chain)
        has_stalled = bool(plan.stages) and len(chain) - len(paired) <= 2
        chain = plan.add(_deepened(paired))
        if has_stalled:
            chain = _swept(chain, plan)
    return plan.stages


def _cost(terms: int, factors: int) -> int:
    return terms * (_TERM + factors)


class _Plan:
    def __init__(self, cells: int) -> None:
        self.stages: list[Stage] = []
        self._cells = cells

    def add(self, chain: list[Matrix]) -> list[Matrix]:
        """One stage, which sums all of `chain` that is not summed yet."""
        width = max(matrix.factors.shape[1] for matrix in chain)
        summed, factors, owners, size = [], [], [], 0
        for matrix in chain:
            if not matrix.is_summed:
                stage, own = matrix.sums
                matrix = Matrix(own.sources, own.targets, own.factors + self._cells + size, True)
                padding = np.full((len(stage.owners), width - stage.factors.shape[1]), ONE)
                factors.append(np.hstack([stage.factors, padding]))
                owners.append(stage.owners + size)
                size += stage.size
            summed.append(matrix)
        self.stages.append(Stage(np.concatenate(factors), np.concatenate(owners), size))
        self._cells += size
        return summed


class _Pairing:
    """Chooses the neighbours to multiply: a matching of maximum weight on a path."""

    def __init__(self) -> None:
        self._budget = _EXPLORED_TERMS
        self._known: dict[tuple[Matrix, Matrix], tuple[int, Matrix | None]] = {}

    def paired(self, chain: list[Matrix]) -> list[Matrix]:
        pairs = list(itertools.pairwise(chain))
        self._known = {pair: self._known.get(pair) or self._gain(*pair) for pair in pairs}
        best = [0, 0]  # the gain from the first so many matrices
        for pair in pairs:
            best.append(max(best[-1], best[-2] + self._known[pair][0]))
        found, left = [], len(chain)
        while left:
            product = self._known[pairs[left - 2]][1] if best[left] > best[left - 1] else None
            found.append(chain[left - 1] if product is None else product)
            left -= 1 if product is None else 2
        return found[::-1]

    def _gain(self, first: Matrix, second: Matrix) -> tuple[int, Matrix | None]:
        """What the product saves over a sweep, in which each matrix takes half a stage."""
        terms, before = first.terms_with(second), len(first) + len(second)
        is_sweep = terms <= before and not (first.sources.any() and second.targets.any())
        if not is_sweep and _cost(terms, 2) > _STAGE // 2:
            if terms > min(8 * before, self._budget):
                return 0, None
            self._budget -= terms
        product = first @ second
        stage, summed = product.sums
        gain = _STAGE // 2 - stage.cost + _cost(before - len(summed), 2)
        return max(gain, int(is_sweep)), product


def _deepened(chain: list[Matrix]) -> list[Matrix]:
    """Multiplied further before any sum, for as long as that costs less than one more stage."""
    while len(chain) > 1:
        pairs, rest = list(zip(chain[::2], chain[1::2], strict=False)), chain[len(chain) // 2 * 2 :]
        terms = sum(first.terms_with(second) for first, second in pairs) + sum(map(len, rest))
        width = max(matrix.factors.shape[1] for matrix in chain)
        if _cost(terms, 2 * width) > _cost(sum(map(len, chain)), width) + _STAGE:
            break
        chain = [first @ second for first, second in pairs] + rest
    return chain


def _swept(chain: list[Matrix], plan: _Plan) -> list[Matrix]:
    """A short chain, after both ends have moved inwards by one matrix in each stage."""
    rest = deque(chain)
    while len(rest) > 6:
        first = rest.popleft() @ rest.popleft()
        end = rest.pop()
        first, last = plan.add([first, rest.pop() @ end])
        rest.appendleft(first)
        rest.append(last)
    return list(rest)
