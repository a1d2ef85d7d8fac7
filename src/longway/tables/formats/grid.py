"""Making a table of the rows of a delimited file or of a sheet."""

from collections.abc import Sequence
from typing import Any

from longway.errors import DataError
from longway.tables.formats.header import Wanted
from longway.tables.formats.limits import check_size
from longway.tables.spans import packed
from longway.tables.table import Cells, Table, as_text, tidy

Record = tuple[int, list[Any]]
"""A row that is not empty, with its number as a spreadsheet shows it."""


def is_filled(cell: object) -> bool:
    return bool(tidy(cell)) if isinstance(cell, str) else cell is not None


def from_records(
    name: str, records: Sequence[Record], wanted: Wanted, delimiter: str | None
) -> Table:
    """The table whose header is the first record. Repeats of it and `#` comments are left out.

    A sheet has no `delimiter`. Its cells stay in their columns, so that those beyond the header
    can be passed over as notes.
    """
    titles = records[0][1]
    header = [tidy(as_text(cell)) for cell in titles]
    while not header[-1]:
        header.pop()
    width = len(header)
    check_size(name, cells=width * len(records))
    starts_with_text = wanted.is_text(header[0])
    only_text = starts_with_text and width == 1
    blank = "" if delimiter else None
    rows, lines = [], []
    for line, cells in records[1:]:
        if cells == titles and not (only_text or wanted.keeps_repeats):
            continue
        if len(cells) == 1 < width and _is_comment(cells[0], may_be_text=starts_with_text):
            continue
        if len(cells) != width:
            if delimiter and any(map(is_filled, cells[width:])):
                raise DataError(
                    f"{name}, row {line}: {len(cells)} cells under a header of {width}. Put quotes "
                    f"round any cell that holds {delimiter!r}."
                )
            cells = cells[:width] + [blank] * (width - len(cells))
            if not any(map(is_filled, cells)):
                continue
        rows.append(cells)
        lines.append(line)
    spans = packed(rows) if delimiter else None
    columns: list[Cells] = list(spans or zip(*rows, strict=True)) or [()] * width
    return Table(name, header, columns, lines)


def _is_comment(cell: object, *, may_be_text: bool) -> bool:
    """Or the fence that ends a block of Markdown. A text may well start with a hashtag."""
    if not isinstance(cell, str):
        return False
    return cell.strip() == "```" if may_be_text else cell.lstrip(" ").startswith(("#", "```"))
