"""Large sets of shortcuts, in a few sentences."""

from collections.abc import Iterator, Sequence

from longway import integers
from longway.errors import listing
from longway.knowledge.variables import show
from longway.shortcuts.optima.rowwise import Rowwise
from longway.shortcuts.optima.space import Space
from longway.shortcuts.optima.symmetric import Symmetric
from longway.shortcuts.problem import naming
from longway.shortcuts.problem.clock import Clock
from longway.shortcuts.problem.problem import Problem
from longway.shortcuts.symmetry.renamings import Output, Renamings, renamings_of, untaught_slots

_MOST_SENTENCES = 8
_MOST_CLASSES = 4
_FEW_OPTIMA = 4


def untaught_names(problem: Problem) -> tuple[str, ...]:
    """An array goes by its own name if none of its elements is taught."""
    untaught = set(untaught_slots(problem))
    names = []
    for name, variable in problem.knowledge.concepts.items():
        slots = [slot for slot in variable.slots if slot in untaught]
        whole = len(slots) == len(variable.slots)
        names += [name] if whole else [problem.knowledge.slots[slot].name for slot in slots]
    return tuple(names)


def renamings_in_words(problem: Problem, clock: Clock) -> list[str]:
    """What may happen to the values of each concept. Each sentence names at least one shortcut."""
    names_by_sentence: dict[str, list[str]] = {}
    alone: dict[Output, Renamings] = {}
    for found in renamings_of(problem, clock):
        if len(found.outputs) == 1:
            alone[found.outputs[0]] = found
        elif all(_within(found, alone.get(output)) for output in found.outputs):
            continue
        names = [naming.output_names(problem, e)[o] for e, o in found.outputs]
        name = names[0] if len(names) == 1 else _at_once(problem, found.slots[0], names)
        for sentence in _sentences(problem, found):
            names_by_sentence.setdefault(sentence, []).append(name)
    sentences = [f"{listing(names, 8)}: {text}" for text, names in names_by_sentence.items()]
    if (hidden := len(sentences) - _MOST_SENTENCES) > 0:
        sentences[_MOST_SENTENCES:] = [f"There are {hidden:,} more such findings."]
    return sentences


def _at_once(problem: Problem, slot: int, names: list[str]) -> str:
    kind = problem.knowledge.slots[slot].variable.type
    return f"{kind} (everywhere at once)" if kind else f"({listing(names, 4)}, all at once)"


def _within(joint: Renamings, alone: Renamings | None) -> bool:
    wider = [set(members) for members in alone.swaps] if alone else []
    return all(any(other.issuperset(members) for other in wider) for members in joint.swaps)


def _sentences(problem: Problem, found: Renamings) -> Iterator[str]:
    values = problem.knowledge.slots[found.slots[0]].domain.values

    def occurs(members: Sequence[int]) -> bool:
        seen = (support.positions(slot) for support in problem.supports for slot in found.slots)
        return any(not positions.isdisjoint(members) for positions in seen)

    def spelt(classes: list[tuple[int, ...]]) -> str:
        texts = [f"{{{listing([show(values[p]) for p in members], 8)}}}" for members in classes]
        return listing(texts, _MOST_CLASSES)

    merges = [members for members in found.merges if occurs(members)]
    swaps = [members for members in found.swaps if members not in merges and occurs(members)]
    if merges:
        whole = len(merges[0]) == len(values)
        yield "never taught." if whole else f"nothing tells values apart within {spelt(merges)}."
    if swaps:
        scope = "in any way" if len(swaps[0]) == len(values) else f"within {spelt(swaps)}"
        yield f"the values may be renamed {scope}."


def structure_in_words(space: Space) -> list[str]:
    """What all optima have in common, where an engine knows it."""
    problem = space.problem
    names = listing([encoder.name for encoder in problem.encoders], 4)
    if isinstance(space, Rowwise) and len(problem.knowledge.concept_slots) > 1:
        unless = ", unless it is annotated" if problem.annotated else ""
        return [
            f"{names}: one encoder sees all concepts, so each combination may be read as any other "
            f"that keeps its labels{unless}."
        ]
    if not isinstance(space, Symmetric) or space.optima is None:
        return []
    units, classes = len(space.unknowns.first), len(space.members)
    order = space.optima.group.order
    renamed = f" The classes may be renamed in {integers.brief(order)} ways." if order > 1 else ""
    if space.is_group:
        text = f"every optimum is a one-to-one renaming of the {units:,} joint values"
        return [f"{names}: {text} that keeps the rules."] if order > _FEW_OPTIMA else []
    return [
        f"{names}: the labels tell only {classes:,} classes of the {units:,} joint values apart."
        + renamed
    ]
