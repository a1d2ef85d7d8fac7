"""A smallest set that forces the label, by subset construction on the diagram of all the rules.

Each concept in turn is kept or left free. A state is the set of nodes that a counterexample can
then have reached, and of the choices that lead to one state, only one with the fewest kept matters.
That suits thresholds on sums, which have too many conflicts for hitting sets.
"""

from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from longway.explaining.case import Case
from longway.knowledge.diagram import Diagram
from longway.shortcuts.problem.clock import Clock

_MOST_CELLS = 2**24

Flags = NDArray[np.bool_]


class _Layer(NamedTuple):
    """Each node comes twice: with the label as it was so far, and with another."""

    slot: int
    moves: list["scipy.sparse.csr_array"]
    """From nodes to nodes: with the slot left free, and if it is a concept, with it kept."""


def _layers(case: Case, diagram: Diagram) -> list[_Layer]:
    """Without the edges that lead to no counterexample."""
    concepts, labels = set(case.concepts), set(case.labels)
    alive, layers = np.array([False, True]), []
    for level in reversed(range(len(diagram.variables))):
        slot, width = diagram.variables[level], len(diagram.layers[level])
        sources, positions, targets = np.tile(diagram.arrays[level], 2)
        same = positions == case.model[slot]
        before = np.arange(len(same)) >= len(same) // 2
        after = before | ~same if slot in labels else before
        sources, targets = sources + width * before, targets + len(alive) // 2 * after
        free = alive[targets] & (same | (slot in concepts or slot in case.forms.labels))
        moves = [
            scipy.sparse.csr_array(
                (own[own], (targets[own], sources[own])), (len(alive), 2 * width)
            )
            for own in ([free, free & same] if slot in concepts else [free])
        ]
        layers.append(_Layer(slot, moves))
        alive = np.bincount(sources[free], minlength=2 * width) > 0
    return layers[::-1]


def smallest(case: Case, diagram: Diagram, known: set[int], clock: Clock) -> set[int] | None:
    """None if there are too many states. `known` is some set that forces the label."""
    states: Flags = np.array([[True], [False]])  # by node and state
    counts, trail = np.zeros(1, np.int64), []
    for slot, moves in _layers(case, diagram):
        clock.check()
        if len(moves) * len(counts) * moves[0].shape[0] > _MOST_CELLS:
            return None
        reached = np.hstack([move @ states for move in moves])
        kept, parents = np.divmod(np.arange(reached.shape[1]), len(counts))
        counts = counts[parents] + kept
        order = np.argsort(counts, kind="stable")
        order = order[counts[order] < len(known)]
        if not len(order):
            return known
        keys = np.ascontiguousarray(np.packbits(reached, axis=0).T[order])
        firsts = order[np.unique(keys.view(f"V{keys.shape[1]}"), return_index=True)[1]]
        states, counts = reached[:, firsts], counts[firsts]
        trail.append((slot, parents[firsts], kept[firsts]))
    if states.any(axis=0).all():
        return known
    state, found = states.any(axis=0).argmin(), set()
    for slot, parents, kept in reversed(trail):
        if kept[state]:
            found.add(slot)
        state = parents[state]
    return found
