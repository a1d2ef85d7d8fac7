"""Finding the header among a table's first rows, which may be titles or notes."""

import fnmatch
import re
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from longway.tables.table import folded, tidy

SEARCHED_ROWS = 50

Head = Sequence[Sequence[str]]
"""The first rows that are not empty."""


@dataclass(frozen=True)
class Wanted:
    """The columns that a task may find in a table."""

    names: Collection[str]
    patterns: Collection[str] = ()
    """Such as `pixel_*`, for columns of features."""
    texts: Collection[str] = ()
    """Those of `names` whose cells are sentences."""
    keeps_repeats: bool = False
    """Whether a row that equals the first is data, as it may be if that is no header."""

    @cached_property
    def _folded(self) -> set[str]:
        return set(map(folded, self.names))

    def is_name(self, cell: str) -> bool:
        return folded(cell) in self._folded

    def is_text(self, cell: str) -> bool:
        return folded(cell) in map(folded, self.texts)

    def is_feature(self, cell: str) -> bool:
        text = tidy(cell).casefold()
        return bool(text) and any(
            fnmatch.fnmatchcase(spelling, pattern.casefold())
            for pattern in self.patterns
            for spelling in (text, text.replace(" ", "_"))
        )


class Header(NamedTuple):
    layout: str
    row: int
    """How many rows of the head stand above it."""
    evidence: int
    """How many of the wanted columns it shows."""


def find_header(layouts: Mapping[str, Head], wanted: Wanted) -> Header | None:
    """The likeliest header under any of `layouts`, which are delimiters or sheets.

    It is the row that holds the most wanted names. A table of features alone has no such row,
    or has one by chance, where a category is spelt like a variable. Its header is the first row
    that is as wide as the others.
    """
    named, shaped = _by_names(layouts, wanted), _by_shape(layouts, wanted)
    if named is None or shaped is None:
        return named or shaped
    if not named.evidence:
        return shaped
    head = layouts[named.layout]
    above = shaped.layout == named.layout and shaped.row < named.row
    return shaped if above and _is_data(head, named.row, shaped.row, wanted) else named


def _by_names(layouts: Mapping[str, Head], wanted: Wanted) -> Header | None:
    scores = {}
    for layout, head in layouts.items():
        for index, row in enumerate(head):
            names = {folded(cell) for cell in row if wanted.is_name(cell)}
            has_text = any(map(wanted.is_text, names))  # a sentence may list the other names
            width = sum(1 for cell in row if tidy(cell))
            scores[Header(layout, index, len(names))] = has_text, len(names), width
    return max(scores, key=scores.__getitem__, default=None)


def _by_shape(layouts: Mapping[str, Head], wanted: Wanted) -> Header | None:
    scores = {}
    for layout, head in layouts.items():
        usual = statistics.mode(map(_extent, head)) if head else 0
        for index, row in enumerate(head):
            features = list(filter(wanted.is_feature, row))
            if features and _extent(row) >= usual:
                words = _words(features)
                scores[Header(layout, index, words)] = words, -index, len(features)
                break
    return max(scores, key=scores.__getitem__, default=None)


def _is_data(head: Head, index: int, header: int, wanted: Wanted) -> bool:
    """Whether a row that holds wanted names is one of the rows under `header` all the same."""
    row = head[index]
    places = [place for place, cell in enumerate(row) if wanted.is_name(cell)]
    others = [other for other in head if other != row]
    recurs = all(any(o[place : place + 1] == [row[place]] for o in others) for place in places)
    return recurs or _words(row) < _words(head[header])


def _extent(row: Sequence[str]) -> int:
    return max((place + 1 for place, cell in enumerate(row) if tidy(cell)), default=0)


def _words(cells: Sequence[str]) -> int:
    """How many different cells have a letter that is not the `e` of an exponent."""
    return len({cell for cell in cells if re.search(r"(?!(?<=\d)[eE][-+\d])[^\W\d_]", cell)})
