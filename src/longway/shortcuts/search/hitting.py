"""Minimum-cost hitting sets, proved by core-guided MaxSAT (RC2)."""

import math
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from typing import Any

from pysat.examples.rc2 import RC2
from pysat.formula import WCNF

from longway.shortcuts.problem.clock import Clock
from longway.shortcuts.search.solver import solve_in_time


class _Timed:
    """A SAT solver whose searches look at the clock."""

    def __init__(self, solver: Any, clock: Clock) -> None:
        self._solver, self._clock = solver, clock

    def __getattr__(self, name: str) -> Any:
        return getattr(self._solver, name)

    def solve(self, assumptions: Sequence[int] = (), **_: Any) -> bool:
        return solve_in_time(self._solver, assumptions, self._clock)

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
    # Of the items that occur in the same clauses, and only positively, the cheapest will do.
    kept: dict[tuple[int, ...], int] = {}
    for item in sorted(occurrences, key=lambda item: (costs[item], item)):
        unique_if_negated = item if min(occurrences[item]) < 0 else 0
        kept.setdefault((*occurrences[item], unique_if_negated), item)
    items = set(kept.values())
    formula = WCNF()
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
