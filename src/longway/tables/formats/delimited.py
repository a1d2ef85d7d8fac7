"""Reading CSV and its kin as people really save them."""

import csv
import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager

from longway.errors import DataError
from longway.tables.formats.grid import Record, from_records
from longway.tables.formats.header import SEARCHED_ROWS, Wanted, find_header
from longway.tables.formats.regular import read_regular
from longway.tables.table import Table, tidy

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_QUOTED = r' *+"(?:[^"]++|"")*+"[ \xa0]*+'


def read_delimited(text: str, name: str, wanted: Wanted) -> Table:
    """The delimiter and the header are those that reveal the most of what is `wanted`."""
    with _cells_up_to(len(text) + 1):
        heads = {delimiter: _head(text, delimiter) for delimiter in _DELIMITERS}
        found = find_header({d: [cells for _, cells in head] for d, head in heads.items()}, wanted)
        if found is None:
            return Table(name, [], [], [])
        delimiter = found.layout
        number, titles = heads[delimiter][found.row]
        if len(titles) == 1 and wanted.is_text(titles[0]):
            delimiter = _NO_DELIMITER
        padded = _is_padded(text, delimiter)
        if len(titles) > 1 and not padded:
            regular = read_regular(text, name, number, delimiter)
            if regular is not None:
                return regular
        records = _records(list(_lines(text)), number, delimiter, name, padded=padded)
    return from_records(name, records, wanted, delimiter)


@contextmanager
def _cells_up_to(length: int) -> Iterator[None]:
    """The csv module has one limit on a cell's length for the whole process."""
    before = csv.field_size_limit(max(length, csv.field_size_limit()))
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _is_padded(text: str, delimiter: str) -> bool:
    """Whether spaces stand before a quoted cell. A search for one character is much the fastest."""
    if '"' not in text or ' "' not in text:
        return False
    return re.search(f'(?m)(^|{re.escape(delimiter)}) +"(?!")', text) is not None


def _lines(text: str) -> Iterator[str]:
    """Each with a line end, the last one too."""
    start = 0
    while end := text.find("\n", start) + 1:
        yield text[start:end]
        start = end
    if start < len(text):
        yield text[start:] + "\n"


def _head(text: str, delimiter: str) -> list[Record]:
    rows = enumerate(csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=True), 1)
    return list(itertools.islice((row for row in rows if any(map(tidy, row[1]))), SEARCHED_ROWS))


def _records(
    lines: list[str], first: int, delimiter: str, name: str, *, padded: bool
) -> list[Record]:
    """The rows that are not empty, from the row numbered `first`.

    A quote that opens a cell and does not end it would swallow the rows that follow. Where every
    line has the same number of cells, the writer did not quote, and the quote is part of the text.
    """
    mark = re.escape(delimiter)
    cell = f'(?:{_QUOTED}|(?! *+")[^{mark}\n]*+)'
    well_quoted = re.compile(f"{cell}(?:{mark}{cell})*+\n").fullmatch
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=padded)
    records: list[Record] = []
    start = end = 0
    may_be_unquoted = True
    for number, cells in enumerate(reader, 1):
        written, end = lines[end : reader.line_num], reader.line_num
        if number < first:
            start = end
            continue
        stray = '"' in written[0] and not well_quoted("".join(written))
        if may_be_unquoted and (stray or len(written) > 1):
            spans_tabs = delimiter == "\t" and "\t" in written[0]  # two stray quotes may pair up
            if (stray or spans_tabs) and _is_uniform(lines[start:], delimiter):
                return _unquoted(lines[start:], first, delimiter)
            may_be_unquoted = False
        if stray and any(map(tidy, written[1:])):
            raise DataError(
                f"{name}, row {number}: a quote is opened and never closed. Put quotes round the "
                "whole cell, and double those inside it."
            )
        if any(map(tidy, cells)):
            records.append((number, cells))
    return records


def _is_uniform(lines: list[str], delimiter: str) -> bool:
    return len({line.count(delimiter) for line in lines if tidy(line)}) == 1


def _unquoted(lines: list[str], first: int, delimiter: str) -> list[Record]:
    rows = ([_bare(cell) for cell in line[:-1].split(delimiter)] for line in lines)
    return [row for row in enumerate(rows, first) if any(map(tidy, row[1]))]


def _bare(cell: str) -> str:
    return cell.strip()[1:-1].replace('""', '"') if re.fullmatch(_QUOTED, cell) else cell
