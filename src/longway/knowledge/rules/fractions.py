"""Exact fractions, as pairs of integer terms.

A denominator is a constant wherever it can be. Equal values are then equal terms, and the compiler
merges their states.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.terms import Expr, Sum, Term, Var

_SMALL_DIVISOR = 1000


@dataclass(frozen=True)
class Ratio:
    """Its denominator is positive wherever it is defined."""

    numerator: Expr
    denominator: Expr


Number = Expr | Ratio


def as_ratio(number: Number) -> Ratio:
    return number if isinstance(number, Ratio) else Ratio(number, 1)


def reduced(algebra: Algebra, numerator: Expr, denominator: Expr) -> Number:
    """The fraction, less the factors that both sides visibly have. It may be an integer term."""
    if denominator == 1:
        return numerator
    if (factor := math.gcd(_content(numerator), _content(denominator))) > 1:
        numerator = algebra.quotient(numerator, factor)
        denominator = algebra.quotient(denominator, factor)
    return numerator if denominator == 1 else Ratio(numerator, denominator)


def _content(expr: Expr) -> int:
    """A factor of every value of `expr`."""
    if isinstance(expr, int):
        return abs(expr)
    return math.gcd(expr.constant, expr.chain.gcd) if isinstance(expr, Sum) else 1


def over_common(algebra: Algebra, numbers: Iterable[Number]) -> tuple[list[Expr], Expr]:
    """The numerators of `numbers` over one denominator, and that denominator."""
    ratios = list(map(as_ratio, numbers))
    denominators = dict.fromkeys(ratio.denominator for ratio in ratios)
    scale = 1
    for own in denominators:
        if isinstance(own, int):
            algebra.spend(algebra.check_size(scale := math.lcm(scale, own)) >> 9)
    varying = [own for own in denominators if isinstance(own, Term)]
    if scale == 1 and not varying:
        return [ratio.numerator for ratio in ratios], 1
    algebra.spend(len(ratios) * len(varying))

    def widened(ratio: Ratio) -> Expr:
        own = ratio.denominator
        factors: list[Expr] = [other for other in varying if other is not own]
        factors.append(scale // own if isinstance(own, int) else scale)
        return reduce(algebra.product, factors, ratio.numerator)

    return list(map(widened, ratios)), widened(Ratio(1, 1))


def linear(algebra: Algebra, parts: Sequence[tuple[int, Number]]) -> Number:
    """Σ weight · part."""
    numerators, denominator = over_common(algebra, (part for _, part in parts))
    total = algebra.linear(0, zip((weight for weight, _ in parts), numerators, strict=True))
    return reduced(algebra, total, denominator)


def signed(number: Number) -> Expr:
    """An integer term with the same sign."""
    return as_ratio(number).numerator


def product(algebra: Algebra, left: Number, right: Number) -> Number:
    one, other = as_ratio(left), as_ratio(right)
    numerator = algebra.product(one.numerator, other.numerator)
    return reduced(algebra, numerator, algebra.product(one.denominator, other.denominator))


def reciprocal(algebra: Algebra, number: Number) -> Number:
    """Where `number` is 0, the result means nothing.

    For a digit x, 1 / x is (2520 // x) / 2520, since every digit divides 2520.
    """
    divisor, above = signed(number), as_ratio(number).denominator
    if divisor == 0:
        return 0
    if isinstance(divisor, Term):
        factor = _content(divisor)
        rest = algebra.quotient(divisor, factor) if factor > 1 else divisor
        if isinstance(rest, Term) and max(-rest.low, rest.high) <= _SMALL_DIVISOR:
            values = rest.values if isinstance(rest, Var) else range(rest.low, rest.high + 1)
            multiple = math.lcm(*filter(None, values))
            numerator = algebra.product(above, algebra.quotient(multiple, rest))
            return reduced(algebra, numerator, multiple * factor)
    negative = algebra.is_nonpositive(algebra.linear(1, [(1, divisor)]))
    numerator = algebra.select(negative, above, algebra.subtract(0, above))
    return reduced(algebra, numerator, algebra.absolute(divisor))


def quotient(algebra: Algebra, left: Number, right: Number) -> Number:
    return product(algebra, left, reciprocal(algebra, right))


def floor_quotient(algebra: Algebra, left: Number, right: Number) -> Number:
    (dividend, divisor), _ = over_common(algebra, [left, right])
    return algebra.quotient(dividend, divisor)


def remainder(algebra: Algebra, left: Number, right: Number) -> Number:
    (dividend, divisor), denominator = over_common(algebra, [left, right])
    return reduced(algebra, algebra.remainder(dividend, divisor), denominator)


def power(algebra: Algebra, base: Number, exponent: int) -> Number:
    ratio = as_ratio(base)
    parts = (algebra.power(part, exponent) for part in (ratio.numerator, ratio.denominator))
    return reduced(algebra, *parts)


def select(algebra: Algebra, index: Expr, options: Sequence[Number]) -> Number:
    """`options[index]`."""
    ratios = list(map(as_ratio, options))
    if all(isinstance(ratio.denominator, int) for ratio in ratios):
        numerators, denominator = over_common(algebra, ratios)
    else:  # a common denominator could be 0 because of an option that is not chosen
        numerators = [ratio.numerator for ratio in ratios]
        denominator = algebra.select(index, *(ratio.denominator for ratio in ratios))
    return reduced(algebra, algebra.select(index, *numerators), denominator)
