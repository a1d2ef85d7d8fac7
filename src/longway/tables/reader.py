"""Reading a table from a file, in whichever format it is."""

import os
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from longway import files
from longway.errors import DataError, listing
from longway.tables.formats import limits
from longway.tables.formats.delimited import read_delimited
from longway.tables.formats.header import Wanted
from longway.tables.formats.json_lines import read_json_lines
from longway.tables.formats.parquet import read_parquet
from longway.tables.formats.workbook import read_workbook
from longway.tables.table import Table, folded, refuse, tidy

__all__ = ["Table", "folded", "read_table", "refuse", "tidy"]

JSON_LINES = (".jsonl", ".ndjson")


def read_table(
    path: files.StrPath,
    expected: Collection[str],
    *,
    may_be_empty: bool = False,
    patterns: Collection[str] = (),
    texts: Collection[str] = (),
) -> Table:
    """Read a table whose header holds some of the `expected` names. Its content tells its format.

    Args:
        patterns: of the names of feature columns, which help to find the header.
        texts: the columns that hold sentences.
    """
    name = os.fspath(path)
    table = read_wanted(name, Wanted(expected, patterns, texts), limits.MEGABYTES)
    if not table.header:
        raise DataError(f"{name}: the file is empty. Its columns may be {listing([*expected])}.")
    if not len(table) and not may_be_empty:
        raise DataError(f"{name}: there are no rows under the header.")
    return replace(table, reserved=frozenset(expected), folder=Path(path).parent)


def read_wanted(name: str, wanted: Wanted, megabytes: int) -> Table:
    """The table as it stands, which may be empty."""
    content = files.read_bytes(name, megabytes=megabytes)
    if content.startswith(files.WORKBOOKS):
        return read_workbook(content, name, wanted)
    if content.startswith(b"PAR1\x15") or content[:4] == content[-4:] == b"PAR1":
        return read_parquet(content, name, wanted.names)
    text = files.decode(content, name)
    if files.suffix(name) in JSON_LINES or re.match(r'\s*(\[\s*)?\{\s*"', text):
        return read_json_lines(text, name)
    return read_delimited(text, name, wanted)
