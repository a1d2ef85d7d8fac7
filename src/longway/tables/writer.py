"""Writing a table in the format that its name asks for, so that a spreadsheet opens it safely."""

import csv
import gzip
import io
import json
import math
import os
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

from longway import files
from longway.errors import DataError, LimitError
from longway.knowledge.variables import show
from longway.tables.formats.frames import plain
from longway.tables.formats.parquet import require_pyarrow
from longway.tables.formats.workbook import MOST_ROWS
from longway.tables.reader import JSON_LINES

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NOT_WRITTEN = (
    *(".xls", ".xlsb", ".xlsm", ".ods", ".numbers", ".json", ".feather", ".arrow", ".orc"),
    *(".h5", ".hdf5", ".npy", ".npz", ".pkl", ".pickle", ".pt", ".db", ".sqlite"),
    *(".zip", ".bz2", ".xz", ".zst", ".7z", ".tar", ".tgz"),
)
_PARQUET = (".parquet", ".pq")
_SHEET_COLUMNS = 2**14
_SHEET_CHARACTERS = 2**15 - 1
_SHEET_INTEGERS = 10**15

Rows = list[list[Any]]


def check_name(path: files.StrPath) -> None:
    """Refuse a name whose format cannot be written. Call it before the work that fills the file."""
    suffix = files.suffix(path)
    if suffix in _NOT_WRITTEN:
        raise DataError(
            f"{path}: a table cannot be written as {suffix}. End its name in .csv, .tsv, .xlsx, "
            ".parquet or .jsonl."
        )
    if suffix in _PARQUET:
        require_pyarrow(os.fspath(path))


def write_table(
    path: files.StrPath, header: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Write CSV, or TSV, a workbook, Parquet or JSON Lines, and gzip, if the name says so."""
    check_name(path)
    suffix, cells = files.suffix(path), [list(map(plain, row)) for row in rows]
    if suffix in (".xlsx", *_PARQUET, *JSON_LINES):  # as a number, a fraction reads back the same
        cells = [[float(c) if isinstance(c, Fraction) else c for c in row] for row in cells]
    if suffix == ".xlsx":
        content = _workbook(header, cells, os.fspath(path))
    elif suffix in _PARQUET:
        content = _parquet(header, cells)
    elif suffix in JSON_LINES:
        content = _json_lines(header, cells)
    else:
        content = _delimited(header, cells, "\t" if suffix == ".tsv" else ",")
    if os.fspath(path).lower().endswith(".gz"):
        content = gzip.compress(content, mtime=0)
    with files.replacing(path) as scratch:
        scratch.write_bytes(content)


def _delimited(header: Sequence[str], rows: Rows, delimiter: str) -> bytes:
    stream = io.StringIO()
    writer = csv.writer(stream, delimiter=delimiter, lineterminator="\n")
    writer.writerows(map(_delimited_cell, row) for row in (header, *rows))
    text = stream.getvalue()
    return text.encode("ascii" if text.isascii() else "utf-8-sig", "replace")  # Excel needs a mark


def _delimited_cell(value: object) -> str:
    """Text that would run as a formula gets an apostrophe, which readers drop."""
    if isinstance(value, str):
        text = f"'{value}" if value.lstrip(" ").startswith(_FORMULA_STARTS) else value
        return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", " ")
    if isinstance(value, float):
        return f"{value:.6g}"
    return "" if value is None else show(value)


def _json_lines(header: Sequence[str], rows: Rows) -> bytes:
    records = (dict(zip(header, row, strict=True)) for row in rows)
    lines = (json.dumps(record, ensure_ascii=False, default=str) + "\n" for record in records)
    return "".join(lines).encode("utf-8", "replace")


def _parquet(header: Sequence[str], rows: Rows) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = [_of_one_type([row[index] for row in rows]) for index in range(len(header))]
    stream = io.BytesIO()
    pq.write_table(pa.table(columns, names=list(header)), stream)
    return stream.getvalue()


def _of_one_type(cells: list[Any]) -> list[Any]:
    """A Parquet column has one type, so that one which mixes them is written as text."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds <= {int, float} or kinds == {bool}:
        return cells
    return [None if cell is None else show(cell) for cell in cells]


def _workbook(header: Sequence[str], rows: Rows, name: str) -> bytes:
    from openpyxl import Workbook

    longest = max((len(cell) for row in rows for cell in row if isinstance(cell, str)), default=0)
    if len(rows) >= MOST_ROWS or len(header) > _SHEET_COLUMNS or longest > _SHEET_CHARACTERS:
        raise LimitError(
            f"{name}: a sheet holds {MOST_ROWS:,} rows, {_SHEET_COLUMNS:,} columns and "
            f"{_SHEET_CHARACTERS:,} characters in a cell. Write this table as .csv or .parquet."
        )
    book = Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")
    for row in (header, *rows):
        sheet.append([_sheet_cell(sheet, value) for value in row])
    stream = io.BytesIO()
    book.save(stream)
    return stream.getvalue()


def _sheet_cell(sheet: Any, value: object) -> object:
    """Text is marked as text, so that it is never a formula. So is what Excel would round."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if value is None or value == "":
        return None
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, int) and abs(value) < _SHEET_INTEGERS:
        return value
    cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", show(value)))
    cell.data_type, cell.quotePrefix = "s", True
    return cell
