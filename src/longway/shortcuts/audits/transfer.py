"""Whether some shortcut gives a wrong label under another task's rules."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from longway.errors import LongwayError
from longway.knowledge import Knowledge
from longway.knowledge.compiler.compiling import compile_in_order
from longway.knowledge.diagram import UNKNOWN
from longway.shortcuts.audits.map_check import Named
from longway.shortcuts.optima.factored import Factored
from longway.shortcuts.optima.rowwise import Rowwise
from longway.shortcuts.optima.space import Space
from longway.shortcuts.problem import naming
from longway.shortcuts.problem.clock import STOPS
from longway.shortcuts.problem.naming import Shortcut
from longway.shortcuts.problem.problem import Moves, Problem
from longway.tables.rows import named, spell
from longway.text import Readable, section

_CASES = 3
Case = tuple[Moves, dict[int, int]]
"""A map, and a model of the other task that it gets wrong, by that task's slots."""


@dataclass(frozen=True)
class Mistake:
    """A row of the other task, and what a shortcut makes of it."""

    shortcut: Shortcut
    row: Named
    """True concepts, and givens."""
    label: Named
    predicted: Named
    predicted_label: Named | None
    """None if the predicted concepts admit no label."""

    def __str__(self) -> str:
        label = self.predicted_label
        wrong = "breaks the rules" if label is None else f"gives {spell(label)}"
        truth = spell(self.row, 24) + (f", so {spell(self.label)}" if self.label else "")
        return f"truth:   {truth}\nread as: {spell(self.predicted, 24)}, which {wrong}"


@dataclass(frozen=True, repr=False)
class Transfer(Readable):
    """Whether some shortcut gives a wrong label under other rules, on values that are seen."""

    task: str
    harmful: bool | None
    """None if the search was stopped."""
    cases: tuple[Mistake, ...] = ()
    """A few, each for another true label."""

    def to_json(self) -> dict[str, Any]:
        cases = [vars(case) | {"shortcut": case.shortcut.to_json()} for case in self.cases]
        return vars(self) | {"cases": cases}

    def __str__(self) -> str:
        finding = {
            None: "undecided, as the search was stopped",
            False: "no optimum gives a wrong label on the values seen",
            True: "a shortcut gives a wrong label",
        }[self.harmful]
        lines = [f"Transfer to {self.task}: {finding}."]
        for number, case in enumerate(self.cases, 1):
            lines += section(f"Case {number}", [str(case)])
        return "\n".join(lines)


def transfer(space: Space, other: Knowledge) -> Transfer:
    if isinstance(space, Rowwise):
        cases = _rowwise_cases(space, other)
    elif isinstance(space, Factored):
        cases = _factored_cases(space, other)
    else:
        raise LongwayError("--transfer does not take --extractor permuted.")
    mistakes: list[Mistake] = []
    try:
        if next(space.shortcuts(), None) is not None:
            for case in itertools.islice(cases, _CASES):
                mistakes.append(_mistake(space.problem, other, *case))
                # One case settles the verdict, so each further one gets only a second.
                space.clock.restart(min(space.clock.left, 1))
    except STOPS:
        return Transfer(other.source, bool(mistakes) or None, tuple(mistakes))
    return Transfer(other.source, bool(mistakes), tuple(mistakes))


def _mistake(problem: Problem, other: Knowledge, moves: Moves, model: dict[int, int]) -> Mistake:
    concepts = len(other.concept_slots)
    observed = concepts + len(other.given_slots)
    row = [model[slot] for slot in range(len(other.slots))]
    givens = {unit.joint[concepts:] for unit in moves}  # which only an entangled map sees
    images = (naming.predicted(problem, moves, [*row[:concepts], *own]) for own in sorted(givens))
    image = next(i for i in images if other.diagram.fix(dict(enumerate(i + row[concepts:]))).empty)
    labels = other.diagram.fix(dict(enumerate(image + row[concepts:observed])))
    blank = [UNKNOWN] * observed
    wrong = None
    if not labels.empty:
        wrong = named(other, blank + [p for _, p in sorted(labels.first().items())])
    truth, label = named(other, row[:observed]), named(other, blank + row[observed:])
    shortcut = naming.shortcut_named(problem, moves)
    return Mistake(shortcut, truth, label, named(other, image), wrong)


def _rowwise_cases(space: Rowwise, other: Knowledge) -> Iterator[Case]:
    """In each group, a row that fits a label of the other task and a candidate that does not."""
    concept_order = iter(space.order)  # the other task is compiled with its concepts in our order
    order = [next(concept_order) if s < len(space.order) else s for s in other.diagram.variables]
    models = compile_in_order(other.condition, {s: len(other.slots[s].domain) for s in order})
    contexts = models.project(other.given_slots + other.label_slots)
    shown = set()
    for group in (group for group in space.groups() if group.candidates.count > 1):
        for path in contexts:
            space.clock.check()
            context = dict(zip(contexts.variables, path, strict=True))
            if (label := tuple(context[slot] for slot in other.label_slots)) in shown:
                continue
            fitting = models.fix(context)
            rows, wrong = group.rows & fitting, group.candidates - fitting
            if not rows.empty and not wrong.empty:
                shown.add(label)
                row = next(iter(rows))
                image = min(itertools.islice(wrong, 100), key=partial(_hamming, row))
                model = dict(zip(space.order, row, strict=True)) | context
                yield space.move(group, row, image), model


def _hamming(one: Sequence[int], other: Sequence[int]) -> int:
    return sum(a != b for a, b in zip(one, other, strict=True))


def _factored_cases(space: Factored, other: Knowledge) -> Iterator[Case]:
    """One SAT query for an optimum and a model of the other task, whose image is not a model."""
    search = space.new_search()
    unknowns = space.unknowns
    models = other.diagram
    concepts = len(other.concept_slots)
    sizes = [len(slot.domain) for slot in other.slots]
    truth = [search.fresh(size) for size in sizes]
    image = [search.fresh(size) for size in sizes[:concepts]] + truth[concepts:]
    for start, size in zip(truth, sizes, strict=True):
        search.exactly_one(range(start, start + size))
    for index, encoder in enumerate(space.problem.encoders):
        units = [unit for unit in unknowns.first if unit.encoder == index]
        for item in encoder.inputs:
            first = search.fresh(len(units))  # a literal for each unit that this input may show
            search.clause(range(first, first + len(units)))
            for shown, unit in enumerate(units, first):
                outputs = zip(item.slots, unit.joint, unknowns.variables_of(unit), strict=True)
                for slot, position, variable in outputs:
                    if slot < concepts:
                        search.clause([-shown, truth[slot] + position])
                        for p in range(sizes[slot]):
                            search.clause([-shown, -(search.starts[variable] + p), image[slot] + p])
    search.accept(models, [truth[slot] for slot in models.variables])
    search.reject(models, [image[slot] for slot in models.variables])
    search.prefer(unknowns.identity)
    while (found := search.find()) is not None:
        model = dict(enumerate(map(search.value, truth, sizes)))
        yield unknowns.moves(found), model
        search.clause(-(truth[slot] + model[slot]) for slot in other.label_slots)
