"""What the text of a cell means."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from longway.errors import DataError, suggest
from longway.knowledge.diagram import UNKNOWN
from longway.knowledge.variables import Domain
from longway.tables.reader import Table, folded, refuse, tidy

_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "wahr", "vrai", "verdadero", "vero", "ja"), 1),
    **dict.fromkeys(("false", "f", "no", "n", "falsch", "faux", "falso", "nein"), 0),
}
_BLANKS = frozenset(("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "\u2013"))
_NUMBER = re.compile(r"[+-]?(\d{1,400}\.?\d*|\.\d+)([eE][+-]?\d{1,3})?")
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}([, '’]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}([. '’]\d{3})+(,\d*)?"),
}


def _readings(text: str) -> dict[str, Decimal]:
    """The number that `text` is, for each decimal mark under which it is one."""
    text = text.removeprefix("'").replace("\u2212", "-").replace("\u202f", " ")
    found = {}
    for mark, other in (".,", ",."):
        plain = re.sub(f"[{other} '’]", "", text) if _GROUPED[mark].fullmatch(text) else text
        if other not in plain and _NUMBER.fullmatch(plain := plain.replace(mark, ".")):
            found[mark] = Decimal(plain)
    return found


def position(cell: str, domain: Domain) -> int:
    """The position of the value that `cell` names, or `UNKNOWN` if the cell is blank."""
    if domain.kind == "name" and (exact := domain.position(cell)) is not None:
        return exact
    text = tidy(cell)
    if domain.kind == "name":
        matches = _named(text, [str(value) for value in domain.values])
    else:
        numbers = {int(n) for n in _readings(text).values() if n == n.to_integral_value()}
        if text.casefold() in _TRUTHS and len(domain) <= 2:
            numbers = {_TRUTHS[text.casefold()]}
        matches = [found for n in sorted(numbers) if (found := domain.position(n)) is not None]
    if len(matches) == 1:
        return matches[0]
    if matches:
        options = " or ".join(repr(domain.values[match]) for match in matches)
        raise DataError(f"{text!r} could be {options}. Write it exactly so.")
    if text.casefold() in _BLANKS:
        return UNKNOWN
    hint = suggest(text, domain.values) if domain.kind == "name" and len(domain) < 1000 else ""
    hint = f" {hint}" if hint.startswith("Did") else ""
    raise DataError(f"{text[:80]!r} is outside the domain ({domain}).{hint}")


def _named(text: str, names: list[str]) -> list[int]:
    """The names that match under the strictest comparison that any of them passes."""
    number = _readings(text).get(".")
    tests = (
        lambda name: tidy(name) in (text, text.removeprefix("'")),
        lambda name: tidy(name).casefold() == text.casefold(),
        lambda name: number is not None and _readings(name).get(".") == number,
        lambda name: number is None and folded(name) == folded(text),
    )
    for test in tests:
        if matches := [index for index, name in enumerate(names) if test(name)]:
            return matches
    return []


def positions(table: Table, name: str, domain: Domain, problems: list[str]) -> NDArray[np.int32]:
    """A column's positions. Each cell that has none adds a message to `problems`."""
    column = table.column(name)
    known, causes = {}, {}
    for cell in set(column):
        try:
            known[cell] = position(cell, domain)
        except DataError as error:
            known[cell], causes[cell] = UNKNOWN, error
    if causes:
        wrong = ((row, causes[cell]) for row, cell in enumerate(column) if cell in causes)
        problems += [f"{table.place(row, name)}: {cause}" for row, cause in wrong]
    return np.fromiter(map(known.__getitem__, column), np.int32, len(column))


def numbers(table: Table, names: Sequence[str]) -> NDArray[np.float32]:
    """Numeric columns as a matrix. Cells with a clear decimal mark settle it for the rest."""
    columns = [table.column(name) for name in names]
    marked = {cell for column in columns for cell in column if "," in cell}
    cells = {cell for column in columns for cell in column} if marked else set()
    marks = {next(iter(r)) for r in map(_readings, map(tidy, cells)) if len(r) == 1}
    mark = "." if not marked else marks.pop() if len(marks) == 1 else None
    matrix = np.empty((len(table), len(names)), np.float32)
    problems = []
    for index, (name, column) in enumerate(zip(names, columns, strict=True)):
        for row, cell in enumerate(column):
            try:
                matrix[row, index] = _number(cell, mark)
            except DataError as error:
                problems.append(f"{table.place(row, name)}: {error}")
    refuse(problems)
    return matrix


def _number(cell: str, mark: str | None) -> float:
    if mark == "." and _NUMBER.fullmatch(cell):
        value = float(cell)
    else:
        text = tidy(cell)
        readings = _readings(text)
        options = {readings[mark]} if mark and mark in readings else set(readings.values())
        if len(options) > 1:
            raise DataError(
                f"{text!r} could be {min(options)} or {max(options)}. Save the table without "
                "thousands separators, and with decimal points."
            )
        value = float(options.pop()) if options else _TRUTHS.get(text.casefold(), math.nan)
    if not abs(value) < 3e38:
        cause = f"{cell[:80]!r} is not a finite number." if tidy(cell) else "the cell is empty."
        raise DataError(cause)
    return value
