"""The rules as tests of predicted rows: whole where they compile, and otherwise piece by piece.

A Sudoku that is read well still seldom fits as a whole, but nearly all its pairs of cells do.
Pieces of one shape that the same outputs fill are pooled, as so many more rows of the first.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from longway.knowledge import Knowledge
from longway.knowledge.compiler import constraint_graph, terms
from longway.knowledge.compiler.forms import Forms
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.knowledge.exact.choosing import Part, Shapes
from longway.knowledge.variables import Encoder
from longway.shortcuts.symmetry.renamings import slots_read
from longway.tables.consistency import acceptor

Column = Callable[[int], Rows]
_MOST_CHECKS = 64


@dataclass(frozen=True)
class Check:
    """A test of rows.

    Attributes:
        accepts: as `Diagram.accepts`.
        steps: its cost for one row.
        taught: the concept slots on which its answer depends.
        copies: for each piece that it stands for, the slots that take the place of the first's.
            None for the whole of the rules.
    """

    accepts: Callable[[Column, int], NDArray[np.bool_]]
    steps: int
    taught: list[int]
    copies: list[list[int]] | None = None

    def fits(self, rows: Rows) -> NDArray[np.bool_]:
        """Of pooled rows."""
        return self.accepts(lambda slot: rows[:, slot], len(rows))


def pooled(rows: Rows, copies: list[list[int]] | None) -> Rows:
    """A row for each copy in each of `rows`, with 0 in all other slots."""
    if copies is None:
        return rows
    result = np.zeros((len(rows) * len(copies), rows.shape[1]), np.int32)
    result[:, copies[0]] = rows[:, copies].reshape(len(result), len(copies[0]))
    return result


def checks_of(knowledge: Knowledge, encoders: Sequence[Encoder], rows: Rows) -> list[Check]:
    """For `rows`, in which labels may be unknown, but no concept."""
    forms, everything = knowledge.forms, range(len(knowledge.slots))
    if forms.at_hand is not None:
        knowledge.require_models()
    if forms.at_hand is not None or not forms.readable:
        return [_check(forms, everything, rows, None)]
    blank = set(np.flatnonzero((rows == UNKNOWN).any(axis=0)).tolist())
    conjuncts = terms.conjuncts(forms.condition)
    groups = constraint_graph.components([terms.levels(part) & blank for part in conjuncts])
    shapes = Shapes(knowledge.exact)
    alike: dict[Hashable, list[tuple[Part, list[int]]]] = {}
    shown = {
        s: (e, item) for e, own in enumerate(encoders) for item in own.inputs for s in item.slots
    }
    for group in groups:
        part = shapes.part([conjuncts[index] for index in group])
        owners = [(slot, *shown[slot]) for slot in part.slots if slot in shown]
        inputs = list(dict.fromkeys(item for _, _, item in owners))
        filled_by = tuple((e, inputs.index(item), item.slots.index(s)) for s, e, item in owners)
        slots = [slot for item in inputs for slot in item.slots] + list(part.slots[len(owners) :])
        alike.setdefault((part.shape, filled_by), []).append((part, slots))
    if len(alike) > _MOST_CHECKS:
        return [_check(forms, everything, rows, None)]
    return [
        _check(own[0][0].shape.forms, own[0][0].slots, rows, [slots for _, slots in own])
        for own in alike.values()
    ]


def _check(forms: Forms, slots: Sequence[int], rows: Rows, copies: list[list[int]] | None) -> Check:
    """`forms` knows each of `slots` by its place there."""
    if (whole := forms.at_hand) is not None:
        diagram = acceptor(whole, pooled(rows, copies)[:, slots])
        read, steps = slots_read(diagram), len(diagram.variables)

        def accepts(column: Column, count: int) -> NDArray[np.bool_]:
            return diagram.accepts(lambda place: column(slots[place]), count)

    else:
        read = terms.levels(forms.condition) if forms.readable else set(range(len(slots)))
        steps = forms.lister.price

        def accepts(column: Column, count: int) -> NDArray[np.bool_]:
            return forms.admits(np.stack([column(slot) for slot in slots]).T)

    taught = sorted(slots[place] for place in read if place < forms.concepts)
    return Check(accepts, steps, taught, copies)


def misfit(checks: Sequence[Check], rows: Rows) -> float:
    """The share of the rows that break the rules. In pieces, of the cells in a broken piece."""
    blamed, checked = np.zeros(rows.shape, bool), np.zeros(rows.shape[1], bool)
    for check in checks:
        copies = check.copies or [list(range(rows.shape[1]))]
        broken = ~check.fits(pooled(rows, check.copies)).reshape(len(rows), len(copies))
        for slots, own in zip(copies, broken.T, strict=True):
            blamed[:, slots] |= own[:, None]
            checked[slots] = True
    return float(blamed.sum() / max(1, len(rows) * checked.sum()))
