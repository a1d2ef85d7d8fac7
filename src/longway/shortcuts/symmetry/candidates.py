"""Maps to try before any search, as assignments."""

import itertools
from collections.abc import Iterator

from longway.shortcuts.problem.clock import Clock
from longway.shortcuts.search.unknowns import Unknowns
from longway.shortcuts.symmetry.renamings import output_groups, renamings_of

_PER_CONCEPT = 1000
_MOST_GUESSES = 300
_GUESSED_VARIABLES = 200_000  # guesses, times variables


def certain(unknowns: Unknowns, clock: Clock) -> Iterator[list[int]]:
    """Optima that the rules allow whatever the support. Some may change nothing that is seen."""
    if unknowns.problem.sources:
        return
    found = []
    for renamings in renamings_of(unknowns.problem, clock):  # one each first, so that examples vary
        clock.check()
        found.append((renamings.outputs, renamings.simplest()))
        yield unknowns.renaming(renamings.outputs, next(found[-1][1]))
    for outputs, renames in found:
        for rename in itertools.islice(renames, _PER_CONCEPT):
            clock.check()
            yield unknowns.renaming(outputs, rename)
    yield from _constant(unknowns)


def _constant(unknowns: Unknowns) -> Iterator[list[int]]:
    """With no label to keep and no encoder shared, every row may be read as the same one."""
    problem = unknowns.problem
    knowledge, support = problem.knowledge, problem.supports[0]
    context = {*knowledge.given_slots, *knowledge.label_slots} - support.unrecorded
    shared = any(len(encoder.inputs) > 1 for encoder in problem.encoders)
    if context or shared or problem.reconstruction or problem.annotated or problem.supports[1:]:
        return
    row = support.containing({})
    outputs = zip(unknowns.units, unknowns.outputs, strict=True)
    yield [row[unknowns.inputs[unit].slots[output]] for unit, output in outputs]


def guesses(unknowns: Unknowns) -> Iterator[list[int]]:
    """Maps that merge or swap two values. The support may allow what the rules alone do not."""
    most = min(_MOST_GUESSES, _GUESSED_VARIABLES // len(unknowns.sizes))
    return itertools.islice(_merges_and_swaps(unknowns), 0 if unknowns.problem.sources else most)


def _merges_and_swaps(unknowns: Unknowns) -> Iterator[list[int]]:
    for outputs in output_groups(unknowns.problem):
        encoder, output = outputs[0]
        positions = range(len(unknowns.problem.encoders[encoder].domains[output]))
        for one, other in itertools.combinations(positions, 2):
            for rename in ({other: one}, {one: other}, {one: other, other: one}):
                yield unknowns.renaming(outputs, rename)
