"""Plain-text layout for results."""

import html
import textwrap
from collections.abc import Iterable, Sequence

from longway.knowledge.variables import show

_WIDTH = 96


class Readable:
    """A result that shows its `str` in a terminal and in a notebook."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"


def grid(rows: Sequence[Sequence[object]]) -> str:
    """Aligned columns: the first to the left, and the others to the right."""
    cells = [[show(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in cells
    )


def section(title: str, lines: Iterable[str]) -> list[str]:
    """A blank line, a title and indented lines, or nothing if there are no lines."""
    body = [textwrap.indent(line, "  ") for line in lines]
    return ["", title, *body] if body else []


def wrapped(paragraphs: Iterable[str]) -> list[str]:
    return [
        textwrap.fill(p, _WIDTH, subsequent_indent="  ", break_on_hyphens=False) for p in paragraphs
    ]
