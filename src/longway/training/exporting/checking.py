"""Comparing an exported file with its model, before the file is put in place."""

import torch
from torch import Tensor

from longway.errors import LongwayError
from longway.nn.predictors.by_rules import ByRules
from longway.nn.reasoning import codec
from longway.nn.reasoning.codec import Batch
from longway.training.exporting.serving import Serving
from longway.training.exporting.tracing import Predict

BATCH_SIZES = (1, 2, 17)
_TOLERANCE = 1e-3


def largest_difference(serving: Serving, exported: Predict) -> float:
    """Between their probabilities, on random inputs. Raises an error if they disagree."""
    return max(_difference(serving, exported, rows) for rows in BATCH_SIZES)


def _difference(serving: Serving, exported: Predict, rows: int) -> float:
    inputs = serving.example(rows)
    wanted, found = serving(inputs), exported(inputs)
    place = f"on a batch of {rows}, the file and the model differ"
    for name, own in wanted.items():
        if (found[name].shape, found[name].dtype) != (own.shape, own.dtype):
            raise LongwayError(f"{place} in the shape or the type of {name!r}.")

    same = _same(wanted, found, [*serving.predicted], rows)
    if not (same.all() or (same | _tied(serving, inputs, wanted, found)).all()):
        raise LongwayError(f"{place} in the values that they predict.")
    largest = 0.0
    for name in wanted.keys() - serving.predicted.keys():
        gaps = (wanted[name].nan_to_num(-1) - found[name].nan_to_num(-1)).abs()[same]
        largest = max(largest, float(gaps.max()) if gaps.numel() else 0)
        if largest > _TOLERANCE:
            raise LongwayError(f"{place} by {largest:.2g} in {name!r}.")
    return largest


def _same(one: Batch, other: Batch, names: list[str], rows: int) -> Tensor:
    same = torch.ones(rows, dtype=torch.bool)
    for name in names:
        same &= (one[name] == other[name]).reshape(rows, -1).all(1)
    return same


def _tied(serving: Serving, inputs: Batch, wanted: Batch, found: Batch) -> Tensor:
    """The rows in which the model finds both answers as likely, so that rounding decides."""
    knowledge, predictor = serving.knowledge, serving.model.predictor
    logits = serving.model.with_given(serving.logits(inputs), serving.given(inputs))
    concepts = predictor.completed(logits)

    def of_concepts(values: Batch) -> Tensor:
        return concepts.log_prob({name: values[name] for name in knowledge.concepts})

    def of_labels(values: Batch) -> Tensor:
        labels = {name: values[name] for name in knowledge.labels}
        if isinstance(predictor, ByRules):
            joint: Tensor = predictor.reasoner(logits).log_prob(labels)
            return joint
        own = predictor.log_confidences(logits, labels)
        return sum((own[name].flatten(1).sum(1) for name in labels), torch.zeros(()))

    def alike(one: Tensor, other: Tensor) -> Tensor:
        return torch.isclose(one, other, rtol=1e-5, atol=_TOLERANCE)

    (rows,) = concepts.batch_shape
    same_concepts = _same(wanted, found, [*knowledge.concepts], rows)
    tied_labels = alike(of_labels(wanted), of_labels(found))
    tied = torch.where(same_concepts, tied_labels, alike(of_concepts(wanted), of_concepts(found)))
    # Random givens may leave the rules no model, and any values then have the confidence 0.
    key = codec.companion(knowledge, next(iter(knowledge.concepts)), "confidence")
    totals = (values[key].nan_to_num(0).reshape(rows, -1).sum(1) for values in (wanted, found))
    return tied | (sum(totals) == 0)
