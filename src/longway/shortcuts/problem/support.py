"""The support: which true concept vectors occur, and with which labels."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from longway.errors import DataError, LimitError, LongwayError
from longway.knowledge import Knowledge
from longway.knowledge.diagram import UNKNOWN, Diagram, Rows
from longway.tables.consistency import sift
from longway.tables.opening import confidence_columns
from longway.tables.rows import read_observations, read_splits, read_values
from longway.tables.table import Table

Contradictions = Literal["refuse", "drop"]
_ASSUMED_EDGES = 2_000_000
_ADVICE = "leave them out with --contradictions drop"


def _packed(rows: Rows) -> NDArray[np.void]:
    """Each row as one value."""
    padded = rows if rows.shape[1] else np.zeros((len(rows), 1), rows.dtype)
    return np.ascontiguousarray(padded).view(f"V{padded.shape[1] * rows.itemsize}").ravel()


def distinct(rows: Rows) -> Rows:
    """Each row once, in the order of first appearance."""
    return rows[np.sort(np.unique(_packed(rows), return_index=True)[1])]


def row_numbers(rows: Rows) -> NDArray[np.int64]:
    """A number from 0 for each row, equal for equal rows. The order of the rows plays no part."""
    return np.unique(_packed(rows), return_inverse=True)[1]


@dataclass(frozen=True, eq=False)
class Support:
    """Pairs of a true vector and a label that its image must admit.

    A label cell that is `UNKNOWN` asks only that some value fits.
    """

    knowledge: Knowledge
    rows: Rows | None = None
    """The vectors that are known to occur. With None, the support is assumed."""
    labelled: bool = False
    """Whether `rows` came with labels. If not, each has every label that it admits."""
    observed: Rows | None = None
    """For an assumed support: the labels and givens of a data table, which the vectors must fit."""
    left_out: int = 0
    left_out_examples: tuple[str, ...] = ()
    relaxed: bool = False
    """Whether the vectors need fit only each column of `observed`, and not one of its rows."""
    least: Support | None = None
    """Where it is not known which vectors a label is recorded for: those that surely have it.

    `rows` then give a vector the labels of every row of the data that it fits.
    """
    strays: int = 0
    """The rows of the data that fit no vector here."""
    doubts: tuple[str, ...] = ()
    """Why the data may not have all of these pairs."""
    fillers: Mapping[int, int] = field(default_factory=dict)
    """By slot, the position that stands in a cell past the end of its array."""

    @classmethod
    def read(
        cls, knowledge: Knowledge, table: Table, contradictions: Contradictions = "refuse"
    ) -> Support:
        _refuse_predictions(knowledge, table)
        filled = knowledge.shown_slots + knowledge.given_slots
        rows = read_values(knowledge, table, filled=filled)
        rows, count, examples = _consistent(knowledge, table, rows, contradictions)
        return replace(cls.of_rows(knowledge, rows), left_out=count, left_out_examples=examples)

    @classmethod
    def of_rows(cls, knowledge: Knowledge, rows: Rows) -> Support:
        labelled = bool((rows[:, knowledge.label_slots] != UNKNOWN).any())
        return cls(knowledge, distinct(rows), labelled)

    def within_limit(self) -> Support:
        """The support, or its `relaxed` form if the vectors that fit `observed` are too irregular.

        This builds `diagram`, which `replace` would discard, so it comes last.
        """
        if self.observed is None:
            return self
        if self.knowledge.forms.compiles_quickly:
            with contextlib.suppress(LimitError):
                _ = self.diagram
                return self
        return replace(self, relaxed=True)

    @property
    def assumed(self) -> bool:
        return self.rows is None

    @cached_property
    def gaps(self) -> frozenset[int]:
        """The label slots that are unknown in some pair."""
        rows = self.rows if self.labelled else self.observed
        if rows is None:
            return frozenset()
        return frozenset(s for s in self.knowledge.label_slots if (rows[:, s] == UNKNOWN).any())

    @cached_property
    def unrecorded(self) -> frozenset[int]:
        """The label slots that are unknown in every pair."""
        rows = self.rows if self.labelled else self.observed
        return frozenset(s for s in self.gaps if rows is not None and (rows[:, s] == UNKNOWN).all())

    def seen_positions(self, slots: Iterable[int]) -> dict[int, set[int]]:
        """What each of some givens or labels takes. Empty if nothing is known of the data."""
        rows = self.observed if self.rows is None else self.rows
        return {} if rows is None else {s: set(np.unique(rows[:, s]).tolist()) for s in slots}

    def with_gaps(self, models: Diagram) -> Diagram:
        """`models`, extended to accept `UNKNOWN` for the labels that some pair lacks."""
        return models.with_unknown(self.gaps.intersection(models.variables))

    def pairs(self, models: Diagram) -> Rows:
        """The known rows, each with the labels that it must keep among those in `models`."""
        assert self.rows is not None
        labels = set(self.knowledge.label_slots).intersection(models.variables)
        if self.labelled or not labels:
            return self.rows
        return models.completions(self.rows, labels)[1]

    @cached_property
    def with_labels(self) -> Rows:
        """As `pairs`, for all of the rules."""
        assert self.rows is not None
        if self.labelled:
            return self.rows
        return self.knowledge.forms.completions(self.rows, set(self.knowledge.label_slots))[1]

    def relation(self, models: Diagram) -> Diagram:
        """All pairs, in the order of `models`, which is over every slot."""
        if self.rows is not None:
            pairs = self.pairs(models)[:, models.variables]
            return Diagram.of_rows(models.variables, models.sizes, pairs)
        if self.fillers:
            models = self.knowledge.filled(models, self.fillers)
        if self.observed is None:
            return models
        concepts = len(self.knowledge.concept_slots)
        slots = [slot for slot in models.variables if slot >= concepts]
        if self.relaxed:
            return self.with_gaps(models).where(self.seen_positions(slots))
        sizes = [models.sizes[models.level_of[slot]] for slot in slots]
        seen = Diagram.of_rows(slots, sizes, self.observed[:, slots])
        return self.with_gaps(models).intersection(seen.widened(models), limit=_ASSUMED_EDGES)

    @cached_property
    def diagram(self) -> Diagram:
        return self.relation(self.knowledge.diagram)

    def listed(self, slots: Collection[int], most: int) -> Rows | None:
        """Rows that cover what `slots` take together. None if assumed and over `most`."""
        if self.rows is not None:
            return self.rows
        projection = self.diagram.project(slots)
        if projection.count > most:
            return None
        rows = np.full((projection.count, len(self.knowledge.slots)), UNKNOWN, np.int32)
        rows[:, projection.variables] = projection.rows()
        return rows

    def joint_values(self, slots: Sequence[int], most: int) -> list[tuple[int, ...]] | None:
        """The positions that `slots` take together. None if assumed and over `most`."""
        if self.rows is not None:
            return sorted(map(tuple, distinct(self.rows[:, slots]).tolist()))
        projection = self.diagram.project(slots)
        if projection.count > most:
            return None
        order = [projection.level_of[slot] for slot in slots]
        return sorted(tuple(row[i] for i in order) for row in projection)

    def positions(self, slot: int) -> set[int]:
        """The positions that one concept takes."""
        return (
            self.diagram.positions(slot) if self.rows is None else self.seen_positions([slot])[slot]
        )

    def containing(self, known: Mapping[int, int]) -> list[int]:
        """A row of the support with the `known` positions."""
        if self.rows is None:
            row = self.diagram.fix(known).first() | dict(known)
            return [row[slot] for slot in sorted(row)]
        slots = [s for s in known if self.labelled or s not in self.knowledge.label_slots]
        match = (self.rows[:, slots] == [known[slot] for slot in slots]).all(axis=1)
        return [known.get(slot, p) for slot, p in enumerate(self.rows[match.argmax()].tolist())]


def _consistent(
    knowledge: Knowledge, table: Table, rows: Rows, contradictions: str
) -> tuple[Rows, int, tuple[str, ...]]:
    """The rows that the rules allow, and the number and some examples of the others."""
    if contradictions not in ("refuse", "drop"):
        raise LongwayError(f"contradictions must be 'refuse' or 'drop', not {contradictions!r}.")
    refuse = contradictions == "refuse"
    allowed, examples = sift(knowledge, rows, table.name, table.lines, refuse, _ADVICE)
    kept = rows if allowed.all() else rows[allowed]
    return kept, len(rows) - len(kept), tuple(examples)


def _refuse_predictions(knowledge: Knowledge, table: Table) -> None:
    """A model's readings are no evidence of the truth: every shortcut looks clean on its own."""
    for slot in knowledge.concept_slots:
        columns = confidence_columns(knowledge, knowledge.slots[slot].name)
        if not (found := [column for column in columns if table.find(column) is not None]):
            return
    raise DataError(
        f"{table.name}: these are a model's predictions, as the column {found[0]!r} shows. The "
        "audit needs true concepts, and would call a model with wrong ones clean. Predictions are "
        "for `longway diagnose`. If these are true concepts, remove the confidence columns."
    )


def read_data(
    knowledge: Knowledge, table: Table, contradictions: Contradictions = "refuse"
) -> tuple[Rows, int, tuple[str, ...]]:
    """The cells of a data table's training rows, and the number and examples of rows left out."""
    _refuse_predictions(knowledge, table)
    rows = read_observations(knowledge, table)
    training = np.flatnonzero(read_splits(table) == 0)
    if not len(training):
        raise DataError(f"{table.name}: no row has the split 'train'.")
    lines = [table.lines[row] for row in training.tolist()]
    return _consistent(knowledge, replace(table, lines=lines), rows[training], contradictions)
