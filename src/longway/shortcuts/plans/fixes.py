"""Two fixes other than annotation: collecting new combinations, and adding rules."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from longway import files
from longway.errors import LongwayError, TaskError
from longway.knowledge import Knowledge, limits
from longway.knowledge.declarations import Source
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.knowledge.formats.toml import read_tables
from longway.knowledge.task import Task, as_knowledge
from longway.shortcuts.optima.engines import optima_of
from longway.shortcuts.optima.factored import Factored
from longway.shortcuts.optima.rowwise import Rowwise
from longway.shortcuts.optima.space import Space
from longway.shortcuts.plans.planning import refuse_permuted
from longway.shortcuts.problem.assumptions import assumptions_of
from longway.shortcuts.problem.clock import DEFAULT_SECONDS, STOPS, Clock, why_stopped
from longway.shortcuts.problem.posing import Options, as_list, opened, pose
from longway.shortcuts.problem.problem import Moves, Problem
from longway.shortcuts.problem.support import Support, distinct
from longway.shortcuts.search import hitting
from longway.shortcuts.search.unknowns import Unknowns
from longway.tables.annotations import covered
from longway.tables.rows import named, spell
from longway.text import Readable, section, wrapped

_CANDIDATE_ROWS = 20_000


@dataclass(frozen=True, repr=False)
class Fix(Readable):
    """The result of `plan_collection` or `plan_rules`."""

    collect: list[dict[str, Any]]
    """Concept combinations to add to the data."""
    rules: list[str]
    """Candidate rules to add to the task."""
    complete: bool
    """Whether that leaves one optimum. If it is false and `optimal` is true, nothing does."""
    optimal: bool
    assumptions: tuple[str, ...]
    stopped: str | None = None

    @property
    def cost(self) -> int:
        return len(self.collect) + len(self.rules)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"cost": self.cost}

    def __str__(self) -> str:
        proof = "proved fewest" if self.optimal else f"not proved fewest: {self.stopped}"
        title = (
            f"Collect {self.cost} new combination(s)"
            if self.collect
            else f"Add {self.cost} rule(s)"
        )
        title = (
            f"{title} ({proof}). That leaves one optimum."
            if self.cost
            else "Nothing needs to be added."
        )
        if not self.complete:
            title = (
                "No such fix removes every shortcut."
                if self.optimal
                else f"No fix was found: {self.stopped}."
            )
        lines = [f"  {line}" for line in (*map(spell, self.collect), *self.rules)]
        return "\n".join([title, *lines, *section("Assumptions", wrapped(self.assumptions))])


def plan_collection(
    knowledge: Task, *, time_limit: float | None = DEFAULT_SECONDS, **options: Unpack[Options]
) -> Fix:
    """The fewest new concept combinations whose labels leave one optimum. It needs `support`."""
    clock, problem = Clock(time_limit), pose(knowledge, options)
    refuse_permuted(problem)
    support = problem.supports[0]
    if support.rows is None:
        raise LongwayError(
            "--collect needs --support: an assumed support has every combination already."
        )
    task, best, stopped = support.knowledge, None, None
    observed = len(task.concept_slots) + len(task.given_slots)
    candidates = Support(task).listed(range(len(task.slots)), _CANDIDATE_ROWS)
    try:
        everything = optima_of(replace(problem, supports=[Support(task)]), clock)
        if not _hopeless(problem, everything):
            best = _greedy_rows(problem, everything)
            if candidates is not None and (best is None or len(best) > 1):
                best = _fewest_rows(problem, candidates, clock)
            elif best is None or len(best) > 1:
                stopped = f"there are more than {_CANDIDATE_ROWS:,} combinations to choose from"
    except STOPS as stop:
        stopped = why_stopped(stop)
    collect = [] if best is None else [named(task, row[:observed]) for row in best.tolist()]
    return Fix(collect, [], best is not None, stopped is None, assumptions_of(problem), stopped)


def _rival_with(problem: Problem, rows: Rows, clock: Clock) -> Moves | None:
    """A shortcut once `rows` are in the support."""
    support = problem.supports[0]
    assert support.rows is not None
    rows = rows.copy()
    if not support.labelled:
        rows[:, support.knowledge.label_slots] = UNKNOWN
    grown = Support.of_rows(support.knowledge, np.concatenate([support.rows, rows]))
    space = optima_of(replace(problem, supports=[grown]), clock)
    return next(space.shortcuts(), None)


def _hopeless(problem: Problem, everything: Space) -> bool:
    """Whether, even with every combination, some optimum changes a row that is there already."""
    units = Unknowns(problem).first
    if isinstance(everything, Factored):
        return everything.rival((), everything.changing(units)) is not None
    assert isinstance(everything, Rowwise)
    return any(group and group.candidates.count > 1 for group in map(everything.group_of, units))


def _greedy_rows(problem: Problem, everything: Space) -> Rows | None:
    """Add a row that breaks each rival in turn. None if some rival survives every row."""
    task, clock = problem.knowledge, everything.clock
    rows = np.zeros((0, len(task.slots)), np.int32)
    while (moves := _rival_with(problem, rows, clock)) is not None:
        if (breach := everything.breach(moves)) is None:
            return None
        added = np.array([breach.row, breach.other or breach.row], np.int32)
        if len(grown := distinct(np.concatenate([rows, added]))) == len(rows):
            return None
        rows = grown
    return rows


def _fewest_rows(problem: Problem, pairs: Rows, clock: Clock) -> Rows | None:
    """Each rival demands a row that breaks it, unless the rows that it changes are left out."""
    support = problem.supports[0]
    assert support.rows is not None
    width = pairs.shape[1] - (0 if support.labelled else len(support.knowledge.label_slots))
    _, first, candidate = np.unique(
        pairs[:, :width], axis=0, return_index=True, return_inverse=True
    )
    costs, clauses = dict.fromkeys(range(1, len(first) + 1), Fraction(1)), []  # type: ignore[var-annotated]
    while (picked := hitting.cheapest(clauses, costs, clock)) is not None:
        clock.check()
        rows = pairs[first[[item - 1 for item in sorted(picked)]]]
        if (moves := _rival_with(problem, rows, clock)) is None:
            return rows
        clause = set((candidate.ravel()[_broken(problem, moves, pairs)] + 1).tolist()) - picked
        if (problem.apply(moves, support.rows) != support.rows).any():
            clauses.append(clause)
        else:
            changed = set(
                (candidate.ravel()[(problem.apply(moves, pairs) != pairs).any(axis=1)] + 1).tolist()
            )
            few = len(changed) * len(clause) <= _CANDIDATE_ROWS
            clauses += [
                clause | {-item} for item in (changed - clause if few else changed & picked)
            ]
    return None


def _broken(problem: Problem, moves: Moves, pairs: Rows) -> NDArray[np.bool_]:
    mapped = problem.apply(moves, pairs)
    broken = ~problem.knowledge.diagram.accepts(lambda slot: mapped[:, slot], len(pairs))
    broken |= (covered(problem.pins, pairs) & (mapped != pairs)).any(axis=1)
    width = mapped.shape[1] - len(problem.knowledge.label_slots)
    for row in () if problem.annotated_rows is None else problem.annotated_rows[:, :width]:
        same = ((pairs[:, :width] == row) | (row == UNKNOWN)).all(axis=1)
        broken |= same & (mapped != pairs)[:, problem.annotated_slots].any(axis=1)
    if problem.reconstruction:
        sources: dict[bytes, set[bytes]] = {}
        for image, row in zip(mapped[:, :width], pairs[:, :width], strict=True):
            sources.setdefault(image.tobytes(), set()).add(row.tobytes())
        broken |= np.array([len(sources[image.tobytes()]) > 1 for image in mapped[:, :width]])
    return broken


def plan_rules(
    knowledge: Task,
    candidates: files.StrPath | Mapping[str, Any],
    *,
    time_limit: float | None = DEFAULT_SECONDS,
    **options: Unpack[Options],
) -> Fix:
    """The fewest of some candidate rules that leave one optimum.

    Args:
        candidates: a TOML file, or its tables: `[rules]`, and any `[labels]` and `[types]` that
            they need. Each row of the data is taken to get the new labels.
    """
    clock, base = Clock(time_limit), as_knowledge(knowledge)
    options = opened(base, options)
    problem, whole = pose(base, options), _with_candidates(base, candidates)
    refuse_permuted(problem)
    names = [name for name in whole.rules if name not in base.rules]
    pose(whole, options)  # a candidate that the support contradicts is an error

    def enough(chosen: Sequence[str]) -> bool:
        clock.check()
        without = [
            *as_list(options.get("without")),
            *(name for name in names if name not in chosen),
        ]
        extended = pose(whole, options | {"without": without})
        extended = replace(extended, supports=[_labelled(extended.supports[0], base)])
        return next(optima_of(extended, clock).shortcuts(), None) is None

    best = stopped = None
    try:
        if enough(names):
            best = names
            for name in names:
                best = (
                    fewer if enough(fewer := [other for other in best if other != name]) else best
                )
        # An extra constraint shrinks an assumed support, so a subset may do what all cannot.
        sizes = range(len(best) if best is not None else len(names) if problem.assumed else 0)
        subsets = (subset for size in sizes for subset in itertools.combinations(names, size))
        best = next((list(subset) for subset in subsets if enough(subset)), best)
    except STOPS as stop:
        stopped = why_stopped(stop)
    return Fix([], best or [], best is not None, stopped is None, assumptions_of(problem), stopped)


def _with_candidates(base: Knowledge, candidates: files.StrPath | Mapping[str, Any]) -> Knowledge:
    source = Source("the candidates")
    if not isinstance(candidates, Mapping):
        source = Source(
            str(candidates), files.read_text(candidates, megabytes=limits.FILE_MEGABYTES)
        )
        candidates = read_tables(source.text, source.name)
    tables = base.tables
    for table, entries in candidates.items():
        for name, entry in entries.items() if isinstance(entries, Mapping) else ():
            known = tables.setdefault(table, {})
            if known.get(name, entry) != entry or (
                name not in known and table not in ("rules", "labels", "types")
            ):
                raise TaskError(
                    f"{source.place(table, name)}: this differs from {base.source}. Candidates may "
                    "only add rules, labels and types."
                )
            known[name] = entry
    if len(tables.get("rules", ())) == len(base.rules):
        raise TaskError(f"{source.name}: there is no new entry under [rules].")
    return Knowledge.from_tables(tables, source)


def _labelled(support: Support, base: Knowledge) -> Support:
    """Where the support has label columns, give its rows the new labels too."""
    task = support.knowledge
    if support.rows is None or not support.labelled:
        return (
            Support(task)
            if support.observed is not None and task.labels.keys() - base.labels
            else support
        )
    new = {slot for slot in task.label_slots if task.slots[slot].variable.name not in base.labels}
    models = task.diagram.with_unknown(support.gaps - new)
    return Support.of_rows(task, models.completions(support.rows, new)[1])
