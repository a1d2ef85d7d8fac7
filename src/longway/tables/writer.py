"""Writing tables that a spreadsheet opens safely."""

import csv
import io
from collections.abc import Iterable, Sequence

from longway import files
from longway.knowledge.variables import show

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_table(
    path: files.StrPath, header: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Write a CSV file. Text that would run as a formula gets an apostrophe, which readers drop."""
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)
    text = stream.getvalue()
    files.write_text(path, text if text.isascii() else f"\ufeff{text}")  # Excel needs the mark


def _cell(value: object) -> str:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip(" ").startswith(_FORMULA_STARTS) else value
    if isinstance(value, float):
        return f"{value:.6g}"
    return "" if value is None else show(value)
