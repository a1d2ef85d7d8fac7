"""The nodes that rules are made of once their loops are unrolled.

A term is an integer function of the variables, and a condition is a term within 0..1. Variables
are numbered by *level*, the order in which the compiler fixes them. Terms are hash-consed by an
`Algebra`, so that two equal terms are one object.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from longway.knowledge import deadline


class Term:
    """A function with values in `low..high`, whose earliest variable is at level `first`."""

    __slots__ = ("first", "high", "low", "serial")
    first: int
    low: int
    high: int
    serial: int

    def children(self) -> Sequence[Expr]:
        return ()


Expr = int | Term


class Var(Term):
    __slots__ = ("positions", "values")

    def __init__(self, level: int, values: Sequence[int]) -> None:
        self.first, self.values = level, values
        self.positions: dict[int, int] | None = None
        if isinstance(values, range):
            self.low, self.high = values[0], values[-1]
        else:
            self.low, self.high = min(values), max(values)
            self.positions = {value: position for position, value in enumerate(values)}

    def position(self, value: int) -> int | None:
        if self.positions is not None:
            return self.positions.get(value)
        return value - self.low if self.low <= value <= self.high else None


class Link:
    """An immutable linked list of weighted terms, earliest first.

    Fixing a variable changes only the head, so that all states share one tail. `low` and `high`
    bound the sum from here on, and `gcd` is that of its weights.
    """

    __slots__ = ("gcd", "high", "low", "rest", "term", "weight")
    low: int
    high: int
    gcd: int

    def __init__(self, weight: int, term: Term, rest: Link | None) -> None:
        self.weight, self.term, self.rest = weight, term, rest
        low, high = weight * term.low, weight * term.high
        self.low, self.high, self.gcd = min(low, high), max(low, high), abs(weight)
        if rest is not None:
            self.low += rest.low
            self.high += rest.high
            self.gcd = math.gcd(weight, rest.gcd)


def walk(link: Link | None) -> Iterator[tuple[int, Term]]:
    while link is not None:
        yield link.weight, link.term
        link = link.rest


class Sum(Term):
    """A constant plus weighted terms."""

    __slots__ = ("chain", "constant")

    def __init__(self, constant: int, chain: Link) -> None:
        self.constant, self.chain = constant, chain
        self.first = chain.term.first
        self.low, self.high = constant + chain.low, constant + chain.high

    def children(self) -> Sequence[Expr]:
        return [term for _, term in walk(self.chain)]


class Is(Term):
    """Whether a variable has the value at `position`."""

    __slots__ = ("position", "var")

    def __init__(self, var: Var, position: int) -> None:
        self.var, self.position = var, position
        self.first, self.low, self.high = var.first, 0, 1

    def children(self) -> Sequence[Expr]:
        return (self.var,)


class Not(Term):
    __slots__ = ("term",)

    def __init__(self, term: Term) -> None:
        self.term = term
        self.first, self.low, self.high = term.first, 0, 1

    def children(self) -> Sequence[Expr]:
        return (self.term,)


class All(Term):
    """A conjunction. Conditions that nothing has touched yet wait in a list that states share."""

    __slots__ = ("active", "waiting")

    def __init__(self, active: frozenset[Term], waiting: Link | None) -> None:
        self.active, self.waiting = active, waiting
        firsts = [term.first for term in active]
        if waiting is not None:
            firsts.append(waiting.term.first)
        self.first, self.low, self.high = min(firsts), 0, 1

    def children(self) -> Sequence[Term]:
        terms = [*self.active, *(term for _, term in walk(self.waiting))]
        return sorted(terms, key=lambda term: term.serial)


class Apply(Term):
    """Any other operation. `operation` names the `Algebra` method that builds it."""

    __slots__ = ("arguments", "operation")

    def __init__(self, operation: str, arguments: tuple[Expr, ...], low: int, high: int) -> None:
        self.operation, self.arguments = operation, arguments
        self.low, self.high = low, high
        self.first = min([term.first for term in arguments if not isinstance(term, int)])

    def children(self) -> Sequence[Expr]:
        return self.arguments


def bounds(expr: Expr) -> tuple[int, int]:
    return (expr, expr) if isinstance(expr, int) else (expr.low, expr.high)


def is_condition(expr: Expr) -> bool:
    low, high = bounds(expr)
    return low >= 0 and high <= 1


def conjuncts(expr: Expr) -> Sequence[Expr]:
    return expr.children() if isinstance(expr, All) else (expr,)


def subterms(*exprs: Expr) -> list[Term]:
    """Every term in `exprs`, once each."""
    seen: dict[Term, None] = {}
    stack = list(exprs)
    while stack:
        if isinstance(term := stack.pop(), Term) and term not in seen:
            seen[term] = None
            stack.extend(term.children())
    deadline.spend(len(seen))
    return list(seen)


def depth(*exprs: Expr) -> int:
    """The longest chain of terms within terms. A term is always made after its children."""
    depths: dict[Expr, int] = {}
    for term in sorted(subterms(*exprs), key=lambda term: term.serial):
        depths[term] = 1 + max((depths.get(child, 0) for child in term.children()), default=0)
    return max(depths.values(), default=0)


def levels(expr: Expr) -> set[int]:
    """The levels of the variables in `expr`."""
    return {term.first for term in subterms(expr) if isinstance(term, Var)}
