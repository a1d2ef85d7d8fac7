"""The cheapest shortcuts: swapping or merging values of a concept, whatever the support."""

import contextlib
import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from longway.errors import LimitError
from longway.knowledge.compiler import terms
from longway.knowledge.diagram import Diagram
from longway.shortcuts.problem.clock import Clock
from longway.shortcuts.problem.problem import Problem
from longway.shortcuts.problem.support import Support
from longway.shortcuts.search.relations import Relation, Relations

_MOST_VALUES = 1000
_COMPARISONS = 400  # of two values of one concept. With many values, some swaps are not tried.
Output = tuple[int, int]
"""An encoder, and one of the concepts that it predicts."""


@dataclass(frozen=True)
class Renamings:
    """Changes to all of `outputs` at once that keep every recorded label and every annotation."""

    outputs: tuple[Output, ...]
    slots: Sequence[int]
    """The concepts that those predict."""
    swaps: tuple[tuple[int, ...], ...]
    """Sets of positions that may be permuted."""
    merges: tuple[tuple[int, ...], ...]
    """Sets of positions of which each may be read as any other."""

    def simplest(self) -> Iterator[dict[int, int]]:
        """Those that involve only two positions."""
        for members in self.swaps:
            yield from ({p: q, q: p} for p, q in itertools.combinations(members, 2))
        for members in self.merges:
            yield from ({p: q} for p, q in itertools.permutations(members, 2))


def taught_rules(support: Support) -> list[Diagram] | None:
    """Diagrams that decide between them whether a row keeps its recorded labels."""
    forms = support.knowledge.forms
    if forms.compiles_quickly:
        conjuncts = [forms.whole()]
    elif support.unrecorded and forms.parts is not None:
        conjuncts = forms.parts
    else:
        return None if forms.atoms is None else list(forms.atoms.values())
    givens = support.seen_positions(support.knowledge.given_slots)
    taught = []
    for diagram in conjuncts:
        with contextlib.suppress(LimitError):
            diagram = diagram.project(set(diagram.variables) - support.unrecorded)
        taught.append(diagram.where(givens) if givens else diagram)
    return taught


def slots_read(diagram: Diagram) -> set[int]:
    """The slots whose value can decide whether the diagram accepts a row."""
    levels = zip(diagram.variables, diagram.sizes, diagram.layers, strict=True)
    return {
        slot
        for slot, size, layer in levels
        if any(len(node) < size or len(set(node.values())) > 1 for node in layer)
    }


def untaught_slots(problem: Problem) -> list[int]:
    """The concepts that no recorded label depends on, and no constraint."""
    read: set[int] = set()
    for support in problem.supports:
        if (diagrams := taught_rules(support)) is None:
            read |= terms.levels(support.knowledge.condition)
        for diagram in diagrams or ():
            read |= slots_read(diagram)
    return [slot for slot in problem.knowledge.concept_slots if slot not in read]


def output_groups(problem: Problem) -> Iterator[tuple[Output, ...]]:
    """Each concept that an encoder predicts, and then all those of one type together."""
    kinds: dict[Hashable, list[Output]] = {}
    for index, encoder in enumerate(problem.encoders):
        for output, slot in enumerate(encoder.inputs[0].slots):
            variable = problem.knowledge.slots[slot].variable
            if variable.role == "concept":
                kinds.setdefault(variable.type or variable.domain, []).append((index, output))
                yield ((index, output),)
    yield from (tuple(outputs) for outputs in kinds.values() if len(outputs) > 1)


def renamings_of(problem: Problem, clock: Clock) -> Iterator[Renamings]:
    """Lazily, the renamings of each group of outputs that has any."""
    relations = Relations()
    columns_of: dict[int, list[tuple[int, Relation, int]]] = {}
    numbers = itertools.count()
    for support in problem.supports:
        if (diagrams := taught_rules(support)) is None:
            return
        several = len(diagrams) > 1  # equal ones then share their tests
        for number, diagram in zip(numbers, diagrams, strict=False):
            relation = relations.intern(diagram) if several else Relation(diagram, relations)
            for column, slot in enumerate(diagram.variables):
                columns_of.setdefault(slot, []).append((number, relation, column))
    for outputs in output_groups(problem):
        slots = [item.slots[o] for e, o in outputs for item in problem.encoders[e].inputs]
        size = len(problem.knowledge.slots[slots[0]].domain)
        if size > _MOST_VALUES:
            continue
        held = set().union(*(problem.annotated_values.get(slot, ()) for slot in slots))
        positions = [position for position in range(size) if position not in held]
        uses: dict[tuple[int, Relation], list[int]] = {}
        for number, relation, column in itertools.chain(*(columns_of.get(s, ()) for s in slots)):
            uses.setdefault((number, relation), []).append(column)
        tests = list(dict.fromkeys((r, tuple(columns)) for (_, r), columns in uses.items()))
        alike = _alike(positions, tests)
        swaps = _swappable(alike, tests, clock)
        merges = () if problem.reconstruction else tuple(tuple(c) for c in alike if len(c) > 1)
        if swaps:
            yield Renamings(outputs, slots, swaps, merges)


Tests = Sequence[tuple[Relation, tuple[int, ...]]]
"""Relations, each with the columns that a renaming would change."""


def _alike(positions: list[int], tests: Tests) -> list[list[int]]:
    """`positions`, in classes that no column tells apart, by partition refinement."""
    classes = [positions] if positions else []
    for relation, column in ((relation, c) for relation, columns in tests for c in columns):
        if len(classes) == len(positions):
            break
        numbers = relation.classes(column)
        refined: dict[tuple[int, int], list[int]] = {}
        for index, members in enumerate(classes):
            for position in members:
                refined.setdefault((index, numbers[position]), []).append(position)
        classes = list(refined.values())
    return classes


def _swappable(alike: list[list[int]], tests: Tests, clock: Clock) -> tuple[tuple[int, ...], ...]:
    """Transpositions that share a position generate all permutations, so one test adds a value."""
    classes: list[list[int]] = []
    for members in alike:
        clock.check()
        for known in classes[: max(1, _COMPARISONS // len(alike))]:
            if all(r.symmetric(columns, known[0], members[0]) for r, columns in tests):
                known += members
                break
        else:
            classes.append(list(members))
    return tuple(tuple(sorted(members)) for members in classes if len(members) > 1)
