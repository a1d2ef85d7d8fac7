"""Counterexamples as shortest paths in the diagram of all the rules."""

from collections.abc import Collection, Iterator

import numpy as np
from numpy.typing import NDArray

from longway.explaining.case import Case, Nearest
from longway.knowledge.diagram import Diagram, Rows
from longway.shortcuts.problem.clock import Clock

Costs = NDArray[np.float64]


class ShortestPaths:
    """A change costs more than all regrets together, so that the fewest changes come first."""

    def __init__(self, case: Case, diagram: Diagram, clock: Clock) -> None:
        self._case, self._diagram, self._clock = case, diagram, clock
        self._labels = set(case.labels)
        self._change = 1 + sum(np.ptp(own) for own in case.regrets.values())

    def _edge_costs(self, slot: int, positions: NDArray[np.int64], free: set[int]) -> Costs:
        case = self._case
        differs = positions != case.model[slot]
        if slot in free:
            return np.where(differs, self._change + case.regrets[slot][positions], 0)
        return np.where(differs & (slot not in case.forms.labels), np.inf, 0)

    def find(self, free: Collection[int]) -> Rows | None:
        self._clock.check()
        free, model = set(free), self._case.model.copy()
        # The cost from a node to the end: with any label, and with a label that is still to differ.
        to_end, layers = np.array([[0], [np.inf]]), []
        for slot, (sources, positions, targets) in reversed(
            list(zip(self._diagram.variables, self._diagram.arrays, strict=True))
        ):
            through = to_end[:, targets] + self._edge_costs(slot, positions, free)
            if slot in self._labels:
                through[1] = np.where(positions != model[slot], through[0], through[1])
            to_end = np.minimum.reduceat(through, np.flatnonzero(np.diff(sources, prepend=-1)), 1)
            layers.append((slot, sources, positions, targets, through))
        if to_end[1, 0] == np.inf:
            return None
        node, must_differ = 0, 1
        for slot, sources, positions, targets, through in reversed(layers):
            first, last = np.searchsorted(sources, [node, node + 1])
            edge = first + through[must_differ, first:last].argmin()
            if slot in self._labels and positions[edge] != model[slot]:
                must_differ = 0
            node, model[slot] = targets[edge], positions[edge]
        return model

    def nearest(self) -> Iterator[Nearest]:
        if (model := self.find(self._case.concepts)) is not None:
            yield Nearest(model, "likeliest")
