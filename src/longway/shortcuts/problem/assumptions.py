"""What a result rests on, in plain words."""

import contextlib
from collections.abc import Sequence

from longway.errors import listing
from longway.shortcuts.problem.clock import STOPS, Clock
from longway.shortcuts.problem.problem import Problem

_EXTRACTORS = {
    "disentangled": "one for each concept, none shared.",
    "entangled": "one that sees the whole row.",
    "permuted": "one for each concept, in any order among equal domains.",
}


def assumptions_of(problem: Problem) -> tuple[str, ...]:
    """A sentence on the encoders, one on the support, and one for each further premise."""
    found = [_encoders(problem), _support(problem)]
    if left_out := sum(support.left_out for support in problem.supports):
        found.append(f"Left out: {left_out:,} row(s) that contradict the rules.")
    found += [*problem.priors, *_recording(problem)]
    if problem.annotated:
        found.append("Annotations: every input that shows an annotated value gets it right.")
    if problem.uncounted:
        found.append(
            f"Not counted: {problem.uncounted:,} annotated cell(s), as it is not known what else "
            "their encoder sees in those rows. They may rule out some of the optima."
        )
    if problem.reconstruction:
        found.append("Reconstruction: different rows get different concepts, whatever their style.")
    with contextlib.suppress(*STOPS), Clock(0).watching():  # only if it takes no more compiling
        if any(support.knowledge.forms.deterministic is False for support in problem.supports):
            found.append(
                "Some vectors admit several labels. The maps counted are those that satisfy the "
                "rules, and optima that are not maps may exist too."
            )
    return tuple(found)


def no_proof(doubts: Sequence[str]) -> list[str]:
    """A sentence for each doubt, and one on what to do about them."""
    advice = (
        "To find out what a model has learnt, check its concepts on some inputs: `longway teach` "
        "is for that, and `longway report` shows them."
    )
    return [*(f"{doubt[0].upper()}{doubt[1:]}." for doubt in doubts), advice] if doubts else []


def _recording(problem: Problem) -> list[str]:
    """What the data records less of than the support has, or more."""
    found = []
    slots = ((s.knowledge.slots, sorted(s.unrecorded)) for s in problem.supports)
    if never := list(dict.fromkeys(own[slot].name for own, blank in slots for slot in blank)):
        where = " in some task" if len(problem.supports) > 1 else ""
        found.append(f"Never recorded{where}, so not counted: the label(s) {listing(never, 6)}.")
    if problem.least_labelled is not None:
        found.append(
            "Labels: some are recorded on only some rows. The lower bound gives a combination the "
            "labels of every row that it fits, and the upper bound those that all of them record."
        )
    if strays := sum(support.strays for support in problem.supports):
        found.append(f"Not counted: {strays:,} row(s) of the data that fit no row of the support.")
    return found


def _encoders(problem: Problem) -> str:
    if problem.extractor != "declared":
        return f"Encoders: {_EXTRACTORS[problem.extractor]}"
    knowledge = problem.knowledge
    described = []
    for encoder in knowledge.encoders:
        inputs = listing([item.name for item in encoder.inputs], 4)
        shared = len(encoder.inputs) > 1
        described.append(f"{encoder.name} (shared by {inputs})" if shared else inputs)
    text = f"Encoders: {listing(described, 6)}."
    if "inputs" not in knowledge.tables and len(knowledge.concept_slots) > 1:
        text += (
            " With no [inputs], each concept is taken to have an input of its own. That is "
            "optimistic: an input that shows several concepts allows more shortcuts."
        )
    return text


def _support(problem: Problem) -> str:
    if not problem.assumed:
        rows = sum(len(support.rows) for support in problem.supports if support.rows is not None)
        return f"Support: given, {rows:,} distinct row(s)."
    fits = any(support.observed is not None for support in problem.supports)
    which = "fits a label of the table" if fits else "admits a label"
    if any(support.relaxed and support.knowledge.labels for support in problem.supports):
        which = "fits each label column of the table by itself"
    return (
        f"Support: assumed, every vector that {which}. "
        "That is optimistic: data with fewer combinations may allow shortcuts. Give --support."
    )
