"""The concept, given and label columns of a table, as positions; and checking them by the rules."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longway import files
from longway.errors import DataError, LimitError, listing
from longway.knowledge import Knowledge
from longway.knowledge.declarations import RESERVED
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.knowledge.variables import Domain, show
from longway.tables import cells
from longway.tables.reader import Table, read_table, refuse, tidy

_SPLITS = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("val", "valid", "validation", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
}

TableLike = files.StrPath | Table | Iterable[Any]
"""A CSV file, a data frame, or rows: dicts by name, or sequences in the order of declaration."""


def open_table(knowledge: Knowledge, source: TableLike, name: str = "the table") -> Table:
    """`source` as a table. `name` is for messages about rows that come from Python."""
    if isinstance(source, Table):
        return source
    if isinstance(source, str | os.PathLike):
        names = [slot.name for slot in knowledge.slots]
        inputs = [item.name for encoder in knowledge.encoders for item in encoder.inputs]
        return read_table(source, dict.fromkeys([*names, *inputs, *RESERVED]))
    if hasattr(source, "to_dict"):
        source = source.to_dict("records")
    elif isinstance(source, Mapping):
        source = [dict(zip(source, row, strict=True)) for row in zip(*source.values(), strict=True)]
    return table_of(knowledge, _plain(source), name)


def table_of(knowledge: Knowledge, records: Iterable[Any], name: str) -> Table:
    """Rows from Python as a table, so that they pass the same checks as a file's."""
    rows = [_record(knowledge, row, f"{name}, row {i}") for i, row in enumerate(records)]
    if not rows:
        raise DataError(f"{name} has no rows.")
    domains = {slot.name: slot.domain for slot in knowledge.slots}
    header = [key for key in (*domains, *RESERVED) if any(key in row for row in rows)]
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


def read_values(
    knowledge: Knowledge,
    table: Table,
    *,
    filled: Collection[int] = (),
    slots: Iterable[int] | None = None,
) -> Rows:
    """A row of positions per row of `table`, with `UNKNOWN` for blank cells and absent columns.

    The `filled` slots need a value in every row. Only `slots` are read, if they are given.
    """
    rows = np.full((len(table), len(knowledge.slots)), UNKNOWN, np.int32, order="F")
    problems: list[str] = []
    filled = set(filled)
    for index in range(len(knowledge.slots)) if slots is None else slots:
        slot = knowledge.slots[index]
        if index in filled or table.find(slot.name) is not None:
            before = len(problems)
            rows[:, index] = cells.positions(table, slot.name, slot.domain, problems)
            if index in filled and len(problems) == before:
                blank = np.flatnonzero(rows[:, index] == UNKNOWN).tolist()
                problems += [f"{table.place(i, slot.name)}: a value is needed." for i in blank]
    refuse(problems)
    return rows


def read_observations(knowledge: Knowledge, table: Table) -> Rows:
    """A data table's values: its givens, at least one label column, and any annotations."""
    labels = [knowledge.slots[slot].name for slot in knowledge.label_slots]
    if labels and all(table.find(name) is None for name in labels):
        table.column(labels[0])
    return read_values(knowledge, table, filled=knowledge.given_slots)


def consistent(knowledge: Knowledge, rows: Rows) -> NDArray[np.bool_]:
    """Which rows the rules allow, for some value of each unknown cell."""
    unknown = rows == UNKNOWN
    seen = np.flatnonzero(~unknown.all(axis=0)).tolist()
    gaps = set(np.flatnonzero(unknown.any(axis=0)).tolist()).intersection(seen)
    whole = knowledge.diagram
    try:
        diagram = whole.project(seen).with_unknown(gaps, limit=20 * whole.edges + 10_000)
    except LimitError:
        return _reachable(knowledge, rows)
    return diagram.accepts(lambda slot: rows[:, slot], len(rows))


def _reachable(knowledge: Knowledge, rows: Rows) -> NDArray[np.bool_]:
    """`consistent`, by following every node that a row can reach."""
    diagram, results = knowledge.diagram, []
    widest = max(edges.shape[1] for edges in diagram.arrays)
    for chunk in np.array_split(rows, 1 + len(rows) * widest // 2**24):
        reached = np.ones((1, len(chunk)), bool)
        for slot, (source, position, target) in zip(diagram.variables, diagram.arrays, strict=True):
            taken = (position[:, None] == chunk[:, slot]) | (chunk[:, slot] == UNKNOWN)
            order = np.argsort(target, kind="stable")
            starts = np.flatnonzero(np.diff(target[order], prepend=-1))
            reached = np.logical_or.reduceat((reached[source] & taken)[order], starts)
        results.append(reached[0])
    return np.concatenate(results)


def named(knowledge: Knowledge, row: Iterable[int]) -> dict[str, Any]:
    """The known cells of a row of positions, by name."""
    pairs = zip(knowledge.slots, row, strict=False)
    return {slot.name: slot.domain.values[p] for slot, p in pairs if p != UNKNOWN}


def spell(values: Mapping[str, object], most: int = 12) -> str:
    return listing([f"{name}={show(value)}" for name, value in values.items()], most)


def sift(
    knowledge: Knowledge,
    rows: Rows,
    source: str,
    lines: Sequence[int],
    strict: bool,
    advice: str = "",
) -> tuple[NDArray[np.bool_], list[str]]:
    """Which rows the rules allow, and a message for the first few others. `strict` raises them."""
    allowed = consistent(knowledge, rows)
    wrong, messages = np.flatnonzero(~allowed).tolist(), []
    for index in wrong[:10]:
        row = rows[index].tolist()
        known = {slot: position for slot, position in enumerate(row) if position != UNKNOWN}
        broken = [repr(name) for name in knowledge.broken(known)]
        rules = f"rule {listing(broken, 3)}" if broken else "the rules taken together"
        messages.append(
            f"{source}, row {lines[index]}: {spell(named(knowledge, row))} contradicts {rules}."
        )
    if strict or not allowed.any():
        fix = f"Correct them or the rules{f', or {advice}' if advice and allowed.any() else ''}."
        refuse(
            messages,
            len(wrong),
            f"{len(wrong):,} of {len(rows):,} rows contradict the rules. {fix}",
        )
    return allowed, messages


def read_splits(table: Table) -> NDArray[np.int8]:
    """0, 1 or 2 for each train, val or test row. With no `split` column, all rows are training."""
    if table.find("split") is None:
        return np.zeros(len(table), np.int8)
    names = [tidy(cell).casefold() for cell in table.column("split")]
    wrong = [row for row, name in enumerate(names) if name not in _SPLITS]
    refuse([f"{table.place(r, 'split')}: {names[r]!r} is not train, val or test." for r in wrong])
    return np.array([_SPLITS[name] for name in names], np.int8)


def read_tasks(table: Table) -> NDArray[np.str_] | None:
    """Each row's task, spelt as where it first appears."""
    if table.find("task") is None:
        return None
    names = [re.sub(r"^(\d+)[.,]0$", r"\1", tidy(cell)) for cell in table.column("task")]
    first: dict[str, str] = {}
    return np.array([first.setdefault(name.casefold(), name) for name in names])


def with_labels(knowledge: Knowledge, vectors: Rows) -> Rows:
    """Rows of concepts and givens, each completed by the first label that it admits."""
    rows = np.full((len(vectors), len(knowledge.slots)), UNKNOWN, np.int32)
    observed = len(knowledge.slots) - len(knowledge.label_slots)
    rows[:, :observed] = vectors[:, :observed]
    sift(knowledge, rows, "the support", range(len(rows)), strict=True)
    origin, filled = knowledge.diagram.completions(rows, set(knowledge.label_slots))
    return filled[np.unique(origin, return_index=True)[1]]


def rows_by_task(source: str, tasks: NDArray[np.str_] | None) -> dict[str, list[int]]:
    """The rows of each task of a stream, in the order in which the tasks first appear."""
    if tasks is None:
        raise DataError(
            f"{source}: a stream needs a column 'task' that says where each row belongs."
        )
    found: dict[str, list[int]] = {}
    for row, name in enumerate(tasks.tolist()):
        found.setdefault(name, []).append(row)
    if blank := found.get(""):
        raise DataError(
            f"{source}: {len(blank)} row(s) have no task, from data row {blank[0] + 1}."
        )
    return found
