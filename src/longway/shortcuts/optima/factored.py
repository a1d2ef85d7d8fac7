"""The optima where each encoder has its own map, as the solutions of a constraint problem."""

import contextlib
import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from longway.errors import LimitError
from longway.knowledge.compiler import terms
from longway.knowledge.diagram import Diagram
from longway.knowledge.variables import Input
from longway.shortcuts.optima.counts import Count
from longway.shortcuts.optima.space import Confusions, Space
from longway.shortcuts.problem.clock import Clock
from longway.shortcuts.problem.problem import Breach, Joint, Moves, Problem, Unit
from longway.shortcuts.problem.support import Support
from longway.shortcuts.search.branching import Branching
from longway.shortcuts.search.counter import ComponentCounter
from longway.shortcuts.search.frontier import FrontierWalk
from longway.shortcuts.search.obligations import (
    Distinctness,
    Obligation,
    RowTable,
    Target,
    row_tables,
)
from longway.shortcuts.search.relations import Constraint, Relations, bits, mask_of
from longway.shortcuts.search.residuals import Residuals
from longway.shortcuts.search.solver import Search
from longway.shortcuts.search.unknowns import Unknowns
from longway.shortcuts.symmetry import candidates

_DISTINCT_ROWS = 20_000
_EAGER_WORK = 60_000  # rows times edges, above which a table's constraints are generated lazily
_LIGHT_CELLS = 20_000  # above this, a few branches are tried before the component counter
_COUNTED_CELLS = 3_000_000  # above this, the component counter is not used
_FEW_BRANCHES = 100
_WALK_BUDGET = {False: 10_000, True: 200_000}  # by whether the support is assumed
_CHEAP = 64  # the most shortcuts that are taken without search
AnyObligation = RowTable | Distinctness | FrontierWalk | Residuals


class Factored(Space):
    """There are three ways to count, of which the cheapest that applies is used.

    1. Where no encoder is shared, a `FrontierWalk` often compiles all optima to one diagram.
    2. Where the rows can be listed, `ComponentCounter` counts the models of their constraints.
    3. Otherwise `Branching` enumerates the optima with the SAT solver, up to symmetry.

    Args:
        hints: shortcuts that are known already.
    """

    def __init__(
        self,
        problem: Problem,
        clock: Clock,
        relations: Relations | None = None,
        hints: Iterable[Moves] = (),
    ) -> None:
        super().__init__(problem, clock)
        self._hints = list(itertools.islice(hints, _CHEAP))
        self.unknowns = Unknowns(problem)
        self._relations = relations or Relations()
        self._counter = ComponentCounter(self.unknowns.kinds, clock)
        self._feasible = self.unknowns.domains
        self._seen = Counter(unit.encoder for unit in self.unknowns.first)

    def seen(self, encoder: int) -> int:
        return self._seen[encoder]

    def unseen(self, encoder: int) -> Iterator[Joint]:
        seen = self.unknowns.first
        return (joint for joint in self.problem.joints(encoder) if Unit(encoder, joint) not in seen)

    def input_showing(self, unit: Unit) -> Input:
        return self.unknowns.inputs.get(unit) or super().input_showing(unit)

    def at_most(self) -> Count:
        return Count.product(Count.of(mask.bit_count()) for mask in self._feasible)

    # What an optimum must satisfy

    @cached_property
    def _obligations(self) -> list[AnyObligation]:
        return [o for support in self.problem.supports for o in self._obligations_of(support)]

    def _obligations_of(self, support: Support) -> list[AnyObligation]:
        tables = row_tables(support, self.unknowns, self._relations, self.clock)
        if tables is not None and not self.problem.reconstruction:
            return [*tables]
        knowledge = support.knowledge
        rows = support.listed(knowledge.concept_slots + knowledge.given_slots, _DISTINCT_ROWS)
        if tables is not None and rows is not None:
            return [*tables, Distinctness(support, rows, self.unknowns, self._relations)]
        if knowledge.forms.compiles:
            return [FrontierWalk(support, self.unknowns, self._relations, self.clock)]
        residuals = Residuals(support, self.unknowns, self._relations, self.clock)
        if self.problem.reconstruction and rows is not None:
            return [Distinctness(support, rows, self.unknowns, self._relations), residuals]
        return [residuals]

    @cached_property
    def diagram(self) -> Diagram | None:
        """All optima, over the variables, if a short walk finds them."""
        problem, support = self.problem, self.problem.supports[0]
        shared = any(len(encoder.inputs) > 1 for encoder in problem.encoders)
        large = support.rows is not None and support.rows.size > _LIGHT_CELLS
        if shared or large or len(problem.supports) > 1 or len(problem.encoders) == 1:
            return None
        if not problem.knowledge.forms.compiles_quickly:
            return None
        budget = _WALK_BUDGET[support.assumed] + 100 * len(self.unknowns.sizes)
        with contextlib.suppress(LimitError):
            return FrontierWalk(support, self.unknowns, self._relations, self.clock).optima(budget)
        return None

    @cached_property
    def _constraints(self) -> list[Constraint] | None:
        """Every constraint, if they can be listed."""
        listed = [item for item in self._obligations if not isinstance(item, FrontierWalk)]
        if self._cells <= _COUNTED_CELLS:
            with contextlib.suppress(LimitError):
                found = (item.constraints(self.clock) for item in listed)
                return list(dict.fromkeys(itertools.chain(*found)))
        return None

    @cached_property
    def _cells(self) -> float:
        """The size of the row tables, or infinity if some support is not listed."""
        cells = 0
        for item in self._obligations:
            if isinstance(item, RowTable):
                cells += item.cells.size
            elif isinstance(item, Residuals) and item.support.rows is not None:
                cells += _LIGHT_CELLS + item.support.rows.size  # each row is compiled: never light
            elif not isinstance(item, Distinctness):
                return math.inf
        return cells

    def new_search(self) -> Search:
        """A SAT solver whose solutions are the optima. Large obligations join it lazily."""
        eager: list[Constraint] = []
        lazy: list[Obligation] = []
        if self.diagram is not None:
            eager.append((self._relations.intern(self.diagram), self.diagram.variables))
        else:
            for item in self._obligations:
                if isinstance(item, RowTable) and item.encoding_size <= _EAGER_WORK:
                    eager += item.constraints(self.clock)
                else:
                    lazy.append(item)
        search = Search(self.unknowns.sizes, self.unknowns.domains, lazy, self.clock)
        for constraint in dict.fromkeys(eager):
            search.require(constraint)
        return search

    @cached_property
    def _search(self) -> Search:
        return self.new_search()

    @cached_property
    def _changes(self) -> list[int]:
        """Assumptions that ask for a map that changes a row."""
        if not (intended := self.unknowns.intended):
            return []
        return [self._search.any_of(-literal for literal in self._search.literals(intended))]

    # Queries

    def shortcuts(self) -> Iterator[Moves]:
        if not all(self.unknowns.domains):
            return
        known = {tuple(self.unknowns.intended or ())}
        hints = map(self.unknowns.assignment, self._hints)
        certain = itertools.chain(hints, candidates.certain(self.unknowns, self.clock))
        cheap = (found for found in certain if found != self.unknowns.identity)
        for found in itertools.chain(itertools.islice(cheap, _CHEAP), self._searched(known)):
            if tuple(found) not in known:
                known.add(tuple(found))
                self.at_least = max(self.at_least, len(known))
                yield self.unknowns.moves(found)

    def _searched(self, known: Collection[tuple[int, ...]]) -> Iterator[list[int]]:
        """All optima that are not in `known`, and perhaps some that are."""
        search = self._search
        if search.lazy:  # a wrong guess teaches the solver a row
            for guess in candidates.guesses(self.unknowns):
                if tuple(guess) not in known and search.find(search.literals(guess)):
                    yield guess
        blocking = search.fresh()  # selects the clauses that block the shortcuts found so far
        while True:
            search.prefer(self.unknowns.intended or self.unknowns.identity)
            if (found := search.find([*self._changes, blocking])) is None:
                return
            search.clause([-blocking, *(-literal for literal in search.literals(found))])
            yield found

    def changing(self, units: Collection[Unit]) -> int:
        """A selector for `counterexample`, which requires that one of `units` be changed."""
        return self._search.any_of(-literal for literal in self._unchanged(units))

    def _unchanged(self, units: Collection[Unit]) -> list[int]:
        starts = self._search.starts
        return [starts[v] + position for v, position in self.unknowns.fixing(units).items()]

    def counterexample(self, pinned: Collection[Unit], selector: int) -> Moves | None:
        """An optimum that leaves `pinned` unchanged, under a selector from `changing`."""
        self._search.prefer(self.unknowns.identity)
        found = self._search.find([selector, *self._unchanged(pinned)])
        return None if found is None else self.unknowns.moves(found)

    def free_units(self) -> set[Unit]:
        """Units that can change by themselves, because no rule reads them."""
        if self.problem.reconstruction:
            return set()
        unknowns, shown_by = self.unknowns, self.problem.shown_by
        read = set()
        for support in self.problem.supports:
            for slot in terms.levels(support.knowledge.condition).intersection(shown_by):
                encoder, item = shown_by[slot]
                read.add((encoder, item.slots.index(slot)))
        triples = zip(unknowns.units, unknowns.outputs, unknowns.domains, strict=True)
        return {u for u, o, mask in triples if (u.encoder, o) not in read and mask.bit_count() > 1}

    def feasible(self) -> list[int]:
        """For each variable, the positions that it has in some optimum."""
        if self._feasible is self.unknowns.domains:
            self._feasible = self._find_feasible()
        return self._feasible

    def _find_feasible(self) -> list[int]:
        domains = self.unknowns.domains
        if self.diagram is not None:
            return [mask_of(self.diagram.positions(variable)) for variable in range(len(domains))]
        search = self._search
        masks = [0] * len(domains)
        while True:  # ask for an optimum with some value that no earlier one had
            missing = [list(bits(d & ~mask)) for d, mask in zip(domains, masks, strict=True)]
            pairs = zip(missing, self.unknowns.identity, strict=True)
            search.prefer([values[0] if values else true for values, true in pairs])
            wanted = search.any_of(search.starts[v] + p for v, ps in enumerate(missing) for p in ps)
            found = search.find([wanted])
            search.clause([-wanted])
            if found is None:
                return masks
            masks = [mask | 1 << position for mask, position in zip(masks, found, strict=True)]

    def confusions(self) -> Confusions:
        found: Confusions = {}
        units, outputs = self.unknowns.units, self.unknowns.outputs
        for unit, output, mask in zip(units, outputs, self.feasible(), strict=True):
            found.setdefault((unit.encoder, output, unit.joint[output]), set()).update(bits(mask))
        return found

    def count(self, pinned: Collection[Unit] = ()) -> Count:
        domains = list(self._feasible)
        fixed = self.unknowns.fixing(pinned)
        for variable, position in fixed.items():
            domains[variable] &= 1 << position
        if not all(domains):
            return Count.of(0)
        if self.diagram is not None:
            return Count.of(self.diagram.matching(fixed).count)
        if self._cells > _LIGHT_CELLS or self.problem.reconstruction:
            with contextlib.suppress(LimitError):
                return self._branch(domains, _FEW_BRANCHES)
        if self._constraints is None:
            return self._branch(domains, math.inf)
        return Count.of(self._counter.count(self._constraints, domains))

    def _branch(self, domains: list[int], branches: float) -> Count:
        only = self._obligations[0] if len(self._obligations) == 1 else None
        walk = only if isinstance(only, FrontierWalk) else None
        branching = Branching(self.unknowns, self._search, self._targets(), walk, self._relations)
        try:
            return Count.of(branching.count(domains, branches))
        finally:
            self.at_least = max(self.at_least, branching.found)

    def _targets(self) -> list[Target] | None:
        """What a symmetry must leave as it is. None if the rules are too large to say."""
        targets = []
        for item in self._obligations:
            if isinstance(item, Residuals):
                if item.targets is None:
                    return None
                targets += item.targets
            elif not isinstance(item, Distinctness):
                targets.append(item.target)
        return targets

    def breach(self, moves: Moves) -> Breach | None:
        unknowns = self.unknowns
        assignment = unknowns.assignment(moves)
        for obligation in self._obligations:
            for violation in obligation.violations(assignment):
                return violation.breach(obligation.support)
        for unit, position, mask in zip(unknowns.units, assignment, unknowns.domains, strict=True):
            if not mask >> position & 1:
                known = dict(zip(unknowns.inputs[unit].slots, unit.joint, strict=True))
                return Breach("annotation", self.problem.supports[0].containing(known))
        return None
