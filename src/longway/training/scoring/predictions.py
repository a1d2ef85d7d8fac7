"""A model's predictions for every row, and their scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longway import metrics
from longway.data.examples import Examples
from longway.errors import DataError
from longway.knowledge import Knowledge
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.nn.model import Model, evaluating
from longway.nn.reasoning import codec
from longway.nn.reasoning.codec import Batch
from longway.nn.reasoning.concepts import ConceptDistribution
from longway.training.scoring.rivals import Doubt
from longway.training.scoring.surveys import batch_rows

_VALUES_PER_BATCH = 2**22


@dataclass(frozen=True)
class Predictions:
    """A position and its probability, for each row and slot. Givens are copied."""

    positions: Rows
    confidence: NDArray[np.float32]
    restricted: Rows
    """The most likely position among those that were asked for."""
    probabilities: dict[int, NDArray[np.float32]]
    """By slot, `(rows, values)`: for every concept, and for the labels if they were asked for."""


def predict(
    model: Model,
    examples: Examples,
    among: Mapping[str, Sequence[int]] | None = None,
    *,
    doubt: Doubt | None = None,
    of_labels: bool = False,
) -> Predictions:
    """The values are the model's own. With `doubt`, their probabilities allow for rival readings.

    Args:
        among: by variable, the positions from which `restricted` is chosen.
        of_labels: keep the probabilities of the labels' values too.
    """
    knowledge = examples.knowledge
    kept = knowledge.concept_slots + (knowledge.label_slots if of_labels else ())
    found = Predictions(
        examples.values.copy(),
        np.ones(examples.values.shape, np.float32),
        examples.values.copy(),
        {s: np.zeros((len(examples), len(knowledge.slots[s].domain)), np.float32) for s in kept},
    )
    size = batch_rows(examples)
    if every_value := bool(of_labels or among):
        size = min(size, 1 + _VALUES_PER_BATCH // sum(len(s.domain) for s in knowledge.slots))
    for start, batch in zip(range(0, len(examples), size), examples.batches(size), strict=True):
        batch = codec.on_device(batch, model.perception.order.device)
        with evaluating(model), torch.no_grad():
            logits, log_marginals = _marginals(model, batch, doubt)
            _require_numbers(ConceptDistribution.of(knowledge, logits), examples, start)
            result = model.predictor.predict(model.with_given(logits, batch))
            marginals = log_marginals(None if every_value else result)
        for name, variable in (knowledge.concepts | knowledge.labels).items():
            values, rows = result[name], len(result[name])
            cells = slice(start, start + rows), slice(variable.slots.start, variable.slots.stop)
            positions = codec.positions(variable, values, (rows,), values)
            log_probs = marginals[name].reshape(rows, len(variable.slots), -1)
            found.positions[cells] = positions.cpu()
            if variable.role == "label" and not every_value:
                positions = torch.zeros_like(positions)
            found.confidence[cells] = _chances(codec.picked(log_probs, positions))
            for slot, own in zip(variable.slots, log_probs.unbind(1), strict=True):
                if slot in found.probabilities:
                    found.probabilities[slot][cells[0]] = _chances(own)
            if among:
                best = log_probs[..., among[name]].argmax(-1).cpu()
                found.restricted[cells] = np.array(among[name])[best.numpy()]
    return found


def _marginals(
    model: Model, batch: Batch, doubt: Doubt | None
) -> tuple[Batch, Callable[[Batch | None], Batch]]:
    """The model's own logits, and `Model.log_marginals` as a function of its `values`."""
    if doubt is None or not doubt.mean:
        logits = model(batch)
        return logits, partial(model.log_marginals, logits, batch)
    perception = model.perception
    outputs = [perception.tell_apart(i, x) for i, x in enumerate(perception.gather(batch))]
    return perception.named(outputs), partial(doubt.log_marginals, model, outputs, batch)


def _chances(log_probs: Tensor) -> Tensor:
    return log_probs.exp().clamp(max=1).to("cpu", torch.float32)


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
    return result | _proper_scores(examples, predictions)


def _proper_scores(examples: Examples, predictions: Predictions) -> dict[str, float]:
    """The concepts' log loss and Brier score, as means over the cells whose truth is known."""
    known = {s: examples.values[:, s] != UNKNOWN for s in examples.knowledge.concept_slots}
    pairs = [
        (examples.values[rows, slot], np.nan_to_num(predictions.probabilities[slot][rows]))
        for slot, rows in known.items()
        if rows.any()
    ]
    weights = [len(true) for true, _ in pairs]
    return {
        name: float(np.average([function(*pair) for pair in pairs], weights=weights))
        for name, function in {
            "concept_log_loss": metrics.log_loss,
            "concept_brier": metrics.brier,
        }.items()
        if pairs
    }
