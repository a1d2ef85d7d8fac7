"""The rows of a tally as constraints on the unknowns of a layout, and an order for naming those."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy
from numpy.typing import NDArray

from longway.knowledge.diagram import Rows
from longway.knowledge.variables import Encoder
from longway.shortcuts.readings.checks import Check
from longway.shortcuts.readings.layouts import Layout
from longway.shortcuts.readings.tallies import Tally

Names = NDArray[np.int16] | NDArray[np.int64]
"""Readings: a row for each, with a name for each of some unknowns."""
_MISTAKE = 4.0
"""-log of the chance that the model misreads a row."""


@dataclass(frozen=True)
class Constraints:
    """Rows whose taught concepts are to be filled in from a reading."""

    check: Check
    rows: Rows
    counts: NDArray[np.int64]
    costs: NDArray[np.float64]
    """The log-likelihood that a reading loses by breaking each row."""
    unknowns: NDArray[np.int64]
    """`(rows, cells)`: the unknown whose name fills each cell."""
    cells: dict[int, tuple[int, NDArray[np.int32]]]
    """By slot: its column of `unknowns`, and its position under each name."""

    @classmethod
    def of(cls, tally: Tally, encoders: Sequence[Encoder], layout: Layout) -> "Constraints":
        columns: list[NDArray[np.int64]] = []
        cells = {}
        for block, start in zip(layout.blocks, layout.starts, strict=False):
            for item in encoders[block.encoder].inputs:
                slots = [item.slots[target] for target in block.targets]
                if not set(slots).isdisjoint(tally.check.taught):
                    for slot, positions in zip(slots, block.positions, strict=True):
                        cells[slot] = len(columns), positions
                    columns.append(start + block.value_of(tally.rows[:, item.slots]))
        costs = tally.counts * (_MISTAKE + tally.surprise)
        order = np.argsort(-tally.counts * tally.surprise, kind="stable")
        whole = cls(tally.check, tally.rows, tally.counts, costs, np.stack(columns, 1), cells)
        return whole[order]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice | NDArray[np.bool_] | NDArray[np.int64]) -> "Constraints":
        parts = {
            name: getattr(self, name)[rows] for name in ("rows", "counts", "costs", "unknowns")
        }
        return replace(self, **parts)

    @property
    def information(self) -> NDArray[np.float64]:
        """How much each row says about a reading."""
        return self.costs - _MISTAKE * self.counts

    def broken(self, names: Names, column_of: NDArray[np.int64]) -> NDArray[np.bool_]:
        """`(readings, rows)`. `column_of` says where `names` has each unknown."""
        filled = [names.T[column_of[column]].ravel().astype(np.intp) for column in self.unknowns.T]

        def positions(slot: int) -> Rows:
            if slot not in self.cells:
                return self.rows[:, slot].repeat(len(names))
            column, by_name = self.cells[slot]
            return np.asarray(by_name.take(filled[column]))

        fits = self.check.accepts(positions, len(names) * len(self))
        return ~fits.reshape(len(self), len(names)).T


def components(
    constraints: Sequence[Constraints], unknowns: int
) -> Iterator[tuple[NDArray[np.int64], list[Constraints]]]:
    """The groups of unknowns that share no row with another group, each with its rows."""
    first = np.concatenate([c.unknowns[:, 0].repeat(c.unknowns.shape[1]) for c in constraints])
    others = np.concatenate([c.unknowns.ravel() for c in constraints])
    links = scipy.sparse.coo_array(
        (np.ones(len(first)), (first, others)), shape=(unknowns, unknowns)
    )
    count, labels = scipy.sparse.csgraph.connected_components(links, directed=False)
    owners = [labels[c.unknowns[:, 0]] for c in constraints]
    for label in range(count):
        own = [c[owner == label] for c, owner in zip(constraints, owners, strict=True)]
        yield np.flatnonzero(labels == label), [c for c in own if len(c)]


def naming_order(
    unknowns: NDArray[np.int64], constraints: Sequence[Constraints], urgency: NDArray[np.float64]
) -> Iterator[tuple[int, list[Constraints]]]:
    """Each unknown, with the rows that it completes. The most constrained one is always next.

    Args:
        urgency: for every unknown of the layout, how much the answers say of it.
    """
    waiting = np.zeros(len(urgency), bool)
    waiting[unknowns] = True
    scopes = []
    for own in constraints:
        ordered = np.sort(own.unknowns, axis=1)
        scopes.append((ordered, np.diff(ordered, axis=1, prepend=-1) > 0))
    for _ in unknowns:
        scores = urgency.copy()
        for own, (scope, distinct) in zip(constraints, scopes, strict=True):
            open_cells = waiting[scope] & distinct
            # A row that lacks one unknown counts fully, and one that lacks more only breaks ties.
            worth = own.information * 1e-3 ** (open_cells.sum(axis=1) - 1.0)
            scores += np.bincount(scope.ravel(), (worth[:, None] * open_cells).ravel(), len(scores))
        chosen = int(np.where(waiting, scores, -1).argmax())
        waiting[chosen] = False
        complete = (
            own[(own.unknowns == chosen).any(axis=1) & ~waiting[own.unknowns].any(axis=1)]
            for own in constraints
        )
        yield chosen, list(complete)
