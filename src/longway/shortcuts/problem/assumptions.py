"""What a result rests on, in plain words."""

from longway.errors import listing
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
    if problem.annotated:
        found.append("Annotations: every input that shows an annotated value gets it right.")
    if problem.reconstruction:
        found.append("Reconstruction: different rows get different concepts, whatever their style.")
    if not problem.deterministic:
        found.append(
            "Some vectors admit several labels. The maps counted are those that satisfy the "
            "rules, and optima that are not maps may exist too."
        )
    return tuple(found)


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
    return (
        f"Support: assumed, every vector that {which}. "
        "That is optimistic: data with fewer combinations may allow shortcuts. Give --support."
    )
