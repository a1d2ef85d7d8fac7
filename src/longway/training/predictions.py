"""A model's predictions for every row, and their scores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from longway import metrics
from longway.data.examples import Examples
from longway.knowledge import Knowledge
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.nn import codec
from longway.nn.model import Model
from longway.training.loop import on_device

_INPUTS_PER_BATCH = 512


@dataclass(frozen=True)
class Predictions:
    """A position and its probability, for each row and slot. Givens are copied."""

    positions: Rows
    confidence: NDArray[np.float32]


def predict(model: Model, examples: Examples) -> Predictions:
    knowledge, device = examples.knowledge, model.perception.order.device
    positions, confidence = examples.values.copy(), np.ones(examples.values.shape, np.float32)
    start = 0
    for batch in examples.batches(1 + _INPUTS_PER_BATCH // len(examples.inputs)):
        result = model.predict(on_device(batch, device))
        for name, variable in (knowledge.concepts | knowledge.labels).items():
            rows = len(result[name])
            cells = slice(start, start + rows), slice(variable.slots.start, variable.slots.stop)
            positions[cells] = codec.positions(variable, result[name], (rows,), result[name]).cpu()
            confidence[cells] = (
                result[f"{name}_confidence"].reshape(rows, -1).to("cpu", torch.float32)
            )
        start += rows
    return Predictions(positions, confidence)


def kinds(knowledge: Knowledge, slots: Sequence[int]) -> dict[str, list[int]]:
    """`slots` in the groups that are scored together: concepts by type, all else by variable."""
    groups: dict[str, list[int]] = {}
    for slot in slots:
        variable = knowledge.slots[slot].variable
        name = variable.type if variable.role == "concept" and variable.type else variable.name
        groups.setdefault(name, []).append(slot)
    return groups


def known_cells(
    examples: Examples, slots: Sequence[int], *arrays: NDArray[np.generic]
) -> list[NDArray[np.generic]]:
    """The truth in the cells of `slots` that have one, then the same cells of each of `arrays`."""
    known = examples.values[:, slots] != UNKNOWN
    return [array[:, slots][known] for array in (examples.values, *arrays)]


def scores(examples: Examples, predictions: Predictions) -> dict[str, float]:
    """Metrics over the cells whose truth is known.

    `label_accuracy` needs all of a row's labels right, and `concept_accuracy` counts cells. F1 and
    collapse are means over the groups of `kinds`.
    """
    knowledge, result = examples.knowledge, {}
    for role, slots in (("label", knowledge.label_slots), ("concept", knowledge.concept_slots)):
        true, guess, confidence = known_cells(
            examples, slots, predictions.positions, predictions.confidence
        )
        if not len(true):
            continue
        result[f"{role}_accuracy"] = metrics.accuracy(true, guess)
        groups = [
            known_cells(examples, g, predictions.positions)
            for g in kinds(knowledge, slots).values()
        ]
        functions = {"f1": metrics.macro_f1, "weighted_f1": metrics.weighted_f1}
        for name, function in (
            functions | ({"collapse": metrics.collapse} if role == "concept" else {})
        ).items():
            result[f"{role}_{name}"] = float(np.mean([function(*g) for g in groups if len(g[0])]))
        result[f"{role}_ece"] = metrics.ece(np.nan_to_num(confidence), true == guess)
    if "label_accuracy" in result:
        truth = examples.values[:, knowledge.label_slots]
        right = (truth == predictions.positions[:, knowledge.label_slots]) | (truth == UNKNOWN)
        result["label_accuracy"] = float(right.all(axis=1)[(truth != UNKNOWN).any(axis=1)].mean())
    return result
