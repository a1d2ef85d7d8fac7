"""Auditing arrays whose length varies. No encoder sees a cell past the end of its array.

The searches map every cell of a row, and the rules ignore what such a cell is mapped to. It must
only add no value to those that occur, and so it repeats one that its encoder sees elsewhere.
"""

from dataclasses import replace

import numpy as np

from longway.knowledge import Knowledge
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.knowledge.variables import Input
from longway.shortcuts.problem.problem import Joint, Marked, Problem
from longway.shortcuts.problem.support import Support


def padded(knowledge: Knowledge, rows: Rows) -> Rows:
    """`rows`, with position 0 in each cell past the end."""
    return np.where(knowledge.declared.absent(rows), 0, rows).astype(np.int32)


def with_fillers(problem: Problem, knowledge: Knowledge) -> Problem:
    """From a problem about `knowledge.padded` to the same about `knowledge`.

    An entangled encoder maps whole rows, and for it the padded form is the right one.
    """
    if problem.knowledge is knowledge or problem.extractor == "entangled":
        return problem
    (support,) = problem.supports
    varying = {slot for v in knowledge.declared.varying if v.role != "label" for slot in v.slots}
    fillers = dict.fromkeys(varying, 0)
    never: set[int] = set()
    for encoder in problem.encoders:
        if not varying.isdisjoint(item.slots[0] for item in encoder.inputs):
            seen = [_some_joint(support, item) for item in encoder.inputs]
            any_seen = next(filter(None, seen), (0,) * len(encoder.domains))
            for item, joint in zip(encoder.inputs, seen, strict=True):
                fillers |= dict(zip(item.slots, joint or any_seen, strict=True))
                never.update(() if joint else item.slots)
    fillers = {slot: position for slot, position in fillers.items() if slot in varying}
    full = np.array([fillers.get(slot, 0) for slot in range(len(knowledge.slots))], np.int32)

    def filled(rows: Rows) -> Rows:
        return np.where(knowledge.declared.absent(rows) & (rows != UNKNOWN), full, rows)

    def moved(own: Support) -> Support:
        rows = None if own.rows is None else filled(own.rows)
        least = own.least and moved(own.least)
        return replace(own, knowledge=knowledge, rows=rows, least=least, fillers=fillers)

    marked = [
        Marked(filled(rows[~knowledge.declared.absent(rows)[:, slot]]), [slot])
        for rows, slots in problem.marked
        for slot in slots
    ]
    pins = [pin for pin in problem.pins if never.isdisjoint(dict(pin))]
    return replace(problem, supports=[moved(support)], pins=pins, marked=marked)


def _some_joint(support: Support, item: Input) -> Joint | None:
    """What an input shows in some row in which it is there."""
    knowledge, first = support.knowledge, item.slots[0]
    if support.rows is not None:
        rows = support.rows[~knowledge.declared.absent(support.rows)[:, first]]
        return tuple(rows[0, list(item.slots)].tolist()) if len(rows) else None
    if not knowledge.forms.compiles_quickly:
        return (0,) * len(item.slots)
    models, variable = support.diagram, knowledge.slots[first].variable
    if variable.length is not None:
        length = knowledge.declared.length_of(variable)
        values = enumerate(length.domain.values)
        long_enough = {position for position, n in values if int(n) > variable.index_of(first)}
        models = models.where({length.start: long_enough})
    return None if models.empty else tuple(map(models.first().__getitem__, item.slots))
