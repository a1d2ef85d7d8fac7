"""How long each row's arrays are, where that varies: empty cells end an array."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from longway.knowledge import Knowledge
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.knowledge.variables import Input, Variable
from longway.tables.numerals import BLANKS
from longway.tables.table import Table, distinct, matching, tidy

Flags = NDArray[np.bool_]


def settle_lengths(
    knowledge: Knowledge, table: Table, rows: Rows, read: Collection[int], filled: Collection[int]
) -> list[str]:
    """Fill in the lengths in `rows`, and the cells past them. Returns what is wrong.

    A column `len(NAME)` says it. Otherwise an array's inputs do, or else its own cells, unless they
    are only annotations. Past the end, an annotation is unknown and any other cell has position 0.

    Args:
        read, filled: the slots that have been read, and those that need a value.
    """
    problems: list[str] = []
    for variable in knowledge.declared.varying:
        length = knowledge.declared.length_of(variable)
        whole = variable.role != "concept" or variable.start in filled
        known = rows[:, variable.slots] != UNKNOWN
        if length.start in read:
            own = known.reshape(len(rows), variable.shape[0], -1).any(axis=2)
            told = _of_inputs(knowledge, table, variable)
            told = told or ([knowledge.slots[s].name for s in variable.slots], own)
            if whole or told[1] is not own:
                problems += _fill_length(table, rows, variable, length, *told)
        past = knowledge.declared.absent(rows)[:, variable.slots]
        cells = rows[:, variable.slots]
        stray = past & (cells > 0 if variable.role != "concept" else known)
        for row, element in np.argwhere(stray)[:100].tolist():
            place = table.place(row, knowledge.slots[variable.start + element].name)
            size = length.domain.values[rows[row, length.start]]
            problems.append(f"{place}: {variable.name} ends after {size} element(s) in this row.")
        rows[:, variable.slots] = np.where(past, 0 if whole else UNKNOWN, cells)
    return problems


def _of_inputs(
    knowledge: Knowledge, table: Table, variable: Variable
) -> tuple[list[str], Flags] | None:
    """The inputs of an array, and `(rows, length)` where one is filled, if the table has any."""
    if "inputs" not in knowledge.tables or variable.role != "concept":
        return None
    inputs = {item.name: item for item in knowledge.declared.inputs}
    names = [knowledge.declared.shown_by[slot] for slot in variable.slots]
    found = {name: _filled(table, inputs[name]) for name in dict.fromkeys(names)}
    if all(flags is None for flags in found.values()):
        return None
    flags = np.zeros((len(table), variable.shape[0]), bool)
    for slot, name in zip(variable.slots, names, strict=True):
        if (own := found[name]) is not None:
            flags[:, variable.index_of(slot)] |= own
    return names, flags


def _filled(table: Table, item: Input) -> Flags | None:
    names = matching(table, item.columns) if item.columns else [item.name]
    columns = [table.stored(name) for name in names if table.find(name) is not None]
    blanks = {""} if item.kind == "text" else BLANKS

    def is_filled(cell: object) -> bool:
        return tidy(cell).casefold() not in blanks if isinstance(cell, str) else cell is not None

    found = [np.array([*map(is_filled, cells)])[which] for cells, which in map(distinct, columns)]
    return np.any(found, axis=0) if found else None


def _fill_length(
    table: Table, rows: Rows, variable: Variable, length: Variable, names: list[str], flags: Flags
) -> list[str]:
    """`names` are the columns of the array's slots, and `flags` say which elements are there."""
    least, width = int(length.domain.values[0]), len(names) // flags.shape[1]
    counts = np.pad(flags, ((0, 0), (0, 1))).argmin(axis=1)
    wanted = rows[:, length.start] == UNKNOWN
    if variable.role == "label":  # one with no cell at all is not recorded
        wanted &= flags.any(axis=1)
    gapped = wanted & (flags.sum(axis=1) > counts)
    short = wanted & ~gapped & (counts < least)
    rows[:, length.start] = np.where(wanted, (counts - least).clip(min=0), rows[:, length.start])
    rows[gapped, length.start] = len(length.domain) - 1
    problems = []
    for row in np.flatnonzero(gapped | short).tolist():
        cause = f"{variable.name} needs at least {least} element(s)."
        if gapped[row]:
            cause = f"that ends {variable.name}, but a later element is filled in."
        problems.append(f"{table.place(row, names[counts[row] * width])}: it is empty, and {cause}")
    return problems
