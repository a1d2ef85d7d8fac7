"""Reading a delimited table as people really save it."""

from __future__ import annotations

import csv
import itertools
import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from longway import files
from longway.errors import DataError, listing, suggest

MEGABYTES = 1024
_DELIMITERS = ",;\t|"
_HEADER_SEARCH = 50
_MOST_PROBLEMS = 10
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060"))


def tidy(text: str) -> str:
    """`text` without the spaces and invisible marks that spreadsheets leave."""
    return unicodedata.normalize("NFC", text).translate(_INVISIBLE).replace("\xa0", " ").strip()


def folded(name: str) -> str:
    """A form of `name` in which letter case, spaces, underscores and hyphens do not count."""
    return re.sub(r"[\s_-]+", "", tidy(name).removeprefix("'").casefold()) or tidy(name)


@dataclass(frozen=True)
class Table:
    """Cells as text, by column."""

    name: str
    header: list[str]
    columns: list[Sequence[str]]
    lines: Sequence[int]
    """For each row, its line in the file, which is also its row in a spreadsheet."""
    reserved: frozenset[str] = frozenset()
    """Names that mean themselves, and are never taken for another spelt much the same."""

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for index, name in enumerate(self.header):
            found.setdefault(folded(name), []).append(index)
        return found

    def find(self, name: str) -> int | None:
        """The index of the column called `name`."""
        near = self._by_name.get(folded(name), [])
        found = [i for i in near if self.header[i] == name]
        found = found or [i for i in near if self.header[i] not in self.reserved]
        if len(found) > 1:
            places = " and ".join(str(i + 1) for i in found)
            raise DataError(f"{self.name}: columns {places} are both called {name!r}. Keep one.")
        return found[0] if found else None

    def column(self, name: str) -> Sequence[str]:
        """The cells of a column that must be there."""
        index = self.find(name)
        if index is None:
            others = [h for h in self.header if h and h not in self.reserved] or self.header
            hint = suggest(name, others).replace("The choices are", "The columns are")
            raise DataError(f"{self.name}: there is no column {name!r}. {hint}".rstrip())
        return self.columns[index]

    def rows(self, indices: Sequence[int]) -> Table:
        columns: list[Sequence[str]] = [[column[i] for i in indices] for column in self.columns]
        return replace(self, columns=columns, lines=[self.lines[i] for i in indices])

    def place(self, row: int, column: str | None = None) -> str:
        return f"{self.name}, row {self.lines[row]}" + (f", column {column!r}" if column else "")


def refuse(problems: Sequence[str], total: int | None = None, advice: str = "") -> None:
    """Raise one error for all `problems`, if there are any."""
    if problems:
        shown = list(problems[:_MOST_PROBLEMS])
        more = (total or len(problems)) - len(shown)
        lines = [*shown, *([f"... and {more:,} more."] if more else []), advice]
        raise DataError("\n".join(lines).rstrip())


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
    columns: list[Sequence[str]] = list(zip(*rows, strict=True)) or [()] * width
    return Table(name, header, columns, lines, frozenset(expected))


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
