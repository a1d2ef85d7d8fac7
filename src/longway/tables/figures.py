"""Floats as text, to six significant figures."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

_LEAST_CELLS = 5000
_DECADES = 1e-3, 1e-2, 1e-1
_SCALES = np.array([1e6, 1e7, 1e8, 1e9])


def six_figures(value: float) -> str:
    return f"{value:.6g}"


def all_six_figures(cells: Sequence[float]) -> list[str]:
    """`six_figures` of each. Those from 0.0001 to 1, as most confidences are, come from tables."""
    if len(cells) < _LEAST_CELLS:
        return list(map(six_figures, cells))
    values = np.fromiter(cells, np.float64, len(cells))
    tabled = (values >= 1e-4) & (values <= 1)
    zeros = sum(values < decade for decade in _DECADES)  # after the decimal point
    scaled = np.where(tabled, values, 0) * _SCALES[zeros]
    figures = np.rint(scaled)
    tabled &= np.abs(scaled - figures) < 0.499999  # nearer a tie, the product may have rounded
    first, last = np.divmod(figures.astype(np.int32), 1000)
    heads, tails = _halves()
    texts = heads[np.minimum(last, 1), zeros, first] + tails[last]
    texts[~tabled] = list(map(six_figures, values[~tabled].tolist()))
    return list(texts.tolist())


@cache
def _halves() -> tuple[NDArray[np.object_], NDArray[np.object_]]:
    """The text up to the third figure, where none follows and where some do, and that of those."""
    values = [[first / 10 ** (3 + zeros) for first in range(1001)] for zeros in range(4)]
    alone = [list(map(six_figures, row)) for row in values]
    followed = [[f"{value:.{3 + zeros}f}" for value in row] for zeros, row in enumerate(values)]
    tails = [f"{last:03}".rstrip("0") for last in range(1000)]
    return np.array([alone, followed], object), np.array(tails, object)
