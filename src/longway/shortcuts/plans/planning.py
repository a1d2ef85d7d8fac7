"""The plan: the cheapest annotations that leave only the intended map."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Self, Unpack

from longway import integers
from longway.errors import LimitError, LongwayError
from longway.knowledge.diagram import UNKNOWN
from longway.knowledge.task import Task, as_knowledge
from longway.knowledge.variables import Value
from longway.shortcuts.optima.doubts import doubts_after, doubts_at_once
from longway.shortcuts.optima.engines import optima_of
from longway.shortcuts.plans import annotating
from longway.shortcuts.plans.suggestions import Readings, Suggestion, suggest_rows
from longway.shortcuts.problem.assumptions import assumptions_of, no_proof
from longway.shortcuts.problem.clock import (
    DEFAULT_SECONDS,
    HALTS,
    OUT_OF_TIME,
    STOPS,
    Clock,
    why_stopped,
)
from longway.shortcuts.problem.posing import Options, opened, pose
from longway.shortcuts.problem.problem import Problem, Unit
from longway.tables.annotations import Annotation, parse_pins
from longway.tables.opening import open_table
from longway.tables.rows import spell
from longway.text import Readable, section, wrapped

_MOST_LINES = 40
_WORST_CASE_LINES = 8
WORST_CASE = (
    "One input shows several concepts, and this plan is for the worst case: an encoder that "
    "misreads each combination of them in its own way. A network carries over what it learns from "
    "one combination to the next, so it may need far fewer."
)


@dataclass(frozen=True, repr=False)
class Plan(Readable):
    """The result of `plan`. Pass `annotate` to `audit` as `annotated` to check it."""

    annotate: list[dict[str, Value]]
    """One input that shows each of these."""
    cost: int | float
    optimal: bool
    """Proved: nothing cheaper does as well or, with a budget, nothing within it does better."""
    complete: bool
    """Whether it leaves one optimum. A budget, or excluded units, may prevent it.

    An empty plan is complete only if there are no `doubts`.
    """
    remaining: int | None
    """The optima that it leaves. None if not counted, or above 10^5 digits."""
    lower_bound: int | float
    """On the cost of a plan with no budget."""
    support: str
    assumptions: tuple[str, ...]
    stopped: str | None = None
    rows: tuple[tuple[Suggestion, ...], ...] = ()
    """With `data`: for each unit, where to look for it."""
    doubts: tuple[str, ...] = ()
    """Why one optimum proves nothing here: the audit would be undecided after this plan."""
    worst_case: bool = False
    """Whether an input shows several concepts, whose every combination is taken to be unrelated."""

    @classmethod
    def not_begun(cls, options: Options, stopped: str) -> Self:
        """The result of a search that was stopped before it knew anything."""
        support = "assumed" if options.get("support") is None else "given"
        return cls([], 0, False, False, None, 0, support, (), stopped)

    def to_json(self) -> dict[str, Any]:
        remaining = None if self.remaining is None else integers.digits(self.remaining)
        rows = [[dict(vars(suggestion)) for suggestion in found] for found in self.rows]
        return vars(self) | {"remaining": remaining, "rows": rows}

    @property
    def _title(self) -> str:
        if not self.annotate and self.complete:
            premise = ", if the assumed support holds" if self.support == "assumed" else ""
            return f"No annotation is needed{premise}."
        if not self.annotate and self.remaining == 1:
            return "Undecided: no shortcut is known to plan against, but that is no proof."
        if not self.annotate and self.remaining is None and self.stopped:
            return f"No plan was found: {self.stopped}."
        left = "an unknown number of" if self.remaining is None else integers.brief(self.remaining)
        effect = "That leaves one optimum" if self.complete else f"That leaves {left} optima"
        if self.complete and self.doubts:
            effect += " of those counted, but may not be enough"
        proof = "proved optimal" if self.optimal else f"not proved optimal: {self.stopped}"
        return (
            f"Annotate {len(self.annotate):,} input(s), at cost {self.cost:g} ({proof}). {effect}."
        )

    def __str__(self) -> str:
        lines = wrapped([self._title])
        most = _WORST_CASE_LINES if self.worst_case else _MOST_LINES
        for index, unit in enumerate(self.annotate[:most]):
            lines.append(f"  one that shows {spell(unit, 24)}")
            if self.rows:
                lines += map(_describe, self.rows[index])
        if len(self.annotate) > most:
            lines.append(f"  ... and {len(self.annotate) - most:,} more, which --json gives")
        lines += section("The worst case", wrapped([WORST_CASE] if self.worst_case else []))
        lines += section("No proof", wrapped(no_proof(self.doubts)))
        return "\n".join(lines + section("Assumptions", wrapped(self.assumptions)))


def _describe(found: Suggestion) -> str:
    file = f" ({found.file})" if found.file else ""
    advice = f"{found.chance:.0%} likely; fill in {', '.join(found.concepts)}"
    return f"    try row {found.row}, {found.input}{file}: {advice}"


def plan(
    knowledge: Task,
    *,
    costs: Mapping[str, float] | None = None,
    cannot_annotate: Annotation | Iterable[Annotation] = (),
    budget: float | None = None,
    readings: Readings | None = None,
    time_limit: float | None = DEFAULT_SECONDS,
    **options: Unpack[Options],
) -> Plan:
    """Find the cheapest set of inputs to annotate that leaves one optimum, and prove it cheapest.

    Args:
        costs: by `NAME` or `NAME=VALUE`, where later entries win. The default cost is 1.
        cannot_annotate: units to do without, named in the same way.
        budget: the most to spend. If that is too little, the plan leaves the fewest optima.
        readings: a trained run's `readings`, to suggest typical rows of `data`.
        options: as for `audit`. With `data`, the plan also says which rows to look at.
    """
    clock = Clock(time_limit)
    try:
        with clock.watching():
            task = as_knowledge(knowledge)
            options = opened(task, options)
            problem = pose(task, options)
    except HALTS as stop:
        return Plan.not_begun(options, why_stopped(stop))
    price = pricing(problem, costs or {}, cannot_annotate)
    result, units = make_plan(problem, clock, price, budget)
    if (data := options.get("data")) is None or not units or not problem.knowledge.forms.compiles:
        return result
    rows = suggest_rows(problem, task, units[:_MOST_LINES], open_table(task, data), readings)
    return replace(result, rows=tuple(rows))


def refuse_permuted(problem: Problem) -> None:
    if problem.extractor == "permuted":
        raise LongwayError(
            "plan does not take --extractor permuted, which counts the intended map more than "
            "once. Use disentangled."
        )


def make_plan(
    problem: Problem, clock: Clock, price: annotating.Price, budget: float | None = None
) -> tuple[Plan, list[Unit]]:
    refuse_permuted(problem)
    allowance = None if budget is None else _amount(budget, "the budget", least=0)
    choice = annotating.Choice(price)
    space = remaining = stopped = doubts = None
    try:
        with clock.watching():
            space = optima_of(problem, clock)
            with clock.share(1 if allowance is None else 0.5):
                annotating.choose_cheapest(space, choice)
            if allowance is not None and not (choice.sufficient and choice.fits(allowance)):
                with clock.share(0.8):
                    annotating.choose_within(space, choice, allowance)
            if not choice.optimal:
                stopped = OUT_OF_TIME
            remaining = 1 if choice.leaves_one else space.count(choice.units).value
            doubts = doubts_after(space, choice.units) if remaining == 1 else []
    except STOPS as stop:
        if isinstance(stop, LimitError) and not choice.sufficient and not choice.optimal:
            raise
        stopped = why_stopped(stop)
        if allowance is not None and not choice.fits(allowance):
            choice.clear()
        remaining = 1 if choice.leaves_one else None
    if doubts is None:
        doubts = doubts_at_once(problem) if remaining == 1 else []
    result = Plan(
        annotate=[space.unit_named(unit) for unit in choice.units] if space else [],
        cost=_plain(choice.cost(choice.units)),
        optimal=choice.optimal,
        complete=remaining == 1 and bool(choice.units or not doubts),
        remaining=remaining,
        lower_bound=_plain(choice.lower_bound),
        support="assumed" if problem.assumed else "given",
        assumptions=assumptions_of(problem),
        stopped=stopped,
        doubts=tuple(doubts),
        worst_case=any(len(unit.joint) > 1 for unit in choice.units),
    )
    return result, choice.units


def _amount(number: float, what: str, least: float = 1e-6) -> Fraction:
    if not math.isfinite(number) or not least <= number <= 1e12:
        raise LongwayError(f"{what} must be a number from {least} to 1e12, not {number}.")
    return Fraction(str(round(float(number), 6)))


def _plain(amount: Fraction) -> int | float:
    return int(amount) if amount.denominator == 1 else float(amount)


def pricing(
    problem: Problem, costs: Mapping[str, float], forbidden: Annotation | Iterable[Annotation] = ()
) -> annotating.Price:
    if isinstance(forbidden, str | Mapping):
        forbidden = [forbidden]
    entries: list[tuple[Annotation, Fraction | None]] = []
    entries += [(name, _amount(cost, f"the cost of {name}")) for name, cost in costs.items()]
    entries += [(name, None) for name in forbidden]
    rules: list[tuple[int, dict[int, int], Fraction | None]] = []
    for name, cost in entries:
        for pin in parse_pins(problem.knowledge, name):
            encoder, item = problem.shown_by.get(pin[0][0], (0, problem.encoders[0].inputs[0]))
            if not set(dict(pin)) <= set(item.slots):
                raise LongwayError(
                    f"{name!r} is not a unit: no one input shows all of these concepts."
                )
            rules.append((encoder, {item.slots.index(s): p for s, p in pin if p != UNKNOWN}, cost))
    return annotating.Price(rules)
