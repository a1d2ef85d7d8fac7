"""The fewest of some candidate rules to add to the task."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from longway import files
from longway.errors import TaskError
from longway.knowledge import Knowledge, limits
from longway.knowledge.formats.toml import read_tables
from longway.knowledge.source import Source
from longway.knowledge.task import Task, as_knowledge
from longway.shortcuts.optima.doubts import doubts_at_once
from longway.shortcuts.optima.engines import optima_of
from longway.shortcuts.plans.fixes import Fix
from longway.shortcuts.plans.planning import refuse_permuted
from longway.shortcuts.problem.assumptions import assumptions_of
from longway.shortcuts.problem.clock import DEFAULT_SECONDS, HALTS, STOPS, Clock, why_stopped
from longway.shortcuts.problem.posing import Options, as_list, opened, pose
from longway.shortcuts.problem.support import Support, distinct

_EXTENSIBLE = ("rules", "labels", "types", "define", "tables")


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
    clock = Clock(time_limit)
    try:
        with clock.watching():
            return _plan_rules(as_knowledge(knowledge), candidates, options, clock)
    except HALTS as stop:
        return Fix.not_begun(why_stopped(stop))


def _plan_rules(
    base: Knowledge, candidates: files.StrPath | Mapping[str, Any], options: Options, clock: Clock
) -> Fix:
    options = opened(base, options)
    problem = pose(base, options)
    whole = _with_candidates(base, candidates)
    refuse_permuted(problem)
    names = [name for name in whole.rules if name not in base.rules]
    pose(whole, options)  # a candidate that the support contradicts is an error

    doubts: dict[frozenset[str], tuple[str, ...]] = {}

    def enough(chosen: Sequence[str]) -> bool:
        clock.check()
        rejected = [name for name in names if name not in chosen]
        grown = pose(whole, options | {"without": as_list(options.get("without")) + rejected})
        doubts[frozenset(chosen)] = tuple(doubts_at_once(grown))
        grown = replace(grown, supports=[_labelled(grown.supports[0], base)])
        return next(optima_of(grown, clock).shortcuts(), None) is None

    best = stopped = None
    try:
        # An extra constraint shrinks an assumed support, so a subset may do what all cannot.
        sizes = range(len(names) if problem.assumed else 0)
        if enough(names):
            best = names
            for name in names:  # a minimal set by deletion, and then all smaller sets in turn
                if enough(fewer := [other for other in best if other != name]):
                    best = fewer
            sizes = range(len(best))
        subsets = (subset for size in sizes for subset in itertools.combinations(names, size))
        best = next((list(subset) for subset in subsets if enough(subset)), best)
    except STOPS as stop:
        stopped = why_stopped(stop)
    left = () if best is None else doubts[frozenset(best)]
    assumptions = assumptions_of(problem)
    return Fix([], best or [], best is not None, stopped is None, assumptions, stopped, left)


def _with_candidates(base: Knowledge, candidates: files.StrPath | Mapping[str, Any]) -> Knowledge:
    source = Source("the candidates")
    if not isinstance(candidates, Mapping):
        text = files.read_text(candidates, megabytes=limits.FILE_MEGABYTES)
        source = Source(str(candidates), text, Path(candidates).parent)
        candidates = read_tables(text, source.name)
    tables = base.tables
    for table, entries in candidates.items():
        if not isinstance(entries, Mapping):
            continue
        for name, entry in entries.items():
            known = tables.setdefault(table, {})
            allowed = known[name] == entry if name in known else table in _EXTENSIBLE
            if not allowed:
                raise TaskError(
                    f"{source.place(table, name)}: this differs from {base.source}. Candidates may "
                    "only add rules, labels and types, with their definitions and tables."
                )
            known[name] = entry
    if len(tables.get("rules", ())) == len(base.rules):
        raise TaskError(f"{source.name}: there is no new entry under [rules].")
    return Knowledge.from_tables(tables, source)


def _labelled(support: Support, base: Knowledge) -> Support:
    """Where the support has label columns, give its rows the new labels too."""
    task = support.knowledge
    if support.rows is None or not support.labelled:
        outdated = support.observed is not None and task.labels.keys() - base.labels
        return Support(task, fillers=support.fillers) if outdated else support
    new = {slot for slot in task.label_slots if task.slots[slot].variable.name not in base.labels}
    models = task.diagram.with_unknown(support.gaps - new)
    return Support(task, distinct(models.completions(support.rows, new)[1]), labelled=True)
