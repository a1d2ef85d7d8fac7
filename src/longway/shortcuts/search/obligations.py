"""What a map must satisfy, where the support can be listed row by row."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol
from weakref import WeakKeyDictionary

import numpy as np

from longway.errors import LimitError
from longway.knowledge import Knowledge
from longway.knowledge.compiler import terms
from longway.knowledge.diagram import UNKNOWN, Diagram, Rows
from longway.shortcuts.problem.clock import Clock
from longway.shortcuts.problem.problem import Breach
from longway.shortcuts.problem.support import Support, distinct
from longway.shortcuts.search.relations import Constraint, Relation, Relations
from longway.shortcuts.search.unknowns import Unknowns

_ROWS_PER_PART, _ROWS_IN_ALL = 3000, 30_000
_FIRST_LOOK = 256
_PER_ROUND = 4
_MOST_PAIRS = 100_000


class Violation(NamedTuple):
    """A constraint that an assignment breaks, and the cells of the rows that it came from."""

    constraint: Constraint
    known: dict[int, int]
    other: dict[int, int] | None = None

    def breach(self, support: Support) -> Breach:
        if self.other is None:
            return Breach("label", support.containing(self.known))
        return Breach(
            "reconstruction", support.containing(self.known), support.containing(self.other)
        )


class Obligation(Protocol):
    support: Support

    def violations(self, assignment: Sequence[int]) -> list[Violation]:
        """A few of the constraints that `assignment` breaks, or none."""


_PARTS: WeakKeyDictionary[Knowledge, list[Diagram]] = WeakKeyDictionary()


def parts(knowledge: Knowledge) -> list[Diagram]:
    """The rules in groups that share no label. A map keeps a row's labels if it does in each."""
    if knowledge not in _PARTS:
        labels = set(knowledge.label_slots)
        groups: list[tuple[list[terms.Expr], set[int]]] = []
        labelled: list[tuple[list[terms.Expr], set[int]]] = []
        for conjunct in terms.conjuncts(knowledge.condition):
            members, scope = [conjunct], terms.levels(conjunct)
            for other in [group for group in labelled if group[1] & scope & labels]:
                labelled.remove(other)
                members, scope = members + other[0], scope | other[1]
            (labelled if scope & labels else groups).append((members, scope))
        try:
            _PARTS[knowledge] = [
                knowledge.diagram.project(scope)
                if len(groups) + len(labelled) == 1
                else knowledge.compile(knowledge.algebra.conjunction(members), sorted(scope))
                for members, scope in groups + labelled
                if scope
            ]
        except LimitError:
            _PARTS[knowledge] = [knowledge.diagram]
    return _PARTS[knowledge]


class Target:
    """A diagram that the predicted concepts of a row, with its labels and givens, must be in."""

    def __init__(self, diagram: Diagram, concepts: int, relations: Relations) -> None:
        self.diagram, self._relations = diagram, relations
        self.slots = [slot for slot in diagram.variables if slot < concepts]
        self.context = [slot for slot in diagram.variables if slot >= concepts]
        self._given: dict[tuple[int, ...], Relation] = {}

    def relation(self, context: tuple[int, ...]) -> Relation:
        if context not in self._given:
            fixed = self.diagram.fix(dict(zip(self.context, context, strict=True)))
            self._given[context] = self._relations.intern(fixed)
        return self._given[context]


class RowTable:
    """The distinct rows of the support as one part of the rules sees them."""

    def __init__(self, support: Support, target: Target, rows: Rows, unknowns: Unknowns) -> None:
        self.support, self.target, self._unknowns = support, target, unknowns
        cells = np.empty((len(rows), len(target.diagram.variables)), np.int32)
        for column, slot in enumerate(target.slots):
            cells[:, column] = unknowns.predictors(rows, slot)
        cells[:, len(target.slots) :] = rows[:, target.context]
        self.cells = np.asfortranarray(distinct(cells))
        self._column = {slot: i for i, slot in enumerate(target.slots + target.context)}

    def _constraint(self, cells: list[int]) -> Constraint:
        width = len(self.target.slots)
        return self.target.relation(tuple(cells[width:])), tuple(cells[:width])

    def constraints(self, clock: Clock) -> Iterator[Constraint]:
        for cells in self.cells:
            clock.check()
            yield self._constraint(cells.tolist())

    def violations(self, assignment: Sequence[int]) -> list[Violation]:
        values, width = np.array(assignment, np.int32), len(self.target.slots)
        for cells in (self.cells[:_FIRST_LOOK], self.cells[_FIRST_LOOK:]):

            def column(slot: int, cells: Rows = cells) -> Rows:
                found = cells[:, self._column[slot]]
                return values[found] if self._column[slot] < width else found

            if len(cells) and not (kept := self.target.diagram.accepts(column, len(cells))).all():
                return [self._violation(row) for row in cells[~kept][:_PER_ROUND].tolist()]
        return []

    def _violation(self, cells: list[int]) -> Violation:
        width = len(self.target.slots)
        known = self._unknowns.known(cells[:width], self.target.slots)
        known.update(zip(self.target.context, cells[width:], strict=True))
        return Violation(self._constraint(cells), known)


def row_tables(
    support: Support, unknowns: Unknowns, relations: Relations, clock: Clock
) -> list[RowTable] | None:
    """A table for each part of the rules, or None if the support is assumed and too large."""
    tables, total = [], 0
    for models in parts(support.knowledge):
        clock.check()
        target = Target(support.with_gaps(models), len(support.knowledge.concept_slots), relations)
        rows = support.listed(
            unknowns.source_slots(target.slots).union(target.context), _ROWS_PER_PART
        )
        if rows is None or (support.assumed and (total := total + len(rows)) > _ROWS_IN_ALL):
            return None
        tables.append(
            RowTable(support, target, rows if support.assumed else support.pairs(models), unknowns)
        )
    return tables


class Distinctness:
    """Reconstruction: different rows get different predictions."""

    def __init__(
        self, support: Support, rows: Rows, unknowns: Unknowns, relations: Relations
    ) -> None:
        knowledge = support.knowledge
        self.support, self._unknowns, self._relations = support, unknowns, relations
        self._width = len(knowledge.concept_slots)
        self._rows = distinct(rows[:, : self._width + len(knowledge.given_slots)])
        self._variables = np.stack(
            [unknowns.predictors(self._rows, s) for s in knowledge.concept_slots], 1
        )

    def violations(self, assignment: Sequence[int]) -> list[Violation]:
        images = self._rows.copy()
        images[:, : self._width] = np.array(assignment)[self._variables]
        firsts: dict[bytes, int] = {}
        clashes = ((firsts.setdefault(image.tobytes(), i), i) for i, image in enumerate(images))
        return [
            Violation(
                apart(
                    self._variables[i].tolist(),
                    self._variables[j].tolist(),
                    self._unknowns,
                    self._relations,
                ),
                *(dict(enumerate(self._rows[k].tolist())) for k in (i, j)),
            )
            for i, j in itertools.islice(((i, j) for i, j in clashes if i != j), _PER_ROUND)
        ]

    @cached_property
    def _buckets(self) -> list[Rows]:
        """The variables of the rows that could collide. Rows with different labels never can."""
        knowledge = self.support.knowledge
        keys = self._rows[:, self._width :]
        if knowledge.deterministic and not self.support.gaps:
            padded = np.full((len(self._rows), len(knowledge.slots)), UNKNOWN, np.int32)
            padded[:, : self._rows.shape[1]] = self._rows
            keys = knowledge.diagram.completions(padded, set(knowledge.label_slots))[1][
                :, self._width :
            ]
        buckets: dict[bytes, list[int]] = {}
        for row, key in enumerate(keys):
            buckets.setdefault(key.tobytes(), []).append(row)
        return [self._variables[rows] for rows in buckets.values()]

    def constraints(self, clock: Clock) -> Iterator[Constraint]:
        """One for each pair of rows, less those that a pair which differs in less implies."""
        size = len(self._unknowns.sizes)
        found: dict[frozenset[int], None] = {}
        singles = np.zeros(0, np.int64)
        for bucket in self._buckets:
            for index, row in enumerate(bucket[:-1].astype(np.int64)):
                clock.check()
                others = bucket[index + 1 :]
                codes = np.where(
                    others == row, -1, np.minimum(others, row) * size + np.maximum(others, row)
                )
                singles = np.union1d(
                    singles, codes[(codes >= 0).sum(axis=1) == 1].max(axis=1, initial=0)
                )
                for pair in codes[~np.isin(codes, singles).any(axis=1)].tolist():
                    found[frozenset(pair) - {-1}] = None
                if len(found) > _MOST_PAIRS:
                    raise LimitError("reconstruction compares too many pairs of rows to count")
        alone = set(singles.tolist())
        for pairs in [*([code] for code in sorted(alone)), *filter(alone.isdisjoint, found)]:
            yield self._relations.some_differ(
                [divmod(c, size) for c in sorted(pairs)], self._unknowns.sizes
            )


def apart(
    one: Sequence[int], other: Sequence[int], unknowns: Unknowns, relations: Relations
) -> Constraint:
    """Two rows, as the variables that predict their concepts, get different predictions."""
    pairs = {(min(pair), max(pair)) for pair in zip(one, other, strict=True) if pair[0] != pair[1]}
    return relations.some_differ(sorted(pairs), unknowns.sizes)
