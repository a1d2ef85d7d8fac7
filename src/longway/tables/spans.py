"""A column of text that stays in its file's bytes until a cell is needed as a string."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CHUNK = 4096


@dataclass(frozen=True, eq=False, repr=False)
class Spans(Sequence[str]):
    """Each cell is `content[start:end]`, in UTF-8. An array or a slice selects some rows."""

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
