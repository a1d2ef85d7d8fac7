"""Counterexamples from a SAT solver, for rules that compile only in atoms."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from longway.explaining.case import Case, Nearest
from longway.knowledge.diagram import Rows
from longway.shortcuts.problem.clock import Clock
from longway.shortcuts.search.witnesses import search_of


class Solving:
    def __init__(self, case: Case, clock: Clock) -> None:
        self._case, model = case, case.model.tolist()
        open_slots = case.forms.labels.union(case.concepts)
        domains = [
            (1 << size) - 1 if slot in open_slots else 1 << model[slot]
            for slot, size in enumerate(case.forms.sizes)
        ]
        self._search = search_of(case.forms, domains, clock)
        self._kept = self._search.literals(model)
        """By slot, the literal that says that it keeps its position."""
        self._search.clause(-self._kept[slot] for slot in case.labels)

    def _solve(self, free: Collection[int], assumptions: Sequence[int] = ()) -> Rows | None:
        kept = [self._kept[slot] for slot in sorted(set(self._case.concepts).difference(free))]
        self._search.prefer(self._case.model.tolist())
        found = self._search.find([*assumptions, *kept])
        return None if found is None else np.array(found, np.int32)

    def _shrinking(self, free: Collection[int]) -> Iterator[Rows]:
        """Counterexamples with ever fewer changes, until none of those can be left out."""
        if (model := self._solve(free)) is None:
            return
        yield model
        changed = set(self._case.changed(model))
        for slot in sorted(changed):
            if slot in changed and (model := self._solve(changed - {slot})) is not None:
                changed = set(self._case.changed(model))
                yield model

    def find(self, free: Collection[int]) -> Rows | None:
        return next(reversed(list(self._shrinking(free))), None)

    def _counter(self, most: int) -> list[int]:
        """A sequential counter. Its literal number n is true if more than n concepts change."""
        search, before = self._search, list[int]()
        for slot in self._case.concepts:
            now = [search.fresh() for _ in range(min(len(before) + 1, most + 1))]
            for number, literal in enumerate(now):
                search.clause(
                    [self._kept[slot], *([-before[number - 1]] if number else []), literal]
                )
                if number < len(before):
                    search.clause([-before[number], literal])
            before = now
        return before

    def nearest(self) -> Iterator[Nearest]:
        """A linear search for the fewest changes, and then a listing of all with so few."""
        case, search, best = self._case, self._search, None
        for best in self._shrinking(case.concepts):
            yield Nearest(best, "found")
        if best is None:
            return
        more_than = self._counter(distance := len(case.changed(best)))
        while (model := self._solve(case.concepts, [-more_than[distance - 1]])) is not None:
            best, distance = model, len(case.changed(model))
            yield Nearest(best, "found")

        unlisted = search.fresh()  # selects the clauses that block the changes found so far
        assumptions = [unlisted, *(-literal for literal in more_than[distance : distance + 1])]
        model = best
        while model is not None:
            rivals = np.vstack([best, model])
            best = rivals[case.regret(rivals).argmin()]
            yield Nearest(best, "fewest")
            literals = search.literals(model.tolist())
            search.clause([-unlisted, *(-literals[slot] for slot in case.changed(model))])
            model = self._solve(case.concepts, assumptions)
        yield Nearest(best, "likeliest")
