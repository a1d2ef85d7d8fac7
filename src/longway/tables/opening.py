"""Whatever a user passes as a table, as a `Table`: a file, a data frame or rows in Python."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from longway import files
from longway.errors import DataError, listing
from longway.knowledge import Knowledge
from longway.knowledge.declarations import RESERVED
from longway.knowledge.variables import Domain, show
from longway.tables.reader import Table, read_table

TableLike = files.StrPath | Table | Iterable[Any]
"""A CSV file, a data frame, or rows: dicts by name, or sequences in the order of declaration."""


def open_table(knowledge: Knowledge, source: TableLike, name: str = "the table") -> Table:
    """`source` as a table. `name` is for messages about rows that come from Python."""
    if isinstance(source, Table):
        return source
    if isinstance(source, str | os.PathLike):
        names = [slot.name for slot in knowledge.slots]
        inputs = [item.name for item in knowledge.declared.inputs]
        return read_table(source, dict.fromkeys([*names, *inputs, *RESERVED]))
    return table_of(knowledge, records_of(source), name)


def records_of(source: Any) -> Any:
    """The rows of a data frame, of a dict of columns, of an array or of any iterable."""
    if hasattr(source, "to_dict"):
        return source.to_dict("records")
    if isinstance(source, Mapping):
        return [dict(zip(source, row, strict=True)) for row in zip(*source.values(), strict=True)]
    return _plain(source)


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
    columns: list[Sequence[str]] = [
        [_text(row.get(key), domains.get(key)) for row in rows] for key in header
    ]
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
        return {slot.name: value for slot, value in zip(knowledge.slots, flat, strict=False)}
    record = {key: _plain(row[key]) for key in RESERVED if key in row}
    for key, value in row.items():
        slots, flat = knowledge.declared.slots_named(str(key)), _flat(value)
        if slots and value is not None and len(slots) != len(flat):
            raise DataError(f"{place}: {key} needs {len(slots)} value(s), not {len(flat)}.")
        record.update(zip((knowledge.slots[slot].name for slot in slots), flat, strict=False))
    return record


def _text(value: Any, domain: Domain | None) -> str:
    if domain and domain.kind == "name" and type(value) is int and 0 <= value < len(domain):
        value = domain.values[value]  # tensors hold positions
    return "" if value is None else show(value)
