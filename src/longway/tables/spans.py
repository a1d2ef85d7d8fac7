"""A column of text that stays in its file's bytes until a cell is needed as a string."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

LEAST_ROWS = 1000
"""With fewer, NumPy's cost for each column is more than it saves."""
MOST_BYTES = 2**31 - 1
_CHUNK = 4096


@dataclass(frozen=True, eq=False, repr=False)
class Spans(Sequence[str]):
    """Each cell is `content[start:end]`, in UTF-8 with no NUL. An array or slice selects rows."""

    content: bytes
    starts: NDArray[np.int32]
    ends: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, slice | np.ndarray):
            return Spans(self.content, self.starts[rows], self.ends[rows])
        return self.content[self.starts[rows] : self.ends[rows]].decode()

    def __iter__(self) -> Iterator[str]:
        content = self.content
        for first in range(0, len(self), _CHUNK):
            rows = slice(first, first + _CHUNK)
            bounds = zip(self.starts[rows].tolist(), self.ends[rows].tolist(), strict=True)
            yield from [content[start:end].decode() for start, end in bounds]

    @cached_property
    def strings(self) -> tuple[str, ...]:
        return tuple(self)

    def distinct(self) -> tuple[list[str], NDArray[np.intp]] | None:
        """As `table.distinct`, or None if some cell is too long to serve as an integer key."""
        if (self.ends - self.starts).max(initial=0) > 8:
            return None
        keys = np.ascontiguousarray(self.last_bytes(8).T).view(np.uint64)[:, 0]
        found = np.unique(keys)
        which, firsts = np.searchsorted(found, keys), np.full(len(found), len(keys))
        np.minimum.at(firsts, which, np.arange(len(keys)))
        order = firsts.argsort()
        return list(self[firsts[order]]), order.argsort()[which]

    def last_bytes(self, count: int) -> NDArray[np.uint8]:
        """`(count, rows)`: how each cell ends. Before the start of a shorter one stand zeros."""
        content, firsts = self.content, self.ends - count
        if firsts.min(initial=0) < 0 or len(content) < count:
            content, firsts = bytes(count) + content, self.ends
        windows = np.ndarray(len(content) - count + 1, f"V{count}", content, strides=(1,))
        found = np.ascontiguousarray(windows[firsts].view(np.uint8).reshape(-1, count).T)
        lengths = np.minimum(self.ends - self.starts, count).astype(np.uint8)
        found *= np.arange(count, 0, -1, dtype=np.uint8)[:, None] <= lengths
        return found


def packed(rows: Sequence[Sequence[str]]) -> list[Spans] | None:
    """The columns of equally long rows, or None if the rows are too few or too large for that."""
    if len(rows) < LEAST_ROWS:
        return None
    content = "\0".join([*map("\0".join, rows), ""]).encode()
    if len(content) > MOST_BYTES:
        return None
    ends = np.flatnonzero(np.frombuffer(content, np.uint8) == 0).astype(np.int32)
    starts = np.concatenate([np.zeros(1, np.int32), ends[:-1] + 1])
    by_column = (np.ascontiguousarray(own.reshape(len(rows), -1).T) for own in (starts, ends))
    return [Spans(content, *own) for own in zip(*by_column, strict=True)]
