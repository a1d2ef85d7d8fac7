"""Writing a table in the format that its name asks for, so that a spreadsheet opens it safely."""

import csv
import gzip
import io
import json
import math
import os
from collections.abc import Iterable, Sequence
from fractions import Fraction
from types import NoneType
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
_BLOCK_ROWS = 8192
_six_figures = "{:.6g}".format
_SHEET_COLUMNS = 2**14
_SHEET_CHARACTERS = 2**15 - 1
_SHEET_INTEGERS = 10**15

Column = Sequence[Any]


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
    write_columns(path, header, list(zip(*rows, strict=True)) or [()] * len(header))


def write_columns(path: files.StrPath, header: Sequence[str], columns: Sequence[Column]) -> None:
    """As `write_table`, from the cells of each column."""
    check_name(path)
    suffix = files.suffix(path)
    if suffix == ".xlsx":
        content = _workbook(header, list(map(_typed, columns)), os.fspath(path))
    elif suffix in _PARQUET:
        content = _parquet(header, map(_typed, columns))
    elif suffix in JSON_LINES:
        content = _json_lines(header, map(_typed, columns))
    else:
        content = _delimited(header, columns, "\t" if suffix == ".tsv" else ",")
    if os.fspath(path).lower().endswith(".gz"):
        content = gzip.compress(content, mtime=0)
    with files.replacing(path) as scratch:
        scratch.write_bytes(content)


def _delimited(header: Sequence[str], columns: Sequence[Column], delimiter: str) -> bytes:
    blocks = [_lines([[title] for title in header], delimiter)]
    for first in range(0, max(map(len, columns), default=0), _BLOCK_ROWS):
        blocks.append(_lines([cells[first : first + _BLOCK_ROWS] for cells in columns], delimiter))
    text = "".join(blocks)
    return text.encode("ascii" if text.isascii() else "utf-8-sig", "replace")  # Excel needs a mark


def _lines(columns: Sequence[Column], delimiter: str) -> str:
    """The csv module is slower, and is needed only if some cell needs quotes."""
    texts = list(map(_delimited_cells, columns))
    text = "\n".join(map(delimiter.join, zip(*texts, strict=True))) + "\n"
    separators = text.count(delimiter) + text.count("\n")
    if len(columns) > 1 and '"' not in text and separators == sum(map(len, texts)):
        return text
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter, lineterminator="\n").writerows(zip(*texts, strict=True))
    return stream.getvalue()


def _delimited_cells(cells: Column) -> list[str]:
    """`_delimited_cell` of each. Floats are formatted together, and other values once each."""
    kinds = set(map(type, cells))
    if kinds == {float} and not math.isnan(sum(cells)):
        return list(map(_six_figures, cells))
    if len(kinds := kinds - {NoneType}) == 1 and kinds <= {str, int, bool, Fraction}:
        texts = {value: _delimited_cell(value) for value in set(cells)}
        return list(map(texts.__getitem__, cells))
    return [_delimited_cell(plain(cell)) for cell in cells]


def _delimited_cell(value: object) -> str:
    """Text that would run as a formula gets an apostrophe, which readers drop."""
    if isinstance(value, str):
        text = f"'{value}" if value.lstrip(" ").startswith(_FORMULA_STARTS) else value
        return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", " ")
    if isinstance(value, float):
        return _six_figures(value)
    return "" if value is None else show(value)


def _typed(cells: Column) -> Column:
    """For a format that has types. As a number, a fraction reads back the same."""
    kinds = set(map(type, cells))
    if kinds <= {str, int, bool, NoneType} or (kinds == {float} and not math.isnan(sum(cells))):
        return cells
    return [float(cell) if isinstance(cell, Fraction) else plain(cell) for cell in cells]


def _json_lines(header: Sequence[str], columns: Iterable[Column]) -> bytes:
    encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
    records = (dict(zip(header, row, strict=True)) for row in zip(*columns, strict=True))
    return "".join(encode(record) + "\n" for record in records).encode("utf-8", "replace")


def _parquet(header: Sequence[str], columns: Iterable[Column]) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    stream = io.BytesIO()
    pq.write_table(pa.table(list(map(_of_one_type, columns)), names=list(header)), stream)
    return stream.getvalue()


def _of_one_type(cells: Column) -> list[Any]:
    """A Parquet column has one type, so that one which mixes them is written as text."""
    kinds = set(map(type, cells)) - {NoneType}
    if kinds <= {int, float} or kinds == {bool}:
        return list(cells)
    return [None if cell is None else show(cell) for cell in cells]


def _workbook(header: Sequence[str], columns: Sequence[Column], name: str) -> bytes:
    from openpyxl import Workbook

    rows = list(zip(*columns, strict=True))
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
