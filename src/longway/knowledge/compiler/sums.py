"""Finding a long sum through which alone the rules see most of their concepts."""

import itertools
import math
import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray

from longway.errors import LimitError
from longway.knowledge import limits
from longway.knowledge.compiler import constraint_graph, terms
from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.evaluating import Evaluation, number_type
from longway.knowledge.compiler.listing import Lister
from longway.knowledge.compiler.rewriting import Renaming
from longway.knowledge.compiler.terms import Expr, Sum, Term, Var
from longway.knowledge.diagram import Diagram, Graph, Rows

_LEAST_ADDENDS = 8
_MOST_JOINT_VALUES, _MOST_CASES = 1000, 500_000
_MOST_CELLS = 2**21
_SPARSE = 40

Weighted = list[tuple[int, Term]]


@dataclass(frozen=True)
class Addend:
    """What a few concepts, which no other addend has, add to the sum."""

    slots: list[int]
    positions: Rows
    """Every joint value of `slots`."""
    values: NDArray[np.int64]
    """For each of those, from 0."""


@dataclass(frozen=True, eq=False)
class LongSum:
    """The rules as a sum of independent addends, and the cases that the rest of them allow.

    Attributes:
        others: the slots outside the sum.
        sums, cases: for each case, the value of the sum and the positions of `others`.
        origins: a number for each case, which is the same where cases differ only in labels.
    """

    addends: list[Addend]
    others: list[int]
    sizes: list[int]
    sums: NDArray[np.int64]
    cases: Rows
    origins: NDArray[np.int64]

    @cached_property
    def reachable(self) -> NDArray[np.bool_]:
        return _reachable(self.addends)

    @cached_property
    def divisors(self) -> NDArray[np.int64]:
        """For each case, the number of labels that its sum, concepts and givens admit."""
        return np.bincount(self.origins)[self.origins]

    @cached_property
    def length(self) -> int:
        """The sum is one of `range(length)`."""
        return 1 + sum(int(addend.values.max()) for addend in self.addends)

    @property
    def empty(self) -> bool:
        return not len(self.sums)

    @property
    def description(self) -> str:
        return f"a convolution of {len(self.addends):,} terms, for {self.length:,} sums"

    @property
    def diagram_edges(self) -> int:
        """About how many a diagram would have: a node for every partial sum."""
        partial = itertools.accumulate(int(addend.values.max()) for addend in self.addends)
        return sum(n * len(addend.values) for n, addend in zip(partial, self.addends, strict=True))

    @property
    def is_sparse(self) -> bool:
        """Whether the addends skip most values, as digits do that are weighted by their place.

        A convolution pays for every value, and so even a large diagram is faster.
        """
        return self.length**2 > _SPARSE * self.diagram_edges

    @property
    def least_edges(self) -> int:
        """As `diagram_edges`, for the partial sums that can occur, with the small addends first."""
        edges, reached = 0, 1
        for addend in sorted(self.addends, key=lambda addend: addend.values.max()):
            edges += reached.bit_count() * len(addend.values)
            reached = _with_addend(reached, addend)
        return edges

    @cached_property
    def tells_sums_apart(self) -> bool:
        """Whether the labels say much of the sum. If not, a diagram may be small after all."""
        return 4 * len(np.unique(self.cases, axis=0)) > self.length

    @property
    def count(self) -> int:
        """The number of models."""
        return self._counted(np.bincount(self.sums, minlength=self.length))

    @property
    def vectors(self) -> int:
        """The number of concept vectors that admit a label."""
        return self._counted(np.bincount(self.sums, 1 / self.divisors, self.length).round())

    def _counted(self, cases: NDArray[np.number]) -> int:
        if len(set(cases.tolist())) == 1:
            return int(cases[0]) * math.prod(len(addend.values) for addend in self.addends)
        ways = np.ones(1, object)
        for addend in self.addends:
            grown = np.zeros(len(ways) + addend.values.max(), object)
            for value in addend.values.tolist():
                grown[value : value + len(ways)] += ways
            ways = grown
        return int(ways @ cases.astype(np.int64).astype(object))

    def allows(self, rows: Rows) -> NDArray[np.bool_]:
        """Which rows have a case. The sum's own concepts are not looked at."""
        if not self.others:
            return np.full(len(rows), not self.empty)
        cases = Diagram.of_rows(self.others, self.sizes, self.cases)
        return Graph.of_diagram(cases).allows(rows)


def long_sum(
    condition: Expr, sizes: Sequence[int], concepts: int, labels: Collection[int]
) -> LongSum | None:
    """None if the rules have no such sum, or it is too long. The first variables are `concepts`."""
    sums = [term for term in terms.subterms(condition) if isinstance(term, Sum)]
    inner = {total: _on_concepts(total, concepts) for total in sums}
    longest = max(inner.values(), key=len, default=[])
    if len(longest) < _LEAST_ADDENDS:
        return None
    common = math.gcd(*(weight for weight, _ in longest))
    unit = [(weight // common, term) for weight, term in longest]
    if (found := _addends(unit, sizes)) is None:
        return None
    addends, least = found
    length = 1 + sum(int(addend.values.max()) for addend in addends)
    cells = len(addends) * max(max(len(a.values), int(a.values.max())) for a in addends)
    inside = {slot for addend in addends for slot in addend.slots}
    others = [slot for slot in range(len(sizes)) if slot not in inside]
    if not _only_in_sums(condition, inner, unit, inside):
        return None
    free = [column for column, slot in enumerate(others) if slot in labels]
    shape = [length, *(sizes[slot] for slot in others if slot not in labels)]
    if length > limits.LONGEST_SUM or cells > _MOST_CELLS or math.prod(shape) > _MOST_CASES:
        return None

    # The rest of the rules, over `others` and then one variable that stands for the sum.
    algebra = Algebra()
    whole = algebra.intern(Var, len(others), range(least, least + length))
    renaming = Renaming(algebra, {slot: level for level, slot in enumerate(others)})
    for total in sorted(inner, key=lambda term: term.serial):  # a sum within another comes first
        if factor := _multiple(own := inner[total], unit):
            rest = [(w, renaming(t)) for w, t in _without(total, own)]
            renaming.replace(total, algebra.linear(total.constant, [(factor, whole), *rest]))
    outer = renaming(condition)

    grid = np.indices(shape, np.int32).reshape(len(shape), -1).T
    grid = grid[_reachable(addends)[grid[:, 0]]]
    rows = np.zeros((len(grid), len(others) + 1), np.int32)
    rows[:, [-1, *(column for column in range(len(others)) if column not in free)]] = grid
    own_sizes = [sizes[slot] for slot in others]
    try:
        origins, cases = Lister(outer, [*own_sizes, length]).completions(rows, free)
    except LimitError:
        return None
    if len(cases) > _MOST_CASES:
        return None
    return LongSum(
        addends, others, own_sizes, cases[:, -1].astype(np.int64), cases[:, :-1], origins
    )


def _on_concepts(total: Sum, concepts: int) -> Weighted:
    return [(w, term) for w, term in terms.walk(total.chain) if max(terms.levels(term)) < concepts]


def _without(total: Sum, parts: Weighted) -> Weighted:
    dropped = {term for _, term in parts}
    return [(weight, term) for weight, term in terms.walk(total.chain) if term not in dropped]


def _multiple(parts: Weighted, unit: Weighted) -> int:
    """The factor by which `parts` are `unit`, or 0."""
    factor = parts[0][0] // unit[0][0] if len(parts) == len(unit) else 0
    return factor if parts == [(factor * weight, term) for weight, term in unit] else 0


def _only_in_sums(
    condition: Expr, inner: dict[Sum, Weighted], unit: Weighted, inside: set[int]
) -> bool:
    """Whether every way from `condition` to a variable of `inside` leads through `unit`."""
    stack, seen = [condition], set[Term]()
    while stack:
        if isinstance(term := stack.pop(), int) or term in seen:
            continue
        seen.add(term)
        if isinstance(term, Var) and term.first in inside:
            return False
        if isinstance(term, Sum) and _multiple(inner[term], unit):
            stack += [part for _, part in _without(term, inner[term])]
        else:
            stack += term.children()
    return True


def _addends(parts: Weighted, sizes: Sequence[int]) -> tuple[list[Addend], int] | None:
    """`parts`, joined where they share a variable, and the least value of their sum."""
    if sum(abs(weight) * max(-term.low, term.high) for weight, term in parts) >= 2**61:
        return None
    scopes = [terms.levels(term) for _, term in parts]
    addends, least = [], 0
    for group in constraint_graph.components(scopes):
        slots = sorted(set().union(*(scopes[index] for index in group)))
        if math.prod(sizes[slot] for slot in slots) > _MOST_JOINT_VALUES:
            return None
        positions = np.indices([sizes[slot] for slot in slots], np.int32).reshape(len(slots), -1)
        columns = dict(zip(slots, positions, strict=True))
        values = np.zeros(positions.shape[1], np.int64)
        for weight, term in (parts[index] for index in group):
            values += weight * Evaluation(columns.__getitem__, number_type(term))(term).astype(int)
        addends.append(Addend(slots, positions.T, values - values.min()))
        least += int(values.min())
    return (addends, least) if len(addends) >= _LEAST_ADDENDS else None


def _reachable(addends: Sequence[Addend]) -> NDArray[np.bool_]:
    """Which sums can occur."""
    reached = 1
    for addend in addends:
        reached = _with_addend(reached, addend)
    return np.array([digit == "1" for digit in reversed(f"{reached:b}")])


def _with_addend(sums: int, addend: Addend) -> int:
    """Sets of sums are the bits of an integer."""
    values: set[int] = set(addend.values.tolist())
    return int(reduce(operator.or_, (sums << value for value in values)))
