"""Inputs as the user gave them, before any is decoded."""

import contextlib
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from longway.data.inputs.paths import Locator
from longway.errors import DataError
from longway.tables.table import Table, as_text, distinct

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]
T = TypeVar("T")
_CHUNK = 64
ABSENT = -1
"""In place of an item: the input lies past the end of its array."""


class Source:
    """Numbered items: the `Path` of a file, a text, an array, a PIL image or a recording.

    An item that could not be found is the `DataError` that says so.
    """

    training: Mask
    """For each item, whether a training row has it. Only those decide how all are read."""
    live = False
    """Whether items are fetched anew for each batch, since a data set may change them."""
    paths: Sequence[str] = ()
    """The file of each item, where that is known."""

    def __len__(self) -> int:
        return len(self.training)

    def fetch(self, items: Indices) -> list[Any]:
        raise NotImplementedError

    def uses(self, items: Collection[int]) -> list[tuple[int, str]]:
        """Each use of some items, in the order of the rows: the item, and words that name it."""
        raise NotImplementedError

    def place(self, item: int) -> str:
        return self.uses([item])[0][1]


def located(cell: Any, locate: Locator) -> Any:
    """The file that a cell names. A cell that holds the input itself stays as it is."""
    if not isinstance(cell, str | Path | int | float | None):
        return cell
    try:
        return Path(locate(as_text(cell)))
    except DataError as error:
        hint = ' If the cell is the input itself, give that kind = "text" in the task.'
        return DataError(f"{error}{hint if len(as_text(cell).split()) > 2 else ''}")


class Cells(Source):
    """The different cells of some columns of a table.

    Attributes:
        items: by column, the item of each row.
    """

    def __init__(
        self,
        table: Table,
        names: Sequence[str],
        training: Mask,
        *,
        text: bool,
        absent: Mapping[str, Mask] | None = None,
    ) -> None:
        self._table = table
        read, nowhere = table.column if text else table.values, np.zeros(len(table), bool)
        present = ~np.stack([(absent or {}).get(name, nowhere) for name in names])
        columns = (
            itertools.compress(read(n), own)
            for n, own in zip(names, present, strict=True)
            if own.any()
        )
        which = np.full(present.shape, ABSENT)
        self._values, which[present] = distinct(list(itertools.chain(*columns)))
        self.items: Mapping[str, Indices] = dict(zip(names, which, strict=True))
        self.training = np.zeros(len(self._values), bool)
        self.training[which[present & training]] = True
        if not text:
            locate = Locator(table.folder)
            self._values = [located(cell, locate) for cell in self._values]
            self.paths = [str(value) if isinstance(value, Path) else "" for value in self._values]

    def fetch(self, items: Indices) -> list[Any]:
        return [self._values[item] for item in items.tolist()]

    def uses(self, items: Collection[int]) -> list[tuple[int, str]]:
        names, which = list(self.items), np.stack(list(self.items.values()), axis=1)
        return [
            (int(which[row, column]), self._named(row, names[column]))
            for row, column in np.argwhere(np.isin(which, list(items))).tolist()
        ]

    def _named(self, row: int, name: str) -> str:
        cell = self._table.values(name)[row]
        shown = repr(as_text(cell).strip()[:200]) if isinstance(cell, str | Path) else "the cell"
        return f"{self._table.place(row, name)}: {shown}"


@dataclass(eq=False)
class Fetched(Source):
    """One input of the rows of a data set, or of anything else that gives it on demand."""

    read: Callable[[Indices], list[Any]]
    training: Mask
    origin: str
    name: str
    rows: Indices | None = None
    """The row of each item, if some rows have none."""
    live = True

    def fetch(self, items: Indices) -> list[Any]:
        return self.read(items if self.rows is None else self.rows[items])

    def uses(self, items: Collection[int]) -> list[tuple[int, str]]:
        rows = range(len(self)) if self.rows is None else self.rows
        return [(item, f"{self.origin}, row {rows[item]}: {self.name!r}") for item in sorted(items)]


class Row(NamedTuple):
    table: Table
    index: int  # type: ignore[assignment]


@dataclass(eq=False)
class FeatureColumns(Source):
    """Each row of `table` is an item."""

    table: Table
    training: Mask

    @cached_property
    def training_rows(self) -> Table:
        whole = self.training.all() or not self.training.any()
        return self.table if whole else self.table.rows(np.flatnonzero(self.training).tolist())

    def fetch(self, items: Indices) -> list[Any]:
        return [Row(self.table, item) for item in items.tolist()]

    def uses(self, items: Collection[int]) -> list[tuple[int, str]]:
        return [(item, f"{self.table.place(item)}: the row") for item in sorted(items)]


class Given(NamedTuple):
    """One input of a task: for each row, which item of `source` it is."""

    source: Source
    items: Indices


def fetched(
    read: Callable[[Indices], list[Any]], training: Mask, origin: str, name: str, absent: Mask
) -> Given:
    """An input that `read` gives for each row that is not `absent`."""
    rows = np.flatnonzero(~absent)
    items = np.where(absent, ABSENT, np.cumsum(~absent) - 1)
    return Given(Fetched(read, training[rows], origin, name, rows), items)


def sample(sources: Sequence[Source], most: int | None, read: Callable[[Any], T]) -> list[T]:
    """`read` of at most `most` training items, from all over. Bad ones are reported later."""
    found = []
    for source in sources:
        items = np.flatnonzero(source.training if source.training.any() else ~source.training)
        if most is not None and len(items) > (size := max(1, most // len(sources))):
            items = np.sort(np.random.default_rng(0).choice(items, size, replace=False))
        for chunk in np.array_split(items, 1 + len(items) // _CHUNK):
            for value in source.fetch(chunk):
                if not isinstance(value, DataError):
                    with contextlib.suppress(DataError):
                        found.append(read(value))
    return found
