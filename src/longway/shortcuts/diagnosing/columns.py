"""Reading a table of predicted concepts, observed labels and, for some rows, true concepts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from longway.errors import DataError
from longway.knowledge import Knowledge
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.tables import cells
from longway.tables.arrays import spread
from longway.tables.formats.frames import is_frame
from longway.tables.opening import (
    TableLike,
    confidence_columns,
    is_table,
    open_table,
    records_of,
    with_names,
)
from longway.tables.rows import read_observations, read_values
from longway.tables.table import Table, refuse


@dataclass(frozen=True)
class Predicted:
    table: Table
    rows: Rows
    """Predicted concepts, with the observed labels and givens."""
    truth: Rows
    """The same, with the true concepts where they are known."""
    warnings: list[str]


def _truth_columns(knowledge: Knowledge, name: str) -> list[str]:
    columns = f"true_{name}", f"{name}_true", f"{name}_truth"
    return [column for column in columns if column not in knowledge.declared.names]


def read_predictions(knowledge: Knowledge, source: TableLike) -> Predicted:
    table, beside = _opened(knowledge, source)
    lengths = [knowledge.declared.length_of(v).start for v in knowledge.shown.values() if v.length]
    slots = [*knowledge.concept_slots, *lengths]
    rows = read_values(knowledge, table, filled=[*knowledge.shown_slots, *lengths], slots=slots)
    for length in lengths:  # predictions have no inputs to tell these
        name, values = knowledge.slots[length].name, knowledge.slots[length].domain.values
        if table.find(name) is None:
            column = [values[position] for position in rows[:, length].tolist()]
            table = replace(table, header=[*table.header, name], columns=[*table.columns, column])
    rows = _repeating_present(knowledge, rows)
    known = _truth(knowledge, beside)
    labels = [slot for slot in knowledge.label_slots if slot not in known]
    observed = [*knowledge.given_slots, *labels]
    if len(labels) == len(knowledge.label_slots):
        rows[:, observed] = read_observations(knowledge, table)[:, observed]
    else:
        found = read_values(knowledge, table, filled=knowledge.given_slots, slots=observed)
        rows[:, observed] = found[:, observed]
    truth = rows.copy()
    truth[:, knowledge.concept_slots] = UNKNOWN
    for slot, positions in known.items():
        truth[:, slot] = positions
    rows[:, knowledge.label_slots] = truth[:, knowledge.label_slots]
    names = (knowledge.slots[slot].name for slot in labels)
    warnings = [
        f"The label {name!r} has a confidence column, so it may be predicted and not observed. "
        f"Then the model's mistakes do not show. Add the observed label as a column 'true_{name}'."
        for name in names
        if any(table.find(column) is not None for column in confidence_columns(knowledge, name))
    ]
    return Predicted(table, rows, truth, warnings[:1])


def _repeating_present(knowledge: Knowledge, rows: Rows) -> Rows:
    """`rows`, in which a cell past the end repeats some prediction of its encoder."""
    absent, rows = knowledge.declared.absent(rows), rows.copy()
    for encoder in knowledge.encoders:
        present = [rows[~absent[:, item.slots[0]]][:, item.slots] for item in encoder.inputs]
        if len(joints := np.concatenate(present)):
            for item in encoder.inputs:
                own = np.flatnonzero(absent[:, item.slots[0]])
                rows[np.ix_(own, np.array(item.slots))] = joints[own % len(joints)]
    return rows


def _opened(knowledge: Knowledge, source: TableLike) -> tuple[Table, Table]:
    """The table, and one that has its columns of truth."""
    if is_table(source):
        table = open_table(knowledge, source, "the predictions")
        beside = _spread_truth(knowledge, table)
        domains = {c: s.domain for s in knowledge.slots for c in _truth_columns(knowledge, s.name)}
        return table, with_names(beside, domains) if is_frame(source) else beside
    records = list(records_of(source))
    table = open_table(knowledge, records, "the predictions")
    truths = [_true_cells(knowledge, record) for record in records]
    beside = open_table(knowledge, truths, "the truth of the predictions")
    return table, replace(beside, header=[f"true_{name}" for name in beside.header])


def _spread_truth(knowledge: Knowledge, table: Table) -> Table:
    """`table` with a column of lists, such as `d_true`, as `true_d[0]`, `true_d[1]` and so on."""
    arrays = [name for name, variable in knowledge.declared.variables.items() if variable.shape]
    usual = {c: f"true_{name}" for name in arrays for c in _truth_columns(knowledge, name)}
    renamed = replace(table, header=[usual.get(title, title) for title in table.header])
    return spread(renamed, [f"true_{slot.name}" for slot in knowledge.slots])


def _true_cells(knowledge: Knowledge, record: Any) -> dict[str, Any]:
    names: Iterable[str] = [*knowledge.declared.variables, *knowledge.declared.slot_index]
    columns = ((name, column) for name in names for column in _truth_columns(knowledge, name))
    own = record if isinstance(record, Mapping) else {}
    return {name: own[column] for name, column in columns if column in own}


def _truth(knowledge: Knowledge, table: Table) -> dict[int, Rows]:
    """By slot, the positions in its column of truth, if it has one."""
    found, problems = {}, list[str]()
    for index in (*knowledge.concept_slots, *knowledge.label_slots):
        slot = knowledge.slots[index]
        columns = [c for c in _truth_columns(knowledge, slot.name) if table.find(c) is not None]
        if len(columns) > 1:
            raise DataError(
                f"{table.name}: {columns[0]!r} and {columns[1]!r} mean the same. Keep one."
            )
        if columns:
            found[index] = cells.positions(table, columns[0], slot.domain, problems)
    refuse(problems)
    return found
