"""Which class searches the optima of a problem."""

from dataclasses import replace

from longway.shortcuts.optima.permuted import Permuted
from longway.shortcuts.optima.rowwise import OverlapError, Rowwise
from longway.shortcuts.optima.space import Space
from longway.shortcuts.optima.symmetric import Symmetric
from longway.shortcuts.problem.clock import Clock
from longway.shortcuts.problem.problem import Problem
from longway.shortcuts.search.witnesses import SolvedSupport


def optima_of(problem: Problem, clock: Clock) -> Space:
    """Closed forms where one encoder sees the whole row, and otherwise a constraint search."""
    whole_rows = (
        len(problem.supports) == len(problem.encoders) == len(problem.encoders[0].inputs) == 1
    )
    if whole_rows and problem.extractor != "permuted" and problem.knowledge.forms.compiles:
        try:
            return Rowwise(problem, clock)
        except OverlapError:
            swaps = Rowwise(replace(problem, reconstruction=False), clock).swaps()
            return Symmetric(problem, clock, hints=swaps)
    engine = Permuted if problem.extractor == "permuted" else Symmetric
    return engine(with_solver(problem, clock), clock)


def with_solver(problem: Problem, clock: Clock) -> Problem:
    """`problem`, in which the solver finds the rows of assumed supports that do not compile."""
    supports = [SolvedSupport.where_needed(support, clock) for support in problem.supports]
    return problem if supports == list(problem.supports) else replace(problem, supports=supports)
