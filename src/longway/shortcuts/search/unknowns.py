"""A map as variables: one for each output of each encoder at each joint value that is seen."""

from collections.abc import Collection, Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from longway.errors import LimitError
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.knowledge.variables import Input
from longway.shortcuts.problem.problem import Joint, Moves, Problem, Unit
from longway.tables.annotations import Pin, covered

MOST_UNITS = 200_000


class Unknowns:
    """An *assignment* gives each variable a position.

    Attributes:
        first: for each unit, its first variable. The others follow.
        inputs: for each unit, an input that shows it.
        seen_at: for each input, by its first slot, the joint values that it shows.
        domains: the positions that annotations leave to each variable, as masks.
        intended: the assignment that changes no row, if there is one.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        knowledge = problem.knowledge
        self.inputs: dict[Unit, Input] = {}
        self.seen_at: dict[int, list[Joint]] = {}
        for index, encoder in enumerate(problem.encoders):
            for item in encoder.inputs:
                self.seen_at[item.slots[0]] = self._seen(item)
                for joint in self.seen_at[item.slots[0]]:
                    self.inputs.setdefault(Unit(index, joint), item)
        self.first: dict[Unit, int] = {}
        self.units: list[Unit] = []
        self.outputs: list[int] = []
        for unit in sorted(self.inputs):
            self.first[unit] = len(self.units)
            self.units += [unit] * len(unit.joint)
            self.outputs += range(len(unit.joint))
        slots = [self.inputs[u].slots[o] for u, o in zip(self.units, self.outputs, strict=True)]
        self.identity = [unit.joint[o] for unit, o in zip(self.units, self.outputs, strict=True)]
        self.sizes = [len(knowledge.slots[slot].domain) for slot in slots]
        numbers: dict[Hashable, int] = {}
        self.slot_kinds = [
            numbers.setdefault(slot.variable.type or slot.domain, len(numbers))
            for slot in knowledge.slots
        ]
        self.kinds = [self.slot_kinds[slot] for slot in slots]
        concepts = len(knowledge.concept_slots)
        self.domains = [
            (1 << size) - 1 if slot < concepts else 1 << own
            for slot, size, own in zip(slots, self.sizes, self.identity, strict=True)
        ]
        self._pin(self.domains, problem.pins)
        if problem.annotated_rows is not None:
            for slot in problem.annotated_slots:
                self._hold(self.domains, problem.annotated_rows, slot)
        self.intended = self._intended() if problem.sources else self.identity

    def _seen(self, item: Input) -> list[Joint]:
        found: set[Joint] = set()
        for support in self.problem.supports:
            joints = support.joint_values(item.slots, MOST_UNITS)
            if joints is None or len(self.inputs) > MOST_UNITS:
                raise LimitError(
                    f"the encoders have more than {MOST_UNITS:,} joint values to map. Give the "
                    "support, or split the inputs."
                )
            found.update(joints)
        return sorted(found)

    def _intended(self) -> list[int] | None:
        masks = [(1 << size) - 1 for size in self.sizes]
        self._pin(masks, [((slot, UNKNOWN),) for slot in self.problem.knowledge.concept_slots])
        return [mask.bit_length() - 1 for mask in masks] if all(masks) else None

    def source_slots(self, slots: Collection[int]) -> set[int]:
        """The true concepts that the predictions for `slots` depend on."""
        problem = self.problem
        return {
            s for slot in slots for s in problem.shown_by[problem.sources.get(slot, slot)][1].slots
        }

    def predictors(self, rows: Rows, slot: int) -> Rows:
        """For each row, the variable that gives `slot` its prediction, or -1 if that is unseen."""
        source = self.problem.sources.get(slot, slot)
        encoder, item = self.problem.shown_by[source]
        inverse: NDArray[np.integer]
        if len(item.slots) == 1:
            size = len(self.problem.knowledge.slots[source].domain)
            joints, inverse = [[position] for position in range(size)], rows[:, source]
        else:
            unique, inverse = np.unique(rows[:, item.slots], axis=0, return_inverse=True)
            joints = unique.tolist()
        firsts = np.array([self.first.get(Unit(encoder, tuple(j)), -1) for j in joints], np.int32)
        return np.where(firsts < 0, firsts, firsts + item.slots.index(source))[inverse.ravel()]

    def _pin(self, domains: list[int], pins: Sequence[Pin]) -> None:
        for support in self.problem.supports:
            for pin in pins:
                slots = [slot for slot, _ in pin if slot in self.problem.knowledge.concept_slots]
                rows = support.listed(self.source_slots(slots).union(dict(pin)), MOST_UNITS)
                if rows is None:
                    raise LimitError("an annotation names too many concepts. Give the support.")
                rows = rows[covered([pin], rows).any(axis=1)]
                for slot in slots:
                    self._hold(domains, rows, slot)

    def _hold(self, domains: list[int], rows: Rows, slot: int) -> None:
        """Make the prediction for `slot` right in each of `rows`."""
        pairs = zip(self.predictors(rows, slot).tolist(), rows[:, slot].tolist(), strict=True)
        for variable, position in set(pairs):
            if variable >= 0:
                domains[variable] &= 1 << position

    def variables_of(self, unit: Unit) -> range:
        return range(self.first[unit], self.first[unit] + len(unit.joint))

    def moves(self, assignment: Sequence[int]) -> Moves:
        pairs = zip(self.units, assignment, self.identity, strict=True)
        moved = dict.fromkeys(unit for unit, value, own in pairs if value != own)
        return {unit: tuple(assignment[v] for v in self.variables_of(unit)) for unit in moved}

    def assignment(self, moves: Moves) -> list[int]:
        pairs = zip(self.units, self.outputs, strict=True)
        return [moves.get(unit, unit.joint)[output] for unit, output in pairs]

    def known(self, variables: Collection[int], slots: Collection[int]) -> dict[int, int]:
        """The true positions under which `variables` predict `slots`."""
        known: dict[int, int] = {}
        for variable, slot in zip(variables, slots, strict=True):
            item = self.problem.shown_by[self.problem.sources.get(slot, slot)][1]
            known.update(zip(item.slots, self.units[variable].joint, strict=True))
        return known
