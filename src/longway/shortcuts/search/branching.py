"""Counting optima by branching with the solver, where the constraints are too many to list."""

from collections.abc import Hashable, Sequence

from longway.errors import LimitError
from longway.shortcuts.problem.clock import deep_recursion
from longway.shortcuts.search.frontier import Frontier, FrontierWalk
from longway.shortcuts.search.obligations import Target
from longway.shortcuts.search.relations import Relations, bits, has_both_or_neither
from longway.shortcuts.search.solver import Search
from longway.shortcuts.search.unknowns import Unknowns


class Branching:
    """Depth-first counting with a SAT oracle, which tries only values that lead to an optimum.

    Of values that are symmetric in all `targets`, one is tried. With a `walk`, counts are cached by
    the frontier reached.
    """

    def __init__(
        self,
        unknowns: Unknowns,
        search: Search,
        targets: Sequence[Target] | None,
        walk: FrontierWalk | None,
        relations: Relations,
    ) -> None:
        self._unknowns, self._search, self._walk = unknowns, search, walk
        self._targets = [(relations.intern(t.diagram), t) for t in targets or ()]
        self._knows_symmetries = targets is not None and not unknowns.problem.sources
        reads = walk.reads if walk else [list(range(len(unknowns.sizes)))]
        uses = [(variable, block) for block, read in enumerate(reads) for variable in read]
        self._first_block = dict(reversed(uses))
        self._last_block = dict(uses)
        self._order = list(self._last_block)  # by first use
        self.found = 0
        """The optima counted so far: a lower bound, should the search be stopped."""

    def count(self, domains: Sequence[int], branches: float) -> int:
        """Raises `LimitError` after so many `branches`."""
        self._domains = list(domains)
        self._branches_left = branches
        self.found = 0
        self._cache: dict[Hashable, int] = {}
        self._chosen: dict[int, int] = {}
        sizes, starts = self._unknowns.sizes, self._search.starts
        self._assumed = [
            -(start + p)
            for start, size, mask in zip(starts, sizes, domains, strict=True)
            for p in range(size)
            if not mask >> p & 1
        ]
        if not (witness := self._search.find(self._assumed)):
            return 0
        frontier = self._walk.start if self._walk else None
        with deep_recursion(2 * len(domains)):
            return self._count(0, witness, frontier, block=0, weight=1)

    def _count(
        self, depth: int, witness: list[int], frontier: Frontier | None, block: int, weight: int
    ) -> int:
        """The optima that extend the first `depth` choices, of which `witness` is one.

        `frontier` is the walk's before `block`. By symmetry, this branch stands for `weight`.
        """
        if depth == len(self._order):
            self.found += weight
            return 1
        variable = self._order[depth]
        key = None
        if self._walk is not None and block < self._first_block[variable]:
            while block < self._first_block[variable]:
                assert frontier is not None
                frontier = self._walk.advance(frontier, block, self._chosen)
                block += 1
            read_later = [p for v, p in self._chosen.items() if self._last_block[v] >= block]
            key = block, frontier, tuple(read_later)
            if key in self._cache:
                self.found += weight * self._cache[key]
                return self._cache[key]
        domain = self._domains[variable]
        start = self._search.starts[variable]
        orbits = self._orbits(variable)
        total = 0
        tried = set()
        optimum: list[int] | None = witness
        while optimum is not None:
            value = optimum[variable]
            copies = len(orbits[value])
            self._chosen[variable] = value
            self._domains[variable] = 1 << value
            self._assumed.append(start + value)
            total += copies * self._count(depth + 1, optimum, frontier, block, weight * copies)
            self._assumed.pop()
            tried.update(orbits[value])
            if len(tried) == len(orbits):
                break
            optimum = self._search.find(self._assumed + [-(start + v) for v in tried])
            if optimum is not None:
                self._branches_left -= 1
                if self._branches_left < 0:
                    raise LimitError("too many branches")
        del self._chosen[variable]
        self._domains[variable] = domain
        if key is not None:
            self._cache[key] = total
        return total

    def _orbits(self, variable: int) -> dict[int, list[int]]:
        """For each value of `variable`, the values that are symmetric to it, itself included."""
        orbits: dict[int, list[int]] = {}
        for value in bits(self._domains[variable]):
            leaders = (v for v, orbit in orbits.items() if orbit[0] == v)
            leader = next((v for v in leaders if self._symmetric(variable, v, value)), None)
            orbits[value] = [] if leader is None else orbits[leader]
            orbits[value].append(value)
        return orbits

    def _symmetric(self, variable: int, one: int, other: int) -> bool:
        """Whether two values are interchangeable here, or can be swapped throughout their kind."""
        unknowns, problem = self._unknowns, self._unknowns.problem
        kind = unknowns.kinds[variable]
        if not self._knows_symmetries:
            return False
        inputs = problem.encoders[unknowns.units[variable].encoder].inputs
        slots = [item.slots[unknowns.outputs[variable]] for item in inputs]
        classes = (
            relation.classes(target.diagram.level_of[slot])
            for relation, target in self._targets
            for slot in slots
            if slot in target.diagram.level_of
        )
        if not problem.reconstruction and all(c[one] == c[other] for c in classes):
            return True
        masks = (m for m, k in zip(self._domains, unknowns.kinds, strict=True) if k == kind)
        if not all(has_both_or_neither(mask, one, other) for mask in masks):
            return False
        for relation, target in self._targets:
            level_of = target.diagram.level_of
            columns = tuple(level_of[s] for s in target.slots if unknowns.slot_kinds[s] == kind)
            if not relation.symmetric(columns, one, other):
                return False
        return True
