"""Which rows of a data table to look at, to find an input that shows a planned value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
from numpy.typing import NDArray

from longway.knowledge import Knowledge
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.shortcuts.problem.problem import Problem, Unit
from longway.shortcuts.problem.support import Support
from longway.shortcuts.problem.unshown import shown_rows
from longway.tables.rows import read_observations, read_splits
from longway.tables.table import Table, as_text, tidy

_PER_UNIT = 5
_EDGES_IN_ALL = 3_000_000

Readings = Callable[[Table], tuple[Rows, NDArray[np.float32]]]
"""A trained model's position and confidence for each row and slot of a table."""


@dataclass(frozen=True)
class Suggestion:
    row: int
    """As a spreadsheet numbers it."""
    input: str
    file: str | None
    concepts: tuple[str, ...]
    """The columns to fill in, if the input does show the value."""
    chance: float
    """That it does, if all vectors that fit the row's labels are equally common."""


def suggest_rows(
    problem: Problem,
    task: Knowledge,
    units: Sequence[Unit],
    table: Table,
    readings: Readings | None,
) -> list[tuple[Suggestion, ...]]:
    """For each unit, the training inputs whose labels make them most likely to show it.

    `readings` only break ties, in favour of typical inputs of several kinds. They may be a
    shortcut's, so they never put an input ahead of one that the labels make more likely.
    """
    knowledge, support = problem.knowledge, problem.supports[0]
    rows = read_observations(task if task.priors else knowledge, table)
    rows = shown_rows(task, rows) if task.priors else rows
    models = knowledge.diagram
    vectors = models if support.rows is None else Support(knowledge, support.rows).diagram
    training = np.flatnonzero(read_splits(table) == 0)
    contexts, which = np.unique(rows[training], axis=0, return_inverse=True)
    inputs = sum(len(problem.encoders[unit.encoder].inputs) for unit in units)
    most = max(20, _EDGES_IN_ALL // (vectors.edges * (1 + inputs)))
    observed = ({s: p for s, p in enumerate(c) if p != UNKNOWN} for c in contexts[:most].tolist())
    fitting = [vectors.matching(positions) for positions in observed]
    read = readings(table) if readings and units else None
    absent = knowledge.declared.absent(rows[training])
    result = []
    for unit in units:
        items = problem.encoders[unit.encoder].inputs
        chances = np.zeros((len(items), len(contexts)))
        for index, item in enumerate(items):
            shown = dict(zip(item.slots, unit.joint, strict=True))
            shares = [fit.matching(shown).count / max(1, fit.count) for fit in fitting]
            chances[index, : len(fitting)] = shares
        chance = chances[:, which.ravel()].ravel()
        blank = np.concatenate([(rows[training][:, i.slots] == UNKNOWN).any(axis=1) for i in items])
        blank &= ~np.concatenate([absent[:, item.slots[0]] for item in items])
        score, turns = chance * blank, np.zeros(len(chance))
        if read is not None:
            positions, confidences = (array[training] for array in read)
            predicted = np.concatenate([positions[:, item.slots] for item in items])
            sure = np.concatenate([confidences[:, item.slots].prod(axis=1) for item in items])
            clusters = np.unique(predicted, axis=0, return_inverse=True)[1].ravel()
            turns = _turns(score, clusters, sure)
        found = []
        for best in np.lexsort((turns, -score))[: min(_PER_UNIT, int((score > 0).sum()))]:
            item = items[best // len(training)]
            row = training[best % len(training)]
            cell = None if table.find(item.name) is None else table.cell(row, item.name)
            file = tidy(as_text(cell)) if isinstance(cell, str | int | float | PurePath) else None
            concepts = tuple(knowledge.slots[slot].name for slot in item.slots)
            likelihood = float(chance[best])
            found.append(Suggestion(table.lines[row], item.name, file, concepts, likelihood))
        result.append(tuple(found))
    return result


def _turns(
    chance: NDArray[np.float64], clusters: NDArray[np.int64], sure: NDArray[np.float32]
) -> NDArray[np.float64]:
    """An order for inputs of equal chance: the surest of each cluster first, and clusters in turn.

    A cluster gets turns in proportion to its size, by Sainte-Laguë's method, so the list has as
    many hits as a random one can expect, and fewer runs of misses.
    """
    groups = np.unique(np.column_stack([chance, clusters]), axis=0, return_inverse=True)[1].ravel()
    order = np.lexsort((-sure, groups))
    ranks = np.empty(len(order))
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return np.asarray((ranks + 0.5) / np.bincount(groups)[groups])
