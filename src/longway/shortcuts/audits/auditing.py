"""The audit: do these rules and this data admit reasoning shortcuts?"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Unpack

from longway.knowledge.task import Task
from longway.knowledge.variables import Encoder, Value
from longway.shortcuts.audits.result import Audit, ValueStatus
from longway.shortcuts.optima.counts import Count
from longway.shortcuts.optima.engines import optima_of
from longway.shortcuts.optima.space import Space
from longway.shortcuts.problem import naming
from longway.shortcuts.problem.assumptions import assumptions_of
from longway.shortcuts.problem.clock import DEFAULT_SECONDS, STOPS, Clock, why_stopped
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
    clock = Clock(time_limit)
    return audit_problem(pose(knowledge, options), clock, count_unseen=count_unseen)


def audit_problem(
    problem: Problem, clock: Clock, *, count_unseen: bool = False, details: bool = True
) -> Audit:
    """The verdict, then the evidence, then the count, so that an early stop loses the least."""
    space: Space | None = None
    found: list[Moves] = []
    statuses: tuple[ValueStatus, ...] = ()
    count = stopped = None
    decided = False
    try:
        space = optima_of(problem, clock)
        clock.check()
        shortcuts = space.shortcuts()
        found += itertools.islice(shortcuts, 1)
        decided = True
        if not found and problem.extractor != "permuted":
            count = Count.of(1)
        if details:
            with clock.share(0.1):
                found.extend(itertools.islice(shortcuts, _CANDIDATES))
            with clock.share(0.4):
                statuses = tuple(_statuses(space))
        count = count or space.count()
    except STOPS as stop:
        stopped = why_stopped(stop)
    unseen, unseen_count, free = _unseen(space) if space else ((), 0, Count.of(1))
    factor = free if count_unseen else Count.of(1)
    lower = upper = None
    if count is None:
        at_least = max(space.at_least if space else 1, 1 + len(found))
        lower = Count.product([Count.of(at_least), factor]).value
        upper = Count.product([space.at_most(), factor]).value if space else None
    else:
        count = Count.product([count, factor])
    conclusive = bool(found) or (decided and problem.deterministic)
    return Audit(
        optima=count.value if count else None,
        log10_optima=count.log10 if count else None,
        exact=count is not None,
        lower_bound=lower,
        upper_bound=upper,
        shortcut_free=not found if conclusive else None,
        support="assumed" if problem.assumed else "given",
        extractor=problem.extractor,
        encoders=tuple(_describe_encoder(problem, encoder) for encoder in problem.encoders),
        unseen=unseen,
        unseen_count=unseen_count,
        examples=tuple(naming.shortcut_named(problem, moves) for moves in _differing(found)),
        values=statuses,
        assumptions=assumptions_of(problem),
        left_out=sum(support.left_out for support in problem.supports),
        left_out_examples=problem.supports[0].left_out_examples,
        stopped=stopped,
        question=problem,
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
