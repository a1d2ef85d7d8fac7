"""Order statistics as terms."""

import itertools
from collections.abc import Sequence

from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.terms import Expr, Sum, Var, bounds

_FEW_VALUES = 128


def in_order(algebra: Algebra, values: Sequence[Expr]) -> list[Expr]:
    """`values`, from the smallest to the largest."""
    if all(isinstance(value, int) for value in values):
        return sorted(values, key=bounds)
    possible = sorted(set().union(*map(_possible, values))) if _few(values) else []
    if 0 < len(possible) <= _FEW_VALUES:
        return _by_counting(algebra, values, possible)
    return _by_insertion(algebra, values)


def _few(values: Sequence[Expr]) -> bool:
    return all(len(_possible(value)[: _FEW_VALUES + 1]) <= _FEW_VALUES for value in values)


def _possible(expr: Expr) -> Sequence[int]:
    if isinstance(expr, Var):
        return expr.values
    low, high = bounds(expr)
    return range(low, high + 1, expr.chain.gcd if isinstance(expr, Sum) else 1)


def _by_counting(algebra: Algebra, values: Sequence[Expr], possible: list[int]) -> list[Expr]:
    """Counting sort. The compiler then remembers which values it has seen, and not their order."""
    algebra.spend(len(values) * len(possible))
    steps = []
    for lower, upper in itertools.pairwise(possible):
        at_most = [algebra.is_nonpositive(algebra.subtract(value, lower)) for value in values]
        steps.append((upper - lower, algebra.linear(0, [(1, flag) for flag in at_most])))
    found = []
    for rank in range(len(values)):
        algebra.spend(0)
        passed = [(gap, algebra.is_nonpositive(algebra.subtract(n, rank))) for gap, n in steps]
        found.append(algebra.linear(possible[0], passed))
    return found


def _by_insertion(algebra: Algebra, values: Sequence[Expr]) -> list[Expr]:
    """A sorting network."""
    algebra.spend(4 * len(values) ** 2)
    found: list[Expr] = []
    for value in values:
        lower = [algebra.minimum(value, other) for other in found]
        pairs = zip(found, [*lower, value][1:], strict=True)
        found = [[*lower, value][0], *(algebra.maximum(*pair) for pair in pairs)]
    return found
