"""Which class searches the optima of a problem."""

import contextlib

from longway.shortcuts.optima.factored import Factored
from longway.shortcuts.optima.permuted import Permuted
from longway.shortcuts.optima.rowwise import OverlapError, Rowwise
from longway.shortcuts.optima.space import Space
from longway.shortcuts.problem.clock import Clock
from longway.shortcuts.problem.problem import Problem


def optima_of(problem: Problem, clock: Clock) -> Space:
    """Closed forms where one encoder sees the whole row, and otherwise a constraint search."""
    if problem.extractor == "permuted":
        return Permuted(problem, clock)
    if len(problem.supports) == len(problem.encoders) == len(problem.encoders[0].inputs) == 1:
        with contextlib.suppress(OverlapError):
            return Rowwise(problem, clock)
    return Factored(problem, clock)
