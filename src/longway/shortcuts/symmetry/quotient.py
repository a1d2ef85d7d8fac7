"""The rules and the support as dense arrays, over classes of interchangeable joint values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from longway.errors import LimitError
from longway.knowledge.diagram import Diagram, Rows
from longway.shortcuts.problem.problem import Problem
from longway.shortcuts.problem.support import distinct

_MOST_CELLS = 2**25
_MOST_CLASSES = 512
_MOST_AXES = 24
_CELLS_PER_ROW = 1000  # a sparser support is better taken row by row
Indices = NDArray[np.int64]
Block = tuple[Sequence[int], Rows]
"""The slots of an input, or of one label or given, and some joint values for them."""


@dataclass(frozen=True)
class Quotient:
    """Two joint values are in one *class* if, at every input, either may stand for the other.

    Classes are numbered through all encoders. Both arrays have an axis for each input, over the
    classes of its encoder, and a last axis over the combinations of labels and givens.
    """

    class_of: list[Indices]
    """For each encoder, by joint value, its class. -1 if no row of the rules has that value."""
    spans: list[slice]
    """For each axis, the classes that it runs over."""
    allowed: NDArray[np.bool_]
    """What the rules allow."""
    required: NDArray[np.bool_]
    """What the support has."""

    @property
    def size(self) -> int:
        return int(self.spans[-1].stop)


def quotient_of(problem: Problem) -> Quotient:
    """Raises `LimitError` if the arrays are too large, or the support has only part of a class."""
    (support,) = problem.supports
    knowledge = support.knowledge
    inputs = [
        (e, item.slots) for e, encoder in enumerate(problem.encoders) for item in encoder.inputs
    ]
    context = knowledge.given_slots + knowledge.label_slots
    if len(inputs) + len(context) > _MOST_AXES or problem.extractor == "entangled":
        raise LimitError("too many inputs")
    models = knowledge.diagram
    if any(_levels(models, slots) is None for _, slots in inputs):
        blocks = [slots for _, slots in inputs]
        models = knowledge.compile(knowledge.condition, range(len(knowledge.slots)), blocks)
    pairs = support.observed if support.rows is None else support.pairs(models)
    rules = support.with_gaps(models)
    if pairs is not None:
        rules = rules.where({slot: set(np.unique(pairs[:, slot]).tolist()) for slot in context})

    class_of, leaders = [], []
    spans: list[slice] = []
    for index in range(len(problem.encoders)):
        own, first = _classes(rules, problem, index)
        start = spans[-1].stop if spans else 0
        class_of.append(np.where(own < 0, own, own + start))
        spans.append(slice(start, start + len(first)))
        leaders.append(first)
    axes: list[Block] = [(slots, leaders[encoder]) for encoder, slots in inputs]
    axes += [([s], np.array(sorted(rules.positions(s)), np.int32)[:, None]) for s in context]
    shape = [len(joints) for _, joints in axes]
    if math.prod(shape) > _MOST_CELLS or spans[-1].stop > _MOST_CLASSES:
        raise LimitError("too many classes")
    rows = support.diagram.count if support.rows is None else len(support.rows)
    if math.prod(shape) > _CELLS_PER_ROW * rows:
        raise LimitError("the support is sparse")

    allowed = required = _dense(rules, axes)
    if support.rows is not None and pairs is not None:
        cells = [class_of[e][tuple(pairs[:, slots].T)] for e, slots in inputs]
        _require_whole_classes(np.stack(cells, axis=1), pairs[:, context], class_of)
        cells = [cell - spans[e].start for cell, (e, _) in zip(cells, inputs, strict=True)]
        cells += [np.searchsorted(j[:, 0], pairs[:, s[0]]) for s, j in axes[len(inputs) :]]
        required = np.zeros_like(allowed)
        required[tuple(cells)] = True
    elif pairs is not None:
        required = _dense(support.relation(models), axes)
    shape[len(inputs) :] = [-1]
    axis_spans = [spans[encoder] for encoder, _ in inputs]
    result = Quotient(class_of, axis_spans, allowed.reshape(shape), required.reshape(shape))
    _require_every_class(result)
    return result


def _levels(diagram: Diagram, slots: Sequence[int]) -> range | None:
    """The levels of `slots`, if they are adjacent."""
    levels = sorted(diagram.level_of[slot] for slot in slots)
    return range(levels[0], levels[-1] + 1) if levels[-1] - levels[0] < len(levels) else None


def _transitions(diagram: Diagram, block: Block) -> NDArray[np.int32]:
    """By node and joint value, the node after the block, or -1. A last row stands for node -1."""
    slots, joints = block
    levels = _levels(diagram, slots)
    assert levels is not None
    width = len(diagram.layers[levels.start])
    if width * len(joints) > _MOST_CELLS // 8:
        raise LimitError("too many joint values")
    nodes = np.repeat([*range(width), -1], len(joints))
    for level in levels:
        column = joints[:, list(slots).index(diagram.variables[level])]
        nodes = diagram.step(level, nodes, np.tile(column, width + 1))
    return nodes.astype(np.int32).reshape(width + 1, len(joints))


def _classes(rules: Diagram, problem: Problem, index: int) -> tuple[Indices, Rows]:
    """By joint value, its class within the encoder; and the first joint value of each class.

    The diagram is reduced, so two values are interchangeable just if they lead to the same nodes.
    """
    encoder = problem.encoders[index]
    if problem.joint_size(index) > _MOST_CELLS // 256:
        raise LimitError("too many joint values")
    shape = [len(domain) for domain in encoder.domains]
    joints = np.indices(shape, np.int32).reshape(len(shape), -1).T
    ends = np.vstack([_transitions(rules, (item.slots, joints)) for item in encoder.inputs]).T
    numbers: dict[bytes, int] = {}
    classes = np.full(len(joints), -1)
    for joint in np.flatnonzero((ends >= 0).any(axis=1)).tolist():
        classes[joint] = numbers.setdefault(ends[joint].tobytes(), len(numbers))
    found, first = np.unique(classes, return_index=True)
    return classes.reshape(shape), joints[first[found >= 0]]


def _dense(diagram: Diagram, axes: Sequence[Block]) -> NDArray[np.bool_]:
    """Whether `diagram` has each combination of the joint values of `axes`."""
    order = sorted(range(len(axes)), key=lambda axis: diagram.level_of[axes[axis][0][0]])
    nodes = np.zeros((), np.int32)
    for axis in order:
        nodes = _transitions(diagram, axes[axis])[nodes]
    return np.ascontiguousarray((nodes >= 0).transpose(np.argsort(order)))


def _require_whole_classes(classes: Indices, contexts: Rows, class_of: Sequence[Indices]) -> None:
    """With each row, the support must have all rows that differ from it only within classes."""
    sizes = np.bincount(np.concatenate([own[own >= 0] for own in class_of]))
    cells = distinct(np.hstack([classes.astype(np.int32), contexts]))[:, : classes.shape[1]]
    if sizes[cells].prod(axis=1, dtype=float).sum() != len(classes):
        raise LimitError("the support has only part of a class")


def _require_every_class(quotient: Quotient) -> None:
    seen = np.zeros(quotient.size, bool)
    for axis, span in enumerate(quotient.spans):
        others = tuple(other for other in range(quotient.required.ndim) if other != axis)
        seen[span] |= quotient.required.any(axis=others)
    if not seen.all():
        raise LimitError("the support lacks a class")
