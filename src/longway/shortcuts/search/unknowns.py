"""A map as the variables of a constraint problem."""

from collections.abc import Collection, Hashable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from longway.errors import LimitError
from longway.knowledge import deadline
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.knowledge.variables import Input
from longway.shortcuts.problem.problem import Joint, Moves, Problem, Unit
from longway.tables.annotations import Pin, covered

MOST_UNITS = 200_000


class Unknowns:
    """One variable for each output of each unit that the support shows.

    A variable's value is the position that the map predicts there, so an *assignment* of all
    variables is a map. Sets of positions are bit masks.

    Attributes:
        first: for each unit, its first variable. The others follow.
        inputs: for each unit, an input that shows it.
        seen_at: for each input, by its first slot, the joint values that it shows.
        units, outputs: for each variable, its unit and its index within that unit.
        kinds, slot_kinds: for each variable and each slot, a number for its type or domain.
        domains: for each variable, the positions that the annotations leave to it.
        identity: the assignment that maps each unit to itself.
        intended: the assignment that changes no row, if there is one. It differs from `identity`
            only under a reordering.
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
        self.domains = [  # a given must map to itself
            (1 << size) - 1 if slot < concepts else 1 << position
            for slot, size, position in zip(slots, self.sizes, self.identity, strict=True)
        ]
        self._pin(self.domains, problem.pins)
        for rows, annotated in problem.marked:
            for slot in annotated:
                self._force_correct(self.domains, rows, slot)
        self.intended = self._intended() if problem.sources else self.identity

    def _seen(self, item: Input) -> list[Joint]:
        deadline.spend(50)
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
        return {source for slot in slots for source in self._source_input(slot).slots}

    def _source_input(self, slot: int) -> Input:
        """The input from which `slot` is predicted."""
        return self.problem.shown_by[self.problem.sources.get(slot, slot)][1]

    def predictors(self, rows: Rows, slot: int) -> Rows:
        """For each row, the variable that predicts `slot`, or -1 if its unit is unseen."""
        source = self.problem.sources.get(slot, slot)
        encoder, item = self.problem.shown_by[source]
        inverse: NDArray[np.integer]
        if len(item.slots) == 1:
            size = len(self.problem.knowledge.slots[source].domain)
            joints = [[position] for position in range(size)]
            inverse = rows[:, source]
        else:
            unique, inverse = np.unique(rows[:, item.slots], axis=0, return_inverse=True)
            joints = unique.tolist()
        firsts = np.array([self.first.get(Unit(encoder, tuple(j)), -1) for j in joints], np.int32)
        return np.where(firsts < 0, firsts, firsts + item.slots.index(source))[inverse.ravel()]

    def _pin(self, domains: list[int], pins: Sequence[Pin]) -> None:
        """Narrow `domains` so that every prediction that `pins` annotate is right."""
        for support in self.problem.supports:
            for pin in pins:
                slots = [slot for slot, _ in pin if slot in self.problem.knowledge.concept_slots]
                rows = support.listed(self.source_slots(slots).union(dict(pin)), MOST_UNITS)
                if rows is None:
                    raise LimitError("an annotation names too many concepts. Give the support.")
                rows = rows[covered([pin], rows).any(axis=1)]
                for slot in slots:
                    self._force_correct(domains, rows, slot)

    def _force_correct(self, domains: list[int], rows: Rows, slot: int) -> None:
        """Make the prediction for `slot` right in each of `rows`."""
        pairs = zip(self.predictors(rows, slot).tolist(), rows[:, slot].tolist(), strict=True)
        for variable, position in set(pairs):
            if variable >= 0:
                domains[variable] &= 1 << position

    def variables_of(self, unit: Unit) -> range:
        return range(self.first[unit], self.first[unit] + len(unit.joint))

    def fixing(self, units: Collection[Unit]) -> dict[int, int]:
        """The partial assignment that maps each of `units` to itself."""
        return {v: self.identity[v] for unit in units for v in self.variables_of(unit)}

    def moves(self, assignment: Sequence[int]) -> Moves:
        triples = zip(self.units, assignment, self.identity, strict=True)
        moved = dict.fromkeys(unit for unit, predicted, true in triples if predicted != true)
        return {unit: tuple(assignment[v] for v in self.variables_of(unit)) for unit in moved}

    def assignment(self, moves: Moves) -> list[int]:
        pairs = zip(self.units, self.outputs, strict=True)
        return [moves.get(unit, unit.joint)[output] for unit, output in pairs]

    def renaming(
        self, outputs: Collection[tuple[int, int]], rename: Mapping[int, int]
    ) -> list[int]:
        """The assignment that renames positions at some outputs, each an encoder and an index."""
        triples = zip(self.units, self.outputs, self.identity, strict=True)
        chosen = set(outputs)
        return [rename.get(p, p) if (u.encoder, o) in chosen else p for u, o, p in triples]

    def true_positions(self, variables: Collection[int], slots: Collection[int]) -> dict[int, int]:
        """By slot, what a row must show for `variables` to be the predictors of `slots`."""
        known: dict[int, int] = {}
        for variable, slot in zip(variables, slots, strict=True):
            item = self._source_input(slot)
            known.update(zip(item.slots, self.units[variable].joint, strict=True))
        return known
