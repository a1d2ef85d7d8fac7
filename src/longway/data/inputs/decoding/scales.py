"""Keeping large offsets and outliers from drowning a feature. Other numbers stay as they are."""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

Matrix = NDArray[np.float64]

_CORE = 0.1, 0.9
_FENCE = 10
"""A value is an outlier if it lies so many times the core's width outside the core."""
KNEE = 0.05
_LARGE_OFFSET, _LARGE_CONSTANT = 1e4, 1e6


class Scales(BaseModel, frozen=True):
    """For each feature: what is subtracted from it, and the bounds past which it is squashed.

    Squashing is logarithmic, so that it keeps the values' order. Equal bounds stand for none.
    """

    offsets: tuple[float, ...]
    lows: tuple[float, ...]
    highs: tuple[float, ...]

    @classmethod
    def fit(cls, matrix: Matrix) -> Self:
        """`matrix` is `(rows, features)`, with NaN for a gap."""
        fits = np.array([_fit(column) for column in matrix.T]).reshape(-1, 3)
        offsets, lows, highs = fits.T.tolist()
        return cls(offsets=offsets, lows=lows, highs=highs)

    def _outside(self, matrix: Matrix) -> tuple[tuple[NDArray[np.intp], ...], Matrix, Matrix]:
        """Where values lie past their bounds, the nearer bound of each, and the bounds' width."""
        lows, highs = np.array(self.lows), np.array(self.highs)
        outside = ((matrix < lows) | (matrix > highs)) & (lows < highs)
        where = np.unravel_index(np.flatnonzero(outside), matrix.shape)
        lows, highs = lows[where[-1]], highs[where[-1]]
        return where, matrix[where].clip(lows, highs), highs - lows

    def far(self, matrix: Matrix) -> NDArray[np.bool_]:
        """Which values are outliers."""
        where, bounds, widths = self._outside(matrix)
        found = np.zeros(matrix.shape, bool)
        found[where] = np.abs(matrix[where] - bounds) > widths
        return found

    def apply(self, matrix: Matrix) -> Matrix:
        where, bounds, widths = self._outside(matrix)
        excess, offsets = matrix[where] - bounds, np.array(self.offsets)
        squashed = np.sign(excess) * KNEE * widths * np.log1p(np.abs(excess) / (KNEE * widths))
        scaled: Matrix = matrix - offsets
        scaled += 0.0  # makes -0 into 0, since a run knows its rows by a digest of their bytes
        scaled[where] = bounds - offsets[where[-1]] + squashed
        return scaled


def _fit(column: Matrix) -> tuple[float, float, float]:
    """The core is of the distinct values, so that a code such as -9999 counts once in any case."""
    distinct = np.unique(column[np.isfinite(column)])
    if len(distinct) < 2:
        large = len(distinct) and abs(distinct[0]) > _LARGE_CONSTANT
        return float(distinct[0]) if large else 0.0, 0.0, 0.0
    first = np.quantile(distinct, _CORE[0], method="higher")
    last = np.quantile(distinct, _CORE[1], method="lower")
    low, high = sorted((first, last))
    width = max(high - low, np.diff(distinct).min())
    offset = low if abs(low) > _LARGE_OFFSET * width else 0.0
    low, high = low - _FENCE * width, high + _FENCE * width
    inliers = distinct[(low <= distinct) & (distinct <= high)]
    if len(inliers) < len(distinct):
        low, high = inliers[0], inliers[-1]
    return float(offset), float(low), float(high)
