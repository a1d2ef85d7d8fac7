"""Checking a map against a support that is never listed.

The support and the rules are diagrams in one variable order. A walk over their product follows
the first with true values and the second with predicted ones, so that a few pairs of nodes stand
for all rows. The pairs reached at one level are the *frontier*.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from longway.errors import LimitError
from longway.knowledge.compiler.compiling import compile_renamed
from longway.knowledge.diagram import Diagram
from longway.shortcuts.problem.clock import Clock
from longway.shortcuts.problem.problem import Joint, Unit
from longway.shortcuts.problem.support import Support
from longway.shortcuts.search.obligations import Target, Violation, predicted_apart
from longway.shortcuts.search.relations import Relations, bits
from longway.shortcuts.search.unknowns import Unknowns

Assignment = Sequence[int] | Mapping[int, int]
Pair = tuple[int, int]
"""A node of the support, and the node of the rules that the same row's predictions reach."""
Twins = tuple[int, int, bool]
"""The nodes of two rows with equal predictions so far, and whether the rows have differed."""
Frontier = tuple[frozenset[Pair], frozenset[Twins]]
Images = Mapping[Joint, Joint]
"""The map on one block."""
_MAPS_PER_INPUT = 256
_BEAM = 64
_DEAD = -1  # in place of a node of the rules: they reject the row
_COLLISION: Twins = (0, 0, True)  # after the last block: two different rows with one prediction


@dataclass(frozen=True)
class Block:
    """One input's levels, or the level of one label or given."""

    levels: range
    is_label: bool
    variables: dict[Joint, list[int]]
    """For each joint value in level order, the variables that predict it. Empty if not an input."""

    def images(self, assignment: Assignment) -> Images:
        return {joint: tuple([assignment[v] for v in vs]) for joint, vs in self.variables.items()}


class FrontierWalk:
    """An `Obligation` for a whole support: its labels, and reconstruction if that is asked."""

    def __init__(
        self, support: Support, unknowns: Unknowns, relations: Relations, clock: Clock
    ) -> None:
        self.support, self._clock = support, clock
        self._unknowns, self._relations = unknowns, relations
        problem, knowledge = unknowns.problem, support.knowledge
        models = knowledge.diagram
        self._truth = support.diagram
        joint = [item.slots for e in problem.encoders for item in e.inputs if len(item.slots) > 1]
        if joint:  # the slots of one input must be adjacent
            models = knowledge.compile(knowledge.condition, range(len(knowledge.slots)), joint)
            self._truth = support.relation(models)
        if problem.sources:
            models = compile_renamed(knowledge.condition, problem.sources, models)
        self.target = Target(support.with_gaps(models), len(knowledge.concept_slots), relations)
        self._blocks = list(self._find_blocks())
        self._paths: dict[tuple[int, int], list[tuple[Joint, int]]] = {}
        twins = [(0, 0, False)] if problem.reconstruction else []
        self.start: Frontier = frozenset([(0, 0)]), frozenset(twins)

    def _find_blocks(self) -> Iterator[Block]:
        unknowns, order = self._unknowns, self._truth.variables
        level = 0
        while level < len(order):
            is_label = order[level] in self.support.knowledge.label_slots
            if is_label or order[level] not in unknowns.problem.shown_by:
                yield Block(range(level, level + 1), is_label, {})
                level += 1
                continue
            encoder, item = unknowns.problem.shown_by[order[level]]
            outputs = [item.slots.index(slot) for slot in order[level : level + len(item.slots)]]
            variables = {}
            for joint in unknowns.seen_at[item.slots[0]]:
                first = unknowns.first[Unit(encoder, joint)]
                variables[tuple(joint[o] for o in outputs)] = [first + o for o in outputs]
            yield Block(range(level, level + len(outputs)), False, variables)
            level += len(outputs)

    def _paths_from(self, block: Block, node: int) -> list[tuple[Joint, int]]:
        """The support's paths through `block`: the true values of each, and the node it ends at."""
        key = block.levels.start, node
        if key not in self._paths:
            paths: list[tuple[Joint, int]] = [((), node)]
            for layer in self._truth.layers[block.levels.start : block.levels.stop]:
                paths = [((*path, p), child) for path, n in paths for p, child in layer[n].items()]
            self._paths[key] = paths
        return self._paths[key]

    def _next_pairs(
        self, block: Block, pairs: Iterable[Pair], images: Images
    ) -> dict[Pair, tuple[Pair, Joint]]:
        """The pairs after `block`, with back-pointers. If a row is rejected, only its dead pair."""
        layers = self.target.diagram.layers[block.levels.start : block.levels.stop]
        reached: dict[Pair, tuple[Pair, Joint]] = {}
        for pair in pairs:
            for joint, child in self._paths_from(block, pair[0]):
                node = pair[1]
                for layer, position in zip(layers, images.get(joint, joint), strict=True):
                    if (node := layer[node].get(position, _DEAD)) == _DEAD:
                        return {(child, _DEAD): (pair, joint)}
                reached.setdefault((child, node), (pair, joint))
        return reached

    def _next_twins(
        self, block: Block, twins: Iterable[Twins], images: Images
    ) -> dict[Twins, tuple[Twins, Joint, Joint]]:
        """The twins after `block`, with back-pointers. Labels are not compared."""
        reached: dict[Twins, tuple[Twins, Joint, Joint]] = {}
        for state in twins:
            one_node, other_node, differed = state
            by_image: dict[Joint, list[tuple[Joint, int]]] = {}
            for other, other_child in self._paths_from(block, other_node):
                image = () if block.is_label else images.get(other, other)
                by_image.setdefault(image, []).append((other, other_child))
            for joint, child in self._paths_from(block, one_node):
                image = () if block.is_label else images.get(joint, joint)
                for other, other_child in by_image.get(image, ()):
                    differs = differed or (joint != other and not block.is_label)
                    reached.setdefault((child, other_child, differs), (state, joint, other))
        return reached

    def advance(self, frontier: Frontier, index: int, assignment: Assignment) -> Frontier | None:
        """The frontier after block `index`, or None if the map is then known not to be optimal."""
        block = self._blocks[index]
        images = block.images(assignment)
        pairs = self._next_pairs(block, frontier[0], images)
        twins = self._next_twins(block, frontier[1], images)
        collided = index == len(self._blocks) - 1 and _COLLISION in twins
        if collided or next(iter(pairs))[1] == _DEAD:
            return None
        return frozenset(pairs), frozenset(twins)

    def violations(self, assignment: Sequence[int]) -> list[Violation]:
        images = [block.images(assignment) for block in self._blocks]
        if (row := self._rejected_row(images, _BEAM)) is not None:
            context = tuple(row[slot] for slot in self.target.context)
            return [Violation((self.target.relation(context), self._predictors(row)), row)]
        trail: list[Any] = [dict.fromkeys(self.start[1])]
        for block, image in zip(self._blocks, images, strict=True):
            trail.append(self._next_twins(block, trail[-1], image))
        if _COLLISION not in trail[-1]:
            return []
        rows = self._trace_back(trail, _COLLISION, count=2)
        one, other = map(self._predictors, rows)
        return [Violation(predicted_apart(one, other, self._unknowns, self._relations), *rows)]

    def _rejected_row(self, images: Sequence[Images], beam: int | None) -> dict[int, int] | None:
        """A row that loses its label. A beam search finds most, and a full search the rest."""
        trail: list[Any] = [dict.fromkeys(self.start[0])]
        pruned = False
        for block, image in zip(self._blocks, images, strict=True):
            self._clock.check()
            stride = 1 + len(trail[-1]) // beam if beam else 1
            pruned |= stride > 1
            kept = itertools.islice(trail[-1], 0, None, stride)
            trail.append(self._next_pairs(block, kept, image))
            if (pair := next(iter(trail[-1])))[1] == _DEAD:
                return self._trace_back(trail, pair, count=1)[0]
        return self._rejected_row(images, None) if pruned else None

    def _trace_back(self, trail: list[Any], state: Any, count: int) -> list[dict[int, int]]:
        """The `count` rows that led to `state`, each completed to some row of the support."""
        nodes = state[:count]
        paths = []
        for reached in reversed(trail[1:]):
            state, *joints = reached[state]
            paths.append(joints)
        rows = []
        for node, joints in zip(nodes, zip(*reversed(paths), strict=True), strict=True):
            positions = list(itertools.chain(*joints))
            for layer in self._truth.layers[len(positions) :]:
                position, node = next(iter(layer[node].items()))
                positions.append(position)
            rows.append(dict(zip(self._truth.variables, positions, strict=True)))
        return rows

    def _predictors(self, row: Mapping[int, int]) -> tuple[int, ...]:
        """The variable that predicts each concept. Any reordering is in the target already."""
        found = []
        for slot in self.target.slots:
            encoder, item = self._unknowns.problem.shown_by[slot]
            unit = Unit(encoder, tuple(row[s] for s in item.slots))
            found.append(self._unknowns.first[unit] + item.slots.index(slot))
        return tuple(found)

    @cached_property
    def reads(self) -> list[list[int]]:
        """The variables that each block reads."""
        return [sorted(itertools.chain(*block.variables.values())) for block in self._blocks]

    def optima(self, budget: int) -> Diagram:
        """All optima as a diagram over the variables, where inputs share no encoder.

        This is a subset construction: a node is a frontier, with the values chosen so far in its
        block. Frontiers need not stay few, so it raises `LimitError` after `budget` pairs.
        """
        domains, sizes = self._unknowns.domains, self._unknowns.sizes
        if any(math.prod(domains[v].bit_count() for v in r) > _MAPS_PER_INPUT for r in self.reads):
            raise LimitError("an input has too many maps")
        variables = list(itertools.chain(*self.reads))
        block_at = [index for index, read in enumerate(self.reads) for _ in read]  # by level
        block_at.append(len(self._blocks))

        def cross(frontier: Frontier | None, blocks: range, chosen: Assignment) -> Frontier | None:
            nonlocal budget
            self._clock.check()
            for index in blocks:
                if frontier is not None:
                    budget -= 2 + len(frontier[0]) + len(frontier[1])
                    if budget < 0:
                        raise LimitError("too many frontiers")
                    frontier = self.advance(frontier, index, chosen)
            return frontier

        def expand(level: int, state: tuple[Any, Joint]) -> dict[int, tuple[Any, Joint]]:
            frontier, earlier = state
            if frontier is None:
                return {}
            block, next_block = block_at[level : level + 2]
            children = {}
            for value in bits(domains[variables[level]]):
                values = (*earlier, value)
                if block == next_block:
                    children[value] = frontier, values
                    continue
                chosen = dict(zip(self.reads[block], values, strict=True))
                if after := cross(frontier, range(block, next_block), chosen):
                    children[value] = after, ()
            return children

        root: tuple[Any, Joint] = cross(self.start, range(block_at[0]), ()), ()
        return Diagram.build(variables, [sizes[v] for v in variables], root, expand)
