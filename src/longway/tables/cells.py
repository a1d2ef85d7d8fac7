"""What a cell means: a value of a domain, a number, or nothing."""

import re
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from longway.errors import DataError, suggest
from longway.knowledge.diagram import UNKNOWN
from longway.knowledge.encoding import ambiguity, rounded_from
from longway.knowledge.variables import Domain
from longway.tables.numerals import BLANKS, decimal_mark, numerals_of, readings
from longway.tables.table import Table, as_text, distinct, folded, refuse, tidy

_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "wahr", "vrai", "verdadero", "vero", "ja"), 1),
    **dict.fromkeys(("false", "f", "no", "n", "falsch", "faux", "falso", "nein"), 0),
}
_EXACT_FLOATS = 2**53
_FRACTION = re.compile(r"'?([-+\u2212]?)(?:(\d{1,18}) +)?(\d{1,400}) */ *([1-9]\d{0,400})")


def truth(cell: object) -> int | None:
    """1 for a cell that says true or yes, 0 for false or no, and None for any other."""
    if isinstance(cell, bool | np.bool_):
        return int(cell)
    return _TRUTHS.get(tidy(cell).casefold()) if isinstance(cell, str) else None


def as_fraction(text: str) -> Fraction | None:
    """Of `-7/3`, or of `-2 1/3` as a spreadsheet shows it."""
    if (found := _FRACTION.fullmatch(text)) is None:
        return None
    size = int(found[2] or 0) + Fraction(int(found[3]), int(found[4]))
    return size if found[1] in "+" else -size


def position(cell: object, domain: Domain) -> int:
    """The position of the value that `cell` names, or `UNKNOWN` if the cell is blank."""
    written = as_text(cell)
    if domain.kind == "name" and (exact := domain.position(written)) is not None:
        return exact
    text = tidy(written)
    if domain.kind == "name":
        matches = _named(text, [str(value) for value in domain.values])
    elif domain.kind == "fraction":
        matches = _fractions(cell, text, domain)
    else:
        integers = _integers(cell)
        if (said := truth(cell)) is not None and len(domain) <= 2:
            integers = [said]
        matches = [found for n in integers if (found := domain.position(n)) is not None]
    if len(matches) == 1:
        return matches[0]
    if matches:
        options = " or ".join(repr(domain.values[match]) for match in matches)
        raise DataError(f"{text!r} could be {options}. Write it exactly so.")
    if text.casefold() in BLANKS:
        return UNKNOWN
    raise DataError(f"{text[:80]!r} is outside the domain ({domain}).{_hint(cell, domain)}")


def _fractions(cell: object, text: str, domain: Domain) -> list[int]:
    if (fraction := as_fraction(text)) is not None:
        return domain.between(fraction, fraction)
    options = readings(text)
    marks = ["."] if "," not in text or not isinstance(cell, str) else list(options)
    numbers = {options[mark] for mark in marks if mark in options}
    matches = sorted({found for number in numbers for found in rounded_from(domain, number)})
    if len(matches) > 1:
        raise DataError(ambiguity(domain, repr(text), matches))
    return matches


def _integers(cell: object) -> list[int]:
    """The whole numbers that `cell` could be. A typed number has no marks to be unsure of."""
    if isinstance(cell, float) and abs(cell) > _EXACT_FLOATS:
        return []
    if isinstance(cell, str) and (fraction := as_fraction(tidy(cell))) is not None:
        return [int(fraction)] if fraction.denominator == 1 else []
    if type(cell) in (int, float, Decimal):
        options = {Decimal(cell)}  # type: ignore[arg-type]
    else:
        options = set(readings(tidy(as_text(cell))).values())
    return sorted(int(n) for n in options if n.is_finite() and n == n.to_integral_value())


def _hint(cell: object, domain: Domain) -> str:
    if domain.kind == "bool" and _integers(cell) == [-1]:
        return " If -1 means false, write 0. If it means unknown, leave the cell empty."
    if domain.kind == "int" and isinstance(cell, float) and _EXACT_FLOATS < abs(cell) < 1e19:
        return " A float this large has lost its last digits. Store it as an integer or as text."
    if domain.kind == "name" and len(domain) < 1000:
        hint = suggest(tidy(as_text(cell)), domain.values)
        return f" {hint}" if hint.startswith("Did") else ""
    return ""


def _named(text: str, names: list[str]) -> list[int]:
    """The names that match under the strictest comparison that any of them passes."""
    number = readings(text).get(".")
    tests = (
        lambda name: tidy(name) in (text, text.removeprefix("'")),
        lambda name: tidy(name).casefold() == text.casefold(),
        lambda name: number is not None and readings(name).get(".") == number,
        lambda name: number is None and folded(name) == folded(text),
    )
    for test in tests:
        if matches := [index for index, name in enumerate(names) if test(name)]:
            return matches
    return []


def positions(table: Table, name: str, domain: Domain, problems: list[str]) -> NDArray[np.int32]:
    """A column's positions. Each cell that has none adds a message to `problems`."""
    cells, which = distinct(table.stored(name))
    known = np.full(len(cells), UNKNOWN, np.int32)
    causes = {}
    for index, cell in enumerate(cells):
        try:
            known[index] = position(cell, domain)
        except DataError as error:
            causes[index] = str(error)
    problems += problems_in(table, name, which, causes)
    return known[which]


class Words(NamedTuple):
    """The cells of one column that are no finite numbers."""

    cells: list[Any]
    which: NDArray[np.intp]
    """As `distinct` gives them, for the whole column."""
    causes: dict[int, str]
    """By index among `cells`, for those that are words: why."""


def numbers(table: Table, names: Sequence[str]) -> tuple[NDArray[np.float64], dict[int, Words]]:
    """Columns as a matrix, and by column the cells that are no finite numbers.

    Such cells are NaN, and so are blank ones. Cells with a clear decimal mark settle it for the
    rest, and a cell that could still be two numbers is refused.
    """
    columns = numerals_of([table.stored(name) for name in names])
    mark = decimal_mark(columns)
    matrix = np.empty((len(table), len(names)), np.float64, order="F")
    words: dict[int, Words] = {}
    problems: list[str] = []
    for index, (name, column) in enumerate(zip(names, columns, strict=True)):
        matrix[:, index], failed, ambiguous = column.read(mark)
        if failed:
            words[index] = Words(column.cells, column.which, failed)
        if ambiguous:
            problems += problems_in(table, name, column.which, ambiguous)
    refuse(problems)
    return np.ascontiguousarray(matrix), words


def problems_in(table: Table, name: str, which: NDArray[Any], causes: dict[int, str]) -> list[str]:
    """A message for each row whose distinct cell has one of `causes`."""
    rows = np.flatnonzero(np.isin(which, list(causes)))
    pairs = zip(rows.tolist(), which[rows].tolist(), strict=True)
    return [f"{table.place(row, name)}: {causes[index]}" for row, index in pairs]
