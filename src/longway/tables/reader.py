"""Reading a delimited table as people really save it."""

from __future__ import annotations

import csv
import itertools
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from longway import files
from longway.errors import DataError, listing
from longway.tables.table import Cells, Table, folded, refuse, tidy

__all__ = ["Table", "folded", "read_table", "refuse", "tidy"]

MEGABYTES = 1024
_DELIMITERS = ",;\t|"
_HEADER_SEARCH = 50


def read_table(
    path: files.StrPath, expected: Collection[str], *, may_be_empty: bool = False
) -> Table:
    """Read a table whose header holds some of the `expected` names.

    The delimiter and the header line are those that reveal the most expected names, so titles
    above the header are passed over. So are empty rows, and repeats of the header.
    """
    name = os.fspath(path)
    text = files.read_text(path, megabytes=MEGABYTES)
    delimiter, start = _layout(text, {folded(item) for item in expected})
    records = itertools.islice(_records(text, delimiter, name), start, None)
    _, raw_header = next(records, (0, []))
    header = [tidy(cell) for cell in raw_header]
    if not header:
        raise DataError(f"{name}: the file is empty. Its columns may be {listing([*expected])}.")
    while not header[-1]:
        header.pop()
    rows, lines, width = [], [], len(header)
    for line, cells in records:
        if cells == raw_header or (len(cells) == 1 < width and cells[0].startswith("#")):
            continue
        if len(cells) != width:
            if any(map(tidy, cells[width:])):
                raise DataError(
                    f"{name}, row {line}: {len(cells)} cells under a header of {width}. Put quotes "
                    f"round any cell that holds {delimiter!r}."
                )
            cells = cells[:width] + [""] * (width - len(cells))
        rows.append(cells)
        lines.append(line)
    if not rows and not may_be_empty:
        raise DataError(f"{name}: there are no rows under the header.")
    columns: list[Cells] = list(zip(*rows, strict=True)) or [()] * width
    return Table(name, header, columns, lines, frozenset(expected), Path(path).parent)


def _lines(text: str) -> Iterator[str]:
    return (found[0] for found in re.finditer(r"[^\n]*\n|[^\n]+", text))


def _records(text: str, delimiter: str, name: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, each with the line on which it starts."""
    reader = csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if any(map(tidy, cells)):
                if reader.line_num > line and delimiter in cells[-1] and text.count('"') % 2:
                    raise csv.Error("a quote is opened and never closed")
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{name}, row {line}: {error}.") from None


def _layout(text: str, expected: set[str]) -> tuple[str, int]:
    """The delimiter, and how many rows stand above the header."""
    scores = {}
    for delimiter in _DELIMITERS:
        head = itertools.islice(_records(text, delimiter, ""), _HEADER_SEARCH)
        try:
            for index, (_, cells) in enumerate(head):
                known = len(expected.intersection(map(folded, cells)))
                scores[delimiter, index] = known, sum(1 for cell in cells if tidy(cell))
        except DataError:
            continue  # reported with the file's name, should this delimiter win
    return max(scores, key=scores.__getitem__, default=(",", 0))
