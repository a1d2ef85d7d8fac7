"""The optima among pairs of a disentangled map and a reordering of concepts with equal domains."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from longway.errors import LimitError
from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.compiling import compile_in_order
from longway.knowledge.compiler.rewriting import Renaming
from longway.knowledge.variables import Domain
from longway.shortcuts.optima.counts import Count
from longway.shortcuts.optima.factored import Factored
from longway.shortcuts.optima.space import Confusions, Space
from longway.shortcuts.problem.clock import Clock
from longway.shortcuts.problem.problem import Breach, Joint, Moves, Problem, Reordered, Unit
from longway.shortcuts.search.relations import Relations, bits
from longway.shortcuts.search.unknowns import MOST_UNITS


class Permuted(Space):
    """Reorderings that differ only among concepts that the rules treat alike are counted once."""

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

    def at_most(self) -> Count:
        orders = (Count.injections(len(slots), len(slots)) for slots in self._by_domain.values())
        return Count.product([super().at_most(), *orders])

    @cached_property
    def _classes(self) -> list[list[int]]:
        """Concepts that can trade places without any change to the rules or annotations."""
        problem, knowledge = self.problem, self.problem.knowledge
        annotated = {slot for pin in problem.pins for slot, _ in pin}.union(problem.annotated_slots)
        models = knowledge.diagram

        def alike(one: int, other: int) -> bool:
            self.clock.check()
            if one in annotated or other in annotated:
                return False
            swap = {slot: slot for slot in models.variables} | {one: other, other: one}
            swapped = Renaming(Algebra(), swap)(knowledge.condition)
            return (
                compile_in_order(
                    swapped, dict(zip(models.variables, models.sizes, strict=True))
                ).key
                == models.key
            )

        classes: list[list[int]] = []
        for slots in self._by_domain.values():
            start = len(classes)
            for slot in slots:
                home = next(
                    (members for members in classes[start:] if alike(members[0], slot)), None
                )
                classes.append([slot]) if home is None else home.append(slot)
        return classes

    def _orders(
        self, classes: Sequence[list[int]], sources: dict[int, int]
    ) -> Iterator[dict[int, int]]:
        """One reordering for each way to share the concepts among the classes."""
        if not classes:
            yield sources
            return
        same = self._by_domain[self.problem.knowledge.slots[classes[0][0]].domain]
        free = [
            slot for slot in dict.fromkeys([*classes[0], *same]) if slot not in sources.values()
        ]
        for chosen in itertools.combinations(free, len(classes[0])):
            yield from self._orders(
                classes[1:], sources | dict(zip(classes[0], chosen, strict=True))
            )

    def _within(
        self, sources: dict[int, int], classes: Sequence[list[int]]
    ) -> Iterator[dict[int, int]]:
        """Every reordering that `sources` stands for."""
        if not classes:
            yield sources
            return
        for order in itertools.permutations([sources[slot] for slot in classes[0]]):
            yield from self._within(
                sources | dict(zip(classes[0], order, strict=True)), classes[1:]
            )

    def _space(self, sources: Mapping[int, int]) -> Factored:
        self.clock.check()
        moved = {slot: source for slot, source in sources.items() if slot != source}
        return Factored(replace(self.problem, sources=moved), self.clock, self._relations)

    def shortcuts(self) -> Iterator[Moves]:
        yield from self._plain.shortcuts()
        for sources in self._orders(self._classes, {}):
            swaps = (
                sources | {c[0]: sources[s], s: sources[c[0]]} for c in self._classes for s in c[1:]
            )
            probes = itertools.chain([sources], swaps if self._space(sources).count().value else ())
            if all(next(self._space(order).shortcuts(), None) is None for order in probes):
                continue
            for space in map(self._space, self._within(sources, self._classes)):
                for moves in space.shortcuts() if space.problem.sources else ():
                    reordered = Reordered(moves)
                    reordered.sources = space.problem.sources
                    yield reordered

    def confusions(self) -> Confusions:
        found: Confusions = {}
        for sources in self._orders(self._classes, {}):
            space = self._space(sources)
            feasible = space.feasible()
            for members in self._classes if all(feasible) else ():
                for slot, other in itertools.product(members, members):
                    self.clock.check()
                    rows = self.problem.supports[0].listed({slot, sources[other]}, MOST_UNITS)
                    assert rows is not None
                    pairs = zip(
                        rows[:, slot].tolist(),
                        space.unknowns.predictors(rows, other).tolist(),
                        strict=True,
                    )
                    for position, variable in set(pairs):
                        found.setdefault((slot, 0, position), set()).update(
                            bits(feasible[variable])
                        )
        return found

    def count(self, pinned: Collection[Unit] = ()) -> Count:
        orders, total = math.prod(math.factorial(len(members)) for members in self._classes), 0
        for sources in self._orders(self._classes, {}):
            count = self._space(sources).count()
            if count.value is None:
                raise LimitError("the count has too many digits")
            total += orders * count.value
            self.at_least = max(self.at_least, total)
        return Count.of(total)

    def breach(self, moves: Moves) -> Breach | None:
        return self._space(moves.sources if isinstance(moves, Reordered) else {}).breach(moves)
