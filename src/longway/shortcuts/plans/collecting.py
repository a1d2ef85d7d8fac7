"""The fewest new concept combinations to collect."""

from dataclasses import replace
from fractions import Fraction
from typing import Unpack

import numpy as np
from numpy.typing import NDArray

from longway.errors import LongwayError
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.knowledge.task import Task
from longway.shortcuts.optima.doubts import doubts_at_once
from longway.shortcuts.optima.engines import optima_of
from longway.shortcuts.optima.factored import Factored
from longway.shortcuts.optima.rowwise import Rowwise
from longway.shortcuts.optima.space import Space
from longway.shortcuts.plans.fixes import Fix
from longway.shortcuts.plans.planning import refuse_permuted
from longway.shortcuts.problem.assumptions import assumptions_of
from longway.shortcuts.problem.clock import DEFAULT_SECONDS, HALTS, STOPS, Clock, why_stopped
from longway.shortcuts.problem.posing import Options, pose
from longway.shortcuts.problem.problem import Moves, Problem
from longway.shortcuts.problem.support import Support, distinct
from longway.shortcuts.search import hitting
from longway.shortcuts.search.unknowns import Unknowns
from longway.tables.annotations import covered
from longway.tables.rows import named

_CANDIDATE_ROWS = 20_000


def plan_collection(
    knowledge: Task, *, time_limit: float | None = DEFAULT_SECONDS, **options: Unpack[Options]
) -> Fix:
    """The fewest new concept combinations whose labels leave one optimum. It needs `support`."""
    clock = Clock(time_limit)
    try:
        with clock.watching():
            return _plan_collection(pose(knowledge, options), clock)
    except HALTS as stop:
        return Fix.not_begun(why_stopped(stop))


def _plan_collection(problem: Problem, clock: Clock) -> Fix:
    refuse_permuted(problem)
    support = problem.supports[0]
    if support.rows is None:
        raise LongwayError(
            "--collect needs --support: an assumed support has every combination already."
        )
    task = support.knowledge
    best = stopped = None
    observed = len(task.concept_slots) + len(task.given_slots)
    assumed = Support(task, fillers=support.fillers)
    candidates = assumed.listed(range(len(task.slots)), _CANDIDATE_ROWS)
    try:
        everything = optima_of(replace(problem, supports=[assumed]), clock)
        if not _unfixable(problem, everything):
            best = _greedy_rows(problem, everything)
            if best is None or len(best) > 1:  # one row or none is minimal already
                if candidates is None:
                    stopped = f"there are more than {_CANDIDATE_ROWS:,} combinations to choose from"
                else:
                    best = _fewest_rows(problem, candidates, clock)
    except STOPS as stop:
        stopped = why_stopped(stop)
    collect = [] if best is None else [named(task, row[:observed]) for row in best.tolist()]
    assumptions = assumptions_of(problem)
    if support.gaps:
        assumptions += ("The new rows record every label.",)
    doubts = tuple(doubts_at_once(problem))
    return Fix(collect, [], best is not None, stopped is None, assumptions, stopped, doubts)


def _counterexample(problem: Problem, rows: Rows, clock: Clock) -> Moves | None:
    """A shortcut that remains once `rows` are added to the support, if there is one."""
    support = problem.supports[0]
    assert support.rows is not None
    rows = rows.copy()
    if not support.labelled:
        rows[:, support.knowledge.label_slots] = UNKNOWN
    grown = replace(support, rows=distinct(np.concatenate([support.rows, rows])))
    space = optima_of(replace(problem, supports=[grown]), clock)
    return next(space.shortcuts(), None)


def _unfixable(problem: Problem, everything: Space) -> bool:
    """Whether, even with every combination, some optimum changes a row that is there already."""
    units = Unknowns(problem).first
    if isinstance(everything, Factored):
        return everything.counterexample((), everything.changing(units)) is not None
    assert isinstance(everything, Rowwise)
    return any(group and group.candidates.count > 1 for group in map(everything.group_of, units))


def _greedy_rows(problem: Problem, everything: Space) -> Rows | None:
    """Add a row that refutes each counterexample in turn. None if no row refutes one."""
    rows = np.zeros((0, len(problem.knowledge.slots)), np.int32)
    while (moves := _counterexample(problem, rows, everything.clock)) is not None:
        if (breach := everything.breach(moves)) is None:
            return None
        added = np.array([breach.row, breach.other or breach.row], np.int32)
        if len(grown := distinct(np.concatenate([rows, added]))) == len(rows):
            return None
        rows = grown
    return rows


def _fewest_rows(problem: Problem, pairs: Rows, clock: Clock) -> Rows | None:
    """The fewest of `pairs` that leave no shortcut, as an implicit hitting set.

    Each counterexample adds a clause: collect some row that refutes it. A map that changes no
    existing row is a shortcut only if a row that it changes is collected, so it adds implications.
    """
    support = problem.supports[0]
    assert support.rows is not None
    width = pairs.shape[1] - (0 if support.labelled else len(support.knowledge.label_slots))
    _, first, inverse = np.unique(pairs[:, :width], axis=0, return_index=True, return_inverse=True)
    item_of = inverse.ravel() + 1  # for each pair, its combination's number in the clauses
    costs = dict.fromkeys(range(1, len(first) + 1), Fraction(1))
    clauses: list[set[int]] = []
    while (picked := hitting.cheapest(clauses, costs, clock)) is not None:
        clock.check()
        rows = pairs[first[[item - 1 for item in sorted(picked)]]]
        if (moves := _counterexample(problem, rows, clock)) is None:
            return rows
        mapped = problem.apply(moves, pairs)
        refuting = set(item_of[_violated(problem, pairs, mapped)].tolist()) - picked
        if (problem.apply(moves, support.rows) != support.rows).any():
            clauses.append(refuting)
        else:
            changed = set(item_of[(mapped != pairs).any(axis=1)].tolist())
            few = len(changed) * len(refuting) <= _CANDIDATE_ROWS
            premises = changed - refuting if few else changed & picked
            clauses += [refuting | {-item} for item in premises]
    return None


def _violated(problem: Problem, pairs: Rows, mapped: Rows) -> NDArray[np.bool_]:
    """Which of `pairs` a map gets wrong, against the rules, annotations or reconstruction."""
    broken = ~problem.knowledge.diagram.accepts(lambda slot: mapped[:, slot], len(pairs))
    broken |= (covered(problem.pins, pairs) & (mapped != pairs)).any(axis=1)
    width = mapped.shape[1] - len(problem.knowledge.label_slots)
    for rows, annotated in problem.marked:
        for row in rows[:, :width]:
            same = ((pairs[:, :width] == row) | (row == UNKNOWN)).all(axis=1)
            broken |= same & (mapped != pairs)[:, annotated].any(axis=1)
    if problem.reconstruction:
        preimages: dict[bytes, set[bytes]] = {}
        for image, row in zip(mapped[:, :width], pairs[:, :width], strict=True):
            preimages.setdefault(image.tobytes(), set()).add(row.tobytes())
        broken |= np.array([len(preimages[image.tobytes()]) > 1 for image in mapped[:, :width]])
    return broken
