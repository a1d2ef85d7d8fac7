"""The values of terms in many rows at once, with no compiling."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longway.knowledge.compiler import terms
from longway.knowledge.compiler.terms import All, Apply, Expr, Is, Not, Sum, Term, Var

Column = Callable[[int], NDArray[np.integer]]
"""From a variable to its position in each row."""
Values = NDArray[Any]

_LARGEST = 2**61


def number_type(expr: Expr) -> type:
    """64-bit integers if no value on the way can overflow them, and otherwise Python's own."""

    def size(term: Expr) -> int:
        if isinstance(term, Sum):
            addends = terms.walk(term.chain)
            return abs(term.constant) + sum(abs(w) * max(1, -t.low, t.high) for w, t in addends)
        if isinstance(term, Apply):
            ends = (end for part in (term, *term.arguments) for end in terms.bounds(part))
            return max(map(abs, ends))
        return max(map(abs, terms.bounds(term)))

    return np.int64 if max(map(size, [expr, *terms.subterms(expr)])) < _LARGEST else object


def _unless_zero(divide: Callable[[Values, Values], Values]) -> Callable[[Values, Values], Values]:
    def total(left: Values, right: Values) -> Values:
        return np.where(right == 0, 0, divide(left, np.where(right == 0, 1, right)))

    return total


def _select(index: Values, *options: Values) -> Values:
    chosen = index.clip(0, len(options) - 1).astype(np.intp)
    if all(len(option) == 1 for option in options):
        return np.concatenate(options)[chosen]
    rows = np.broadcast_arrays(chosen, *options)
    return np.take_along_axis(np.stack(rows[1:]), rows[0][None], 0)[0]  # type: ignore[no-any-return]


OPERATIONS: dict[str, Callable[..., Values]] = {
    "is_zero": lambda value: value == 0,
    "is_nonpositive": lambda value: value <= 0,
    "product": operator.mul,
    "quotient": _unless_zero(operator.floordiv),
    "remainder": _unless_zero(operator.mod),
    "power": operator.pow,
    "absolute": abs,
    "maximum": lambda *values: reduce(np.maximum, values),
    "bit_and": operator.and_,
    "bit_or": operator.or_,
    "bit_xor": lambda *values: reduce(operator.xor, values),
    "select": _select,
}


class Evaluation:
    """Calling it gives a term's value in each row. A constant has one value for all rows."""

    def __init__(self, column: Column, dtype: type) -> None:
        self._column, self._dtype = column, dtype
        self._done: dict[Term, Values] = {}

    def __call__(self, expr: Expr) -> Values:
        if isinstance(expr, int):
            return np.array([expr], self._dtype)
        if expr not in self._done:
            values = self._evaluate(expr)
            if values.dtype == bool:
                values = values.view(np.int8)
            self._done[expr] = values.astype(self._dtype, copy=False)
        return self._done[expr]

    def _evaluate(self, term: Term) -> Values:
        if isinstance(term, Var):
            positions = self._column(term.first)
            if isinstance(term.values, range):
                return positions.astype(np.int64) + term.low
            return np.array(term.values)[positions]
        if isinstance(term, Is):
            return np.equal(self._column(term.first), term.position)
        if isinstance(term, Not):
            return 1 - self(term.term)
        if isinstance(term, All):
            return reduce(operator.and_, map(self, term.children()))
        if isinstance(term, Sum):
            return sum((w * self(t) for w, t in terms.walk(term.chain)), self(term.constant))
        assert isinstance(term, Apply)
        return OPERATIONS[term.operation](*map(self, term.arguments))
