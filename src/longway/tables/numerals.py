"""Reading a column of numbers, written with either decimal mark."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longway.tables.decimals import Decimals, decimals
from longway.tables.spans import Spans
from longway.tables.table import Cells, all_text, as_text, distinct, tidy

BLANKS = frozenset(("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "\u2013"))
_AS_NAN = {form(blank): "nan" for blank in BLANKS for form in (str.lower, str.upper, str.title)}
_AS_NAN["NaN"] = "nan"
_NUMBER = re.compile(r"[+-]?(\d{1,400}\.?\d*|\.\d+)([eE][+-]?\d{1,3})?")
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}([, '’]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}([. '’]\d{3})+(,\d*)?"),
}
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_AS_ASCII = _FULL_WIDTH | str.maketrans("\u2212\u202f", "- ")
_ACCOUNTANTS_MINUS = re.compile(r"\((.+)\)|(.+)-")
_OTHER = {".": ",", ",": "."}


def readings(text: str) -> dict[str, Decimal]:
    """The number that `text` is, for each decimal mark under which it is one."""
    text = text.removeprefix("'").translate(_AS_ASCII)
    if negative := _ACCOUNTANTS_MINUS.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    found = {}
    for mark, other in _OTHER.items():
        plain = re.sub(f"[{other} '’]", "", text) if _GROUPED[mark].fullmatch(text) else text
        if other not in plain and _NUMBER.fullmatch(plain := plain.replace(mark, ".")):
            found[mark] = Decimal(plain)
    return found


class Numerals:
    """A column that may hold numbers.

    One that is typed, or holds nothing but plain numbers and blanks, is converted in one go. In
    any other, each distinct cell is read once.
    """

    def __init__(self, cells: Cells, found: Decimals | None = None) -> None:
        """`found` are the `decimals` of the cells, if they are known already."""
        self._cells = cells
        self._plain: NDArray[np.float64] | None = None
        self._mark: str | None = None  # the one that the plain numbers have
        if isinstance(cells, np.ndarray):
            values = np.ma.filled(cells.astype(np.float64), np.nan)
            self._plain = None if np.isinf(values).any() else values
        elif isinstance(cells, Spans):
            values, converted, used = found or decimals([cells])[0]
            marks = "".join(mark for mark in _OTHER if ord(mark) in used)
            rest = cells[~converted]  # these may be a few words, such as NA, many times over
            texts, which = rest.distinct() or (list(rest), slice(None))
            others, self._mark = _plain_numbers(texts, marks)
            if others is not None:
                values[~converted] = others[which]
                self._plain = values
        elif all_text(cells):
            self._plain, self._mark = _plain_numbers(cells)

    @cached_property
    def _distinct(self) -> tuple[list[Any], NDArray[np.intp]]:
        return distinct(self._cells)

    @property
    def cells(self) -> list[Any]:
        """The distinct ones."""
        return self._distinct[0]

    @property
    def which(self) -> NDArray[np.intp]:
        """For each row, the index of its cell among the distinct ones."""
        return self._distinct[1]

    @cached_property
    def _options(self) -> list[dict[str, float] | None]:
        return list(map(_options, self.cells))

    @cached_property
    def _is_words(self) -> bool:
        counts = np.bincount(self.which, minlength=len(self._options))
        words = counts[[options == {} for options in self._options]].sum()
        return bool(words > counts[list(map(bool, self._options))].sum())

    def has_commas(self) -> bool:
        """Whether it is a column of numbers, and one of them is written with a comma."""
        if self._plain is not None:
            return self._mark == ","
        pairs = zip(self.cells, self._options, strict=True)
        found = any(options and isinstance(cell, str) and "," in cell for cell, options in pairs)
        return found and not self._is_words

    def clear_marks(self) -> set[str]:
        """The decimal marks of those cells that are a number under only one."""
        if self._plain is None:
            marks = {next(iter(o)) for o in self._options if o and len(o) == 1}
            return set() if self._is_words else marks
        if self._mark is None:
            return set()
        grouped = _GROUPED[_OTHER[self._mark]].fullmatch
        marked = (cell for cell in self._cells if self._mark in cell)
        return set() if all(grouped(tidy(cell)) for cell in marked) else {self._mark}

    def read(self, mark: str | None) -> tuple[NDArray[np.float64], dict[int, str], dict[int, str]]:
        """The numbers, and by distinct cell the cause for those that are none, or could be two."""
        if self._plain is not None and self._mark in (None, mark):
            return self._plain, {}, {}
        values = np.full(len(self._options), np.nan)
        failed: dict[int, str] = {}
        ambiguous: dict[int, str] = {}
        for index, (cell, options) in enumerate(zip(self.cells, self._options, strict=True)):
            if options is None:
                continue
            found = {options[mark]} if mark in options else set(options.values())
            if len(found) > 1:
                (failed if self._is_words else ambiguous)[index] = (
                    f"{tidy(cell)!r} could be {as_text(min(found))} or {as_text(max(found))}. Save "
                    "the table without thousands separators, and with decimal points."
                )
            elif found and math.isfinite(value := found.pop()):
                values[index] = value
            else:
                failed[index] = f"{as_text(cell)[:80]!r} is not a finite number."
        return values[self.which], failed, ambiguous


def numerals_of(columns: Sequence[Cells]) -> list[Numerals]:
    """Of some columns of one table. Together they are converted faster."""
    found = iter(decimals([cells for cells in columns if isinstance(cells, Spans)]))
    return [Numerals(cells, next(found) if isinstance(cells, Spans) else None) for cells in columns]


def decimal_mark(columns: Sequence[Numerals]) -> str | None:
    """The decimal mark of a table, or None if its cells show neither or both."""
    if not any(column.has_commas() for column in columns):
        return "."
    marks = {mark for column in columns for mark in column.clear_marks()}
    return marks.pop() if len(marks) == 1 else None


def _plain_numbers(
    cells: Sequence[str], marks: str = ""
) -> tuple[NDArray[np.float64] | None, str | None]:
    """The numbers, if each cell is blank or a finite one that `float` reads, and their mark.

    Args:
        marks: those of the column's other cells.
    """
    joined = marks + "".join(cells)
    mark = next((mark for mark in ",." if mark in joined), None)
    if "_" in joined or (mark == "," and "." in joined):
        return None, mark
    texts = map(_AS_NAN.get, cells, cells)
    pointed = (text.replace(",", ".") for text in texts) if mark == "," else texts
    try:
        values = np.fromiter(map(float, pointed), np.float64, len(cells))
    except ValueError:
        return None, mark
    return None if np.isinf(values).any() else values, mark


def _options(cell: Any) -> dict[str, float] | None:
    """What `cell` is under each decimal mark that makes it a number, or None if it is blank."""
    if isinstance(cell, int | float | Decimal):
        return dict.fromkeys(_OTHER, float(Decimal(cell) if isinstance(cell, int) else cell))
    if not isinstance(cell, str):
        return None if cell is None else {}
    text = tidy(cell)
    if text.casefold() in BLANKS:
        return None
    return {mark: float(number) for mark, number in readings(text).items()}
