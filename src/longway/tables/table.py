"""A table in memory, whichever format it came in."""

from __future__ import annotations

import fnmatch
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longway.errors import DataError, suggest
from longway.knowledge.variables import show
from longway.tables.spans import Spans

Cells = Sequence[Any] | np.ma.MaskedArray[Any, Any]
"""A column. Typed numbers or booleans may be one array, in which the empty cells are masked. The
text of a long file may be `Spans`."""

_MOST_PROBLEMS = 10
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060"))


def tidy(text: str) -> str:
    """`text` without the spaces and invisible marks that spreadsheets leave."""
    if text.isascii():
        return text.strip()
    return unicodedata.normalize("NFC", text).translate(_INVISIBLE).replace("\xa0", " ").strip()


def folded(name: str) -> str:
    """A form of `name` in which letter case, spaces, underscores and hyphens do not count."""
    return re.sub(r"[\s_-]+", "", tidy(name).removeprefix("'").casefold()) or tidy(name)


def as_text(cell: object) -> str:
    """A cell as a text file would hold it.

    >>> [as_text(cell) for cell in (None, 3.0, 0.5, True, "a")]
    ['', '3', '0.5', 'true', 'a']
    """
    if isinstance(cell, float):
        return str(cell).removesuffix(".0")
    return "" if cell is None else show(cell)


def all_text(cells: Cells) -> bool:
    if isinstance(cells, np.ndarray | Spans):
        return isinstance(cells, Spans)
    return set(map(type, cells)) <= {str}


def distinct(cells: Cells) -> tuple[list[Any], NDArray[np.intp]]:
    """The different cells of a column, and for each row the index of its cell among them."""
    if isinstance(cells, np.ndarray):
        found, which = np.unique(cells.data, return_inverse=True)
        empty = np.ma.getmaskarray(cells)
        return [*found.tolist(), None], np.where(empty, len(found), which)
    if isinstance(cells, Spans):
        return cells.distinct() or distinct(list(cells))
    keys = cells if all_text(cells) else list(map(_key, cells))
    by_key = dict(zip(keys, cells, strict=True))
    index = dict(zip(by_key, range(len(by_key)), strict=True))
    return list(by_key.values()), np.fromiter(map(index.__getitem__, keys), np.intp, len(keys))


def _key(cell: object) -> object:
    """Tells True from 1, and serves for lists and arrays too."""
    return (type(cell), cell) if isinstance(cell, str | int | float) else id(cell)


@dataclass(frozen=True)
class Table:
    """Cells by column: text from a delimited file, and values from a source that has types."""

    name: str
    header: list[str]
    columns: list[Cells]
    lines: Sequence[int]
    """For each row, its number as a spreadsheet shows it. Frames and Parquet count from 0."""
    reserved: frozenset[str] = frozenset()
    """Names that mean themselves, and are never taken for another spelt much the same."""
    folder: Path = field(default_factory=Path)
    """What relative paths in the cells start from."""
    sheet: str = ""
    """Where a workbook has several."""
    faults: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By column, messages about cells that could not be read. They matter once it is used."""

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for index, name in enumerate(self.header):
            found.setdefault(folded(name), []).append(index)
        return found

    @cached_property
    def _texts(self) -> dict[str, Sequence[str]]:
        return {}

    def find(self, name: str) -> int | None:
        """The index of the column called `name`."""
        near = self._by_name.get(folded(name), [])
        found = [i for i in near if self.header[i] == name]
        found = found or [i for i in near if self.header[i] not in self.reserved]
        if len(found) > 1:
            places = " and ".join(str(i + 1) for i in found)
            raise DataError(f"{self.name}: columns {places} are both called {name!r}. Keep one.")
        return found[0] if found else None

    def stored(self, name: str) -> Cells:
        """A column that must be there, as it is held."""
        index = self.find(name)
        if index is None:
            others = [h for h in self.header if h and h not in self.reserved] or self.header
            hint = suggest(name, others).replace("The choices are", "The columns are")
            raise DataError(f"{self.name}: there is no column {name!r}. {hint}".rstrip())
        refuse(self.faults.get(self.header[index], ()))
        return self.columns[index]

    def values(self, name: str) -> Sequence[Any]:
        """A column's cells as they arrived, with None for a typed source's empty ones."""
        cells = self.stored(name)
        if isinstance(cells, Spans):
            return cells.strings
        return list(cells.tolist()) if isinstance(cells, np.ndarray) else cells

    def cell(self, row: int, name: str) -> Any:
        """One of `values`."""
        cells = self.stored(name)
        return cells[row : row + 1].tolist()[0] if isinstance(cells, np.ndarray) else cells[row]

    def column(self, name: str) -> Sequence[str]:
        """A column's cells as text."""
        if name not in self._texts:
            cells = self.values(name)
            self._texts[name] = cells if all_text(cells) else list(map(as_text, cells))
        return self._texts[name]

    def rows(self, indices: Sequence[int]) -> Table:
        chosen = np.asarray(indices, np.intp)
        columns: list[Cells] = [
            cells[chosen] if isinstance(cells, np.ndarray | Spans) else [cells[i] for i in indices]
            for cells in self.columns
        ]
        return replace(self, columns=columns, lines=[self.lines[i] for i in indices])

    def place(self, row: int, column: str | None = None) -> str:
        source = f"{self.name}, sheet {self.sheet!r}" if self.sheet else self.name
        return f"{source}, row {self.lines[row]}" + (f", column {column!r}" if column else "")


def matching(table: Table, pattern: str) -> list[str]:
    """The columns that match `pattern` and are not the task's, in the order of their names."""
    taken, pattern = {table.find(name) for name in table.reserved}, pattern.casefold()
    names = [
        name
        for index, name in enumerate(table.header)
        if name and index not in taken
        if fnmatch.fnmatchcase(name.casefold(), pattern)
        or fnmatch.fnmatchcase(name.casefold().replace(" ", "_"), pattern)
    ]
    return sorted(names, key=folded)


def refuse(problems: Sequence[str], total: int | None = None, advice: str = "") -> None:
    """Raise one error for all `problems`, if there are any."""
    if problems:
        shown = list(problems[:_MOST_PROBLEMS])
        more = (total or len(problems)) - len(shown)
        lines = [*shown, *([f"... and {more:,} more."] if more else []), advice]
        raise DataError("\n".join(lines).rstrip())
