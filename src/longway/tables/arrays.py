"""Turning a column of lists, `d`, into the columns `d[0]`, `d[1]` and so on."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from longway.errors import DataError
from longway.tables.formats.frames import plain
from longway.tables.table import Cells, Table


def spread(table: Table, names: Iterable[str], varying: Collection[str] = ()) -> Table:
    """`table` with a column for each of `names` that is an element of a column of lists.

    The lists in the `varying` columns may end early.
    """
    elements: dict[str, list[str]] = {}  # `c[1][2]` is an element of `c`, and of `c[1]`
    for name in names:
        for end in (i for i, character in enumerate(name) if character == "["):
            elements.setdefault(name[:end], []).append(name)
    header: list[str] = []
    columns: list[Cells] = []
    for title, cells in zip(table.header, table.columns, strict=True):
        if title in elements and any(map(_is_list, cells)):
            header += elements[title]
            columns += _elements(table, title, cells, elements[title], title in varying)
        else:
            header.append(title)
            columns.append(cells)
    return replace(table, header=header, columns=columns)


def _is_list(cell: Any) -> bool:
    return isinstance(cell, list | tuple) or getattr(cell, "ndim", 0) > 0


def _elements(
    table: Table, title: str, cells: Cells, names: list[str], varies: bool
) -> list[Cells]:
    depth = names[0].count("[") - title.count("[")
    rows = []
    for row, cell in enumerate(cells):
        flat = [None] * len(names) if cell is None else _flat(cell, depth)
        if varies:
            flat += [None] * (len(names) - len(flat))
        if len(flat) != len(names):
            raise DataError(
                f"{table.place(row, title)}: {len(names)} value(s) are needed, not {len(flat)}."
            )
        rows.append(flat)
    return list(zip(*rows, strict=True))


def _flat(cell: Any, depth: int) -> list[Any]:
    """The items of nested lists. What lies deeper than `depth`, such as an image, stays whole."""
    if depth and _is_list(cell):
        return [item for part in cell for item in _flat(part, depth - 1)]
    is_scalar = getattr(cell, "ndim", None) == 0
    return [plain(cell.item() if is_scalar else cell)]
