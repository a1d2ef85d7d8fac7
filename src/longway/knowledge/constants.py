"""Reading `[tables]`: constants by row and column."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from longway.errors import LimitError, TaskError, suggest
from longway.knowledge import limits
from longway.knowledge.domains import exact
from longway.knowledge.variables import Value

_FRACTION = re.compile(r"-?\d{1,400}/[1-9]\d{0,400}")
_KEYS = ("rows", "columns", "cells")


@dataclass(frozen=True)
class Constants:
    """`rows` and `columns` are their names, if they have any."""

    cells: Sequence[Sequence[Value]]
    rows: Sequence[str] = ()
    columns: Sequence[str] = ()

    @property
    def names(self) -> Collection[str]:
        """All that a rule may quote."""
        texts = (cell for row in self.cells for cell in row if isinstance(cell, str))
        return dict.fromkeys([*self.rows, *self.columns, *texts])

    def written_out(self) -> dict[str, Any]:
        """As a task file holds it with no other file: the inverse of `parse_constants`."""
        cells = [[str(c) if isinstance(c, Fraction) else c for c in row] for row in self.cells]
        entry = {"rows": list(self.rows), "columns": list(self.columns), "cells": cells}
        return {key: value for key, value in entry.items() if value}


def parse_constants(spec: object) -> Constants:
    """From a list of rows, or from `{ cells = [...], rows = [...], columns = [...] }`."""
    entry = dict(spec) if isinstance(spec, Mapping) else {"cells": spec}
    for key in entry:
        if key not in _KEYS:
            raise TaskError(f"unknown key {key!r}. {suggest(key, _KEYS)}")
    cells: Any = entry.get("cells")
    if not _is_list(cells) or not cells:
        raise TaskError('expected the name of a file, such as "profiles.csv", or a list of rows.')
    cells = [row if _is_list(row) else [row] for row in cells]
    if len(widths := set(map(len, cells))) > 1 or 0 in widths:
        raise TaskError("every row needs the same number of cells, and at least one.")
    check_cells(len(cells) * len(cells[0]))
    rows = _names(entry, "rows", len(cells))
    columns = _names(entry, "columns", len(cells[0]))
    return Constants([list(map(_value, row)) for row in cells], rows, columns)


def check_cells(count: int) -> None:
    if count > limits.TABLE_CELLS:
        raise LimitError(f"{count:,} cells are past the limit of {limits.TABLE_CELLS:,}.")


def _is_list(spec: object) -> bool:
    return isinstance(spec, Sequence) and not isinstance(spec, str)


def _names(entry: Mapping[str, Any], key: str, count: int) -> Sequence[str]:
    if key not in entry:
        return ()
    names = entry[key]
    if not (_is_list(names) and all(isinstance(name, str) for name in names)):
        raise TaskError(f"{key!r} must be a list of quoted names.")
    if not len(names) == len(set(names)) == count:
        raise TaskError(f"{key!r} needs {count} different names.")
    return list(names)


def _value(cell: object) -> Value:
    if isinstance(cell, str):
        return Fraction(cell) if _FRACTION.fullmatch(cell) else cell
    if not isinstance(cell, int | float | Fraction):
        raise TaskError(f"{str(cell)[:80]!r} is not a number, a boolean or a name.")
    return exact(cell) if isinstance(cell, float) else cell
