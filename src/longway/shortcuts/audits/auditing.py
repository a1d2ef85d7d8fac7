"""The audit: do these rules and this data admit reasoning shortcuts?"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Unpack

from longway.errors import LimitError
from longway.knowledge.task import Task
from longway.knowledge.variables import Encoder, Value
from longway.shortcuts.audits import words
from longway.shortcuts.audits.result import Audit, ValueStatus
from longway.shortcuts.optima.counts import Count
from longway.shortcuts.optima.doubts import PARTLY_RECORDED, doubts_about, doubts_after
from longway.shortcuts.optima.engines import optima_of, with_solver
from longway.shortcuts.optima.factored import Factored
from longway.shortcuts.optima.space import Space
from longway.shortcuts.problem import naming
from longway.shortcuts.problem.assumptions import assumptions_of
from longway.shortcuts.problem.clock import DEFAULT_SECONDS, HALTS, STOPS, Clock, why_stopped
from longway.shortcuts.problem.posing import Options, pose
from longway.shortcuts.problem.problem import Moves, Problem, Unit

_EXAMPLES = 3
_CANDIDATES = 12
_MOST_UNSEEN = 1000


def audit(
    knowledge: Task,
    *,
    count_unseen: bool = False,
    time_limit: float | None = DEFAULT_SECONDS,
    **options: Unpack[Options],
) -> Audit:
    """Count the maps from true to predicted concepts that get every label right.

    At `time_limit` (seconds, or None) or on Ctrl-C, the result holds what is known by then.

    Args:
        count_unseen: multiply in the free choices for values that the support never shows.
        options: `support`, `data`, `extractor`, `annotated`, `annotated_rows`,
            `annotated_concepts`, `reconstruction`, `without` and `contradictions`.
    """
    return audit_options(knowledge, options, Clock(time_limit), count_unseen=count_unseen)


def audit_options(
    task: Task, options: Options, clock: Clock, *, count_unseen: bool = False, details: bool = True
) -> Audit:
    """`audit`, in which reading and compiling the rules count towards the time as well."""
    try:
        with clock.watching():
            problem = pose(task, options)
    except HALTS as stop:
        return Audit.not_begun(options, why_stopped(stop))
    return audit_problem(problem, clock, count_unseen=count_unseen, details=details)


@dataclass
class _Findings:
    """What is known so far. The search fills it in as it goes, so that a stop loses nothing."""

    space: Space | None = None
    shortcut_free: bool | None = None
    doubts: list[str] = field(default_factory=list)
    shortcuts: list[Moves] = field(default_factory=list)
    untaught: tuple[str, ...] | None = None
    summary: list[str] = field(default_factory=list)
    statuses: tuple[ValueStatus, ...] = ()
    fewest: Count | None = None
    most: Count | None = None
    """The counts if as many labels as possible are recorded, and as few. They rarely differ."""


def _investigate(problem: Problem, clock: Clock, found: _Findings, details: bool) -> None:
    """The verdict, then the evidence, then the count, so that an early stop loses the least."""
    try:
        space = found.space = optima_of(problem, clock)
    except LimitError:  # too many units to list, but a renaming may still settle the verdict
        found.untaught = words.untaught_names(problem)
        found.summary = words.renamings_in_words(with_solver(problem, clock), clock)
        found.shortcut_free = False if found.summary else None
        raise
    clock.check()
    shortcuts = space.shortcuts()
    found.shortcuts += itertools.islice(shortcuts, 1)
    if found.shortcuts:
        found.shortcut_free = False
    else:
        found.fewest = None if problem.extractor == "permuted" else Count.of(1)
        found.doubts = doubts_after(space)
        found.shortcut_free = None if found.doubts else True
        found.most = None if PARTLY_RECORDED in found.doubts else found.fewest
    found.untaught = words.untaught_names(problem)
    if found.shortcuts:
        with clock.share(0.2):
            found.summary += words.renamings_in_words(space.problem, clock)
    if details and found.shortcuts:
        with clock.share(0.1):
            found.shortcuts.extend(itertools.islice(shortcuts, _CANDIDATES))
    if details and not problem.learnt:
        with clock.share(0.4):
            found.statuses = tuple(_statuses(space))
    found.fewest = found.fewest or space.count()
    worst = problem.least_labelled
    found.most = found.most or (found.fewest if worst is None else optima_of(worst, clock).count())
    if found.shortcuts:
        with clock.share(0.5):
            found.summary += words.structure_in_words(space)
            found.doubts = doubts_about(problem)


def audit_problem(
    problem: Problem, clock: Clock, *, count_unseen: bool = False, details: bool = True
) -> Audit:
    found = _Findings()
    stopped = None
    try:
        with clock.watching():
            _investigate(problem, clock, found, details)
    except STOPS as stop:
        stopped = why_stopped(stop)
    space = found.space
    unseen, unseen_count, free = _unseen(space) if space else ((), 0, Count.of(1))
    factor = free if count_unseen else Count.of(1)
    count = lower = upper = None
    if found.fewest is not None and found.fewest == found.most and not problem.learnt:
        count = Count.product([found.fewest, factor])
    else:
        known = max(1 + len(found.shortcuts), 2 if found.shortcut_free is False else 1)
        least = found.fewest or Count.of(max(known, space.at_least if space else 1))
        lower = Count.product([least, factor]).value
        if space is not None and problem.learnt:
            upper = Count.product([space.all_maps(), factor]).value
        elif space is not None:
            loosest = space.at_most() if problem.least_labelled is None else space.all_maps()
            upper = Count.product([found.most or loosest, factor]).value
    seen = space.unknowns.first if isinstance(space, Factored) else ()
    return Audit(
        optima=count.value if count else None,
        log10_optima=count.log10 if count else None,
        exact=count is not None,
        lower_bound=lower,
        upper_bound=upper,
        shortcut_free=found.shortcut_free,
        support="assumed" if problem.assumed else "given",
        extractor=problem.extractor,
        encoders=tuple(_describe_encoder(problem, encoder) for encoder in problem.encoders),
        unseen=unseen,
        unseen_count=unseen_count,
        examples=tuple(
            naming.shortcut_named(problem, m, seen) for m in _differing(found.shortcuts)
        ),
        values=found.statuses,
        assumptions=assumptions_of(problem),
        left_out=sum(support.left_out for support in problem.supports),
        left_out_examples=problem.supports[0].left_out_examples,
        stopped=stopped,
        question=problem,
        untaught=found.untaught,
        doubts=tuple(found.doubts),
        summary=tuple(found.summary),
    )


def _describe_encoder(problem: Problem, encoder: Encoder) -> dict[str, Any]:
    slots = problem.knowledge.slots
    inputs = {item.name: [slots[slot].name for slot in item.slots] for item in encoder.inputs}
    return {"name": encoder.name, "inputs": inputs}


def _differing(found: Sequence[Moves]) -> list[Moves]:
    """A few maps that differ the most, by farthest-point sampling."""
    chosen, rest = list(found[:1]), list(found[1:])
    while rest and len(chosen) < _EXAMPLES:
        distances = [min(len(moves.items() ^ other.items()) for other in chosen) for moves in rest]
        chosen.append(rest.pop(distances.index(max(distances))))
    return chosen


def _unseen(space: Space) -> tuple[tuple[Mapping[str, Value], ...], int, Count]:
    """Some of the unseen units, their number, and the number of ways to map them."""
    problem = space.problem
    missing = [problem.joint_size(e) - space.seen(e) for e in range(len(problem.encoders))]
    units = (Unit(e, joint) for e, n in enumerate(missing) if n for joint in space.unseen(e))
    named = tuple(space.unit_named(unit) for unit in itertools.islice(units, _MOST_UNSEEN))
    free = Count.product(Count.power(problem.image_size(e), n) for e, n in enumerate(missing))
    return named, sum(missing), free


def _statuses(space: Space) -> Iterator[ValueStatus]:
    problem = space.problem
    confusions = space.confusions()
    for index, encoder in enumerate(problem.encoders):
        for output, name in enumerate(naming.output_names(problem, index)):
            if encoder.inputs[0].slots[output] in problem.knowledge.given_slots:
                continue
            values = encoder.domains[output].values
            for position, value in enumerate(values):
                if (predicted := confusions.get((index, output, position))) is None:
                    yield ValueStatus(name, value, "unseen")
                else:
                    others = tuple(values[p] for p in sorted(predicted) if p != position)
                    yield ValueStatus(name, value, "confusable" if others else "pinned", others)
