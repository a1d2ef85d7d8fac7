"""Unit propagation over terms, and the independent remainders that it leaves.

Sets of variables, and the positions that a variable can still take, are the bits of an integer.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from longway.knowledge.compiler import terms
from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.rewriting import Renaming
from longway.knowledge.compiler.terms import Expr, Is, Not, Term, Var

Domains = dict[int, int]
"""The positions that are left, for the variables that have lost some."""
_COST_OF_REWRITING = 4


def bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


@dataclass(frozen=True)
class Remainder:
    """Conditions on two or more variables each, which share no variable with any others."""

    conditions: frozenset[Term]
    domains: Domains
    watching: dict[int, list[Term]]
    """For each variable, the conditions on it."""

    @property
    def key(self) -> tuple[frozenset[Term], frozenset[tuple[int, int]]]:
        return self.conditions, frozenset(self.domains.items())


@dataclass(frozen=True)
class Outcome:
    """What is left after a decision."""

    fixed: dict[int, int]
    free: Domains
    """The variables that no condition speaks of any more."""
    remainders: list[Remainder]


class _Fixing(Renaming):
    """Gives one variable a value, and leaves the terms without it as they are."""

    def __init__(self, propagator: "Propagator", variable: int, position: int) -> None:
        super().__init__(propagator.algebra, {}, {variable: position})
        self._scope, self._variable = propagator.scope, variable

    def _rebuild(self, term: Term) -> Expr:
        if self._variable not in self._scope(term):
            return term
        self._algebra.work += _COST_OF_REWRITING
        return super()._rebuild(term)


class Propagator:
    """Forward checking: a condition with one variable left narrows that variable's domain.

    For clauses that is unit propagation. Every rewriting is remembered, so it is paid for once.
    """

    def __init__(self, sizes: Mapping[int, int]) -> None:
        self.algebra, self._sizes = Algebra(), sizes
        self.visits = 0
        """How often a condition was looked at, which is far cheaper than a step of the algebra."""
        self._scopes: dict[Term, frozenset[int]] = {}
        self._fixings: dict[tuple[int, int], _Fixing] = {}
        self._restricted: dict[tuple[Term, int, int], Sequence[Term] | None] = {}
        self._allowed: dict[Term, int] = {}

    def scope(self, term: Term) -> frozenset[int]:
        if (found := self._scopes.get(term)) is None:
            if isinstance(term, Var | Is):
                found = frozenset([term.first])
            else:
                inner = (self.scope(c) for c in term.children() if isinstance(c, Term))
                found = frozenset().union(*inner)
            self._scopes[term] = found
            self.visits += len(found)
        return found

    def domain(self, domains: Domains, variable: int) -> int:
        return domains.get(variable) or (1 << self._sizes[variable]) - 1

    def start(self, condition: Expr) -> Outcome | None:
        """Before any decision. None if the condition cannot hold."""
        parts = _conjuncts(Renaming(self.algebra, {})(condition))
        nothing = Remainder(frozenset(), {}, {variable: [] for variable in self._sizes})
        return None if parts is None else self._propagate(nothing, {}, parts)

    def decide(self, remainder: Remainder, variable: int, position: int) -> Outcome | None:
        return self._propagate(remainder, {variable: position}, ())

    def _restrict(self, term: Term, variable: int, position: int) -> Sequence[Term] | None:
        """The conjuncts of `term` with one variable fixed, or None if it is false."""
        key = term, variable, position
        if key not in self._restricted:
            if key[1:] not in self._fixings:
                self._fixings[key[1:]] = _Fixing(self, variable, position)
            self._restricted[key] = _conjuncts(self._fixings[key[1:]](term))
        return self._restricted[key]

    def _positions(self, term: Term, variable: int) -> int:
        """Those that satisfy a condition on one variable."""
        if term not in self._allowed:
            if isinstance(term, Is):
                self._allowed[term] = 1 << term.position
            elif isinstance(term, Not):
                self._allowed[term] = self.domain({}, variable) ^ self._positions(
                    term.term, variable
                )
            else:
                positions = range(self._sizes[variable])
                holding = (p for p in positions if self._restrict(term, variable, p) is not None)
                self._allowed[term] = sum(1 << position for position in holding)
        return self._allowed[term]

    def _propagate(
        self, before: Remainder, fixed: dict[int, int], added: Sequence[Term]
    ) -> Outcome | None:
        alive, domains = set(before.conditions), dict(before.domains)
        watching: dict[int, list[Term]] = {}
        queue = list(fixed)
        domains.update({variable: 1 << position for variable, position in fixed.items()})

        def add(conditions: Iterable[Term]) -> bool:
            """Returns whether every domain still has a position."""
            for condition in conditions:
                scope = self.scope(condition)
                self.visits += len(scope)
                if len(scope) > 1:
                    alive.add(condition)
                    for variable in scope:
                        watching.setdefault(variable, []).append(condition)
                    continue
                (variable,) = scope
                left = self.domain(domains, variable) & self._positions(condition, variable)
                if not left:
                    return False
                domains[variable] = left
                if left & (left - 1) == 0 and variable not in fixed:
                    fixed[variable] = left.bit_length() - 1
                    queue.append(variable)
            return True

        if not add(added):
            return None
        for variable in queue:
            for condition in (*before.watching[variable], *watching.get(variable, ())):
                self.visits += 1
                if condition in alive:
                    alive.remove(condition)
                    left = self._restrict(condition, variable, fixed[variable])
                    if left is None or not add(left):
                        return None
        return self._split(alive, domains, fixed, before.watching)

    def _split(
        self, alive: set[Term], domains: Domains, fixed: dict[int, int], variables: Iterable[int]
    ) -> Outcome:
        """The connected components of the constraint graph."""
        scopes = self._scopes
        watching: dict[int, list[Term]] = {v: [] for v in variables if v not in fixed}
        for condition in sorted(alive, key=lambda term: term.serial):
            for variable in scopes[condition]:
                watching[variable].append(condition)
        self.visits += len(watching) + sum(map(len, watching.values()))
        free, remainders = {}, []
        for first in list(watching):
            if first not in watching:
                continue
            own, reached = {first: watching.pop(first)}, [first]
            conditions: set[Term] = set()
            for variable in reached:
                for condition in own[variable]:
                    if condition not in conditions:
                        conditions.add(condition)
                        for other in scopes[condition]:
                            if other in watching:
                                own[other] = watching.pop(other)
                                reached.append(other)
            if conditions:
                narrowed = {v: domains[v] for v in own if v in domains}
                remainders.append(Remainder(frozenset(conditions), narrowed, own))
            else:
                free[first] = self.domain(domains, first)
        return Outcome(fixed, free, remainders)


def _conjuncts(condition: Expr) -> Sequence[Term] | None:
    if isinstance(condition, int):
        return () if condition else None
    return [part for part in terms.conjuncts(condition) if isinstance(part, Term)]
