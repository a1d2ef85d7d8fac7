"""Building terms in a simplest form.

The compiler's states are what is left of the rules, so every simplification here merges states.
All operations are total: x // 0 and x % 0 are 0. The rule language adds the conditions under
which a rule is defined.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from longway.errors import LimitError
from longway.knowledge import deadline, limits
from longway.knowledge.compiler.terms import (
    All,
    Apply,
    Expr,
    Is,
    Link,
    Not,
    Sum,
    Term,
    Var,
    bounds,
    is_condition,
    walk,
)

T = TypeVar("T", bound=Term)
_SHORT_CONJUNCTION = 8
_TERMS_PER_REPORT = 512


class Algebra:
    """Hash-consing, with simplification. `work` grows with the time and memory that terms took."""

    def __init__(self) -> None:
        self.work = 0
        self._terms: dict[tuple[Any, ...], Any] = {}
        self._links: dict[tuple[int, Term, Link | None], Link] = {}
        self._rescaled: dict[tuple[Link, str, int], Link | None] = {}
        self.as_written: dict[Expr, list[Expr]] = {}
        """For a conjunction of the rules, its operands before they were flattened."""

    def intern(self, kind: Callable[..., T], *fields: Any) -> T:
        key = (kind, *fields)
        term: T | None = self._terms.get(key)
        if term is None:
            term = self._terms[key] = kind(*fields)
            term.serial = len(self._terms)
            self.work += 1 + (self.check_size(term.high - term.low + abs(term.low)) >> 9)
            if term.serial % _TERMS_PER_REPORT == 0:
                deadline.spend(4 * _TERMS_PER_REPORT)
        return term

    def spend(self, steps: int) -> None:
        """While rules are unrolled: count `steps`, and refuse to go past the limit."""
        self.work += steps
        if self.work > limits.EXPANSION_STEPS:
            raise LimitError(
                f"unrolling the rules is past the limit of {limits.EXPANSION_STEPS:,} steps."
            )

    @staticmethod
    def check_size(number: int, power: int = 1) -> int:
        """Roughly the bits of `number ** power`, if they are within the limit."""
        bits = (number.bit_length() - 1) * power + 1 if number else 0
        if bits > limits.INTEGER_BITS:
            raise LimitError(f"a number here is past the limit of {limits.INTEGER_BITS:,} bits.")
        return bits

    def _apply(self, operation: str, arguments: tuple[Expr, ...], low: int, high: int) -> Expr:
        self.work += len(arguments) >> 3
        return low if low == high else self.intern(Apply, operation, arguments, low, high)

    # Sums

    def linear(
        self, constant: int, parts: Iterable[tuple[int, Expr]], tail: Link | None = None
    ) -> Expr:
        """constant + Σ weight · part + the terms of `tail`."""
        weights: dict[Term, int] = {}
        for weight, part in parts:
            if isinstance(part, Not):
                constant, weight, part = constant + weight, -weight, part.term
            if isinstance(part, int):
                constant += weight * part
            elif isinstance(part, Sum):
                constant += weight * part.constant
                for inner, term in walk(part.chain):
                    weights[term] = weights.get(term, 0) + weight * inner
            else:
                weights[part] = weights.get(part, 0) + weight
        if weights:
            last = max(term.first for term in weights)
            while tail is not None and tail.term.first <= last:
                weights[tail.term] = weights.get(tail.term, 0) + tail.weight
                tail = tail.rest
            tail = self._chain(weights, tail)
        return self._sum(constant, tail)

    def _chain(self, weights: dict[Term, int], tail: Link | None = None) -> Link | None:
        for term in sorted(weights, key=lambda term: (term.first, term.serial), reverse=True):
            if weight := weights[term]:
                key = (weight, term, tail)
                if key not in self._links:
                    self._links[key] = Link(*key)
                self.work += 1 + (self.check_size(weight) >> 9)
                tail = self._links[key]
        return tail

    def _sum(self, constant: int, chain: Link | None) -> Expr:
        if chain is None:
            self.work += self.check_size(constant) >> 9
            return constant
        if chain.rest is None:
            if (constant, chain.weight) == (0, 1):
                return chain.term
            if (constant, chain.weight) == (1, -1) and is_condition(chain.term):
                return self.negation(chain.term)
        return self.intern(Sum, constant, chain)

    def _split(self, term: Term) -> tuple[int, Link]:
        """`term` as a constant and a chain."""
        if isinstance(term, Sum):
            return term.constant, term.chain
        chain = self._chain({term.term: -1} if isinstance(term, Not) else {term: 1})
        assert chain is not None
        return int(isinstance(term, Not)), chain

    def _rescale(self, chain: Link, operator: str, number: int) -> Link | None:
        """`chain` with each weight reduced by `% number` or `// number`."""
        key = (chain, operator, number)
        if key not in self._rescaled:
            weights = {t: w % number if operator == "%" else w // number for w, t in walk(chain)}
            result = self._rescaled[key] = self._chain(weights)
            while operator == "%" and result is not None:  # every tail is reduced already
                self._rescaled[result, "%", number] = result
                result = result.rest
        return self._rescaled[key]

    def subtract(self, left: Expr, right: Expr) -> Expr:
        return self.linear(0, [(1, left), (-1, right)])

    # Conditions

    def is_zero(self, expr: Expr) -> Expr:
        if isinstance(expr, int):
            return int(expr == 0)
        if not expr.low <= 0 <= expr.high:
            return 0
        constant, chain = self._split(expr)
        if constant % chain.gcd:
            return 0
        if chain.rest is None:
            value = -constant // chain.weight
            if isinstance(chain.term, Var):
                return self.has_value(chain.term, value)
            if is_condition(chain.term):
                return chain.term if value else self.negation(chain.term)
        return self._apply("is_zero", (expr,), 0, 1)

    def has_value(self, var: Var, value: int) -> Expr:
        if (position := var.position(value)) is None:
            return 0
        if is_condition(var):
            return var if value else self.negation(var)
        return self.intern(Is, var, position)

    def is_nonpositive(self, expr: Expr) -> Expr:
        low, high = bounds(expr)
        if isinstance(expr, int) or high <= 0 or low > 0:
            return int(high <= 0)
        constant, chain = self._split(expr)
        if chain.rest is None and is_condition(chain.term):
            return self.negation(chain.term) if chain.weight > 0 else chain.term
        rounded = self._sum(constant + -constant % chain.gcd, chain)
        return self._apply("is_nonpositive", (rounded,), 0, 1)

    def truth(self, expr: Expr) -> Expr:
        return expr if is_condition(expr) else self.negation(self.is_zero(expr))

    def negation(self, condition: Expr) -> Expr:
        if isinstance(condition, int):
            return 1 - condition
        return condition.term if isinstance(condition, Not) else self.intern(Not, condition)

    def conjunction(self, conditions: Iterable[Expr]) -> Expr:
        terms: set[Term] = set()
        for condition in conditions:
            if isinstance(condition, All):
                terms.update(condition.children())
            elif not isinstance(condition, int):
                terms.add(condition)
            elif not condition:
                return 0
        if len(terms) <= _SHORT_CONJUNCTION:
            return self.joined(terms, None)
        return self.joined(set(), self._chain(dict.fromkeys(terms, 1)))

    def joined(self, active: set[Term], waiting: Link | None) -> Expr:
        """The conjunction of terms that are not conjunctions themselves."""
        if waiting is not None and waiting.rest is None:
            active, waiting = active | {waiting.term}, None
        if waiting is None and len(active) <= 1:
            return next(iter(active), 1)
        self.work += len(active) >> 2
        return self.intern(All, frozenset(active), waiting)

    def disjunction(self, conditions: Iterable[Expr]) -> Expr:
        return self.negation(self.conjunction(map(self.negation, conditions)))

    def implication(self, premise: Expr, conclusion: Expr) -> Expr:
        return self.disjunction([self.negation(premise), conclusion])

    # Arithmetic

    def product(self, left: Expr, right: Expr) -> Expr:
        if isinstance(left, int):
            return self.linear(0, [(left, right)])
        if isinstance(right, int):
            return self.linear(0, [(right, left)])
        corners = [a * b for a in bounds(left) for b in bounds(right)]
        return self._apply("product", (left, right), min(corners), max(corners))

    def quotient(self, left: Expr, right: Expr) -> Expr:
        if not isinstance(right, int):
            size = max(map(abs, bounds(left)))
            positive = bounds(left)[0] >= 0 and right.low >= 0
            return self._apply("quotient", (left, right), 0 if positive else -size, size)
        if right == 0:
            return 0
        if isinstance(left, int):
            return left // right
        constant, chain = self._split(left)
        if chain.gcd % right == 0:
            return self._sum(constant // right, self._rescale(chain, "//", right))
        if right > 0:
            left = self._sum(constant - constant % math.gcd(chain.gcd, right), chain)
        low, high = sorted(end // right for end in bounds(left))
        return self._apply("quotient", (left, right), low, high)

    def remainder(self, left: Expr, right: Expr) -> Expr:
        if isinstance(right, int):
            if right == 0:
                return 0
            if not isinstance(left, int):
                constant, chain = self._split(left)
                left = self._sum(constant % right, self._rescale(chain, "%", right))
            if isinstance(left, int):
                return left % right
            if left.low // right == left.high // right:
                return self.linear(-(left.low // right) * right, [(1, left)])
        low, high = bounds(right)
        return self._apply("remainder", (left, right), min(0, low + 1), max(0, high - 1))

    def power(self, base: Expr, exponent: int) -> Expr:
        low, high = bounds(base)
        self.work += self.check_size(max(-low, high), exponent) >> 9
        if isinstance(base, int) or exponent == 0:
            return int(low**exponent)
        if exponent == 1 or is_condition(base):
            return base
        ends = [low**exponent, high**exponent, *([0] if low < 0 < high else [])]
        return self._apply("power", (base, exponent), min(ends), max(ends))

    def absolute(self, expr: Expr) -> Expr:
        low, high = bounds(expr)
        if low >= 0 or high <= 0:
            return expr if low >= 0 else self.subtract(0, expr)
        return self._apply("absolute", (expr,), 0, max(-low, high))

    def maximum(self, *arguments: Expr) -> Expr:
        floor = max(bounds(argument)[0] for argument in arguments)
        contenders = [a for a in dict.fromkeys(arguments) if isinstance(a, Term) and a.high > floor]
        if not contenders:
            return floor
        if len(contenders) == 1 and contenders[0].low == floor:
            return contenders[0]
        return self._apply("maximum", (floor, *contenders), floor, max(a.high for a in contenders))

    def minimum(self, *arguments: Expr) -> Expr:
        return self.subtract(0, self.maximum(*(self.subtract(0, a) for a in arguments)))

    def bit_and(self, left: Expr, right: Expr) -> Expr:
        if isinstance(left, int) and isinstance(right, int):
            return left & right
        if is_condition(left) and is_condition(right):
            return self.conjunction([left, right])
        return self._bitwise("bit_and", left, right)

    def bit_or(self, left: Expr, right: Expr) -> Expr:
        if isinstance(left, int) and isinstance(right, int):
            return left | right
        if is_condition(left) and is_condition(right):
            return self.disjunction([left, right])
        return self._bitwise("bit_or", left, right)

    def bit_xor(self, *arguments: Expr) -> Expr:
        if all(map(is_condition, arguments)):
            return self.remainder(self.linear(0, [(1, a) for a in arguments]), 2)
        constant = 0
        for argument in arguments:
            constant ^= argument if isinstance(argument, int) else 0
        terms = [argument for argument in arguments if not isinstance(argument, int)]
        return self._bitwise("bit_xor", constant, *terms) if terms else constant

    def _bitwise(self, operation: str, *arguments: Expr) -> Expr:
        ends = [end for argument in arguments for end in bounds(argument)]
        size = 1 << max(end.bit_length() for end in ends)
        return self._apply(operation, arguments, 0 if min(ends) >= 0 else -size, size - 1)

    def select(self, index: Expr, *options: Expr) -> Expr:
        """`options[index]`. An index past either end takes the option at that end."""
        if isinstance(index, int):
            return options[min(max(index, 0), len(options) - 1)]
        if index.low >= 0 and index.high < len(options):
            stride = index.chain.gcd if isinstance(index, Sum) else 1
            if index.low or stride > 1 or index.high < len(options) - 1:
                options = options[index.low : index.high + 1 : stride]
                index = self.quotient(self.subtract(index, index.low), stride)
        distinct = set(options)
        if len(distinct) == 1:
            return options[0]
        first, last = options[0], options[-1]
        two_way = len(options) == 2 and is_condition(index)
        if two_way and isinstance(first, int) and isinstance(last, int):
            return self.linear(first, [(last - first, index)])
        ends = [end for option in distinct for end in bounds(option)]
        return self._apply("select", (index, *options), min(ends), max(ends))
