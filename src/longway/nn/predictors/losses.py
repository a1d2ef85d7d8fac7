"""Loss terms on the concepts, which combine with any predictor."""

import math
from typing import Literal

import torch
from torch import Tensor

from longway.errors import DataError
from longway.knowledge import Knowledge
from longway.nn.reasoning import codec
from longway.nn.reasoning.codec import Tensors
from longway.nn.reasoning.concepts import ConceptDistribution

Reduction = Literal["mean", "sum", "none"]


def reduced(losses: Tensor, reduction: Reduction) -> Tensor:
    """The mean or the sum of `losses`, or all of them. The mean of none is 0."""
    if reduction not in ("mean", "sum", "none"):
        raise DataError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}.")
    if reduction == "none":
        return losses
    return losses.sum() / (max(1, losses.numel()) if reduction == "mean" else 1)


def concept_loss(
    knowledge: Knowledge, logits: Tensors, concepts: Tensors, *, mask: Tensors | None = None
) -> Tensor:
    """Concept supervision: the mean of -log p(c_i|x) over the annotated cells, or 0 with none.

    `concepts` holds values, as label tensors do. A concept may be left out, or masked by row.
    """
    predicted = ConceptDistribution.of(knowledge, logits)
    codec.check_names(concepts, predicted.variables, "concept")
    like = predicted[next(iter(predicted.variables))]
    total = like.reshape(-1)[:0].sum()  # a zero that backward() accepts
    count = torch.zeros_like(total, dtype=torch.long)
    for name, values in concepts.items():
        variable = knowledge.concepts[name]
        found = codec.positions(
            variable, values, predicted.batch_shape, like, (mask or {}).get(name)
        )
        total = total - codec.picked(predicted.log_marginal(name), found).sum()
        count = count + (found >= 0).sum()
    return total / count.clamp(min=1)


def batch_mean(log_probs: Tensor) -> Tensor:
    """The log of the mean distribution over the first axis."""
    return log_probs.clamp(min=-1e30).logsumexp(0) - math.log(max(1, len(log_probs)))


def divergence(log_mean: Tensor, log_target: Tensor | None = None) -> Tensor:
    """KL(mean ‖ target) / log n over the last axis. The default target is uniform."""
    size = log_mean.shape[-1]
    ratio = log_mean + math.log(size) if log_target is None else log_mean - log_target.to(log_mean)
    return (log_mean.exp() * ratio).sum(-1) / math.log(max(2, size))


def entropy_loss(knowledge: Knowledge, logits: Tensors, *, target: Tensors | None = None) -> Tensor:
    """1 - the mean over concepts of H(the batch's mean p(C_i)) / log n_i.

    This is the mean of KL(mean p(C_i) ‖ uniform) / log n_i. Where values are not equally common,
    `target` gives a concept's positive frequencies, with the shape `(*array_shape, n_values)`.
    """
    codec.check_names(target or {}, knowledge.shown, "concept")
    predicted = ConceptDistribution.of(knowledge, logits)
    terms = []
    for name, variable in knowledge.shown.items():
        size = len(variable.domain)
        mean = batch_mean(predicted.log_marginal(name).reshape(-1, len(variable.slots), size))
        wanted = target[name].reshape(-1, size).log() if target and name in target else None
        terms.append(divergence(mean, wanted))
    return torch.cat(terms).mean()
