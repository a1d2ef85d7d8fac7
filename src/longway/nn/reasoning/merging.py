"""Multiplying neighbouring layers of a diagram, so that a long chain takes few tensor operations.

A layer is a sparse matrix from its source nodes to its target nodes. One round multiplies many
pairs of neighbours at once, and so a narrow chain of n layers needs about log n rounds.
"""

import itertools

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.int64]
"""The source and the target of each entry, as two rows, sorted by source."""
Round = NDArray[np.int64]
"""For each product: its two factors among the old entries, and the new entry that it adds to.

The index just past the old entries stands for the factor 1.
"""

#: The fixed cost of one more layer, in products.
_LAYER = 300


def merge(matrices: list[Matrix]) -> tuple[list[Round], list[Matrix]]:
    """The rounds that pay for themselves, and the matrices that are left after them."""
    rounds = []
    while pairs := _pairs(matrices):
        starts = [0, *itertools.accumulate(matrix.shape[1] for matrix in matrices)]
        merged, parts, made = [], [], 0
        for i, matrix in enumerate(matrices):
            if i - 1 in pairs:
                continue
            if i in pairs:
                left, right, entry, matrix = _product(matrix, matrices[i + 1])
                right += starts[i + 1]
            else:
                left = entry = np.arange(matrix.shape[1])
                right = np.full_like(left, starts[-1])
            parts.append(np.stack([starts[i] + left, right, made + entry]))
            merged.append(matrix)
            made += matrix.shape[1]
        products = np.concatenate(parts, axis=1)
        if products.shape[1] + made >= starts[-1] + _LAYER * (len(pairs) - 1):
            break
        rounds.append(products)
        matrices = merged
    return rounds, matrices


def _pairs(matrices: list[Matrix]) -> set[int]:
    """The first of each pair of neighbours whose product costs little more than they do."""
    chosen: set[int] = set()
    for i, (first, second) in enumerate(itertools.pairwise(matrices)):
        products = np.bincount(second[0])[first[1]].sum()
        if i - 1 not in chosen and products <= 2 * (first.shape[1] + second.shape[1]):
            chosen.add(i)
    return chosen


def _product(first: Matrix, second: Matrix) -> tuple[Matrix, Matrix, Matrix, Matrix]:
    """The entries of each that meet, the entry of the result that they add to, and the result."""
    starts, counts = np.searchsorted(second[0], first[1]), np.bincount(second[0])[first[1]]
    left = np.repeat(np.arange(len(counts)), counts)
    right = np.arange(len(left)) + (starts - np.cumsum(counts) + counts)[left]
    width = second[1].max() + 1
    cells, entry = np.unique(first[0, left] * width + second[1, right], return_inverse=True)
    return left, right, entry, np.stack(np.divmod(cells, width))
