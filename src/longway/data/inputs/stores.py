"""Where the inputs of one encoder are held. Only `InMemory` keeps them all in memory."""

from __future__ import annotations

import copy
import mmap
import tempfile
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longway.data.inputs.files import Files
from longway.errors import DataError

Indices = NDArray[np.int64]


class Store(Protocol):
    def take(self, indices: Indices) -> Tensor:
        """The items at `indices`, stacked."""


@dataclass(frozen=True)
class InMemory:
    items: Tensor

    def take(self, indices: Indices) -> Tensor:
        return self.items[torch.from_numpy(indices)]


@dataclass(frozen=True)
class OnDemand:
    """Items that are read each time that they are needed."""

    read: Callable[[Indices], Tensor]

    def take(self, indices: Indices) -> Tensor:
        return self.read(indices)


class Spool:
    """The items of `source`, decoded once and kept in a temporary file.

    A forked process shares the file. A pickled copy cannot, and so it becomes `source` itself.
    """

    def __init__(self, source: Files) -> None:
        self._source = source
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __reduce__(self) -> tuple[Any, ...]:
        return copy.copy, (self._source,)

    def put(self, index: int, item: NDArray[Any]) -> None:
        content = item.astype(self._source.dtype).tobytes()
        try:
            self._file.seek(index * len(content))
            while content:  # a disk that fills takes a part, and raises only at the next write
                content = content[self._file.write(content) :]
        except OSError as error:
            cause = f"decoded inputs cannot be kept here: {error.strerror}. Set TMPDIR."
            raise DataError(f"{tempfile.gettempdir()}: {cause}") from None

    def take(self, indices: Indices) -> Tensor:
        items = np.empty((len(indices), *self._source.format.shape), self._source.dtype)
        # Through a map, since a DataLoader's workers would move each other's file position.
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            for item, index in zip(items, indices.tolist(), strict=True):
                item.data.cast("B")[:] = content[index * item.nbytes : (index + 1) * item.nbytes]
        return torch.from_numpy(items)


@dataclass(frozen=True)
class Chained:
    """The rows of several columns, one after another."""

    columns: Sequence[Column]

    def take(self, indices: Indices) -> Tensor:
        starts = np.cumsum([0, *(len(column.items) for column in self.columns)])
        which = np.searchsorted(starts, indices, side="right") - 1
        parts = [self.columns[i].take(indices[which == i] - starts[i]) for i in np.unique(which)]
        return torch.cat(parts)[np.argsort(np.argsort(which, kind="stable"))]


@dataclass(frozen=True)
class Column:
    """One input of a task: for each row, which item of `store` it is."""

    store: Store
    items: Indices
    paths: Sequence[str] = ()
    """The file of each item, if it came from one."""

    def __getitem__(self, rows: Any) -> Column:
        return Column(self.store, self.items[rows], self.paths)

    def take(self, rows: Indices) -> Tensor:
        return self.store.take(self.items[rows])

    @staticmethod
    def joined(columns: Sequence[Column]) -> Column:
        if all(column.store is columns[0].store for column in columns):
            return Column(
                columns[0].store, np.concatenate([c.items for c in columns]), columns[0].paths
            )
        paths = [c.paths[item] if c.paths else "" for c in columns for item in c.items.tolist()]
        return Column(Chained(columns), np.arange(len(paths)), paths)
