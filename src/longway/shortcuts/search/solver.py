"""Finding optima with a SAT solver, by lazy constraint generation.

A row's constraint joins the formula only once a candidate map violates it.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from pysat.solvers import Solver

from longway.knowledge import deadline
from longway.knowledge.diagram import Diagram
from longway.shortcuts.problem.clock import Clock
from longway.shortcuts.search.obligations import Obligation
from longway.shortcuts.search.relations import Constraint, bits

_CONFLICTS_PER_TURN, _PROPAGATIONS_PER_TURN = 2000, 2_000_000
_PAIRWISE = 12  # the most literals for which at-most-one is encoded pair by pair


def solve_in_time(solver: Any, assumptions: Sequence[int], clock: Clock) -> bool:
    """Run a PySAT solver in short turns, and look at the clock between them."""
    result = None
    while result is None:
        clock.check()
        solver.conf_budget(_CONFLICTS_PER_TURN)
        solver.prop_budget(max(_PROPAGATIONS_PER_TURN, 4 * solver.nof_vars()))
        # With expect_interrupt, the solver leaves Ctrl-C to Python.
        result = solver.solve_limited(assumptions, expect_interrupt=True)
    return bool(result)


class Search:
    """A one-hot encoding: the literal for a variable's value is `starts[variable] + value`."""

    def __init__(
        self, sizes: Sequence[int], domains: Sequence[int], lazy: Sequence[Obligation], clock: Clock
    ) -> None:
        self._sizes, self._domains = sizes, domains
        self.lazy, self._clock = lazy, clock
        self._solver = Solver(name="minisat22")
        self._top = 0
        self.starts = [self.fresh(size) for size in sizes]
        self.model: list[int] = []
        for start, size, domain in zip(self.starts, sizes, domains, strict=True):
            deadline.spend(4 * size)
            self.exactly_one(range(start, start + size))
            for position in bits(~domain & ((1 << size) - 1)):
                self.clause([-(start + position)])

    def fresh(self, count: int = 1) -> int:
        """The first of `count` new literals."""
        self._top += count
        return self._top - count + 1

    def clause(self, literals: Iterable[int]) -> None:
        self._solver.add_clause(list(literals))

    def exactly_one(self, literals: Sequence[int]) -> None:
        self.clause(literals)
        while len(literals) > _PAIRWISE:  # commander encoding: one literal stands for four
            head = literals[:4]
            commander = self.fresh()
            self.exactly_one([*head, -commander])
            literals = [commander, *literals[4:]]
        for one, other in itertools.combinations(literals, 2):
            self.clause([-one, -other])

    def require(self, constraint: Constraint) -> None:
        relation, scope = constraint
        deadline.spend(4 * relation.diagram.edges)
        narrowed = relation.narrow(tuple([self._domains[variable] for variable in scope]))
        if narrowed is None:
            self.clause([])
            return
        for variable, supported in zip(scope, narrowed.supported, strict=True):
            if supported != self._domains[variable]:
                start, size = self.starts[variable], self._sizes[variable]
                self.clause(start + p for p in range(size) if supported >> p & 1)
        if narrowed.relation is not None:
            starts = [self.starts[scope[column]] for column in narrowed.columns]
            self.accept(narrowed.relation.diagram, starts)

    def accept(self, diagram: Diagram, starts: Sequence[int]) -> None:
        """The values at `starts` must be in `diagram`. A literal says that a node is reached."""
        nodes = [self.fresh(len(layer)) if len(layer) > 1 else 0 for layer in diagram.layers]
        spans = itertools.pairwise([*nodes, 0])  # 0: a layer's only node needs no literal
        for layer, start, (here, below) in zip(diagram.layers, starts, spans, strict=True):
            for index, node in enumerate(layer):
                unreached = [-(here + index)] if here else []
                self.clause(unreached + [start + position for position in node])
                if below:
                    self.clause(unreached + [below + child for child in set(node.values())])
                    for position, child in node.items():
                        self.clause([*unreached, -(start + position), below + child])

    def reject(self, diagram: Diagram, starts: Sequence[int]) -> None:
        """The values at `starts` must not be in `diagram`."""
        nodes = [*(self.fresh(len(layer)) for layer in diagram.layers), self.fresh()]
        self.clause([nodes[0]])
        self.clause([-nodes[-1]])
        spans = itertools.pairwise(nodes)
        for layer, start, (here, below) in zip(diagram.layers, starts, spans, strict=False):
            for index, node in enumerate(layer):
                for position, child in node.items():
                    self.clause([-(here + index), -(start + position), below + child])

    def reify(self, diagram: Diagram, starts: Sequence[int]) -> int:
        """A literal that is true just when the values at `starts` are in `diagram`."""
        self._clock.check()
        if diagram.empty:
            return -self.all_of([])
        nodes = [*(self.fresh(len(layer)) for layer in diagram.layers), self.fresh()]
        self.clause([nodes[0]])
        levels = zip(diagram.layers, diagram.sizes, starts, itertools.pairwise(nodes), strict=True)
        for layer, size, start, (here, below) in levels:
            for index, node in enumerate(layer):
                for position in range(size):
                    result = below + node[position] if position in node else -nodes[-1]
                    self.clause([-(here + index), -(start + position), result])
        return nodes[-1]

    def all_of(self, literals: Sequence[int]) -> int:
        """A literal that is true just when all of `literals` are."""
        gate = self.fresh()
        self.clause([gate, *(-literal for literal in literals)])
        for literal in literals:
            self.clause([-gate, literal])
        return gate

    def literals(self, assignment: Sequence[int]) -> list[int]:
        return [start + position for start, position in zip(self.starts, assignment, strict=True)]

    def prefer(self, assignment: Sequence[int]) -> None:
        """Set the solver's phases, so that it tries `assignment` first."""
        phases = [-literal for literal in range(1, self.starts[-1] + self._sizes[-1])]
        for literal in self.literals(assignment):
            phases[literal - 1] = literal
        self._solver.set_phases(phases)

    def any_of(self, literals: Iterable[int]) -> int:
        """A selector literal: when it is assumed, one of `literals` must hold."""
        selector = self.fresh()
        self.clause([-selector, *literals])
        return selector

    def value(self, start: int, size: int) -> int:
        """The position that the last solution gives to the literals from `start`."""
        return max(self.model[start - 1 : start - 1 + size]) - start

    def core(self) -> list[int]:
        """After `find` gave None: some of its assumptions that cannot hold together."""
        return list(self._solver.get_core() or ())

    def find(self, assumptions: Sequence[int] = ()) -> list[int] | None:
        """An optimum under `assumptions`, or None if there is none."""
        while solve_in_time(self._solver, list(assumptions), self._clock):
            self.model = self._solver.get_model()
            assignment = list(map(self.value, self.starts, self._sizes))
            broken = [v for obligation in self.lazy for v in obligation.violations(assignment)]
            if not broken:
                return assignment
            for violation in broken:
                self.require(violation.constraint)
        return None
