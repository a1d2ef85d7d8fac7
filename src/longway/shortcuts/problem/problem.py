"""`Problem`: the one description of what is audited."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from longway.knowledge import Knowledge
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.knowledge.extractors import encoders_of
from longway.knowledge.variables import Encoder, Input
from longway.shortcuts.problem.support import Support
from longway.tables.annotations import Pin

Extractor = Literal["declared", "disentangled", "entangled", "permuted"]
"""Which maps from true to predicted concepts are possible."""
Joint = tuple[int, ...]
"""A position for each slot that an input shows."""


class Unit(NamedTuple):
    """One joint value of one encoder: what a plan asks to be annotated."""

    encoder: int
    joint: Joint


Moves = dict[Unit, Joint]
"""A map, as the units that it changes."""


class Reordered(Moves):
    """A map, after which the concept in each slot of `sources` is taken from another."""

    def __init__(self, moves: Moves, sources: Mapping[int, int]) -> None:
        super().__init__(moves)
        self.sources = sources


def sources_of(moves: Moves) -> Mapping[int, int]:
    return moves.sources if isinstance(moves, Reordered) else {}


class Breach(NamedTuple):
    """Why a map is not an optimum."""

    kind: str
    """`label`, `annotation` or `reconstruction`."""
    row: Sequence[int]
    other: Sequence[int] | None = None


class Marked(NamedTuple):
    """Vectors in which some concepts are annotated. A given that is unknown matches any."""

    rows: Rows
    slots: Sequence[int]


@dataclass(frozen=True, eq=False)
class Problem:
    """The maps that are possible, and what an optimum must do.

    Audits, plans, streams and runs all get theirs from `pose`, so that none drops a fact.
    """

    supports: Sequence[Support]
    """One, or for a stream one per task. All have the same concepts."""
    extractor: Extractor = "declared"
    pins: Sequence[Pin] = ()
    marked: Sequence[Marked] = ()
    reconstruction: bool = False
    sources: Mapping[int, int] = field(default_factory=dict)
    """Under a reordering, for each concept slot the slot whose map fills it."""
    uncounted: int = 0
    """The annotated cells of the data that are left aside, as their unit is not known."""
    priors: tuple[str, ...] = ()
    """What is assumed of the concepts that no input shows. `knowledge` has them summed out."""
    learnt: bool = False
    """Whether a prior is learnt, so that there may be optima which no search finds."""

    @property
    def knowledge(self) -> Knowledge:
        return self.supports[0].knowledge

    @property
    def assumed(self) -> bool:
        """Whether any support is assumed, and not known."""
        return any(support.assumed for support in self.supports)

    @property
    def annotated(self) -> bool:
        return bool(self.pins or self.marked)

    @cached_property
    def annotated_values(self) -> dict[int, set[int]]:
        """For each slot with an annotation, the positions that it may hold to the truth."""
        found: dict[int, set[int]] = {}
        for slot, position in itertools.chain(*self.pins):
            every = range(len(self.knowledge.slots[slot].domain))
            found.setdefault(slot, set()).update(every if position == UNKNOWN else [position])
        for rows, slots in self.marked:
            for slot in slots:
                found.setdefault(slot, set()).update(np.unique(rows[:, slot]).tolist())
        return found

    @property
    def least_labelled(self) -> "Problem | None":
        """The problem with only the labels that are surely recorded, if it differs."""
        if all(support.least is None for support in self.supports):
            return None
        return replace(self, supports=[support.least or support for support in self.supports])

    @cached_property
    def encoders(self) -> list[Encoder]:
        if self.extractor == "permuted":
            return encoders_of(self.knowledge, "disentangled")
        if self.extractor == "entangled":  # it maps whole rows, and those include the givens
            slots = self.knowledge.concept_slots + self.knowledge.given_slots
            domains = tuple(self.knowledge.slots[slot].domain for slot in slots)
            return [Encoder("all", (Input("all", slots),), domains)]
        return encoders_of(self.knowledge, self.extractor)

    @cached_property
    def shown_by(self) -> dict[int, tuple[int, Input]]:
        """For each slot, the index of its encoder, and its input."""
        inputs = ((index, item) for index, e in enumerate(self.encoders) for item in e.inputs)
        return {slot: (index, item) for index, item in inputs for slot in item.slots}

    def image_size(self, encoder: int) -> int:
        """The number of joint values that an encoder can predict."""
        slots = self.encoders[encoder].inputs[0].slots
        concepts = len(self.knowledge.concept_slots)
        return math.prod(len(self.knowledge.slots[s].domain) for s in slots if s < concepts)

    def joint_size(self, encoder: int) -> int:
        return math.prod(map(len, self.encoders[encoder].domains))

    def apply(self, moves: Moves, rows: Rows) -> Rows:
        """`rows` with their concepts as the map predicts them."""
        mapped = rows.copy()
        for unit, image in moves.items():
            for item in self.encoders[unit.encoder].inputs:
                shows = (rows[:, item.slots] == unit.joint).all(axis=1)
                mapped[np.ix_(shows, np.array(item.slots))] = image
        return mapped

    def joints(self, encoder: int) -> Iterator[Joint]:
        return itertools.product(*(range(len(d)) for d in self.encoders[encoder].domains))
