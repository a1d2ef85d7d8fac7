"""Checking rows against the rules."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from longway.errors import LimitError, listing
from longway.knowledge import Knowledge
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.tables.reader import refuse
from longway.tables.rows import named, spell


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
    origin, filled = knowledge.diagram.completions(rows, set(knowledge.label_slots))
    return filled[np.unique(origin, return_index=True)[1]]
