"""The one-to-one renaming that fits the labels best, for a model that is still being trained."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from longway.errors import LimitError
from longway.knowledge import Knowledge
from longway.knowledge.diagram import Rows
from longway.knowledge.variables import Encoder
from longway.shortcuts.readings import layouts
from longway.shortcuts.readings.constraints import Constraints, naming_order
from longway.shortcuts.readings.layouts import Layout, Tables
from longway.shortcuts.readings.search import slack
from longway.shortcuts.readings.tallies import Tally, outputs_of
from longway.tables.consistency import acceptor

_STEPS = 100_000_000
_NARROWEST, _WIDEST = 8, 2000


def better_names(knowledge: Knowledge, encoders: Sequence[Encoder], predicted: Rows) -> Tables:
    """A permutation of each output's values that breaks clearly fewer rows, or else no table.

    Gradient descent can tell all values apart and still name them so that some rows never fit: two
    values cannot change places by small steps. This is a beam search over the permutations. Merging
    is not allowed, since it would always win, by forgiving the model's mistakes.
    """
    try:
        tally = Tally.of(knowledge, encoders, predicted)
    except LimitError:
        return {}
    if not (taught := outputs_of(encoders, tally.taught)):
        return {}
    layout = next(layouts.simple_layouts(encoders, taught))
    constraints = Constraints.of(tally, encoders, layout)
    everywhere = np.arange(layout.starts[-1])
    largest = max(block.size for block in layout.blocks)
    steps = largest * (len(constraints) * len(tally.diagram.variables) + len(everywhere) ** 2)
    if (width := min(_WIDEST, _STEPS // steps)) < _NARROWEST:
        return {}
    names, broken = _beam_search(layout, constraints, width)
    now = float(constraints.broken(layout.own[None], everywhere)[0] @ constraints.counts)
    return layout.tables(names) if broken + slack(broken) < now else {}


def named_to_fit(
    knowledge: Knowledge, encoders: Sequence[Encoder], predicted: Rows
) -> tuple[Rows, int]:
    """The rows under their `better_names`, and how many then still break the rules."""
    named = predicted.copy()
    for (index, output, _), table in better_names(knowledge, encoders, predicted).items():
        slots = [item.slots[output] for item in encoders[index].inputs]
        named[:, slots] = table.argmax(axis=1)[predicted[:, slots]]
    fits = acceptor(knowledge.diagram, named).accepts(lambda slot: named[:, slot], len(named))
    return named, int((~fits).sum())


def _beam_search(
    layout: Layout, constraints: Constraints, width: int
) -> tuple[NDArray[np.int64], float]:
    everywhere = np.arange(layout.starts[-1])
    beam, broken = np.full((1, len(everywhere)), -1), np.zeros(1)
    for unknown, (rows,) in naming_order(everywhere, [constraints], np.zeros(len(everywhere))):
        index = layout.block_of[unknown]
        siblings = beam[:, layout.starts[index] : layout.starts[index + 1]]
        free = (siblings[:, :, None] != np.arange(layout.blocks[index].size)).all(axis=1)
        parents, names = free.nonzero()
        beam, broken = beam[parents], broken[parents]
        beam[:, unknown] = names
        for start in range(0, len(rows), 32):
            chunk = rows[start : start + 32]
            broken = broken + chunk.broken(beam, everywhere) @ chunk.counts
        renamed = (beam != layout.own).sum(axis=1)
        best = np.lexsort((renamed, broken))[:width]
        beam, broken = beam[best], broken[best]
    return beam[0], float(broken[0])
