"""Checking rows against the rules."""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from longway.errors import LimitError, listing
from longway.knowledge import Knowledge, deadline
from longway.knowledge.diagram import UNKNOWN, Diagram, Rows
from longway.tables.rows import named, spell
from longway.tables.table import refuse


def consistent(knowledge: Knowledge, rows: Rows) -> NDArray[np.bool_]:
    """Which rows the rules allow, for some value of each unknown cell.

    Large rules are not compiled for this. A row with unknown concepts is then checked rule by rule,
    and against any exact form that is at hand, so a contradiction may go unnoticed.
    """
    forms = knowledge.forms
    if forms.at_hand is not None:
        return _within(knowledge.diagram, rows)
    unknown = rows == UNKNOWN
    vague = unknown[:, knowledge.concept_slots].any(axis=1)
    allowed = np.ones(len(rows), bool)
    allowed[~vague] = forms.admits(rows[~vague])
    allowed[vague] = forms.lister.holds(rows[vague])
    if not (vague := vague & allowed & ~unknown.all(axis=1)).any():
        return allowed
    if (passed := knowledge.exact.allows(rows[vague])) is not None:
        allowed[vague] = passed
    else:
        for part in forms.small_parts:
            allowed[vague] &= _within(part, rows[vague])
    return allowed


def acceptor(models: Diagram, rows: Rows) -> Diagram:
    """`models`, for rows that are unknown where `rows` are: some value of such a cell must fit."""
    unknown = rows[:, models.variables] == UNKNOWN
    seen = np.array(models.variables, int)[~unknown.all(axis=0)].tolist()
    gaps = set(np.array(models.variables, int)[unknown.any(axis=0)].tolist()).intersection(seen)
    return models.project(seen).with_unknown(gaps, limit=20 * models.edges + 10_000)


def _within(models: Diagram, rows: Rows) -> NDArray[np.bool_]:
    try:
        diagram = acceptor(models, rows)
    except LimitError:
        chunks = _chunks(rows, max(edges.shape[1] for edges in models.arrays))
        return np.concatenate([deque(_paths(models, chunk), 1)[0][0] > 0 for chunk in chunks])
    return diagram.accepts(lambda slot: rows[:, slot], len(rows))


def _chunks(rows: Rows, cells_per_row: int) -> list[Rows]:
    return np.array_split(rows, 1 + max(0, min(len(rows) - 1, len(rows) * cells_per_row // 2**22)))


def _taken(position: NDArray[np.int64], column: Rows) -> NDArray[np.bool_]:
    """By edge and row, whether the edge's position agrees with the row's cell."""
    agrees: NDArray[np.bool_] = (position[:, None] == column) | (column == UNKNOWN)
    return agrees


def _paths(models: Diagram, rows: Rows) -> Iterator[NDArray[np.int8]]:
    """For each layer and the end, by node and row: how many paths lead there, up to 2."""
    paths = np.ones((1, len(rows)), np.int8)
    yield paths
    for slot, (source, position, target) in zip(models.variables, models.arrays, strict=True):
        deadline.spend(len(source) * len(rows) >> 8)
        order = np.argsort(target, kind="stable")
        starts = np.flatnonzero(np.diff(target[order], prepend=-1))
        along = (paths[source] * _taken(position, rows[:, slot]))[order]
        paths = np.add.reduceat(along, starts, dtype=np.int32).clip(max=2).astype(np.int8)
        yield paths


def implied(knowledge: Knowledge, rows: Rows) -> Iterator[Rows]:
    """Chunk by chunk, `rows` with every cell filled in wherever exactly one model fits."""
    models = knowledge.diagram
    for chunk in _chunks(rows, models.edges):
        *layers, end = _paths(models, chunk)
        filled = chunk.copy()
        nodes = np.zeros(len(chunk), np.int64)
        levels = list(zip(models.variables, models.arrays, layers, strict=True))
        for slot, (source, position, target), paths in reversed(levels):
            used = (paths[source] > 0) & _taken(position, chunk[:, slot])
            edges = (used & (target[:, None] == nodes)).argmax(axis=0)
            filled[:, slot], nodes = position[edges], source[edges]
        yield np.where(end.T == 1, filled, chunk)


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


def with_labels(knowledge: Knowledge, vectors: Rows) -> Rows:
    """Rows of concepts and givens, each completed by the first label that it admits."""
    rows = np.full((len(vectors), len(knowledge.slots)), UNKNOWN, np.int32)
    observed = len(knowledge.slots) - len(knowledge.label_slots)
    rows[:, :observed] = vectors[:, :observed]
    sift(knowledge, rows, "the support", range(len(rows)), strict=True)
    origin, filled = knowledge.forms.completions(rows, set(knowledge.label_slots))
    return filled[np.unique(origin, return_index=True)[1]]
