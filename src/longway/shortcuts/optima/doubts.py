"""Why one optimum may prove nothing about the training that will really happen."""

import contextlib
from collections.abc import Collection
from dataclasses import replace

from longway.errors import LimitError
from longway.shortcuts.optima.engines import optima_of
from longway.shortcuts.optima.space import Space
from longway.shortcuts.problem.clock import Clock, OutOfTimeError
from longway.shortcuts.problem.problem import Problem, Unit

STRAYS = "the data has rows that the support lacks, which may show unseen values"
PARTLY_RECORDED = (
    "some labels are recorded on only some rows, and it is not known which combinations those show"
)


def doubts_about(problem: Problem) -> list[str]:
    """Those that take no search, each as a clause. A clean verdict needs there to be none."""
    doubts = [doubt for support in problem.supports for doubt in support.doubts]
    if problem.extractor in ("disentangled", "permuted"):
        crowded = (item for item in problem.knowledge.declared.inputs if len(item.slots) > 1)
        if (item := next(crowded, None)) is not None:
            doubts.append(
                f"the input {item.name} shows several concepts, and nothing keeps each encoder to "
                "its own"
            )
    deterministic = [support.knowledge.forms.deterministic for support in problem.supports]
    if False in deterministic:
        doubts.append("some vectors admit several labels")
    elif None in deterministic:
        doubts.append("the rules are too large to show that each vector admits only one label")
    return list(dict.fromkeys(doubts))


def doubts_at_once(problem: Problem) -> list[str]:
    """All that may apply, found with no search and no more compiling."""
    try:
        with Clock(0).watching():
            doubts = doubts_about(problem)
    except OutOfTimeError:
        return ["the search ended before its premises were checked"]
    if any(support.strays for support in problem.supports):
        doubts.append(STRAYS)
    return doubts if problem.least_labelled is None else [*doubts, PARTLY_RECORDED]


def doubts_after(space: Space, annotated: Collection[Unit] = ()) -> list[str]:
    """All doubts, given that `space` has no shortcut once the units are `annotated`."""
    problem = space.problem
    doubts = doubts_about(problem)
    unseen = (space.seen(e) < problem.joint_size(e) for e in range(len(problem.encoders)))
    if any(support.strays for support in problem.supports) and any(unseen):
        doubts.append(STRAYS)
    if (worst := problem.least_labelled) is not None:
        pins = [tuple(zip(space.input_showing(u).slots, u.joint, strict=True)) for u in annotated]
        with contextlib.suppress(OutOfTimeError, LimitError):
            least = optima_of(replace(worst, pins=[*worst.pins, *pins]), space.clock)
            if next(least.shortcuts(), None) is None:
                return doubts
        doubts.append(PARTLY_RECORDED)
    return doubts
