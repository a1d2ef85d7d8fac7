"""Counting optima by branching with the solver, where the constraints are too many to list."""

from collections.abc import Hashable, Sequence

from longway.errors import LimitError
from longway.shortcuts.problem.clock import deep_recursion
from longway.shortcuts.search.frontier import Frontier, FrontierWalk
from longway.shortcuts.search.obligations import Target
from longway.shortcuts.search.relations import Relations, bits
from longway.shortcuts.search.solver import Search
from longway.shortcuts.search.unknowns import Unknowns


class Branching:
    """Only values that lead to an optimum are tried, and of values that the rules treat alike, one.

    With a `walk`, choices that leave the same frontier are counted once.
    """

    def __init__(
        self,
        unknowns: Unknowns,
        search: Search,
        targets: Sequence[Target],
        walk: FrontierWalk | None,
        relations: Relations,
    ) -> None:
        self._unknowns, self._search, self._walk = unknowns, search, walk
        self._targets = [
            (relations.intern(t.diagram), t.diagram.level_of, t.slots) for t in targets
        ]
        needs = walk.needs if walk else [list(range(len(unknowns.sizes)))]
        self._order = list(dict.fromkeys(variable for step in needs for variable in step))
        self._last_use = {variable: index for index, step in enumerate(needs) for variable in step}
        self._first_use = {
            v: index for index, step in reversed(list(enumerate(needs))) for v in step
        }
        self.found = 0
        """The optima counted so far: a lower bound, should the search be stopped."""

    def count(self, domains: Sequence[int], branches: float) -> int:
        """Raises `LimitError` after so many `branches`."""
        self._domains, self._branches, self.found = list(domains), branches, 0
        self._cache: dict[Hashable, int] = {}
        self._chosen: dict[int, int] = {}
        sizes, starts = self._unknowns.sizes, self._search.starts
        self._assumed = [
            -(start + p)
            for start, size, mask in zip(starts, sizes, domains, strict=True)
            for p in range(size)
            if not mask >> p & 1
        ]
        witness = self._search.find(self._assumed)
        with deep_recursion(2 * len(domains)):
            return (
                self._count(0, witness, self._walk.start if self._walk else None, 0, 1)
                if witness
                else 0
            )

    def _count(
        self, depth: int, witness: list[int], frontier: Frontier | None, step: int, weight: int
    ) -> int:
        if depth == len(self._order):
            self.found += weight
            return 1
        variable, key = self._order[depth], None
        if self._walk is not None and step < self._first_use[variable]:
            for index in range(step, step := self._first_use[variable]):
                assert frontier is not None
                frontier = self._walk.advance(frontier, index, self._chosen)
            live = [value for v, value in self._chosen.items() if self._last_use[v] >= step]
            if (key := (step, frontier, tuple(live))) in self._cache:
                self.found += weight * self._cache[key]
                return self._cache[key]
        mask, start, groups = (
            self._domains[variable],
            self._search.starts[variable],
            self._groups(variable),
        )
        total, tried = 0, set()
        found: list[int] | None = witness
        while found is not None:
            value = found[variable]
            self._chosen[variable], self._domains[variable] = value, 1 << value
            self._assumed.append(start + value)
            total += len(groups[value]) * self._count(
                depth + 1, found, frontier, step, weight * len(groups[value])
            )
            self._assumed.pop()
            tried.update(groups[value])
            if len(tried) == len(groups):
                break
            if (
                found := self._search.find(self._assumed + [-(start + v) for v in tried])
            ) is not None:
                self._branches -= 1
                if self._branches < 0:
                    raise LimitError("too many branches")
        del self._chosen[variable]
        self._domains[variable] = mask
        if key is not None:
            self._cache[key] = total
        return total

    def _groups(self, variable: int) -> dict[int, list[int]]:
        """For each value of `variable`, the values that have the same count."""
        groups: dict[int, list[int]] = {}
        for value in bits(self._domains[variable]):
            leaders = (v for v, group in groups.items() if group[0] == v)
            leader = next((v for v in leaders if self._alike(variable, v, value)), None)
            groups[value] = [] if leader is None else groups[leader]
            groups[value].append(value)
        return groups

    def _alike(self, variable: int, one: int, other: int) -> bool:
        unknowns, problem = self._unknowns, self._unknowns.problem
        kind = unknowns.kinds[variable]
        if problem.sources:
            return False
        inputs = problem.encoders[unknowns.units[variable].encoder].inputs
        slots = [item.slots[unknowns.outputs[variable]] for item in inputs]
        if not problem.reconstruction and all(
            relation.classes(levels[slot])[one] == relation.classes(levels[slot])[other]
            for relation, levels, _ in self._targets
            for slot in slots
            if slot in levels
        ):
            return True
        masks = (m for m, k in zip(self._domains, unknowns.kinds, strict=True) if k == kind)
        return all((mask >> one ^ mask >> other) & 1 == 0 for mask in masks) and all(
            relation.symmetric(
                tuple(levels[s] for s in own if unknowns.slot_kinds[s] == kind), one, other
            )
            for relation, levels, own in self._targets
        )
