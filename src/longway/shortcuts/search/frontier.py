"""Checking a map against a support that is never listed.

The support and the rules are diagrams in one order. Walking both at once, the first with true
values and the second with predicted ones, visits every row in a few pairs of nodes.
"""

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from longway.errors import LimitError
from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.compiling import compile_in_order
from longway.knowledge.compiler.rewriting import Renaming
from longway.knowledge.diagram import Diagram
from longway.shortcuts.problem.clock import Clock
from longway.shortcuts.problem.problem import Joint, Unit
from longway.shortcuts.problem.support import Support
from longway.shortcuts.search.obligations import Target, Violation, apart
from longway.shortcuts.search.relations import Relations, bits
from longway.shortcuts.search.unknowns import Unknowns

Assignment = Sequence[int] | Mapping[int, int]
Pair = tuple[int, int]
"""A node of the support, and the node of the rules that the same row's predictions reach."""
Twins = tuple[int, int, bool]
"""The nodes of two rows with equal predictions so far, and whether the rows have differed."""
Frontier = tuple[frozenset[Pair], frozenset[Twins]]
_MAPS_PER_INPUT = 256
_BEAM = 64
_DEAD = -1


@dataclass(frozen=True)
class Block:
    """One input's levels, or the level of one label or given."""

    levels: range
    is_label: bool
    variables: dict[Joint, list[int]]
    """For each joint value in level order, the variables that predict it. Empty if not an input."""


class FrontierWalk:
    def __init__(
        self, support: Support, unknowns: Unknowns, relations: Relations, clock: Clock
    ) -> None:
        self.support, self._unknowns, self._relations, self._clock = (
            support,
            unknowns,
            relations,
            clock,
        )
        problem, knowledge = unknowns.problem, support.knowledge
        blocks = [item.slots for e in problem.encoders for item in e.inputs if len(item.slots) > 1]
        models, self._source = knowledge.diagram, support.diagram
        if blocks:
            models = knowledge.compile(knowledge.condition, range(len(knowledge.slots)), blocks)
            self._source = support.relation(models)
        if problem.sources:
            moved = {slot: problem.sources.get(slot, slot) for slot in models.variables}
            reordered = Renaming(Algebra(), moved)(knowledge.condition)
            models = compile_in_order(
                reordered, dict(zip(models.variables, models.sizes, strict=True))
            )
        self.target = Target(support.with_gaps(models), len(knowledge.concept_slots), relations)
        self.steps = list(self._steps())
        self._edges: dict[tuple[int, int], list[tuple[Joint, int]]] = {}
        self.start: Frontier = (
            frozenset([(0, 0)]),
            frozenset([(0, 0, False)] * problem.reconstruction),
        )

    def _steps(self) -> Iterator[Block]:
        unknowns, order, level = self._unknowns, self._source.variables, 0
        while level < len(order):
            if (
                order[level] not in unknowns.problem.shown_by
                or order[level] in self.support.knowledge.label_slots
            ):
                yield Block(
                    range(level, level + 1), order[level] in self.support.knowledge.label_slots, {}
                )
                level += 1
                continue
            encoder, item = unknowns.problem.shown_by[order[level]]
            outputs = [item.slots.index(slot) for slot in order[level : level + len(item.slots)]]
            variables = {
                tuple(joint[o] for o in outputs): [
                    unknowns.first[Unit(encoder, joint)] + o for o in outputs
                ]
                for joint in unknowns.seen_at[item.slots[0]]
            }
            yield Block(range(level, level + len(outputs)), False, variables)
            level += len(outputs)

    def _leaving(self, step: Block, node: int) -> list[tuple[Joint, int]]:
        key = step.levels.start, node
        if key not in self._edges:
            paths: list[tuple[Joint, int]] = [((), node)]
            for layer in self._source.layers[step.levels.start : step.levels.stop]:
                paths = [
                    ((*joint, p), child) for joint, n in paths for p, child in layer[n].items()
                ]
            self._edges[key] = paths
        return self._edges[key]

    def _images(self, step: Block, assignment: Assignment) -> dict[Joint, Joint]:
        return {joint: tuple([assignment[v] for v in own]) for joint, own in step.variables.items()}

    def _pairs(
        self, step: Block, pairs: Any, images: Mapping[Joint, Joint]
    ) -> dict[Pair, tuple[Pair, Joint]]:
        """The pairs after `step`, each with one way to it. The last has `_DEAD` if a row breaks."""
        layers = self.target.diagram.layers[step.levels.start : step.levels.stop]
        reached: dict[Pair, tuple[Pair, Joint]] = {}
        for pair in pairs:
            for joint, child in self._leaving(step, pair[0]):
                node = pair[1]
                for layer, position in zip(layers, images.get(joint, joint), strict=True):
                    if (node := layer[node].get(position, _DEAD)) == _DEAD:
                        return {(child, _DEAD): (pair, joint)}
                reached.setdefault((child, node), (pair, joint))
        return reached

    def _twins(
        self, step: Block, twins: Any, images: Mapping[Joint, Joint]
    ) -> dict[Twins, tuple[Twins, Joint, Joint]]:
        reached: dict[Twins, tuple[Twins, Joint, Joint]] = {}
        for state in twins:
            by_image: dict[Hashable, list[tuple[Joint, int]]] = {}
            for joint, child in self._leaving(step, state[1]):
                by_image.setdefault(step.is_label or images.get(joint, joint), []).append(
                    (joint, child)
                )
            for joint, child in self._leaving(step, state[0]):
                for other, node in by_image.get(step.is_label or images.get(joint, joint), ()):
                    differed = state[2] or (joint != other and not step.is_label)
                    reached.setdefault((child, node, differed), (state, joint, other))
        return reached

    def advance(self, frontier: Frontier, index: int, assignment: Assignment) -> Frontier | None:
        """The frontier after step `index`, or None if a row breaks."""
        step = self.steps[index]
        images = self._images(step, assignment)
        pairs, twins = (
            self._pairs(step, frontier[0], images),
            self._twins(step, frontier[1], images),
        )
        collided = index == len(self.steps) - 1 and (0, 0, True) in twins
        return (
            None
            if collided or next(iter(pairs))[1] == _DEAD
            else (frozenset(pairs), frozenset(twins))
        )

    def violations(self, assignment: Sequence[int]) -> list[Violation]:
        images = [self._images(step, assignment) for step in self.steps]
        if (row := self._broken_row(images, _BEAM)) is not None:
            context = tuple(row[slot] for slot in self.target.context)
            scope = tuple(self._variables(row, self.target.slots))
            return [Violation((self.target.relation(context), scope), row)]
        trail: list[Any] = [dict.fromkeys(self.start[1])]
        for step, image in zip(self.steps, images, strict=True):
            trail.append(self._twins(step, trail[-1], image))
        if (0, 0, True) not in trail[-1]:
            return []
        rows = self._rows(trail, (0, 0, True), 2)
        one, other = (self._variables(row, self.target.slots) for row in rows)
        return [Violation(apart(one, other, self._unknowns, self._relations), *rows)]

    def _broken_row(
        self, images: Sequence[Mapping[Joint, Joint]], beam: int | None
    ) -> dict[int, int] | None:
        """A row that loses a label. Most wrong maps show in a `beam` of each step's pairs."""
        trail: list[Any] = [dict.fromkeys(self.start[0])]
        thinned = False
        for step, image in zip(self.steps, images, strict=True):
            self._clock.check()
            stride = 1 + len(trail[-1]) // beam if beam else 1
            thinned |= stride > 1
            trail.append(self._pairs(step, itertools.islice(trail[-1], 0, None, stride), image))
            if (last := next(iter(trail[-1])))[1] == _DEAD:
                return self._rows(trail, last, 1)[0]
        return self._broken_row(images, None) if thinned else None

    def _rows(self, trail: list[Any], state: Any, count: int) -> list[dict[int, int]]:
        """The rows that led to `state`, completed by their first edges."""
        nodes, paths = state[:count], []
        for reached in reversed(trail[1:]):
            state, *joints = reached[state]
            paths.append(joints)
        rows = []
        for node, joints in zip(nodes, zip(*reversed(paths), strict=True), strict=True):
            positions = list(itertools.chain(*joints))
            for layer in self._source.layers[len(positions) :]:
                position, node = next(iter(layer[node].items()))
                positions.append(position)
            rows.append(dict(zip(self._source.variables, positions, strict=True)))
        return rows

    def _variables(self, row: Mapping[int, int], slots: Sequence[int]) -> list[int]:
        """The variable of each of `slots`. Any reordering is in the target already."""
        found = []
        for slot in slots:
            encoder, item = self._unknowns.problem.shown_by[slot]
            unit = Unit(encoder, tuple(row[s] for s in item.slots))
            found.append(self._unknowns.first[unit] + item.slots.index(slot))
        return found

    @cached_property
    def needs(self) -> list[list[int]]:
        """The variables that each step reads."""
        return [sorted(itertools.chain(*step.variables.values())) for step in self.steps]

    def optima(self, budget: int) -> Diagram:
        """All optima as a diagram over the variables, where inputs share no encoder.

        Raises `LimitError` after `budget` pairs, since the frontiers need not stay few.
        """
        domains, sizes = self._unknowns.domains, self._unknowns.sizes
        if any(math.prod(domains[v].bit_count() for v in n) > _MAPS_PER_INPUT for n in self.needs):
            raise LimitError("an input has too many maps")
        order = [(index, variable) for index, needs in enumerate(self.needs) for variable in needs]
        stops = [*(index for index, _ in order[1:]), len(self.steps)]

        def run(frontier: Frontier | None, steps: range, chosen: Assignment) -> Frontier | None:
            nonlocal budget
            self._clock.check()
            for index in steps:
                if frontier is not None:
                    if (budget := budget - 2 - len(frontier[0]) - len(frontier[1])) < 0:
                        raise LimitError("too many frontiers")
                    frontier = self.advance(frontier, index, chosen)
            return frontier

        def expand(level: int, state: tuple[Any, Joint]) -> dict[int, tuple[Any, Joint]]:
            (index, variable), (frontier, before), children = order[level], state, {}
            for value in bits(domains[variable]) if frontier else ():
                chosen = (*before, value)
                if stops[level] == index:
                    children[value] = frontier, chosen
                elif after := run(
                    frontier,
                    range(index, stops[level]),
                    dict(zip(self.needs[index], chosen, strict=True)),
                ):
                    children[value] = after, ()
            return children

        variables = [variable for _, variable in order]
        root: tuple[Any, Joint] = run(self.start, range(order[0][0]), ()), ()
        return Diagram.build(variables, [sizes[v] for v in variables], root, expand)
