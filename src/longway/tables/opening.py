"""Whatever a user passes as a table, as a `Table`: a file, a data frame or rows in Python."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from longway import files
from longway.errors import DataError, listing
from longway.knowledge import Knowledge
from longway.knowledge.declarations import RESERVED
from longway.knowledge.variables import Domain, Value
from longway.tables.arrays import spread
from longway.tables.formats.frames import is_frame, plain, read_frame
from longway.tables.numerals import readings
from longway.tables.reader import read_table
from longway.tables.table import Cells, Table

TableLike = files.StrPath | Table | Iterable[Any]
"""A file, a data frame, or rows: dicts by name, or sequences in the order of declaration."""


def is_table(source: object) -> bool:
    """Whether `source` is a path, a `Table` or a data frame, and so not rows or a data set."""
    return isinstance(source, str | os.PathLike | Table) or is_frame(source)


def open_table(knowledge: Knowledge, source: TableLike, name: str = "the table") -> Table:
    """`source` as a table. `name` is for messages about rows that come from Python."""
    if isinstance(source, Table):
        return source
    slots = [slot.name for slot in knowledge.slots]
    inputs = knowledge.declared.inputs
    expected = dict.fromkeys([*slots, *(item.name for item in inputs), *RESERVED])
    varying = {variable.name for variable in knowledge.declared.varying}
    varying |= {item.name.partition("[")[0] for item in knowledge.declared.varying_inputs}
    if isinstance(source, str | os.PathLike):
        patterns = {item.columns for item in inputs if item.columns}
        texts = [item.name for item in inputs if item.kind == "text"]
        return spread(
            read_table(source, expected, patterns=patterns, texts=texts), expected, varying
        )
    if not is_frame(source):
        return table_of(knowledge, records_of(source), name)
    table = spread(read_frame(source, name, expected), expected, varying)
    if not len(table):
        raise DataError(f"{name} has no rows.")
    return with_names(table, {slot.name: slot.domain for slot in knowledge.slots})


def with_names(table: Table, domains: Mapping[str, Domain]) -> Table:
    """A frame's variables as values. An integer is a position where no name is a number."""
    columns = list(table.columns)
    for name, domain in domains.items():
        index = table.find(name)
        if index is None or (domain.kind != "name" and isinstance(columns[index], np.ndarray)):
            continue
        names = dict(enumerate(domain.values)) if domain.kind == "name" else {}
        numbered = any(readings(str(value)) for value in names.values())
        columns[index] = [_value(cell, names, numbered) for cell in table.values(name)]
    return replace(table, columns=columns)


def _value(cell: Any, names: Mapping[Any, Value], numbered: bool) -> Any:
    value = cell.item() if getattr(cell, "ndim", None) == 0 else cell
    is_position = type(value) in (int, float) and (not numbered or _is_tensor(cell))
    return names.get(value, value) if is_position else value


def records_of(source: Any) -> Any:
    """The rows of a dict of columns, of an array or of any iterable."""
    if hasattr(source, "to_dict"):
        return source.to_dict("records")
    if isinstance(source, Mapping):
        return [dict(zip(source, row, strict=True)) for row in zip(*source.values(), strict=True)]
    return source if _is_tensor(source) else _plain(source)


def confidence_columns(knowledge: Knowledge, name: str) -> list[str]:
    """What `predict` may call the column of its confidence in `name`."""
    columns = (f"{name}{joint}confidence" for joint in "_:")
    return [column for column in columns if column not in knowledge.declared.names]


def table_of(knowledge: Knowledge, records: Iterable[Any], name: str) -> Table:
    """Rows from Python as a table, so that they pass the same checks as a file's."""
    records = list(records)
    rows = [_record(knowledge, row, f"{name}, row {i}") for i, row in enumerate(records)]
    if not rows:
        raise DataError(f"{name} has no rows.")
    domains = {slot.name: slot.domain for slot in knowledge.slots}
    header = [key for key in (*domains, *RESERVED) if any(key in row for row in rows)]
    if isinstance(records[0], Mapping):  # by these, predictions are told from the truth
        header += [
            c for key in domains for c in confidence_columns(knowledge, key) if c in records[0]
        ]
    columns: list[Cells] = [[plain(row.get(key)) for row in rows] for key in header]
    return Table(name, header, columns, range(len(rows)), frozenset(domains))


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _flat(value: Any) -> list[Any]:
    value = _plain(value)
    if not isinstance(value, list | tuple):
        return [value]
    if all(type(item) is int for item in value):
        return list(value)
    return [cell for item in value for cell in _flat(item)]


def _record(knowledge: Knowledge, row: Any, place: str) -> dict[str, Any]:
    if not isinstance(row, Mapping):
        flat = _flat(row)
        observed = len(knowledge.concept_slots) + len(knowledge.given_slots)
        if len(flat) not in (observed, len(knowledge.slots)):
            wanted = listing([slot.name for slot in knowledge.slots[:observed]])
            raise DataError(f"{place}: {len(flat)} values, but a row holds {wanted}.")
        return _named(knowledge, range(len(flat)), flat, _is_tensor(row), place)
    record = {key: _plain(row[key]) for key in RESERVED if key in row}
    for key, value in row.items():
        if slots := knowledge.declared.slots_named(str(key)):
            flat = _flat(value)
            if getattr(knowledge.declared.variables.get(key), "length", None):
                flat += [None] * (len(slots) - len(flat))
            if len(slots) != len(flat) and [*map(plain, flat)] != [None]:
                raise DataError(f"{place}: {key} needs {len(slots)} value(s), not {len(flat)}.")
            record |= _named(knowledge, slots, flat, _is_tensor(value), place)
    return record


def _is_tensor(value: object) -> bool:
    return any(kind.__module__ == "torch" for kind in type(value).__mro__)


def _named(
    knowledge: Knowledge, slots: Iterable[int], values: list[Any], positions: bool, place: str
) -> dict[str, Any]:
    """`values` by slot. Where the domain is of names, an integer is a position, as in tensors.

    Outside a tensor, an integer that also spells another of the names is refused.
    """
    record = {}
    for index, value in zip(slots, values, strict=False):
        slot = knowledge.slots[index]
        if slot.domain.kind == "name" and type(value) is int and 0 <= value < len(slot.domain):
            name = slot.domain.values[value]
            if not positions and slot.domain.position(str(value)) not in (None, value):
                raise DataError(
                    f"{place}: {slot.name} is {value}, which could be the name '{value}' or the "
                    f"position of {name!r}. Write the name as a string."
                )
            value = name
        record[slot.name] = value
    return record
