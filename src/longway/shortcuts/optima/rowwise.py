"""The optima of one encoder that sees the whole row.

Each row then picks its image by itself, so the count has a closed form: a product, over groups of
rows with the same candidates, of powers or (under reconstruction) falling factorials.
"""

import collections
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from longway.errors import LimitError
from longway.knowledge.diagram import UNKNOWN, Diagram, Rows
from longway.shortcuts.optima.counts import Count
from longway.shortcuts.optima.space import Confusions, Space
from longway.shortcuts.problem.clock import Clock
from longway.shortcuts.problem.problem import Breach, Joint, Moves, Problem, Unit
from longway.tables.annotations import Pin, covered

_LISTED = 20_000
Context = tuple[int, ...]
"""The positions of the givens and labels."""
Chosen = dict[tuple[Joint, Joint], Joint]
"""For some givens and a true vector, its image."""


class OverlapError(Exception):
    """Under reconstruction, groups compete for vectors, so that no closed form applies."""


@dataclass(frozen=True)
class Group:
    """Rows that may be mapped to the same vectors. Both are sets of concept vectors."""

    rows: Diagram
    candidates: Diagram
    givens: Joint
    """The rows' givens, if the map sees them."""
    contexts: tuple[Context, ...]
    """All that the rows occur with, which their images must admit too."""

    @cached_property
    def vacant(self) -> Diagram:
        """The candidates that are none of the rows."""
        return self.candidates - self.rows


class Rowwise(Space):
    def __init__(self, problem: Problem, clock: Clock) -> None:
        super().__init__(problem, clock)
        self._support, self._knowledge = problem.supports[0], problem.knowledge
        self.slots = problem.encoders[0].inputs[0].slots
        self._concepts = len(self._knowledge.concept_slots)
        self._given_slots = self.slots[self._concepts :]
        self._models = self._support.with_gaps(self._knowledge.diagram)
        self.order = [slot for slot in self._models.variables if slot < self._concepts]
        self._sizes = [len(self._knowledge.slots[slot].domain) for slot in self.order]
        self._by_context: dict[Context, Diagram] = {}
        self._found: list[Group] = []
        self._pending = self._all_groups()
        if problem.reconstruction:
            self._require_disjoint()

    # Between units and the paths of diagrams

    def unit(self, path: Sequence[int], givens: Joint) -> Unit:
        positions = dict(zip(self.order, path, strict=True))
        return Unit(0, (*(positions[slot] for slot in self.slots[: self._concepts]), *givens))

    def _path(self, joint: Joint) -> Joint:
        positions = dict(zip(self.slots, joint, strict=True))
        return tuple(positions[slot] for slot in self.order)

    def group_of(self, unit: Unit) -> Group | None:
        path = self._path(unit.joint)
        givens = unit.joint[self._concepts :]
        return next((g for g in self.groups() if g.givens == givens and path in g.rows), None)

    # Groups

    def groups(self) -> Iterator[Group]:
        """The groups, found as they are needed, so that a verdict does not wait for them all."""
        for index in itertools.count():
            self.clock.check()
            if index == len(self._found):
                try:
                    self._found.append(next(self._pending))
                except StopIteration:
                    return
                except BaseException:  # an interrupted generator cannot go on
                    self._pending = itertools.islice(self._all_groups(), index, None)
                    raise
            yield self._found[index]

    def _all_groups(self) -> Iterator[Group]:
        rows = self._support.listed(range(len(self._knowledge.slots)), _LISTED)
        groups: Iterator[Group]
        if rows is None:
            groups = (piece for group in self._assumed_groups() for piece in self._split(group))
        else:
            pairs = rows if self._support.assumed else self._support.pairs(self._models)
            groups = self._listed_groups(pairs)
        if self.problem.reconstruction and not self._label_classes:
            return self._without_taken(groups)
        return groups

    @property
    def _label_classes(self) -> bool:
        """Whether the candidates of each group are just the vectors with its label."""
        return self._knowledge.deterministic and not (self._support.gaps or self.problem.annotated)

    def _admitting(self, contexts: Sequence[Context]) -> Diagram:
        """The vectors that admit all of `contexts`."""
        for context in contexts:
            if context not in self._by_context:
                evidence = dict(enumerate(context, self._concepts))
                self._by_context[context] = self._models.fix(evidence)
        return reduce(Diagram.__and__, [self._by_context[context] for context in contexts])

    def _listed_groups(self, pairs: Rows) -> Iterator[Group]:
        """Rows grouped by their givens, their contexts and their annotated positions."""
        annotated_cells = covered(self.problem.pins, pairs)[:, : self._concepts]
        for annotated, columns in self.problem.marked:
            slots = [slot for slot in self.slots if annotated[0, slot] != UNKNOWN]
            wanted = {row.tobytes() for row in annotated[:, slots]}
            matches = [row.tobytes() in wanted for row in pairs[:, slots]]
            annotated_cells[np.ix_(np.flatnonzero(matches), np.array(columns))] = True
        members: dict[bytes, list[int]] = {}
        for index, joint in enumerate(pairs[:, self.slots]):
            members.setdefault(joint.tobytes(), []).append(index)
        alike: dict[tuple[Joint, tuple[Context, ...], Pin], list[int]] = {}
        for indices in members.values():
            row = pairs[indices[0]].tolist()
            givens = tuple(row[slot] for slot in self._given_slots)
            contexts = tuple(sorted(map(tuple, pairs[indices, self._concepts :].tolist())))
            slots = np.flatnonzero(annotated_cells[indices].any(axis=0)).tolist()
            pinned = tuple((slot, row[slot]) for slot in slots)
            alike.setdefault((givens, contexts, pinned), []).append(indices[0])
        for (givens, contexts, pinned), indices in alike.items():
            rows = Diagram.of_rows(self.order, self._sizes, pairs[np.ix_(indices, self.order)])
            yield Group(rows, self._admitting(contexts).matching(dict(pinned)), givens, contexts)

    def _assumed_groups(self) -> Iterator[Group]:
        """Vectors grouped by the contexts that they admit, without listing them."""
        knowledge = self._knowledge
        seen = self._support.diagram.project(knowledge.given_slots + knowledge.label_slots)
        order = [seen.level_of[slot] for slot in sorted(seen.variables)]
        contexts = (tuple(path[level] for level in order) for path in seen)
        sees_givens = len(self._given_slots) == len(knowledge.given_slots)
        if knowledge.deterministic and sees_givens and not self._support.gaps:
            for context in contexts:
                rows = self._admitting([context])
                yield Group(rows, rows, context[: len(self._given_slots)], (context,))
            return
        groups: list[Group] = []
        for context in contexts:  # partition refinement: each context splits the groups it cuts
            givens = context[: len(self._given_slots)]
            ungrouped = fitting = self._admitting([context])
            refined = []
            for group in groups:
                self.clock.check()
                if group.givens != givens or (inside := group.rows & fitting).empty:
                    refined.append(group)
                    continue
                candidates = group.candidates & fitting
                refined.append(Group(inside, candidates, givens, (*group.contexts, context)))
                refined.append(replace(group, rows=group.rows - fitting))
                ungrouped -= inside
            refined.append(Group(ungrouped, fitting, givens, (context,)))
            groups = [group for group in refined if not group.rows.empty]
        yield from groups

    def _annotations(self) -> Iterator[tuple[dict[int, int], Collection[int]]]:
        """Positions that a row may have, each with the slots that are then annotated."""
        slots = self._knowledge.slots
        for pin in self.problem.pins:
            options = (range(len(slots[s].domain)) if p == UNKNOWN else [p] for s, p in pin)
            for positions in itertools.product(*options):
                yield dict(zip(dict(pin), positions, strict=True)), dict(pin)
        for rows, annotated in self.problem.marked:
            for row in rows.tolist():
                known = {slot: row[slot] for slot in self.slots if row[slot] != UNKNOWN}
                yield known, annotated

    def _split(self, group: Group) -> Iterator[Group]:
        """Split `group` by each annotation in turn: the rows that match get fewer candidates."""
        annotations = list(self._annotations())
        stack = [(group, 0)]
        while stack:
            self.clock.check()
            group, index = stack.pop()
            if index == len(annotations) or group.candidates.count == 1:
                yield group
                continue
            match, slots = annotations[index]
            givens = [(s - self._concepts, p) for s, p in match.items() if s >= self._concepts]
            applies = any(all(context[i] == p for i, p in givens) for context in group.contexts)
            inside = group.rows.matching(match) if applies else group.rows.nothing()
            candidates = group.candidates.matching({slot: match[slot] for slot in slots})
            unmatched = replace(group, rows=group.rows - inside)
            matched = replace(group, rows=inside, candidates=candidates)
            stack += [(half, index + 1) for half in (unmatched, matched) if not half.rows.empty]

    def _without_taken(self, groups: Iterable[Group]) -> Iterator[Group]:
        """Under reconstruction, a group whose rows fill its candidates denies them to others."""
        left = list(groups)
        while full := [group for group in left if group.candidates.count == group.rows.count]:
            yield from full
            free: dict[Joint, Diagram] = {}
            for group in full:
                self.clock.check()
                unused = free.get(group.givens) or Diagram.everything(self.order, self._sizes)
                free[group.givens] = unused - group.rows
            left = [
                replace(g, candidates=g.candidates & free[g.givens]) if g.givens in free else g
                for g in left
                if g.candidates.count > g.rows.count
            ]
        yield from left

    def _require_disjoint(self) -> None:
        """Raise `OverlapError` unless each vector is a candidate of at most one group."""
        if len(self._given_slots) < len(self._knowledge.given_slots):
            raise OverlapError
        if self._label_classes:
            return
        free: dict[Joint, Diagram] = {}
        for group in self.groups():
            unused = free.get(group.givens) or Diagram.everything(self.order, self._sizes)
            if not (group.candidates - unused).empty:
                raise OverlapError
            free[group.givens] = unused - group.candidates

    # Queries

    @cached_property
    def _vectors(self) -> Diagram:
        if (rows := self._support.rows) is None:
            return self._support.diagram.project(self.slots)
        sizes = [len(domain) for domain in self.problem.encoders[0].domains]
        return Diagram.of_rows(self.slots, sizes, rows[:, self.slots])

    def seen(self, encoder: int) -> int:
        if (rows := self._support.rows) is None:
            return self._vectors.count
        return len({joint.tobytes() for joint in rows[:, self.slots]})

    def unseen(self, encoder: int) -> Iterator[Joint]:
        if (rows := self._support.rows) is not None:
            seen = set(map(tuple, rows[:, self.slots].tolist()))
            return (joint for joint in self.problem.joints(0) if joint not in seen)
        vectors = self._vectors
        rest = Diagram.everything(vectors.variables, vectors.sizes) - vectors
        return (tuple(path[vectors.level_of[slot]] for slot in self.slots) for path in rest)

    def move(self, group: Group, row: Sequence[int], image: Sequence[int]) -> Moves:
        """The simplest optimum that maps `row` to `image`."""
        one, other = self.unit(row, group.givens), self.unit(image, group.givens)
        swap = self.problem.reconstruction and tuple(image) in group.rows
        return {one: other.joint, other: one.joint} if swap else {one: other.joint}

    def swaps(self) -> Iterator[Moves]:
        """Two rows of one group trade places. That is an optimum under reconstruction too."""
        for group in self.groups():
            units = [self.unit(row, group.givens) for row in itertools.islice(group.rows, 2)]
            if len(units) == 2:
                yield {units[0]: units[1].joint, units[1]: units[0].joint}

    def shortcuts(self) -> Iterator[Moves]:
        """In the order of the last row that they change, so that each comes once."""
        earlier: list[tuple[Group, Joint]] = []
        for group in self.groups():
            if group.candidates.count <= 1:
                continue
            for row in group.rows:
                self.at_least = max(self.at_least, group.candidates.count)
                for image in self._images(group, row, earlier, {}):
                    if image != row:
                        chosen = {(group.givens, row): image}
                        yield from self._extend([*earlier, (group, row)], chosen)
                earlier.append((group, row))

    def _images(
        self, group: Group, row: Joint, movable: Sequence[tuple[Group, Joint]], chosen: Chosen
    ) -> Iterator[Joint]:
        """Where `row` can go, itself first, if only the `movable` rows may make room."""
        images: Iterable[Joint] = group.candidates
        injective = self.problem.reconstruction
        if injective:
            freed = (other for own, other in movable if own is group and other in group.candidates)
            images = itertools.chain(freed, group.vacant)
        for image in itertools.chain([row], (i for i in images if i != row)):
            self.clock.check()
            taken = (other for (givens, _), other in chosen.items() if givens == group.givens)
            if not injective or image not in taken:
                yield image

    def _extend(self, rows: Sequence[tuple[Group, Joint]], chosen: Chosen) -> Iterator[Moves]:
        """By backtracking, every way to map `rows`, of which the last is in `chosen` already."""
        stack: list[Iterator[Joint]] = []
        while True:
            if len(stack) == len(rows) - 1:
                yield {
                    self.unit(row, givens): self.unit(image, givens).joint
                    for (givens, row), image in chosen.items()
                    if image != row
                }
            else:
                stack.append(self._images(*rows[len(stack)], rows, chosen))
            while stack:
                group, row = rows[len(stack) - 1]
                chosen.pop((group.givens, row), None)
                if (image := next(stack[-1], None)) is not None:
                    chosen[group.givens, row] = image
                    break
                stack.pop()
            else:
                return

    def confusions(self) -> Confusions:
        found: Confusions = {}
        for group in self.groups():
            for output, slot in enumerate(self.slots[: self._concepts]):
                predicted = group.candidates.positions(slot)
                for position in group.rows.positions(slot):
                    found.setdefault((0, output, position), set()).update(predicted)
        return found

    def count(self, pinned: Collection[Unit] = ()) -> Count:
        pinned_in = collections.Counter(id(self.group_of(unit)) for unit in pinned)
        factors = []
        for group in self.groups():
            fixed = pinned_in[id(group)]
            free_rows = group.rows.count - fixed
            if self.problem.reconstruction:
                factors.append(Count.injections(group.candidates.count - fixed, free_rows))
            else:
                factors.append(Count.power(group.candidates.count, free_rows))
            self.at_least = max(self.at_least, factors[-1].value or 0)
        return Count.product(factors)

    def breach(self, moves: Moves) -> Breach | None:
        row_with = self._support.containing
        first_with_image: dict[Joint, Unit] = {}
        against_annotation = None
        for unit, image in moves.items():
            if (group := self.group_of(unit)) is None:
                continue
            known = dict(zip(self.slots, unit.joint, strict=True))
            path = self._path(image)
            for context in group.contexts:
                if path not in self._admitting([context]):
                    row = row_with(known | dict(enumerate(context, self._concepts)))
                    return Breach("label", row)
            other = first_with_image.setdefault(image, unit)
            if other == unit and Unit(0, image) not in moves and self.group_of(Unit(0, image)):
                other = Unit(0, image)  # a row that keeps this vector
            if self.problem.reconstruction and other != unit:
                twin = dict(zip(self.slots, other.joint, strict=True))
                return Breach("reconstruction", row_with(known), row_with(twin))
            if path not in group.candidates:  # or it is taken, which a later move will show
                against_annotation = against_annotation or Breach("annotation", row_with(known))
        return against_annotation

    def units_of(self, group: Group) -> list[Unit]:
        if group.rows.count > 10 * _LISTED:
            raise LimitError(
                f"in the worst case, a plan would list {Count.of(group.rows.count)} rows or more, "
                "as one encoder sees all concepts. Share an encoder among inputs, or give the "
                "support."
            )
        return [self.unit(row, group.givens) for row in group.rows]
