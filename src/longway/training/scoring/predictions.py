"""A model's predictions for every row, and their scores."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longway import metrics
from longway.data.examples import Examples
from longway.errors import DataError, LimitError
from longway.knowledge import Knowledge
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.nn.model import Model, evaluating
from longway.nn.predictors.by_rules import ByRules
from longway.nn.reasoning import codec
from longway.nn.reasoning.codec import Batch
from longway.nn.reasoning.concepts import ConceptDistribution
from longway.nn.reasoning.diagrams.launching import without_kernel
from longway.training.scoring.interventions import Intervention, filled_cells, require_kept
from longway.training.scoring.rivals import Doubt
from longway.training.scoring.spreading import Spread
from longway.training.scoring.surveys import batch_rows

_VALUES_PER_BATCH = 2**22
_KERNEL_CELLS = 2**21
"""Of `Engine.cells`, over all rows and passes. On so many, the kernel repays its loading."""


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
    intervene: bool = False,
) -> Predictions:
    """The values are the model's own. With `doubt`, their probabilities allow for rival readings.

    Args:
        among: by variable, the positions from which `restricted` is chosen.
        of_labels: keep the probabilities of the labels' values too.
        intervene: take the concepts that `examples` have as true.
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
    cells = filled_cells(examples) if intervene else np.full_like(examples.values, UNKNOWN)
    filled = (cells[:, knowledge.concept_slots] != UNKNOWN).any(axis=1)
    spread = Spread(model, doubt) if doubt is not None and doubt.mean else None
    for rows, intervened in _batches(filled, size):
        batch = codec.on_device(examples.batch(rows), model.perception.order.device)
        with evaluating(model), torch.no_grad():
            outcome = (
                Intervention(model, batch, doubt) if intervened else _Plain(model, batch, spread)
            )
            _require_numbers(ConceptDistribution.of(knowledge, outcome.logits), examples, rows)
            result = outcome.predict()
            marginals = outcome.log_marginals(None if every_value else result)
        for name, variable in (knowledge.concepts | knowledge.labels).items():
            values, own = result[name], (rows, slice(variable.slots.start, variable.slots.stop))
            positions = codec.positions(variable, values, (len(rows),), values)
            log_probs = marginals[name].reshape(len(rows), len(variable.slots), -1)
            found.positions[own] = positions.cpu()
            if variable.role == "label" and not every_value:
                positions = torch.zeros_like(positions)
            found.confidence[own] = _chances(codec.picked(log_probs, positions))
            for slot, of_slot in zip(variable.slots, log_probs.unbind(1), strict=True):
                if slot in found.probabilities:
                    found.probabilities[slot][rows] = _chances(of_slot)
            if among:
                best = log_probs[..., among[name]].argmax(-1).cpu()
                found.restricted[own] = np.array(among[name])[best.numpy()]
    if filled.any():
        require_kept(model, examples, cells, found.positions)
        found.confidence[cells != UNKNOWN] = 1  # whatever rounding or sampling has made of it
    return found


def sparing_the_kernel(model: Model, rows: int, doubt: Doubt) -> AbstractContextManager[None]:
    """For a process that predicts only `rows` rows: Numba stays unloaded, if they are few."""
    if not isinstance(model.predictor, ByRules):
        return nullcontext()
    engine, passes = model.predictor.reasoner.engine, 2 + len(doubt.samples)
    if model.knowledge.labels and engine.has_mode:
        with suppress(LimitError):
            passes += len(engine.label_options()[1])
    return without_kernel() if rows * passes * engine.cells < _KERNEL_CELLS else nullcontext()


class _Plain:
    """What a model makes of a batch, as `Intervention` has it."""

    def __init__(self, model: Model, batch: Batch, spread: Spread | None) -> None:
        self._model, self._batch = model, batch
        if spread is None:
            self.logits: Batch = model(batch)
            self.log_marginals = partial(model.log_marginals, self.logits, batch)
        else:
            perception = model.perception
            outputs = [perception.tell_apart(i, x) for i, x in enumerate(perception.gather(batch))]
            self.logits = perception.named(outputs)
            self.log_marginals = partial(spread.log_marginals, outputs, batch)

    def predict(self) -> Batch:
        return self._model.predictor.predict(self._model.with_given(self.logits, self._batch))


def _batches(filled: NDArray[np.bool_], size: int) -> Iterator[tuple[NDArray[np.int64], bool]]:
    """The rows of each batch, and whether they have filled cells."""
    for kind in (False, True):
        rows = np.flatnonzero(filled == kind)
        for start in range(0, len(rows), size):
            yield rows[start : start + size], kind


def _chances(log_probs: Tensor) -> Tensor:
    return log_probs.exp().clamp(max=1).to("cpu", torch.float32)


def _require_numbers(
    concepts: ConceptDistribution, examples: Examples, rows: NDArray[np.int64]
) -> None:
    for name, marginal in concepts.log_marginals().items():
        if len(wrong := marginal.isnan().nonzero()):
            raise DataError(
                f"{examples.place(rows[int(wrong[0, 0])])}: the model gives NaN for {name!r}. "
                "Check this row's inputs. If the training diverged, lower the learning rate."
            )


def accuracies(examples: Examples, positions: Rows) -> dict[str, float]:
    """`y`: the share of rows with all their known labels right. `c`: of known concept cells."""
    known, right = examples.values != UNKNOWN, examples.values == positions
    labels, concepts = examples.knowledge.label_slots, examples.knowledge.shown_slots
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
    collapse are means over the groups of `kinds`. Concepts that no input shows are not scored.
    """
    knowledge, result = examples.knowledge, {}
    accuracy = accuracies(examples, predictions.positions)
    for role, slots in (("label", knowledge.label_slots), ("concept", knowledge.shown_slots)):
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
    known = {s: examples.values[:, s] != UNKNOWN for s in examples.knowledge.shown_slots}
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
