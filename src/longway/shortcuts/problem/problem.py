"""What an audit is asked: the maps that are possible, and what an optimum must do."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from longway.knowledge import Knowledge
from longway.knowledge.diagram import Rows
from longway.knowledge.extractors import Architecture, encoders_of
from longway.knowledge.variables import Encoder, Input
from longway.shortcuts.optima.counts import Count
from longway.shortcuts.problem.clock import Clock
from longway.shortcuts.problem.support import Support
from longway.tables.annotations import Pin

Joint = tuple[int, ...]
"""A position for each slot that an input shows."""


class Unit(NamedTuple):
    """One joint value of one encoder: what a plan asks to be annotated."""

    encoder: int
    joint: Joint


Moves = dict[Unit, Joint]
"""A map, as the units that it changes."""
Confusions = dict[tuple[int, int, int], set[int]]
"""For an encoder, one of its outputs and a true position: all that optima predict for it."""


class Breach(NamedTuple):
    """Why a map is not an optimum."""

    kind: str
    """`label`, `annotation` or `reconstruction`."""
    row: Sequence[int]
    other: Sequence[int] | None = None


@dataclass(frozen=True, eq=False)
class Problem:
    supports: Sequence[Support]
    """One, or for a stream one per task. All have the same concepts."""
    architecture: Architecture = "declared"
    pins: Sequence[Pin] = ()
    annotated_rows: Rows | None = None
    annotated_slots: Sequence[int] = ()
    """The concepts that `annotated_rows` annotate."""
    reconstruction: bool = False
    sources: Mapping[int, int] = field(default_factory=dict)
    """Under a reordering, for each concept slot the slot whose map fills it."""

    @property
    def knowledge(self) -> Knowledge:
        return self.supports[0].knowledge

    @cached_property
    def encoders(self) -> list[Encoder]:
        encoders = encoders_of(self.knowledge, self.architecture)
        if self.architecture == "entangled":  # it maps whole rows, and those include the givens
            slots = self.knowledge.concept_slots + self.knowledge.given_slots
            domains = tuple(self.knowledge.slots[slot].domain for slot in slots)
            return [Encoder("all", (Input("all", slots),), domains)]
        return encoders

    @cached_property
    def shown_by(self) -> dict[int, tuple[int, Input]]:
        """For each slot, the index of its encoder, and its input."""
        inputs = ((index, item) for index, e in enumerate(self.encoders) for item in e.inputs)
        return {slot: (index, item) for index, item in inputs for slot in item.slots}

    def image_size(self, encoder: int) -> int:
        """The number of joint values that an encoder can predict."""
        slots, concepts = self.encoders[encoder].inputs[0].slots, len(self.knowledge.concept_slots)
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


class Space(ABC):
    """The optima of a problem. Every search may raise `OutOfTimeError` or `LimitError`."""

    def __init__(self, problem: Problem, clock: Clock) -> None:
        self.problem, self.clock = problem, clock
        self.at_least = 1
        """A lower bound on the count, which searches raise as they go."""

    @abstractmethod
    def seen(self, encoder: int) -> int:
        """How many of an encoder's joint values occur."""

    @abstractmethod
    def unseen(self, encoder: int) -> Iterator[Joint]:
        """The joint values that do not occur."""

    @abstractmethod
    def shortcuts(self) -> Iterator[Moves]:
        """Every optimum that changes a row, lazily."""

    @abstractmethod
    def confusions(self) -> Confusions: ...

    @abstractmethod
    def count(self, pinned: Collection[Unit] = ()) -> Count:
        """The number of optima that leave `pinned` unchanged."""

    @abstractmethod
    def breach(self, moves: Moves) -> Breach | None:
        """None if the map is an optimum."""

    def at_most(self) -> Count:
        """An upper bound on the count, found without search."""
        encoders = range(len(self.problem.encoders))
        return Count.product(
            Count.power(self.problem.image_size(e), self.seen(e)) for e in encoders
        )

    def input_showing(self, unit: Unit) -> Input:
        return self.problem.encoders[unit.encoder].inputs[0]
