"""The optima among pairs of a disentangled map and a reordering of concepts with equal domains."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from longway.errors import LimitError
from longway.knowledge.compiler.compiling import compile_renamed
from longway.knowledge.variables import Domain
from longway.shortcuts.optima.counts import Count
from longway.shortcuts.optima.factored import Factored
from longway.shortcuts.optima.space import Confusions, Space
from longway.shortcuts.problem.clock import Clock
from longway.shortcuts.problem.problem import (
    Breach,
    Joint,
    Moves,
    Problem,
    Reordered,
    Unit,
    sources_of,
)
from longway.shortcuts.search.relations import Relations, bits
from longway.shortcuts.search.unknowns import MOST_UNITS


class Permuted(Space):
    """One `Factored` search per reordering, up to the symmetries of the rules.

    A reordering, `sources`, says for each concept slot which slot's map fills it.
    """

    def __init__(self, problem: Problem, clock: Clock) -> None:
        super().__init__(problem, clock)
        self._relations = Relations()
        self._plain = Factored(problem, clock, self._relations)
        self._by_domain: dict[Domain, list[int]] = {}
        for slot in problem.knowledge.concept_slots:
            self._by_domain.setdefault(problem.knowledge.slots[slot].domain, []).append(slot)

    def seen(self, encoder: int) -> int:
        return self._plain.seen(encoder)

    def unseen(self, encoder: int) -> Iterator[Joint]:
        return self._plain.unseen(encoder)

    def all_maps(self) -> Count:
        orders = (Count.injections(len(slots), len(slots)) for slots in self._by_domain.values())
        return Count.product([super().all_maps(), *orders])

    @cached_property
    def _classes(self) -> list[list[int]]:
        """Concepts that can trade places without any change to the rules or annotations."""
        problem, knowledge = self.problem, self.problem.knowledge
        annotated = problem.annotated_values
        models = knowledge.diagram

        def symmetric(one: int, other: int) -> bool:
            self.clock.check()
            if one in annotated or other in annotated:
                return False
            swapped = compile_renamed(knowledge.condition, {one: other, other: one}, models)
            return swapped.key == models.key

        classes: list[list[int]] = []
        for slots in self._by_domain.values():
            start = len(classes)
            for slot in slots:
                for members in classes[start:]:
                    if symmetric(members[0], slot):
                        members.append(slot)
                        break
                else:
                    classes.append([slot])
        return classes

    def _representatives(
        self, classes: Sequence[list[int]], sources: dict[int, int]
    ) -> Iterator[dict[int, int]]:
        """One reordering from each orbit: each way to divide the concepts among the classes."""
        if not classes:
            yield sources
            return
        first, *rest = classes
        same_domain = self._by_domain[self.problem.knowledge.slots[first[0]].domain]
        free = [s for s in dict.fromkeys([*first, *same_domain]) if s not in sources.values()]
        for chosen in itertools.combinations(free, len(first)):
            yield from self._representatives(rest, sources | dict(zip(first, chosen, strict=True)))

    def _orbit(
        self, sources: dict[int, int], classes: Sequence[list[int]]
    ) -> Iterator[dict[int, int]]:
        """Every reordering that differs from `sources` only within the classes."""
        if not classes:
            yield sources
            return
        first, *rest = classes
        for order in itertools.permutations([sources[slot] for slot in first]):
            yield from self._orbit(sources | dict(zip(first, order, strict=True)), rest)

    def _space(self, sources: Mapping[int, int]) -> Factored:
        self.clock.check()
        moved = {slot: source for slot, source in sources.items() if slot != source}
        return Factored(replace(self.problem, sources=moved), self.clock, self._relations)

    def shortcuts(self) -> Iterator[Moves]:
        yield from self._plain.shortcuts()
        for sources in self._representatives(self._classes, {}):
            # Transpositions generate an orbit, so it has a shortcut only if one of these has.
            probes = [sources]
            if self._space(sources).count().value:
                pairs = ((first, slot) for first, *others in self._classes for slot in others)
                probes += [sources | {a: sources[b], b: sources[a]} for a, b in pairs]
            if all(next(self._space(order).shortcuts(), None) is None for order in probes):
                continue
            for space in map(self._space, self._orbit(sources, self._classes)):
                if space.problem.sources:  # the identity came first
                    for moves in space.shortcuts():
                        yield Reordered(moves, space.problem.sources)

    def confusions(self) -> Confusions:
        found: Confusions = {}
        for sources in self._representatives(self._classes, {}):
            space = self._space(sources)
            feasible = space.feasible()
            if not all(feasible):
                continue
            for members in self._classes:
                for slot, other in itertools.product(members, members):
                    self.clock.check()
                    rows = self.problem.supports[0].listed({slot, sources[other]}, MOST_UNITS)
                    assert rows is not None
                    variables = space.unknowns.predictors(rows, other).tolist()
                    for true, variable in set(zip(rows[:, slot].tolist(), variables, strict=True)):
                        found.setdefault((slot, 0, true), set()).update(bits(feasible[variable]))
        return found

    def count(self, pinned: Collection[Unit] = ()) -> Count:
        orbit_size = math.prod(math.factorial(len(members)) for members in self._classes)
        total = 0
        for sources in self._representatives(self._classes, {}):
            count = self._space(sources).count()
            if count.value is None:
                raise LimitError("the count has too many digits")
            total += orbit_size * count.value
            self.at_least = max(self.at_least, total)
        return Count.of(total)

    def breach(self, moves: Moves) -> Breach | None:
        return self._space(sources_of(moves)).breach(moves)
