"""Rebuilding terms: with one variable fixed, or with the variables at other levels."""

from collections.abc import Callable, Mapping

from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.terms import All, Apply, Expr, Is, Link, Not, Sum, Term, Var, walk


class Assignment:
    """Gives the variable at `level` the value at `position`, in terms with no earlier variable."""

    def __init__(self, algebra: Algebra, level: int, position: int) -> None:
        self._algebra, self._level, self._position = algebra, level, position
        self._done: dict[Term, Expr] = {}

    def __call__(self, expr: Expr) -> Expr:
        if isinstance(expr, int) or expr.first != self._level:
            return expr
        result = self._done.get(expr)
        if result is None:
            result = self._done[expr] = self._rebuild(expr)
        return result

    def _rebuild(self, term: Term) -> Expr:
        algebra = self._algebra
        algebra.work += 1
        if isinstance(term, Var):
            return term.values[self._position]
        if isinstance(term, Is):
            return int(term.position == self._position)
        if isinstance(term, Not):
            return algebra.negation(self(term.term))
        if isinstance(term, All):
            return self._conjunction(term)
        if isinstance(term, Sum):
            return algebra.linear(term.constant, *self._addends(term))
        assert isinstance(term, Apply)
        if term.operation == "is_zero" and isinstance(total := term.arguments[0], Sum):
            return self._equation(total)
        return _applied(algebra, term, self)

    def _addends(self, total: Sum) -> tuple[list[tuple[int, Expr]], Link | None]:
        """Those that have the variable, rebuilt, and the rest."""
        parts, rest = [(total.chain.weight, self(total.chain.term))], total.chain.rest
        while rest is not None and rest.term.first == self._level:
            parts.append((rest.weight, self(rest.term)))
            rest = rest.rest
        return parts, rest

    def _equation(self, total: Sum) -> Expr:
        """Most edges of arithmetic end in `label == number`, which needs no sum to be built."""
        algebra = self._algebra
        algebra.work += 1
        parts, rest = self._addends(total)
        if rest is None or rest.rest is not None or not isinstance(rest.term, Var):
            return algebra.is_zero(algebra.linear(total.constant, parts, rest))
        constant = total.constant
        for weight, part in parts:
            if not isinstance(part, int):
                return algebra.is_zero(algebra.linear(total.constant, parts, rest))
            constant += weight * part
        value, remainder = divmod(-constant, rest.weight)
        return 0 if remainder else algebra.has_value(rest.term, value)

    def _conjunction(self, term: All) -> Expr:
        level, waiting = self._level, term.waiting
        touched = [part for part in term.active if part.first == level]
        active = set(term.active)
        active.difference_update(touched)
        touched.sort(key=lambda part: part.serial)
        while waiting is not None and waiting.term.first == level:
            touched.append(waiting.term)
            waiting = waiting.rest
        self._algebra.work += len(touched) >> 2
        for part in touched:
            result = self(part)
            if isinstance(result, int):
                if not result:
                    return 0
            elif isinstance(result, All):
                active.update(result.children())
            elif isinstance(result, Not) and result.term in active:
                return 0
            else:
                active.add(result)
        return self._algebra.joined(active, waiting)


class Renaming:
    """Copies terms into `algebra`, where the variable at level `i` moves to `levels[i]`, if given.

    Several variables may move to one level. Those in `fixed` become the value at that position.
    """

    def __init__(
        self, algebra: Algebra, levels: Mapping[int, int], fixed: Mapping[int, int] | None = None
    ) -> None:
        self._algebra, self._levels, self._fixed = algebra, levels, fixed or {}
        self._done: dict[Term, Expr] = {}

    def __call__(self, expr: Expr) -> Expr:
        if isinstance(expr, int):
            return expr
        if expr not in self._done:
            self._done[expr] = self._rebuild(expr)
        return self._done[expr]

    def _rebuild(self, term: Term) -> Expr:
        algebra = self._algebra
        if isinstance(term, Var | Is) and term.first in self._fixed:
            position = self._fixed[term.first]
            return (
                term.values[position] if isinstance(term, Var) else int(term.position == position)
            )
        if isinstance(term, Var):
            return algebra.intern(Var, self._levels.get(term.first, term.first), term.values)
        if isinstance(term, Is):
            return algebra.intern(Is, self(term.var), term.position)
        if isinstance(term, Not):
            return algebra.negation(self(term.term))
        if isinstance(term, All):
            return algebra.conjunction([self(part) for part in term.children()])
        if isinstance(term, Sum):
            return algebra.linear(term.constant, [(w, self(t)) for w, t in walk(term.chain)])
        assert isinstance(term, Apply)
        return _applied(algebra, term, self)

    def replace(self, term: Term, by: Expr) -> None:
        """`term` is not copied, but becomes `by`, which is in the new algebra."""
        self._done[term] = by


def _applied(algebra: Algebra, term: Apply, rebuild: Callable[[Expr], Expr]) -> Expr:
    """`term` on its rebuilt arguments. A lookup whose index is known reads only that entry."""
    if term.operation == "select" and isinstance(index := rebuild(term.arguments[0]), int):
        return rebuild(term.arguments[min(max(index + 1, 1), len(term.arguments) - 1)])
    result: Expr = getattr(algebra, term.operation)(*[rebuild(a) for a in term.arguments])
    return result
