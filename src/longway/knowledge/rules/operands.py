"""What an expression of the rule language stands for, and the operations that all kinds share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from longway.errors import TaskError, suggest
from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.terms import Apply, Expr, Sum, Var, is_condition, walk
from longway.knowledge.rules import fractions
from longway.knowledge.rules.fractions import Number, Ratio
from longway.knowledge.variables import Variable

_WIDE = 1000


@dataclass(frozen=True)
class Named:
    """One of `names`. `code` is its number in the task's table of value names."""

    code: Expr
    names: frozenset[str]
    quoted: bool = False


@dataclass(frozen=True)
class Item:
    """An element of a list, which is there only if `present` holds.

    A generator evaluates an element only on reaching it, so the condition under which the element
    is `defined` stays with it.
    """

    value: Thing
    present: Expr = 1
    defined: Expr = 1


class Keyed(list[Item]):
    """The rows of a table or the cells of a row, which names may index as well as positions."""

    def __init__(self, found: Iterable[Item], keys: Sequence[str], table: str, axis: str) -> None:
        super().__init__(found)
        self.keys, self.table, self.axis = keys, table, axis


class UnequalLengthsError(TaskError):
    """A slip between lists of fixed lengths, and merely false where the lengths vary."""


Thing = Number | Named | list[Item]


def single(thing: Thing) -> Thing:
    """A row of a table that has one column stands for its cell."""
    is_cell = isinstance(thing, Keyed) and thing.axis == "column" and len(thing) == 1
    return items(thing)[0].value if is_cell else thing


def number(thing: Thing) -> Number:
    thing = single(thing)
    if isinstance(thing, Named):
        example = min(thing.names)
        raise TaskError(f"a named value is not a number. Compare it, as in x == {example!r}.")
    if isinstance(thing, list):
        raise TaskError("expected one value, not a list. Index it, or use sum, all or any.")
    return thing


def integer(thing: Thing) -> Expr:
    value = number(thing)
    if isinstance(value, Ratio):
        raise TaskError("expected a whole number, and this may be a fraction. Round it with // 1.")
    return value


def truth(algebra: Algebra, thing: Thing) -> Expr:
    return algebra.truth(fractions.signed(number(thing)))


def constant(thing: Thing, what: str) -> int:
    value = integer(thing)
    if not isinstance(value, int):
        raise TaskError(f"{what} must be a constant.")
    return value


def items(thing: Thing) -> list[Item]:
    if not isinstance(thing, list):
        raise TaskError("expected a list, an array or a generator, not a single value.")
    return thing


def fixed_items(thing: Thing) -> list[Item]:
    """The items of a list whose length does not depend on any variable."""
    if any(item.present != 1 for item in items(thing)):
        raise TaskError("this list's length depends on a variable. Use it in sum, all or any.")
    return items(thing)


def equal(
    algebra: Algebra,
    left: Thing,
    right: Thing,
    open_labels: Mapping[Expr, Variable] | None = None,
    note: Callable[[Variable, Thing], None] | None = None,
) -> Expr:
    """What one of `open_labels` is compared with goes to `note`. The outcome is left open."""
    if isinstance(left, list) and isinstance(right, list):
        if len(left) != len(right):
            raise UnequalLengthsError(
                f"lists of {len(left)} and {len(right)} items are never equal."
            )
        algebra.spend(len(left))
        pairs = zip(fixed_items(left), fixed_items(right), strict=True)
        return algebra.conjunction(
            [equal(algebra, a.value, b.value, open_labels, note) for a, b in pairs]
        )
    left, right = single(left), single(right)
    for label, value in ((left, right), (right, left)):
        if note and isinstance(label, Var) and label in (open_labels or ()):
            assert open_labels is not None
            note(open_labels[label], value if isinstance(value, Named) else number(value))
            return algebra.is_nonpositive(label)
    if isinstance(left, Named) and isinstance(right, Named):
        for one, other in ((left, right), (right, left)):
            if one.quoted and not other.quoted and not one.names <= other.names:
                (name,) = one.names
                hint = suggest(name, sorted(other.names))
                raise TaskError(f"{name!r} is not a value that the other side can take. {hint}")
        return algebra.is_zero(algebra.subtract(left.code, right.code))
    for one, other in ((left, right), (right, left)):  # type: ignore[assignment]
        if isinstance(one, Named) and not isinstance(other, list):
            raise TaskError(f"a named value, such as {min(one.names)!r}, never equals a number.")
    return _is_zero(algebra, difference(algebra, left, right))


def difference(algebra: Algebra, left: Thing, right: Thing) -> Expr:
    """An integer term with the sign of `left - right`."""
    one, other = number(left), number(right)
    if isinstance(one, Ratio) or isinstance(other, Ratio):
        return fractions.signed(fractions.linear(algebra, [(1, one), (-1, other)]))
    return algebra.subtract(one, other)


def _is_zero(algebra: Algebra, expr: Expr) -> Expr:
    """Splits on the two cases of a wide `abs` or `if`: each is linear, and compiles well."""
    parts = list(walk(expr.chain)) if isinstance(expr, Sum) else []
    wide = [(w, t) for w, t in parts if isinstance(t, Apply) and t.high - t.low > _WIDE]
    if len(wide) == 1:
        weight, term = wide[0]
        first, *cases = term.arguments
        if term.operation == "absolute":
            first, cases = algebra.is_nonpositive(first), [first, algebra.subtract(0, first)]
        if term.operation in ("absolute", "select") and len(cases) == 2 and is_condition(first):
            no, yes = (algebra.linear(0, [(1, expr), (-weight, term), (weight, c)]) for c in cases)
            return algebra.select(first, _is_zero(algebra, no), _is_zero(algebra, yes))
    return algebra.is_zero(expr)


def choose(algebra: Algebra, index: Expr, options: Sequence[Thing]) -> Thing:
    """`options[index]`, for options of one kind. Lists may differ in length."""
    algebra.spend(len(options) >> 2)
    if all(isinstance(option, list) for option in options):
        rows = [items(option) for option in options]
        chosen = []
        for column in range(max(map(len, rows))):
            filler = Item(next(row[column].value for row in rows if column < len(row)), 0)
            cells = [row[column] if column < len(row) else filler for row in rows]
            value = choose(algebra, index, [cell.value for cell in cells])
            present = algebra.select(index, *(cell.present for cell in cells))
            chosen.append(Item(value, present, algebra.select(index, *(c.defined for c in cells))))
        first = options[0]
        if all(isinstance(o, Keyed) and o.keys is getattr(first, "keys", None) for o in options):
            assert isinstance(first, Keyed)
            return Keyed(chosen, first.keys, first.table, first.axis)
        return chosen
    options = list(map(single, options))
    named = [option for option in options if isinstance(option, Named)]
    if len(named) == len(options):
        names = frozenset().union(*(option.names for option in named))
        return Named(algebra.select(index, *(option.code for option in named)), names)
    if named or any(isinstance(option, list) for option in options):
        raise TaskError("the alternatives must be all numbers, all named values or all lists.")
    return fractions.select(algebra, index, list(map(number, options)))
