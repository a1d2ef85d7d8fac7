"""The functions of the rule language."""

import itertools
from collections.abc import Callable, Iterable, Sequence

from longway.errors import TaskError
from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.terms import Expr, bounds
from longway.knowledge.rules import fractions, operands
from longway.knowledge.rules.fractions import Number
from longway.knowledge.rules.operands import Item, Thing, constant, equal, integer, items, number
from longway.knowledge.rules.sorting import in_order

#: The least and the most arguments that each function takes.
ARITY: dict[str, tuple[int, int | None]] = {
    "sum": (1, 2),
    "all": (1, 1),
    "any": (1, 1),
    "min": (1, None),
    "max": (1, None),
    "abs": (1, 1),
    "len": (1, 1),
    "range": (1, 3),
    "implies": (2, 2),
    "iff": (2, 2),
    "xor": (1, None),
    "all_different": (1, None),
    "number": (1, 1),
    "sorted": (1, 1),
}


class Functions:
    """One method per function. `require` is told the conditions under which a result is defined."""

    def __init__(self, algebra: Algebra, require: Callable[[Expr], None]) -> None:
        self._algebra, self._require, self.spend = algebra, require, algebra.spend

    def consume(self, thing: Thing) -> list[Item]:
        """All items of a list or generator."""
        self.spend(len(items(thing)))
        for item in items(thing):
            self._require(item.defined)
        if all(item.present != 0 for item in items(thing)):
            return items(thing)
        return [item for item in items(thing) if item.present != 0]

    def _flat(self, thing: Thing) -> list[Item]:
        """The elements of an array of any number of axes."""
        algebra, found = self._algebra, []
        for item in items(thing):
            if not isinstance(item.value, list):
                found.append(item)
                continue
            found.append(Item(0, 0, item.defined))
            self.spend(len(item.value))
            for inner in self._flat(item.value):
                present = algebra.conjunction([item.present, inner.present])
                found.append(
                    Item(inner.value, present, algebra.implication(item.present, inner.defined))
                )
        return found

    def short_circuit(self, conditions: Iterable[tuple[Expr, Expr]]) -> Expr:
        """`and` over (condition, defined) pairs. Each need be defined only if it is reached."""
        algebra = self._algebra
        passed: list[Expr] = []
        for condition, defined in conditions:
            if defined != 1:
                self.spend(len(passed))
                self._require(algebra.implication(algebra.conjunction(passed), defined))
            if condition == 0:
                return 0
            passed.append(condition)
        self.spend(len(passed) >> 2)
        result = algebra.conjunction(passed)
        if result not in passed:
            algebra.as_written.setdefault(result, passed)
        return result

    def _spread(self, arguments: Sequence[Thing]) -> list[Item]:
        return self.consume(arguments[0]) if len(arguments) == 1 else list(map(Item, arguments))

    def _truth(self, thing: Thing) -> Expr:
        return operands.truth(self._algebra, thing)

    def sum(self, things: Thing, start: Thing = 0) -> Number:
        parts = list(map(self._or_zero, self.consume(self._flat(things))))
        return fractions.linear(self._algebra, [(1, part) for part in [number(start), *parts]])

    def _or_zero(self, item: Item) -> Number:
        if item.present == 1:
            return number(item.value)
        return fractions.select(self._algebra, item.present, [0, number(item.value)])

    def _comparable(self, found: Sequence[Item], *, absent_last: bool) -> tuple[list[Expr], Expr]:
        """Numerators over a common denominator, with each absent item at one end of their order."""
        algebra = self._algebra
        numbers = [number(item.value) for item in found]
        if not all(isinstance(fractions.as_ratio(n).denominator, int) for n in numbers):
            numbers = list(map(self._or_zero, found))  # an absent one may divide by 0
        values, denominator = fractions.over_common(algebra, numbers)
        ends = [end for value in values for end in bounds(value)]
        neutral = max(ends, default=0) if absent_last else min(ends, default=0)
        pairs = zip(found, values, strict=True)
        return [algebra.select(item.present, neutral, value) for item, value in pairs], denominator

    def sorted(self, things: Thing, reverse: Thing = 0) -> list[Item]:
        algebra, found = self._algebra, self.consume(things)
        falling = constant(reverse, "reverse")
        values, denominator = self._comparable(found, absent_last=not falling)
        length = algebra.linear(0, [(1, item.present) for item in found])
        return [
            Item(
                fractions.reduced(algebra, value, denominator),
                algebra.is_nonpositive(algebra.subtract(rank + 1, length)),
            )
            for rank, value in enumerate(in_order(algebra, values)[:: -1 if falling else 1])
        ]

    def all(self, things: Thing) -> Expr:
        return self.short_circuit((self._true_if_present(i), i.defined) for i in self._flat(things))

    def _true_if_present(self, item: Item) -> Expr:
        holds = self._truth(item.value)
        return holds if item.present == 1 else self._algebra.implication(item.present, holds)

    def any(self, things: Thing) -> Expr:
        negation = self._algebra.negation
        found = self._flat(things)
        negated = [Item(negation(self._truth(i.value)), i.present, i.defined) for i in found]
        return negation(self.all(negated))

    def _extreme(self, arguments: Sequence[Thing], *, largest: bool) -> Number:
        algebra = self._algebra
        found = self._spread(arguments)
        self._require(algebra.disjunction(item.present for item in found))
        if not found:
            return 0
        values, denominator = self._comparable(found, absent_last=not largest)
        extreme = algebra.maximum(*values) if largest else algebra.minimum(*values)
        return fractions.reduced(algebra, extreme, denominator)

    def min(self, *arguments: Thing) -> Number:
        return self._extreme(arguments, largest=False)

    def max(self, *arguments: Thing) -> Number:
        return self._extreme(arguments, largest=True)

    def abs(self, thing: Thing) -> Number:
        algebra, ratio = self._algebra, fractions.as_ratio(number(thing))
        return fractions.reduced(algebra, algebra.absolute(ratio.numerator), ratio.denominator)

    def len(self, things: Thing) -> Expr:
        return self._algebra.linear(0, [(1, item.present) for item in self.consume(things)])

    def range(self, *arguments: Thing) -> list[Item]:
        algebra = self._algebra
        start = integer(arguments[0]) if len(arguments) > 1 else 0
        stop = integer(arguments[1] if len(arguments) > 1 else arguments[0])
        step = constant(arguments[2], "the step of range") if len(arguments) > 2 else 1
        if step == 0:
            raise TaskError("the step of range cannot be 0.")
        if step != 1:
            start, stop = (constant(end, "with a step, each end of range") for end in (start, stop))
        low, high = bounds(start)[0], bounds(stop)[1]
        cost_per_item = 1 + (max(abs(low), abs(high)).bit_length() >> 9)
        self.spend(max(0, (high - low) // step) * cost_per_item)
        if isinstance(start, int) and isinstance(stop, int):
            return list(map(Item, range(start, stop, step)))
        found = []
        for i in range(low, high):
            gaps = (algebra.subtract(start, i), algebra.subtract(i + 1, stop))
            found.append(Item(i, algebra.conjunction(map(algebra.is_nonpositive, gaps))))
            self.spend(1)
        return found

    def iff(self, left: Thing, right: Thing) -> Expr:
        return equal(self._algebra, self._truth(left), self._truth(right))

    def xor(self, *arguments: Thing) -> Expr:
        found = self._spread(arguments)
        bits = [self._algebra.conjunction([i.present, self._truth(i.value)]) for i in found]
        return self._algebra.bit_xor(*bits)

    def all_different(self, *arguments: Thing) -> Expr:
        algebra = self._algebra
        found = self._spread(arguments)
        self.spend(len(found) ** 2 // 2)
        clashes = []
        for a, b in itertools.combinations(found, 2):
            clash = algebra.conjunction([a.present, b.present, equal(algebra, a.value, b.value)])
            clashes.append(clash)
            self.spend(0)
        return algebra.negation(algebra.disjunction(clashes))

    def number(self, digits: Thing) -> Expr:
        algebra = self._algebra
        found = self.consume(digits)
        algebra.check_size(10, len(found))
        parts: list[tuple[int, Expr]] = []
        weight: Expr = 1
        for item in reversed(found):
            digit = algebra.select(item.present, 0, integer(item.value))
            parts.append((1, algebra.product(weight, digit)))
            weight = algebra.product(weight, algebra.select(item.present, 1, 10))
            self.spend(0)
        return algebra.linear(0, parts)
