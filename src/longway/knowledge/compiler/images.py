"""The values that a term can take."""

import contextlib
import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from longway.errors import LimitError
from longway.knowledge import deadline, limits
from longway.knowledge.compiler import terms
from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.evaluating import OPERATIONS, Evaluation, Values, number_type
from longway.knowledge.compiler.listing import Lister
from longway.knowledge.compiler.terms import Apply, Expr, Sum, Term, Var
from longway.knowledge.diagram import UNKNOWN

_LISTED_VARIABLES = 24
_MOST_PAIRS = 20_000_000
_CHUNK_ROWS = 2**15
TOO_MANY = f"it has more values than the limit of {limits.DOMAIN_VALUES:,}."


class Image(NamedTuple):
    values: set[tuple[int, int]]
    exact: bool
    """If not, some of the values may never occur."""


def image(pair: tuple[Expr, Expr], constraints: Sequence[Expr], sizes: Sequence[int]) -> Image:
    """The values of two terms together, where the `constraints` on their own variables hold.

    With too many assignments to list, it is arithmetic on sets.
    """
    scope = terms.levels(pair[0]) | terms.levels(pair[1])
    dtype = object if object in map(number_type, pair) else np.int64
    touching = [part for part in constraints if not scope.isdisjoint(terms.levels(part))]
    own = [part for part in touching if terms.levels(part) <= scope]
    assignments = math.prod(sizes[level] for level in scope)
    is_read_once = not touching and isinstance(pair[1], int) and _is_read_once(pair[0])
    may_list = assignments <= limits.LISTED_VECTORS or (own and len(scope) <= _LISTED_VARIABLES)
    if may_list and not is_read_once:
        with contextlib.suppress(LimitError):
            return Image(_listed(pair, own, sizes, dtype), exact=own == touching)
    firsts, seconds = map(_Sets(dtype), pair)
    if len(firsts) * len(seconds) > limits.LISTED_VECTORS:
        raise LimitError(TOO_MANY)
    return Image(set(itertools.product(firsts.tolist(), seconds.tolist())), exact=is_read_once)


def _listed(
    pair: tuple[Expr, Expr], constraints: Sequence[Expr], sizes: Sequence[int], dtype: type
) -> set[tuple[int, int]]:
    lister = Lister(Algebra().conjunction(constraints), sizes)
    scope = terms.levels(pair[0]) | terms.levels(pair[1])
    _, rows = lister.completions(np.full((1, len(sizes)), UNKNOWN, np.int32), scope)
    found: set[tuple[int, int]] = set()
    for start in range(0, len(rows), _CHUNK_ROWS):
        deadline.spend(_CHUNK_ROWS)
        values = Evaluation(rows[start : start + _CHUNK_ROWS].T.__getitem__, dtype)
        columns = np.broadcast_arrays(*map(values, pair))
        found.update(zip(*(column.tolist() for column in columns), strict=True))
    return found


def _is_read_once(expr: Expr) -> bool:
    """Whether it is made of sums and products in which each variable stands once."""
    found = terms.subterms(expr)
    uses = [child for term in found for child in term.children() if isinstance(child, Term)]
    is_plain = (isinstance(t, Var | Sum) or getattr(t, "operation", "") == "product" for t in found)
    return len(uses) == len(set(uses)) and all(is_plain)


class _Sets:
    """Abstract interpretation over finite sets."""

    def __init__(self, dtype: type) -> None:
        self._dtype = dtype
        self._done: dict[Term, Values] = {}

    def __call__(self, expr: Expr) -> Values:
        if isinstance(expr, int):
            return np.array([expr], self._dtype)
        if expr not in self._done:
            self._done[expr] = self._values(expr)
        return self._done[expr]

    def _values(self, term: Term) -> Values:
        if isinstance(term, Var):
            return np.array(term.values, self._dtype)
        if terms.is_condition(term) and not isinstance(term, Sum):
            return np.array([0, 1], self._dtype)
        if isinstance(term, Sum):
            addends = (weight * self(part) for weight, part in terms.walk(term.chain))
            return reduce(lambda a, b: _outer("add", a, b), addends, self(term.constant))
        assert isinstance(term, Apply)
        parts = list(map(self, term.arguments))
        if term.operation == "select":
            return np.unique(np.concatenate(parts[1:]))
        if term.operation == "absolute":
            return np.unique(np.array(abs(parts[0])))
        return reduce(lambda a, b: _outer(term.operation, a, b), parts)


def _outer(operation: str, left: Values, right: Values) -> Values:
    if len(left) * len(right) > _MOST_PAIRS >> (4 if left.dtype == object else 0):
        raise LimitError("its values are too many to work out. Declare them, as a range or a list.")
    deadline.spend(len(left) * len(right) >> 6)
    function = np.add if operation == "add" else OPERATIONS[operation]
    found = np.sort(function(left[:, None], right[None, :]), axis=None)
    distinct: Values = found[np.append(True, found[1:] != found[:-1])]
    if len(distinct) > limits.DOMAIN_VALUES:
        raise LimitError(TOO_MANY)
    return distinct
