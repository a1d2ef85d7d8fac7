"""Between a variable's values and the numbers that tensors hold for them."""

from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

from longway.errors import DataError, listing
from longway.knowledge.variables import Domain, Variable, show

_SINGLE, _DOUBLE = Fraction(1, 2**23), Fraction(1, 2**44)
"""Relative errors: of a float32, and of a float64 after some arithmetic."""


def encoded(variable: Variable, values: Any) -> Any:
    domain = variable.domain

    def convert(value: Any) -> int | float:
        position = _position(variable, value)
        if position is None:
            raise DataError(f"{value!r} is outside the domain of {variable.name} ({domain}).")
        if domain.kind == "fraction":
            return float(domain.values[position])
        return int(value) if domain.kind == "int" else position

    return _each(values, convert)


def decoded(variable: Variable, codes: Any) -> Any:
    domain = variable.domain

    def convert(code: Any) -> object:
        position = _position(variable, code) if domain.is_numeric else code
        if position not in range(len(domain)):
            raise DataError(f"{code!r} stands for no value of {variable.name} ({domain}).")
        return domain.values[int(position)]  # type: ignore[arg-type]

    return _each(codes, convert)


def _position(variable: Variable, value: Any) -> int | None:
    domain = variable.domain
    if domain.kind != "fraction" or not isinstance(value, float):
        return domain.position(value)
    found = rounded_from(domain, Decimal(repr(value)))
    if len(found) > 1:
        raise DataError(f"{variable.name}: {ambiguity(domain, repr(value), found)}")
    return found[0] if found else None


def rounded_from(domain: Domain, number: Decimal) -> list[int]:
    """The positions of the fractions that a decimal may stand for.

    They are those of the first of these that has any: itself, what rounds to it, what is cut off to
    it, and what has it for its float. A whole number stands only for itself.
    """
    if not number.is_finite() or abs(number.adjusted()) > 400:
        return []
    exact, places = Fraction(number), -int(number.as_tuple().exponent)
    if (position := domain.position(exact)) is not None:
        return [position]
    unit = Fraction(1, 10**places) if places > 0 and (exact.denominator > 1 or places > 1) else 0
    cut = exact + (-unit if number.is_signed() else unit)
    errors = [abs(exact) * _DOUBLE + _DOUBLE, abs(exact) * _SINGLE] if places > 6 else []
    spans = [(exact - error, exact + error) for error in [Fraction(unit, 2), *errors]]
    spans.insert(1, (min(exact, cut), max(exact, cut)))
    for span in spans:
        if found := [p for p in domain.between(*span) if domain.values[p] != cut]:
            return found
    return []


def ambiguity(domain: Domain, text: str, positions: list[int]) -> str:
    options = listing([show(domain.values[position]) for position in positions], 4)
    return f"{text} could be rounded from any of {options}. Write the fraction, or more digits."


def _each(values: Any, convert: Callable[[Any], Any]) -> Any:
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, list | tuple | range):
        return [_each(value, convert) for value in values]
    return convert(values)
