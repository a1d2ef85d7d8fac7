"""Reading an Excel workbook, through openpyxl."""

import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from longway.errors import DataError, LimitError, LongwayError, listing
from longway.tables.formats.grid import Record, from_records, is_filled
from longway.tables.formats.header import SEARCHED_ROWS, Header, Wanted, find_header
from longway.tables.formats.limits import check_size
from longway.tables.table import Table, as_text

MOST_ROWS = 2**20
_SAVE_AS = "Save it as CSV, or as .xlsx without a password."
_BYTES_PER_CELL = 8
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")
_MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_NEVER_CALCULATED = re.compile(rb"""fullCalcOnLoad=["'](?:1|true)""")


@dataclass(frozen=True)
class _Fault:
    """A cell that has no value to read."""

    cause: str


def read_workbook(content: bytes, name: str, wanted: Wanted) -> Table:
    """The sheet that has the most of what is `wanted`."""
    try:
        with warnings.catch_warnings(), zipfile.ZipFile(io.BytesIO(content)) as archive:
            warnings.filterwarnings("ignore", module="openpyxl")  # of styles that it leaves out
            check_size(name, unpacked_bytes=sum(part.file_size for part in archive.infolist()))
            return _read(content, name, wanted, archive)
    except LongwayError:
        raise
    except Exception as error:  # openpyxl lets through whatever a damaged part causes
        raise DataError(
            f"{name}: this is an old, protected or damaged workbook, or an archive. {_SAVE_AS}"
        ) from error


def _read(content: bytes, name: str, wanted: Wanted, archive: zipfile.ZipFile) -> Table:
    with _opened(content, formulas=False) as book:
        sheets = [s for s in book.worksheets if s.sheet_state == "visible"] or book.worksheets
        found = _choose(sheets, name, wanted)
        if found is None:
            return Table(name, [], [], [])
        sheet = book[found.layout]
        records = list(_records(sheet, name))
        markup = archive.read(sheet._worksheet_path)  # openpyxl streams no merged ranges
        title = sheet.title if len(book.worksheets) > 1 else ""
        top = records[found.row][0]
        rows = dict(records[found.row :])
        if _FORMULA.search(markup):
            stale = bool(_NEVER_CALCULATED.search(archive.read("xl/workbook.xml")))
            _mark_uncalculated(rows, sheet, content, stale)
    _fill_merged(rows, markup, top, name)
    table = from_records(name, sorted(rows.items()), wanted, delimiter=None)
    return _with_faults(replace(table, sheet=title))


def _opened(content: bytes, *, formulas: bool) -> closing[Any]:
    from openpyxl import load_workbook

    stream = io.BytesIO(content)
    return closing(load_workbook(stream, read_only=True, data_only=not formulas, keep_links=False))


def _choose(sheets: list[Any], name: str, wanted: Wanted) -> Header | None:
    scores = {}
    for sheet in sheets:
        records = itertools.islice(_records(sheet, name), SEARCHED_ROWS)
        head = [list(map(as_text, cells)) for _, cells in records]
        if found := find_header({sheet.title: head}, wanted):
            names = sum(map(wanted.is_name, head[found.row]))
            scores[found] = names, found.evidence, len(head) > found.row + 1
    best = [found for found, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and best[0].evidence:
        titles = listing([repr(found.layout) for found in best])
        raise DataError(
            f"{name}: the sheets {titles} all have the columns. Hide or delete all but one."
        )
    return best[0] if best else None


def _rows(sheet: Any, name: str) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # some writers state them wrongly, which would cut the table short
    cells = 0
    for number, row in enumerate(sheet.rows, 1):
        cells += len(row)
        check_size(name, unpacked_bytes=cells * _BYTES_PER_CELL)
        if number > MOST_ROWS:
            raise LimitError(f"{name}: a sheet has more than the limit of {MOST_ROWS:,} rows.")
        yield number, row


def _records(sheet: Any, name: str) -> Iterator[Record]:
    from openpyxl.cell.read_only import EMPTY_CELL

    for number, row in _rows(sheet, name):
        cells = [None if cell is EMPTY_CELL else _value(cell) for cell in row]
        while cells and cells[-1] is None:
            cells.pop()
        if any(map(is_filled, reversed(cells))):
            yield number, cells


def _value(cell: Any) -> Any:
    value = cell.value
    if cell.data_type == "e" and value is not None:
        return None if value == "#N/A" else _Fault(f"the cell shows the error {value}.")
    return value.replace("_x000D_", "") if isinstance(value, str) else value  # an escaped "\r"


def _mark_uncalculated(rows: dict[int, list[Any]], sheet: Any, content: bytes, stale: bool) -> None:
    """Programs write formulas with no result, or, in a workbook that they mark `stale`, with 0."""
    fault = _Fault("its formula was never calculated. Open the workbook in Excel and save it.")
    top = min(rows)
    with _opened(content, formulas=True) as book:
        pairs = zip(_rows(book[sheet.title], ""), sheet.rows, strict=True)
        for (number, formulas), results in itertools.islice(pairs, top, None):
            for place, (formula, result) in enumerate(zip(formulas, results, strict=True)):
                missing = result.value is None or (stale and result.value == 0)
                if formula.data_type == "f" and result.data_type == "n" and missing:
                    _put(rows.setdefault(number, []), place, fault)


def _fill_merged(rows: dict[int, list[Any]], markup: bytes, top: int, name: str) -> None:
    """Under the header, every cell of a merged range gets the value that the range shows."""
    from openpyxl.utils import range_boundaries

    width, end, filled = len(rows[top]), max(rows), 0
    for reference in _MERGED.findall(markup):
        left, first, right, last = range_boundaries(reference.decode())
        if first > top and left <= len(rows.get(first, ())):
            numbers, places = range(first, min(last, end) + 1), range(left - 1, min(right, width))
            filled += len(numbers) * len(places)
            check_size(name, unpacked_bytes=filled * _BYTES_PER_CELL)
            for number, place in itertools.product(filter(rows.__contains__, numbers), places):
                _put(rows[number], place, rows[first][left - 1])


def _put(cells: list[Any], place: int, value: object) -> None:
    cells += [None] * (place + 1 - len(cells))
    cells[place] = value


def _with_faults(table: Table) -> Table:
    faults: dict[str, list[str]] = {}
    for title, cells in zip(table.header, table.columns, strict=True):
        for row, cell in enumerate(cells):
            if isinstance(cell, _Fault):
                faults.setdefault(title, []).append(f"{table.place(row, title)}: {cell.cause}")
    return replace(table, faults=faults)
