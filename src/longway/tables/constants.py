"""Reading the file of an entry under a task's `[tables]`."""

import os
import re
from collections.abc import Collection, Sequence
from fractions import Fraction

from longway import files
from longway.errors import DataError, LimitError
from longway.knowledge import limits
from longway.knowledge.constants import Constants, check_cells
from longway.knowledge.variables import Value, show
from longway.tables.cells import as_fraction, truth
from longway.tables.formats.header import Wanted
from longway.tables.numerals import Numerals, decimal_mark, readings
from longway.tables.reader import read_wanted
from longway.tables.table import Table, as_text, folded, refuse, tidy

_INDEX = re.compile(r"(Unnamed: 0)?")  # what pandas calls the column of its index


def read_constants(
    path: files.StrPath, values: Collection[str], variables: Collection[str]
) -> Constants:
    """The first row names the columns, and the first column the rows, unless they hold data.

    Args:
        values: the task's value names. A cell that differs from one only in its case becomes it.
        variables: the names of the task's variables and types.
    """
    name = os.fspath(path)
    table = read_wanted(name, Wanted((), patterns=["*"], keeps_repeats=True), limits.FILE_MEGABYTES)
    if not table.header:
        raise DataError(f"{name}: the file is empty.")
    try:
        check_cells(len(table) * len(table.header))
    except LimitError as error:
        raise LimitError(f"{name}: {error}") from None
    refuse([fault for faults in table.faults.values() for fault in faults])
    reader = _Reader(table, values)
    columns = [reader.column(index) for index in range(len(table.header))]
    headed = not all(reader.is_like(column[0], column[1:]) for column in columns)
    if headed and not len(table):
        raise DataError(f"{name}: there are no rows under the header.")
    titles = [reader.name(title) for title in table.header] if headed else []
    cells = [reader.settled(index, column, headed) for index, column in enumerate(columns)]
    keys: list[str] = []
    if headed and len(cells) > 1 and _names_rows(titles[0], cells[0], variables):
        keys, titles = [show(key) for key in cells.pop(0)], titles[1:]
    for axis, names in (("rows", keys), ("columns", titles)):
        if len(set(names)) < len(names):
            twice = next(key for index, key in enumerate(names) if key in names[:index])
            raise DataError(f"{name}: two {axis} are called {twice!r}. Keep one.")
    return Constants(list(zip(*cells, strict=True)), keys, titles)


def _names_rows(title: str, cells: Sequence[Value], variables: Collection[str]) -> bool:
    if _INDEX.fullmatch(title):
        return True
    if len(set(cells)) < len(cells):
        return False
    return all(isinstance(cell, str) for cell in cells) or folded(title) in map(folded, variables)


class _Reader:
    def __init__(self, table: Table, values: Collection[str]) -> None:
        self._table, self._values = table, set(values)
        spellings: dict[str, list[str]] = {}
        for value in self._values:
            spellings.setdefault(tidy(value).casefold(), []).append(value)
        self._spelt = {key: own[0] for key, own in spellings.items() if len(own) == 1}
        self._mark = decimal_mark([Numerals(column) for column in table.columns])

    def name(self, text: str) -> str:
        text = tidy(text).removeprefix("'")
        return text if text in self._values else self._spelt.get(text.casefold(), text)

    def column(self, index: int) -> list[Value]:
        """Its title, and then its cells. An empty one is an empty name."""
        cells = self._table.columns[index]
        cells = cells.tolist() if hasattr(cells, "tolist") else cells
        return [
            self._value(cell, row - 1, index)
            for row, cell in enumerate([self._table.header[index], *cells])
        ]

    def _value(self, cell: object, row: int, index: int) -> Value:
        text = tidy(as_text(cell))
        if isinstance(cell, bool):
            return cell
        options = readings(text)
        mark = self._mark if isinstance(cell, str) else "."
        found = {options[mark]} if mark in options else set(options.values())
        if len(found) > 1:
            raise DataError(
                f"{self._place(row, index)}: {text!r} could be {min(found)} or {max(found)}. Save "
                "the table without thousands separators, and with decimal points."
            )
        number = Fraction(found.pop()) if found else as_fraction(text)
        if number is None:
            return self.name(text)
        return int(number) if number.denominator == 1 else number

    def is_like(self, title: Value, cells: Sequence[Value]) -> bool:
        """Whether a column's first cell is of the same kind as those under it, and so is data."""
        if not isinstance(title, str):
            return True
        if title in self._values:
            return all(cell in self._values for cell in cells)
        return truth(title) is not None and all(truth(cell) is not None for cell in cells)

    def settled(self, index: int, column: list[Value], headed: bool) -> list[Value]:
        """The cells of a column, which must be all numbers, all truths or all names."""
        first = 0 if headed else -1
        cells = column[first + 1 :]
        rows = dict(enumerate(cells, first))
        refuse([f"{self._place(r, index)}: a value is needed." for r, c in rows.items() if c == ""])
        words = {row: cell for row, cell in rows.items() if isinstance(cell, str)}
        if not self._values.issuperset(words.values()) and None not in map(truth, words.values()):
            return [bool(truth(cell)) if isinstance(cell, str) else cell for cell in cells]
        if 0 < len(words) < len(cells):
            if self._values.issuperset(map(show, cells)):
                return list(map(show, cells))
            row, word = next(iter(words.items()))
            raise DataError(f"{self._place(row, index)}: {word[:80]!r} is in a column of numbers.")
        return cells

    def _place(self, row: int, index: int) -> str:
        where = f"{self._table.name}, first row" if row < 0 else self._table.place(row)
        return f"{where}, column {index + 1}"
