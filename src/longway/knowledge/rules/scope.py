"""What the names of a task's variables and tables stand for in its rules."""

import math
import unicodedata
from collections.abc import Iterable, Mapping
from fractions import Fraction

from longway.errors import TaskError, suggest
from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.terms import Expr, Var, bounds
from longway.knowledge.constants import Constants
from longway.knowledge.declarations import Declarations
from longway.knowledge.rules import fractions, operands
from longway.knowledge.rules.fractions import Ratio
from longway.knowledge.rules.operands import Item, Keyed, Named, Thing
from longway.knowledge.variables import Domain, Value, Variable

_ANY_NUMBER = range(-(2**40), 2**40)


class LengthNeededError(Exception):
    """The rule uses an array whose length varies, and must be unrolled for each length."""


class Scope:
    """A variable's level is the index of its slot. A value name has one code in the whole task.

    Attributes:
        lengths: of the varying arrays that have one in the case that is being unrolled.
        open: the variables of the labels whose values are not known yet, with those labels.
    """

    def __init__(
        self, algebra: Algebra, declared: Declarations, tables: Mapping[str, Constants]
    ) -> None:
        self.algebra, self.declared = algebra, declared
        self.variables = {_normal(name): v for name, v in declared.variables.items()}
        self.codes: dict[str, int] = {}
        self.lengths: Mapping[str, int] = {}
        self.open: dict[Expr, Variable] = {}
        self._numbers: dict[int, tuple[tuple[int, ...], int]] = {}
        self._names: dict[int, frozenset[str]] = {}
        self._vars: dict[int, Var] = {}
        self.things = {name: self._array(v, v.slots, v.shape) for name, v in self.variables.items()}
        self.things |= {_normal(name): self._table(name, own) for name, own in tables.items()}

    def lookup(self, name: str) -> Thing:
        variable = self.variables.get(name)
        if variable is None or variable.length is None:
            return self.things[name]
        if variable.length not in self.lengths:
            raise LengthNeededError(self.declared.length_of(variable))
        return operands.items(self.things[name])[: self.lengths[variable.length]]

    def has(self, slot: int, position: int) -> Expr:
        """Whether a slot has the value at `position`."""
        var = self._vars[slot]
        return self.algebra.has_value(var, var.values[position])

    def _array(self, variable: Variable, slots: range, shape: tuple[int, ...]) -> Thing:
        if shape:
            size = len(slots) // shape[0]
            parts = (slots[i : i + size] for i in range(0, len(slots), size))
            return [Item(self._array(variable, part, shape[1:])) for part in parts]
        domain, is_open = variable.domain, variable.name in self.declared.open
        values, denominator = (_ANY_NUMBER, 1) if is_open else self._integers(domain)
        var = self._vars[slots[0]] = self.algebra.intern(Var, slots[0], values)
        if is_open:
            self.open[var] = variable
        if domain.kind == "name":
            return Named(var, self._names[id(domain)])
        return var if denominator == 1 else Ratio(var, denominator)

    def _integers(self, domain: Domain) -> tuple[range | tuple[int, ...], int]:
        """The values of a domain as terms hold them, over one denominator."""
        if domain.kind == "bool":
            return range(2), 1
        if isinstance(domain.values, range):
            return domain.values, 1
        if id(domain) not in self._numbers:
            if domain.kind == "name":
                self._names[id(domain)] = frozenset(map(str, domain.values))
                self._numbers[id(domain)] = self._coded(map(str, domain.values)), 1
            else:
                self._numbers[id(domain)] = self._scaled([Fraction(v) for v in domain.values])
        return self._numbers[id(domain)]

    def _scaled(self, numbers: list[Fraction]) -> tuple[tuple[int, ...], int]:
        scale = 1
        for denominator in {number.denominator for number in numbers}:
            self.algebra.check_size(scale := math.lcm(scale, denominator))
        self.algebra.spend(len(numbers) * (scale.bit_length() >> 12))
        return tuple(n.numerator * (scale // n.denominator) for n in numbers), scale

    def _coded(self, names: Iterable[str]) -> tuple[int, ...]:
        return tuple(self.codes.setdefault(name, len(self.codes)) for name in names)

    def _table(self, name: str, table: Constants) -> Thing:
        self._coded(table.names)
        rows = (
            Keyed((Item(self._cell(cell)) for cell in row), table.columns, name, "column")
            for row in table.cells
        )
        return Keyed(map(Item, rows), table.rows, name, "row")

    def _cell(self, cell: Value) -> Thing:
        if isinstance(cell, str):
            return Named(self.codes[cell], frozenset([cell]))
        return fractions.reduced(self.algebra, int(cell.numerator), cell.denominator)

    def quoted(self, name: str) -> Named:
        """While a label is open, any name may turn out to be one of its values."""
        if self.open:
            self._coded([name])
        if name not in self.codes:
            raise TaskError(f"{name!r} is not a value of any domain. {suggest(name, self.codes)}")
        return Named(self.codes[name], frozenset([name]), quoted=True)

    def keyed_position(self, found: Keyed, index: Thing) -> Expr | None:
        """The position that `index` names. None if it is a position itself.

        A number is a name too, if all the names are numbers. One that is worked out, and that
        the table lacks, gives a position that is out of range.
        """
        index, places = operands.single(index), {key: i for i, key in enumerate(found.keys)}
        self.algebra.spend(len(places) >> 3)
        if isinstance(index, Named):
            term, keys = index.code, {self.codes[name]: name for name in index.names}
        elif places and all(key.removeprefix("-").isdecimal() for key in places):
            term = operands.integer(index)
            low, high = bounds(term)
            self.algebra.spend((high - low) >> 2)
            values = term.values if isinstance(term, Var) else range(low, high + 1)
            keys = {value: str(value) for value in values}
        else:
            return None
        missing = sorted(set(keys.values()) - set(places))
        if missing and (isinstance(index, Named) or isinstance(term, int | Var)):
            hint = suggest(missing[0], places) or f"Its {found.axis}s have no names."
            raise TaskError(f"{found.table} has no {found.axis} {missing[0]!r}. {hint}")
        low, high = min(keys), max(keys)
        self.algebra.spend((high - low) >> 2)
        options = [
            places.get(keys.get(value, keys[low]), len(found)) for value in range(low, high + 1)
        ]
        if options == list(range(options[0], options[0] + len(options))):
            return self.algebra.linear(options[0] - low, [(1, term)])
        return self.algebra.select(self.algebra.subtract(term, low), *options)


def _normal(name: str) -> str:
    """As Python's parser spells it."""
    return unicodedata.normalize("NFKC", name)
