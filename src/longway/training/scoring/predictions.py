"""A model's predictions for every row, and their scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from longway import metrics
from longway.data.examples import Examples
from longway.errors import DataError
from longway.knowledge import Knowledge
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.nn.model import Model, evaluating
from longway.nn.reasoning import codec
from longway.nn.reasoning.concepts import ConceptDistribution

_INPUTS_PER_BATCH = 512


@dataclass(frozen=True)
class Predictions:
    """A position and its probability, for each row and slot. Givens are copied."""

    positions: Rows
    confidence: NDArray[np.float32]
    restricted: Rows
    """The most likely position among those that were asked for."""


def predict(
    model: Model, examples: Examples, among: Mapping[str, Sequence[int]] | None = None
) -> Predictions:
    """`among` gives, by variable, the positions from which `restricted` is chosen."""
    knowledge = examples.knowledge
    confidence = np.ones(examples.values.shape, np.float32)
    found = Predictions(examples.values.copy(), confidence, examples.values.copy())
    size = 1 + _INPUTS_PER_BATCH // len(examples.inputs)
    for start, batch in zip(range(0, len(examples), size), examples.batches(size), strict=True):
        batch = codec.on_device(batch, model.perception.order.device)
        with evaluating(model), torch.no_grad():
            logits = model(batch)
            _require_numbers(ConceptDistribution.of(knowledge, logits), examples, start)
            result = model.decide(logits, batch)
            marginals = model.log_marginals(logits, batch) if among else {}
        for name, variable in (knowledge.concepts | knowledge.labels).items():
            values, rows = result[name], len(result[name])
            cells = slice(start, start + rows), slice(variable.slots.start, variable.slots.stop)
            found.positions[cells] = codec.positions(variable, values, (rows,), values).cpu()
            probability = result[codec.companion(knowledge, name, "confidence")]
            confidence[cells] = probability.reshape(rows, -1).to("cpu", torch.float32)
            if among:
                best = marginals[name][..., among[name]].argmax(-1).reshape(rows, -1).cpu()
                found.restricted[cells] = np.array(among[name])[best.numpy()]
    return found


def _require_numbers(concepts: ConceptDistribution, examples: Examples, start: int) -> None:
    for name, marginal in concepts.log_marginals().items():
        if len(wrong := marginal.isnan().nonzero()):
            raise DataError(
                f"{examples.place(start + int(wrong[0, 0]))}: the model gives NaN for {name!r}. "
                "Check this row's inputs. If the training diverged, lower the learning rate."
            )


def accuracies(examples: Examples, positions: Rows) -> dict[str, float]:
    """`y`: the share of rows with all their known labels right. `c`: of known concept cells."""
    known, right = examples.values != UNKNOWN, examples.values == positions
    labels, concepts = examples.knowledge.label_slots, examples.knowledge.concept_slots
    hits = {
        "y": (right | ~known)[:, labels].all(axis=1)[known[:, labels].any(axis=1)],
        "c": right[:, concepts][known[:, concepts]],
    }
    return {letter: float(found.mean()) for letter, found in hits.items() if len(found)}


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
    accuracy = accuracies(examples, predictions.positions)
    for role, slots in (("label", knowledge.label_slots), ("concept", knowledge.concept_slots)):
        true, guess, confidence = known_cells(
            examples, slots, predictions.positions, predictions.confidence
        )
        if not len(true):
            continue
        result[f"{role}_accuracy"] = accuracy["y" if role == "label" else "c"]
        groups = [
            known_cells(examples, g, predictions.positions)
            for g in kinds(knowledge, slots).values()
        ]
        functions = {"f1": metrics.macro_f1, "weighted_f1": metrics.weighted_f1}
        if role == "concept":
            functions["collapse"] = metrics.collapse
        for name, function in functions.items():
            result[f"{role}_{name}"] = float(np.mean([function(*g) for g in groups if len(g[0])]))
        result[f"{role}_ece"] = metrics.ece(np.nan_to_num(confidence), true == guess)
    return result
