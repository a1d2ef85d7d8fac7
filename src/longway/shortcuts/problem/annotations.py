"""The annotations of a data table, as far as they say something certain about the map."""

from dataclasses import replace

import numpy as np

from longway.knowledge.diagram import UNKNOWN, Rows
from longway.shortcuts.problem.problem import Marked, Problem
from longway.shortcuts.problem.support import distinct
from longway.tables.annotations import Pin


def with_annotations_of(problem: Problem, rows: Rows, vectors: Rows) -> Problem:
    """`problem`, with the annotations in `rows`. `vectors` are the rows with what else is known.

    An annotation holds the map to the truth on one unit, so it counts only if that unit is known:
    its row's vector is, or all that its encoder sees is annotated, or the whole column is.
    """
    knowledge, support = problem.knowledge, problem.supports[0]
    concepts = len(knowledge.concept_slots)
    left = rows[:, :concepts] != UNKNOWN
    everywhere = np.flatnonzero(left.all(axis=0)).tolist()
    left[:, everywhere] = False
    marked: list[Marked] = []
    pins: list[Pin] = []
    if support.rows is None:
        pins += [((slot, UNKNOWN),) for slot in everywhere]
    elif everywhere:
        marked.append(_marked(problem, support.rows, everywhere))

    known = (vectors[:, :concepts] != UNKNOWN).all(axis=1)
    alike: dict[bytes, list[int]] = {}  # concepts that are annotated on the same rows
    for slot in np.flatnonzero(left[known].any(axis=0)).tolist():
        alike.setdefault(left[known, slot].tobytes(), []).append(slot)
    marked += [_marked(problem, vectors[known & left[:, s[0]]], s) for s in alike.values()]
    left[known] = False

    if problem.extractor in ("declared", "disentangled"):
        for item in (item for encoder in problem.encoders for item in encoder.inputs):
            slots = list(item.slots)
            whole = (rows[:, slots] != UNKNOWN).all(axis=1) & left[:, slots].any(axis=1)
            joints = distinct(rows[whole][:, slots]).tolist()
            pins += [tuple(zip(slots, joint, strict=True)) for joint in joints]
            left[np.ix_(whole, slots)] = False
    pins, marked = [*problem.pins, *pins], [*problem.marked, *marked]
    return replace(problem, pins=pins, marked=marked, uncounted=int(left.sum()))


def _marked(problem: Problem, rows: Rows, slots: list[int]) -> Marked:
    vectors = rows.copy()
    vectors[:, problem.knowledge.label_slots] = UNKNOWN
    return Marked(distinct(vectors), slots)
