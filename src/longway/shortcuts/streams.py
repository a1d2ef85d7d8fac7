"""The audit of a stream of tasks, and the task in which each annotation is needed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from longway.errors import LongwayError
from longway.knowledge.alignment import rules_by_task
from longway.knowledge.task import Task, as_knowledge
from longway.shortcuts.audits.auditing import Audit, answer
from longway.shortcuts.plans.planning import Plan, make_plan, pricing
from longway.shortcuts.problem.clock import DEFAULT_SECONDS, Clock
from longway.shortcuts.problem.posing import Options, Question, opened, pose
from longway.shortcuts.problem.support import Support
from longway.tables.annotations import Pin, parse_pins
from longway.tables.reader import Table
from longway.tables.rows import read_tasks, rows_by_task, spell
from longway.text import Readable, grid, section, wrapped


@dataclass(frozen=True)
class Stage:
    task: str
    alone: Audit
    so_far: Audit
    """Of this task and all before it: what a learner that forgets nothing is left with."""
    plan: Plan
    """What to annotate in this task, given the plans before it."""


@dataclass(frozen=True, repr=False)
class StreamAudit(Readable):
    stages: tuple[Stage, ...]

    @property
    def annotate(self) -> dict[str, list[dict[str, Any]]]:
        """By task. After each task they leave one optimum, and no fewer do."""
        return {stage.task: stage.plan.annotate for stage in self.stages}

    def to_json(self) -> list[dict[str, Any]]:
        parts = ("alone", "so_far", "plan")
        return [{"task": s.task} | {p: getattr(s, p).to_json() for p in parts} for s in self.stages]

    def __str__(self) -> str:
        rows = [[s.task, s.alone.count, s.so_far.count, s.so_far.unseen_count] for s in self.stages]
        wanted = [
            f"in task {task}: {'; '.join(map(spell, units))}"
            for task, units in self.annotate.items()
            if units
        ]
        lines = [
            grid([["task", "optima alone", "optima so far", "unseen so far"], *rows]),
            *section("Annotate one input that shows", wrapped(wanted or ["nothing"])),
            *section("Assumptions", wrapped(self.stages[-1].so_far.assumptions)),
        ]
        return "\n".join(lines)


def audit_stream(
    knowledge: Task,
    *,
    rules: Mapping[str, Task] | None = None,
    time_limit: float | None = DEFAULT_SECONDS,
    **options: Unpack[Options],
) -> StreamAudit:
    """Audit each task alone and all tasks so far, and plan the annotations task by task.

    Args:
        rules: the task files of the tasks that have their own.
        options: as for `audit`. `support` or `data`, or both, must have a `task` column.
    """
    clock, base = Clock(time_limit), as_knowledge(knowledge)
    options = opened(base, options)
    tables = {key: t for key in ("data", "support") if isinstance(t := options.get(key), Table)}
    if not tables:
        raise LongwayError("the audit of a stream needs --support or --data, with a column 'task'.")
    rows = {key: rows_by_task(t.name, read_tasks(t)) for key, t in tables.items()}
    first = next(iter(tables))
    tasks = rules_by_task(base, rows[first], rules, Path(tables[first].name).parent)
    stages: list[Stage] = []
    questions: list[Question] = []
    planned: list[Pin] = []
    for name, own in tasks.items():
        parts: Any = {
            k: t.rows(rows[k][name]) if name in rows[k] else None for k, t in tables.items()
        }
        questions.append(pose(own, options | parts))
        joined, share = _joined(questions), max(0, clock.left / (len(tasks) - len(stages) + 2))
        alone, so_far = answer(questions[-1], Clock(share)), answer(joined, Clock(share))
        problem = replace(joined.problem, pins=[*joined.problem.pins, *planned])
        plan = make_plan(replace(joined, problem=problem), Clock(share), pricing(problem, {}))[0]
        planned += parse_pins(base, plan.annotate)
        stages.append(Stage(name, alone, so_far, plan))
    return StreamAudit(tuple(stages))


def _joined(questions: Sequence[Question]) -> Question:
    """One question about all tasks. Those with the same rules pool their rows."""
    pools: dict[tuple[str, bool, bool], list[Support]] = {}
    for support in (question.problem.supports[0] for question in questions):
        pools.setdefault(
            (repr(support.knowledge.tables), support.given, support.labelled), []
        ).append(support)
    supports = [_pooled(pool) for pool in pools.values()]
    first = questions[0]
    if supports[1:] and (first.problem.reconstruction or first.extractor == "entangled"):
        raise LongwayError(
            "where the rules change, --stream takes neither entangled nor --reconstruction."
        )
    pins = [pin for question in questions for pin in question.problem.pins]
    return replace(
        first, problem=replace(first.problem, supports=supports, pins=list(dict.fromkeys(pins)))
    )


def _pooled(pool: Sequence[Support]) -> Support:
    knowledge, left_out = pool[0].knowledge, sum(support.left_out for support in pool)
    if pool[0].given:
        return Support.of_rows(
            knowledge, np.concatenate([s.rows for s in pool if s.rows is not None]), left_out
        )
    observed = [support.observed for support in pool if support.observed is not None]
    return (
        Support.of_data(knowledge, np.concatenate(observed))
        if len(observed) == len(pool)
        else Support(knowledge)
    )
