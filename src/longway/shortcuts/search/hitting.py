"""The cheapest choice that satisfies some clauses, with a proof, by MaxSAT."""

import math
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from typing import Any

from pysat.examples.rc2 import RC2
from pysat.formula import WCNF

from longway.shortcuts.problem.clock import Clock

_CONFLICTS_PER_TURN = 2000


class _Timed:
    """A SAT solver whose searches look at the clock."""

    def __init__(self, solver: Any, clock: Clock) -> None:
        self._solver, self._clock = solver, clock

    def __getattr__(self, name: str) -> Any:
        return getattr(self._solver, name)

    def solve(self, assumptions: Sequence[int] = (), **_: Any) -> bool:
        result = None
        while result is None:
            self._clock.check()
            self._solver.conf_budget(_CONFLICTS_PER_TURN)
            result = self._solver.solve_limited(assumptions, expect_interrupt=True)
        return bool(result)

    solve_limited = solve


def cheapest(
    clauses: Sequence[Collection[int]], costs: Mapping[int, Fraction], clock: Clock
) -> set[int] | None:
    """The cheapest set of items, numbered from 1, under which every clause holds; None if none.

    A clause holds if one of its positive items is chosen, or one of its negative items is not.
    """
    occurrences: dict[int, list[int]] = {}
    for number, clause in enumerate(clauses, 1):
        if not clause:
            return None
        for literal in clause:
            occurrences.setdefault(abs(literal), []).append(number if literal > 0 else -number)
    kept: dict[tuple[int, ...], int] = {}  # of items in the same clauses, the cheapest will do
    for item in sorted(occurrences, key=lambda item: (costs[item], item)):
        kept.setdefault((*occurrences[item], item * (min(occurrences[item]) < 0)), item)
    items, formula = set(kept.values()), WCNF()
    scale = math.lcm(*(costs[item].denominator for item in items))
    for clause in clauses:
        formula.append([literal for literal in clause if abs(literal) in items])
    for item in sorted(items):
        formula.append([-item], weight=int(costs[item] * scale))
    if not items:
        return set()
    with RC2(formula, solver="g3", adapt=True, exhaust=True) as solver:
        solver.oracle = _Timed(solver.oracle, clock)
        model = solver.compute()
    return None if model is None else items.intersection(model)
