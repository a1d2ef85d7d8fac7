"""Where the inputs of one encoder are held. Only `InMemory` keeps them all in memory."""

from __future__ import annotations

import copy
import mmap
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longway.data.inputs.modalities.base import Access, Decoded, Decoder, InputFormat
from longway.data.inputs.modalities.columns import Encoded, Features
from longway.data.inputs.sources import ABSENT, FeatureColumns, Indices, Row, Source
from longway.errors import DataError

_MOST_MAPPED = 2**26


class Store(Protocol):
    def take(self, indices: Indices) -> Tensor:
        """The items at `indices`, stacked."""

    def original(self, index: int) -> Any:
        """An item as its `Source` has it, or None if only its tensor was kept."""


@dataclass(frozen=True)
class InMemory:
    items: Tensor

    def take(self, indices: Indices) -> Tensor:
        return self.items[torch.from_numpy(indices)].cpu()

    def original(self, index: int) -> None:
        return None


@dataclass(frozen=True)
class Tabular:
    """The rows of some feature columns."""

    source: FeatureColumns
    format: Features
    encoded: Encoded

    def take(self, indices: Indices) -> Tensor:
        rows = torch.from_numpy(indices)
        return self.format.expand(self.encoded.dense[rows], self.encoded.codes[rows])

    def original(self, index: int) -> Row:
        return Row(self.source.table, index)


@dataclass(frozen=True)
class Decoding:
    """Items that are decoded each time that they are needed."""

    source: Source
    format: InputFormat
    access: Access

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_decoder"}

    @cached_property
    def _decoder(self) -> Decoder:
        return self.format.decoder(self.access)

    def decode(self, indices: Indices) -> list[Decoded]:
        found = self._decoder(self.source.fetch(indices))
        return [(self._checked(item), notes) for item, notes in found]

    def _checked(self, item: Tensor | DataError) -> Tensor | DataError:
        if isinstance(item, Tensor) and (shape := tuple(item.shape)) != self.format.shape:
            return DataError(f"has the shape {shape}, not {self.format.shape} as in training.")
        return item

    def take(self, indices: Indices) -> Tensor:
        items = []
        for index, (item, _) in zip(indices.tolist(), self.decode(indices), strict=True):
            if isinstance(item, DataError):
                raise DataError(f"{self.source.place(index)} {item}")
            items.append(item)
        return torch.stack(items)

    def original(self, index: int) -> Any:
        return self.source.fetch(np.array([index]))[0]


class Spool:
    """The items of a `Decoding`, decoded once and kept in a temporary file.

    A forked process shares the file. A pickled copy cannot, and so it becomes the `Decoding`.
    """

    def __init__(self, decoding: Decoding) -> None:
        self._decoding, self.source = decoding, decoding.source
        self._dtype: np.dtype[Any] | None = None
        self._mapped: NDArray[Any] | None = None
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __reduce__(self) -> tuple[Any, ...]:
        return copy.copy, (self._decoding,)

    def put(self, index: int, item: Tensor) -> None:
        """All items get the type of the first. Bytes stand for 0..1."""
        if self._dtype is None:
            self._dtype = item.numpy().dtype
        if (self._dtype == np.uint8) != (item.dtype == torch.uint8):
            item = item / 255 if item.dtype == torch.uint8 else (item * 255).round().clamp(0, 255)
        content, self._mapped = item.numpy().astype(self._dtype).tobytes(), None
        try:
            self._file.seek(index * len(content))
            while content:  # a disk that fills takes a part, and raises only at the next write
                content = content[self._file.write(content) :]
        except OSError as error:
            cause = f"decoded inputs cannot be kept here: {error.strerror}. Set TMPDIR."
            raise DataError(f"{tempfile.gettempdir()}: {cause}") from None

    def take(self, indices: Indices) -> Tensor:
        """Through a map, since a DataLoader's workers would move each other's file position.

        Only a small map is kept, since the pages that it has read count as the process's memory.
        """
        if (items := self._mapped) is None:
            content = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
            items = np.frombuffer(content, self._dtype).reshape(-1, *self._decoding.format.shape)
            if items.nbytes <= _MOST_MAPPED:
                self._mapped = items
        return torch.from_numpy(items[indices])

    def original(self, index: int) -> Any:
        return self._decoding.original(index)


@dataclass(frozen=True)
class Chained:
    """The rows of several columns, one after another."""

    columns: Sequence[Column]

    def _located(self, indices: Indices) -> tuple[Indices, Indices]:
        """Which column each is in, and its row there."""
        starts = np.cumsum([0, *(len(column.items) for column in self.columns)])
        which = np.searchsorted(starts, indices, side="right") - 1
        return which, indices - starts[which]

    def take(self, indices: Indices) -> Tensor:
        which, rows = self._located(indices)
        parts = [self.columns[i].take(rows[which == i]) for i in np.unique(which)]
        return torch.cat(parts)[np.argsort(np.argsort(which, kind="stable"))]

    def original(self, index: int) -> Any:
        (which,), (row,) = self._located(np.array([index]))
        return self.columns[which].original(row)


@dataclass(frozen=True)
class Column:
    """One input of a task: for each row, which item of `store` it is."""

    store: Store
    items: Indices
    paths: Sequence[str] = ()
    """The file of each item, if it came from one."""
    blank: Tensor | None = None
    """What a row has whose item is `ABSENT`: zeros."""

    def __getitem__(self, rows: Any) -> Column:
        return Column(self.store, self.items[rows], self.paths, self.blank)

    def take(self, rows: Indices) -> Tensor:
        items = self.items[rows]
        if self.blank is None:
            return self.store.take(items)
        stack = self.blank.new_zeros(len(items), *self.blank.shape)
        if (present := items != ABSENT).any():
            stack[torch.from_numpy(present)] = self.store.take(items[present]).to(stack)
        return stack

    def original(self, row: int) -> Any:
        item = int(self.items[row])
        return None if item == ABSENT else self.store.original(item)

    @staticmethod
    def joined(columns: Sequence[Column]) -> Column:
        if all(column.store is columns[0].store for column in columns):
            return replace(columns[0], items=np.concatenate([c.items for c in columns]))
        paths = [c.paths[item] if c.paths else "" for c in columns for item in c.items.tolist()]
        absent = np.concatenate([column.items for column in columns]) == ABSENT
        blank = next((column.blank for column in columns if column.blank is not None), None)
        return Column(
            Chained(columns), np.where(absent, ABSENT, np.arange(len(paths))), paths, blank
        )


def take_all(columns: Mapping[str, Column], rows: Indices) -> dict[str, Tensor]:
    """`take` of each column. Those with one store in memory, such as 81 cells, are read at once."""
    sharing: dict[int, list[str]] = {}
    for name, column in columns.items():
        if isinstance(column.store, InMemory) and column.blank is None:
            sharing.setdefault(id(column.store), []).append(name)
    taken: dict[str, Tensor] = {}
    for names in sharing.values():
        items = np.concatenate([columns[name].items[rows] for name in names])
        stack = columns[names[0]].store.take(items)
        taken |= dict(zip(names, stack.tensor_split(len(names)), strict=True))
    return {name: taken[name] if name in taken else own.take(rows) for name, own in columns.items()}
