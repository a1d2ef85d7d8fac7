"""The constraints on a map, where the support can be listed row by row."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple, Protocol

import numpy as np

from longway.errors import LimitError
from longway.knowledge.diagram import UNKNOWN, Diagram, Rows
from longway.shortcuts.problem.clock import Clock
from longway.shortcuts.problem.problem import Breach
from longway.shortcuts.problem.support import Support, distinct
from longway.shortcuts.search.relations import Constraint, Relation, Relations
from longway.shortcuts.search.unknowns import Unknowns

_ROWS_PER_PART = 3000
_ROWS_IN_ALL = 30_000
_FIRST_LOOK = 256  # rows checked before the rest, since most wrong maps fail on any few
_PER_ROUND = 4  # violations reported for one assignment
_MOST_PAIRS = 100_000


class Violation(NamedTuple):
    """A constraint that an assignment breaks, and the cells of the rows that it came from."""

    constraint: Constraint
    known: dict[int, int]
    other: dict[int, int] | None = None

    def breach(self, support: Support) -> Breach:
        if self.other is None:
            return Breach("label", support.containing(self.known))
        row, other = support.containing(self.known), support.containing(self.other)
        return Breach("reconstruction", row, other)


class Obligation(Protocol):
    """A family of constraints, from which lazy constraint generation draws the violated ones."""

    support: Support

    def violations(self, assignment: Sequence[int]) -> list[Violation]:
        """A few of the constraints that `assignment` breaks, or none."""


class Target:
    """A diagram that the predicted concepts of a row, with its labels and givens, must be in."""

    def __init__(self, diagram: Diagram, concepts: int, relations: Relations) -> None:
        self.diagram, self._relations = diagram, relations
        self.slots = [slot for slot in diagram.variables if slot < concepts]
        self.context = [slot for slot in diagram.variables if slot >= concepts]
        self._by_context: dict[tuple[int, ...], Relation] = {}

    def relation(self, context: tuple[int, ...]) -> Relation:
        """The concepts that are allowed when the givens and labels have these positions."""
        if context not in self._by_context:
            fixed = self.diagram.fix(dict(zip(self.context, context, strict=True)))
            self._by_context[context] = self._relations.intern(fixed)
        return self._by_context[context]


class RowTable:
    """The constraints of one part of the rules: one for each distinct row of the support.

    A row of `cells` has the variables that predict its concepts, and then its givens and labels.
    """

    def __init__(self, support: Support, target: Target, rows: Rows, unknowns: Unknowns) -> None:
        self.support, self.target, self._unknowns = support, target, unknowns
        cells = np.empty((len(rows), len(target.diagram.variables)), np.int32)
        for column, slot in enumerate(target.slots):
            cells[:, column] = unknowns.predictors(rows, slot)
        cells[:, len(target.slots) :] = rows[:, target.context]
        self.cells = np.asfortranarray(distinct(cells))
        self.encoding_size = len(self.cells) * target.diagram.edges
        self._column = {slot: i for i, slot in enumerate(target.slots + target.context)}

    def _constraint(self, cells: list[int]) -> Constraint:
        width = len(self.target.slots)
        return self.target.relation(tuple(cells[width:])), tuple(cells[:width])

    def constraints(self, clock: Clock) -> Iterator[Constraint]:
        for cells in self.cells:
            clock.check()
            yield self._constraint(cells.tolist())

    def violations(self, assignment: Sequence[int]) -> list[Violation]:
        values = np.array(assignment, np.int32)
        for cells in (self.cells[:_FIRST_LOOK], self.cells[_FIRST_LOOK:]):
            column = partial(self._predicted_column, values, cells)
            if len(cells) and not (kept := self.target.diagram.accepts(column, len(cells))).all():
                return [self._violation(row) for row in cells[~kept][:_PER_ROUND].tolist()]
        return []

    def _predicted_column(self, assignment: Rows, cells: Rows, slot: int) -> Rows:
        column = cells[:, self._column[slot]]
        return assignment[column] if self._column[slot] < len(self.target.slots) else column

    def _violation(self, cells: list[int]) -> Violation:
        width = len(self.target.slots)
        known = self._unknowns.true_positions(cells[:width], self.target.slots)
        known.update(zip(self.target.context, cells[width:], strict=True))
        return Violation(self._constraint(cells), known)


def row_tables(
    support: Support, unknowns: Unknowns, relations: Relations, clock: Clock
) -> list[RowTable] | None:
    """A table for each part of the rules. None if a part or an assumed support is too large."""
    if (parts := support.knowledge.forms.parts) is None:
        return None
    tables = []
    total = 0
    exhausted: set[Hashable] = set()
    for models in parts:
        clock.check()
        target = Target(support.with_gaps(models), len(support.knowledge.concept_slots), relations)
        if (key := _likeness(target, unknowns)) in exhausted:
            continue
        slots = unknowns.source_slots(target.slots).union(target.context)
        if (rows := support.listed(slots, _ROWS_PER_PART)) is None:
            return None
        total += len(rows)
        if not support.assumed:
            rows = support.pairs(models)
        elif total > _ROWS_IN_ALL and support.knowledge.forms.compiles:
            return None
        tables.append(RowTable(support, target, rows, unknowns))
        if key is not None and len(tables[-1].cells) == models.count:
            exhausted.add(key)
    return tables


def _likeness(target: Target, unknowns: Unknowns) -> Hashable | None:
    """Equal for two label-free parts that put the same constraint on the same encoders.

    Once the support has shown every model of one, as of one pair of cells in a grid, the rest add
    nothing.
    """
    problem = unknowns.problem
    shown = [problem.shown_by[slot] for slot in target.slots]
    if target.context or problem.sources or any(len(item.slots) > 1 for _, item in shown):
        return None
    return target.diagram.key, tuple(encoder for encoder, _ in shown)


class Distinctness:
    """Reconstruction: different rows get different predictions."""

    def __init__(
        self, support: Support, rows: Rows, unknowns: Unknowns, relations: Relations
    ) -> None:
        knowledge = support.knowledge
        self.support, self._unknowns, self._relations = support, unknowns, relations
        self._width = len(knowledge.concept_slots)
        self._rows = distinct(rows[:, : self._width + len(knowledge.given_slots)])
        columns = [unknowns.predictors(self._rows, slot) for slot in knowledge.concept_slots]
        self._variables = np.stack(columns, axis=1)

    def violations(self, assignment: Sequence[int]) -> list[Violation]:
        images = self._rows.copy()
        images[:, : self._width] = np.array(assignment)[self._variables]
        first_with_image: dict[bytes, int] = {}
        found = []
        for index, image in enumerate(images):
            earlier = first_with_image.setdefault(image.tobytes(), index)
            if earlier != index:
                one, other = self._variables[[earlier, index]].tolist()
                constraint = predicted_apart(one, other, self._unknowns, self._relations)
                rows = (dict(enumerate(row)) for row in self._rows[[earlier, index]].tolist())
                found.append(Violation(constraint, *rows))
                if len(found) == _PER_ROUND:
                    break
        return found

    @cached_property
    def _buckets(self) -> list[Rows]:
        """The variables of the rows that could collide. Rows with different labels never can."""
        knowledge = self.support.knowledge
        keys = self._rows[:, self._width :]
        if knowledge.forms.deterministic and not self.support.gaps:
            padded = np.full((len(self._rows), len(knowledge.slots)), UNKNOWN, np.int32)
            padded[:, : self._rows.shape[1]] = self._rows
            _, labelled = knowledge.forms.completions(padded, set(knowledge.label_slots))
            keys = labelled[:, self._width :]
        buckets: dict[bytes, list[int]] = {}
        for row, key in enumerate(keys):
            buckets.setdefault(key.tobytes(), []).append(row)
        return [self._variables[rows] for rows in buckets.values()]

    def constraints(self, clock: Clock) -> Iterator[Constraint]:
        """For each two rows: in some concept, their two variables must take different values.

        That is a clause of inequalities. A clause that a unit clause subsumes is left out.
        """
        sizes = self._unknowns.sizes
        base = len(sizes)  # the inequality of variables u < v has the code u * base + v
        clauses: dict[frozenset[int], None] = {}
        unit_codes = np.zeros(0, np.int64)
        for bucket in self._buckets:
            for index, row in enumerate(bucket[:-1].astype(np.int64)):
                clock.check()
                others = bucket[index + 1 :]
                codes = np.minimum(others, row) * base + np.maximum(others, row)
                codes[others == row] = -1
                is_unit = (codes >= 0).sum(axis=1) == 1
                unit_codes = np.union1d(unit_codes, codes[is_unit].max(axis=1, initial=0))
                for clause in codes[~np.isin(codes, unit_codes).any(axis=1)].tolist():
                    clauses[frozenset(clause) - {-1}] = None
                if len(clauses) > _MOST_PAIRS:
                    raise LimitError("reconstruction compares too many pairs of rows to count")
        forced = set(unit_codes.tolist())
        for clause in [*([code] for code in sorted(forced)), *filter(forced.isdisjoint, clauses)]:
            yield self._relations.some_differ([divmod(c, base) for c in sorted(clause)], sizes)


def predicted_apart(
    one: Sequence[int], other: Sequence[int], unknowns: Unknowns, relations: Relations
) -> Constraint:
    """The constraint that two rows, each as the variables that predict it, get different images."""
    pairs = {(min(pair), max(pair)) for pair in zip(one, other, strict=True) if pair[0] != pair[1]}
    return relations.some_differ(sorted(pairs), unknowns.sizes)
