"""Converting the plainest numbers of a column all at once, to exactly what `float` would give.

This is Clinger's fast path: if the digits and the power of ten are both exact in a floating-point
type, then their quotient is rounded correctly.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from longway.tables.spans import Spans

_BLOCK = 2**14
"""In cells. The work on so many stays in the processor's cache."""
_LONGEST = 24
"""In bytes. With a sign and a mark, that leaves the 22 places whose powers a float64 holds."""
_POWERS = np.array([float(10**places) for places in range(_LONGEST - 1)])
_MOST_DIGITS = 19
"""So many always fit in 64 bits."""
_EXACT_FLOATS = 2**53
# A long double may also be a plain double, or a pair of them, whose quotients are not exact.
_HAS_WIDE_FLOATS = np.finfo(np.longdouble).nmant in (63, 112) and np.longdouble(2**63) + 1 > 2**63


class Decimals(NamedTuple):
    """Of the cells that are digits with at most one mark among them, after an optional minus."""

    values: NDArray[np.float64]
    converted: NDArray[np.bool_]
    """Which cells those are. The other `values` mean nothing."""
    marks: NDArray[np.uint8]
    """The byte of each one's decimal mark, or 0."""


def decimals(columns: Sequence[Spans]) -> list[Decimals]:
    """For columns of one file. They go in blocks of rows, to read its bytes in their order."""
    if not columns:
        return []
    content, count, rows = columns[0].content, len(columns), len(columns[0])
    assert all(column.content is content for column in columns)
    starts, ends = np.stack([c.starts for c in columns]), np.stack([c.ends for c in columns])
    found = [np.empty((count, rows), dtype) for dtype in (np.float64, np.bool_, np.uint8)]
    size = 1 + _BLOCK // count
    for first in range(0, rows, size):
        block = slice(None), slice(first, first + size)
        parts: Sequence[NDArray[Any]] = _converted(
            Spans(content, starts[block].ravel(), ends[block].ravel())
        )
        for whole, part in zip(found, parts, strict=True):
            whole[block] = part.reshape(count, -1)
    return list(map(Decimals, *found))


def _converted(cells: Spans) -> Decimals:
    lengths = cells.ends - cells.starts
    text = cells.last_bytes(int(np.clip(lengths.max(initial=0), 1, _LONGEST)))
    digits = text - np.uint8(ord("0"))
    is_digit, is_mark = digits < 10, (text == ord(".")) | (text == ord(","))
    negative = np.frombuffer(cells.content, np.uint8).take(cells.starts, mode="clip") == ord("-")
    count, marks = _sums(is_digit), _sums(is_mark)
    places = _sums(is_mark * np.arange(len(text), dtype=np.uint8)[::-1, None])
    converted = (count > 0) & (marks <= 1) & (count + marks + negative == lengths)
    converted &= places < len(_POWERS)

    digits *= is_digit
    converted &= ~digits[:-_MOST_DIGITS].any(axis=0)
    whole = _whole(digits, np.uint8(10) - np.uint8(9) * is_mark)
    powers = _POWERS.take(places, mode="clip")
    values = whole / powers
    if len(long := np.flatnonzero(converted & (whole > _EXACT_FLOATS))):
        values[long], converted[long] = _wide_quotients(whole[long], powers[long])
    values *= 1 - 2 * negative.view(np.int8)
    return Decimals(values, converted, _sums(text * is_mark) * converted)


def _sums(rows: NDArray[np.bool_ | np.uint8]) -> NDArray[np.uint8]:
    return np.asarray(rows.view(np.uint8).sum(axis=0, dtype=np.uint8))


def _whole(digits: NDArray[np.uint8], bases: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """Horner's rule along the first axis, for two places at a time. A mark has the base 1."""
    odd = len(digits) % 2
    whole = digits[:odd].sum(axis=0, dtype=np.uint64)
    for first in range(odd, len(digits), 2):
        whole *= bases[first] * bases[first + 1]
        whole += digits[first] * bases[first + 1] + digits[first + 1]
    return np.asarray(whole)


def _wide_quotients(
    whole: NDArray[np.uint64], powers: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Through long doubles, and which are sure: rounding twice errs only from exactly halfway."""
    wide = whole.astype(np.longdouble) / powers
    values = wide.astype(np.float64)
    mirrored = wide + (wide - values)  # from halfway, this is the float64 on the other side
    halfway = (mirrored != values) & (mirrored.astype(np.float64) == mirrored)
    return values, ~halfway & _HAS_WIDE_FLOATS
