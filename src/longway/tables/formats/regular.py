"""Finding the cells of a regular delimited file with NumPy, without making a string of each.

A file is regular if none of the rules for untidy files would apply: every line has as many cells
as the header, quotes stand only round whole cells, and no row is empty or repeats the header.
"""

import numpy as np
from numpy.typing import NDArray

from longway.tables import spans
from longway.tables.formats.limits import check_size
from longway.tables.spans import Spans
from longway.tables.table import Table, tidy

Offsets = NDArray[np.int32]

_QUOTE, _LINE_END = b'"\n'
_BLOCK = 2**18
"""In bytes. So many are searched at a time, which keeps the work in the processor's cache."""


def read_regular(text: str, name: str, first: int, delimiter: str) -> Table | None:
    """The table whose header is in the line numbered `first`, or None if it is not regular."""
    content = text.encode()
    if not content.endswith(b"\n"):
        content += b"\n"
    start, end = 0, len(content)
    for _ in range(first - 1):
        start = content.index(b"\n", start) + 1
    while content.endswith(b"\n\n", start, end):
        end -= 1
    if b'"' in content[:start] or end > spans.MOST_BYTES:
        return None
    if (bounds := _bounds(content, start, end, ord(delimiter))) is None:
        return None
    starts, ends = bounds
    titles = list(Spans(content, starts[:, 0], ends[:, 0]))
    columns = [Spans(content, *own) for own in zip(starts[:, 1:], ends[:, 1:], strict=True)]
    header = list(map(tidy, titles))
    if not header[-1] or _has_empty_row(columns) or _has_row(columns, titles):
        return None
    check_size(name, cells=starts.size)
    return Table(name, header, [*columns], range(first + 1, first + starts.shape[1]))


def _bounds(content: bytes, start: int, end: int, delimiter: int) -> tuple[Offsets, Offsets] | None:
    """Where the cells start and end, without their quotes: `(columns, lines)`."""
    blocks: list[tuple[Offsets, Offsets]] = []
    while start < end:
        stop = content.index(b"\n", min(start + _BLOCK, end - 1)) + 1
        found = _in_block(np.frombuffer(content, np.uint8, stop - start, start), delimiter)
        if found is None or (blocks and len(found[0]) != len(blocks[0][0])):
            return None
        blocks.append((np.add(found[0], start, order="C"), np.add(found[1], start, order="C")))
        start = stop
    if sum(starts.shape[1] for starts, _ in blocks) <= spans.LEAST_ROWS:
        return None
    starts, ends = (np.concatenate(own, axis=1) for own in zip(*blocks, strict=True))
    return starts, ends


def _in_block(block: NDArray[np.uint8], delimiter: int) -> tuple[Offsets, Offsets] | None:
    """`_bounds` of some whole lines."""
    is_line_end, is_quote = block == _LINE_END, block == _QUOTE
    lines, quotes = np.count_nonzero(is_line_end), np.count_nonzero(is_quote)
    is_end = is_line_end | (block == delimiter)
    if quotes:
        is_end &= ~np.logical_xor.accumulate(is_quote)
    ends = np.flatnonzero(is_end).astype(np.int32)
    width, spare = divmod(len(ends), lines)
    if spare or not width or not is_line_end[ends[width - 1 :: width]].all():
        return None
    starts = np.concatenate([np.zeros(1, np.int32), ends[:-1] + 1])
    if quotes:
        quoted = is_quote[starts] & is_quote[ends - 1]
        if 2 * np.count_nonzero(quoted) != quotes:
            return None
        starts, ends = starts + quoted, ends - quoted
    return starts.reshape(lines, width).T, ends.reshape(lines, width).T


def _has_empty_row(columns: list[Spans]) -> bool:
    content, rows = np.frombuffer(columns[0].content, np.uint8), np.arange(len(columns[0]))
    for column in columns:  # nearly every row has a cell that starts with a visible ASCII letter
        cells = column[rows]
        firsts = content[cells.starts]
        rows = rows[(cells.starts == cells.ends) | (firsts <= ord(" ")) | (firsts > ord("~"))]
    return any(not any(tidy(column[row]) for column in columns) for row in rows.tolist())


def _has_row(columns: list[Spans], row: list[str]) -> bool:
    rows = np.arange(len(columns[0]))
    for column, cell in zip(columns, row, strict=True):
        rows = rows[column.ends[rows] - column.starts[rows] == len(cell.encode())]
    for column, cell in zip(columns, row, strict=True):
        rows = rows[np.fromiter(map(cell.__eq__, column[rows]), bool)]
    return len(rows) > 0
