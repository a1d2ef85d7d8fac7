"""The paper's Table 1 for the user's task: the optima under each mitigation."""

from dataclasses import dataclass
from typing import Any, Unpack

from longway.knowledge.task import Task, as_knowledge
from longway.shortcuts.audits.auditing import audit_options
from longway.shortcuts.audits.result import Audit
from longway.shortcuts.plans.planning import make_plan, pricing
from longway.shortcuts.problem.assumptions import assumptions_of
from longway.shortcuts.problem.clock import (
    DEFAULT_SECONDS,
    HALTS,
    INTERRUPTED,
    OUT_OF_TIME,
    Clock,
    why_stopped,
)
from longway.shortcuts.problem.posing import Options, as_list, opened, pose
from longway.shortcuts.problem.problem import Extractor
from longway.tables.rows import spell
from longway.text import Readable, grid, section, wrapped

_EXTRACTORS: tuple[Extractor, ...] = ("entangled", "disentangled", "declared")
_MOST_RULES = 8


@dataclass(frozen=True, repr=False)
class Comparison(Readable):
    """An audit for each mitigation and extractor."""

    audits: dict[str, dict[str, Audit]]
    notes: tuple[str, ...]

    def to_json(self) -> list[dict[str, Any]]:
        keys = (
            "extractor",
            "optima",
            "log10_optima",
            "exact",
            "lower_bound",
            "shortcut_free",
            "doubts",
        )
        cells = ((name, a.to_json()) for name, row in self.audits.items() for a in row.values())
        return [{"mitigation": name} | {key: cell[key] for key in keys} for name, cell in cells]

    def __str__(self) -> str:
        rows: list[list[str]] = [["optima", *_EXTRACTORS]]
        for name, row in self.audits.items():
            rows.append([name, *(audit.marked_count for audit in row.values())])
        return "\n".join([grid(rows), *section("Notes", wrapped(self.notes))])


def compare(
    knowledge: Task, *, time_limit: float | None = DEFAULT_SECONDS, **options: Unpack[Options]
) -> Comparison:
    """Count the optima with concept supervision (C), reconstruction (R), and each rule left out.

    C uses the caller's annotations, or else a plan. The columns show disentanglement, and the rows
    without a rule what multi-task learning gains from it.
    """
    clock = Clock(time_limit)
    supervision = "the given annotations"
    stopped = None
    notes: tuple[str, ...] = ()
    rules: list[str] = []
    annotated = options | {"extractor": "declared", "reconstruction": False}
    try:
        with clock.watching():
            knowledge = as_knowledge(knowledge)
            annotated = opened(knowledge, annotated)
            problem = pose(knowledge, annotated)
        rules, notes = list(problem.knowledge.rules), assumptions_of(problem)[:2]
        if knowledge.priors:
            rules = [
                rule for rule in knowledge.rules if rule not in as_list(options.get("without"))
            ]
            notes += problem.priors
        if not options.get("annotated") and options.get("annotated_rows") is None:
            plan = make_plan(problem, Clock(max(0, clock.left / 4)), pricing(problem, {}))[0]
            annotated |= {"annotated": plan.annotate}
            spelt = "; ".join(map(spell, plan.annotate[:8])) or "nothing"
            supervision = f"the plan for the declared encoders ({spelt})"
            stopped = INTERRUPTED if plan.stopped == INTERRUPTED else None
    except HALTS as stop:
        stopped = why_stopped(stop)
    plain = annotated | {"annotated": None, "annotated_rows": None, "annotated_concepts": None}
    rows: dict[str, Any] = {"none": plain, "C": annotated}
    rows |= {"R": plain | {"reconstruction": True}, "C + R": annotated | {"reconstruction": True}}
    if 1 < len(rules) <= _MOST_RULES:
        for rule in rules:
            rows[f"without {rule}"] = plain | {"without": [*as_list(options.get("without")), rule]}
    audits: dict[str, dict[str, Audit]] = {name: {} for name in rows}
    cells = [(name, extractor) for name in rows for extractor in _EXTRACTORS]
    for done, (name, extractor) in enumerate(cells):
        variant = rows[name] | {"extractor": extractor}
        if stopped := stopped or (OUT_OF_TIME if clock.left <= 0 else None):
            audits[name][extractor] = Audit.not_begun(variant, stopped)
            continue
        share = Clock(max(0, clock.left / min(3, len(cells) - done)))
        audit = audits[name][extractor] = audit_options(knowledge, variant, share, details=False)
        stopped = INTERRUPTED if audit.stopped == INTERRUPTED else None
    key = f"C is concept supervision with {supervision}. R is reconstruction."
    results = [audit for row in audits.values() for audit in row.values()]
    undecided = (audit for audit in results if audit.shortcut_free is None)
    doubts = (doubt for audit in undecided for doubt in audit.doubts)
    marks = (f"? is no proof, as {doubt}." for doubt in dict.fromkeys(doubts))
    stops = dict.fromkeys(audit.stopped for audit in results if audit.stopped and not audit.exact)
    bounds = (f"Some counts are bounds: {why}." for why in stops)
    return Comparison(audits, (key, *marks, *bounds, *notes))
