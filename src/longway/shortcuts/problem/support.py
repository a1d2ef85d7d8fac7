"""The support: which true concept vectors occur, and with which labels."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from longway.errors import DataError, LongwayError
from longway.knowledge import Knowledge
from longway.knowledge.diagram import UNKNOWN, Diagram, Rows
from longway.tables.consistency import sift
from longway.tables.reader import Table
from longway.tables.rows import read_observations, read_splits, read_values

Contradictions = Literal["refuse", "drop"]
_ASSUMED_EDGES = 2_000_000
_ADVICE = "leave them out with --contradictions drop"


def distinct(rows: Rows) -> Rows:
    """Each row once, in the order of first appearance."""
    if not rows.shape[1]:
        return rows[:1]
    packed = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}")
    return rows[np.sort(np.unique(packed.ravel(), return_index=True)[1])]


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

    @classmethod
    def read(
        cls, knowledge: Knowledge, table: Table, contradictions: Contradictions = "refuse"
    ) -> Support:
        filled = knowledge.concept_slots + knowledge.given_slots
        rows = read_values(knowledge, table, filled=filled)
        rows, count, examples = _consistent(knowledge, table, rows, contradictions)
        return cls.of_rows(knowledge, rows, left_out=count, left_out_examples=examples)

    @classmethod
    def of_rows(
        cls,
        knowledge: Knowledge,
        rows: Rows,
        left_out: int = 0,
        left_out_examples: tuple[str, ...] = (),
    ) -> Support:
        labelled = bool((rows[:, knowledge.label_slots] != UNKNOWN).any())
        return cls(knowledge, distinct(rows), labelled, None, left_out, left_out_examples)

    @classmethod
    def of_data(cls, knowledge: Knowledge, rows: Rows) -> Support:
        """A data table's own vectors if all are annotated, or else those that fit its labels."""
        if (rows[:, knowledge.concept_slots] != UNKNOWN).all():
            return cls.of_rows(knowledge, rows)
        observed = rows.copy()
        observed[:, knowledge.concept_slots] = UNKNOWN
        most = max(100, _ASSUMED_EDGES // knowledge.diagram.edges)
        return cls(knowledge, observed=distinct(observed)[:most])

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

    def relation(self, models: Diagram) -> Diagram:
        """All pairs, in the order of `models`, which is over every slot."""
        if self.rows is not None:
            pairs = self.pairs(models)[:, models.variables]
            return Diagram.of_rows(models.variables, models.sizes, pairs)
        if self.observed is None:
            return models
        concepts = len(self.knowledge.concept_slots)
        slots = [slot for slot in models.variables if slot >= concepts]
        sizes = [models.sizes[models.level_of[slot]] for slot in slots]
        seen = Diagram.of_rows(slots, sizes, self.observed[:, slots])
        return self.with_gaps(models) & seen.widened(models)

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


def read_data(
    knowledge: Knowledge, table: Table, contradictions: Contradictions = "refuse"
) -> Rows:
    """The labels, givens and annotations of a data table's training rows."""
    rows = read_observations(knowledge, table)
    training = read_splits(table) == 0
    if not training.any():
        raise DataError(f"{table.name}: no row has the split 'train'.")
    rows[~training] = UNKNOWN  # such a row contradicts nothing
    rows = _consistent(knowledge, table, rows, contradictions)[0]
    informative = (rows != UNKNOWN).any(axis=1)
    return rows[informative] if informative.any() else rows[:1]
