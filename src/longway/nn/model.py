"""Encoders and a predictor, as one module that takes batches."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from longway.nn.encoders.perception import Perception
from longway.nn.predictors.losses import Reduction
from longway.nn.predictors.predictor import Predictor
from longway.nn.reasoning import codec
from longway.nn.reasoning.codec import Tensors
from longway.nn.reasoning.concepts import ConceptDistribution


class Model(nn.Module):
    """Calling the model gives the logits of the concepts.

    A batch is a dict of tensors: each input, label and given by name, and any annotated concepts.
    Where some rows lack a label or concept NAME, the boolean tensor `NAME_known` marks the others.
    If the task itself uses that name, the mask is `NAME:known`. So too for `NAME_confidence`.
    """

    def __init__(self, perception: Perception, predictor: Predictor) -> None:
        super().__init__()
        self.perception, self.predictor = perception, predictor
        self.knowledge = predictor.knowledge

    def forward(self, batch: Tensors) -> dict[str, Tensor]:
        logits: dict[str, Tensor] = self.perception(batch)
        return logits

    def with_given(self, logits: Tensors, batch: Tensors) -> Tensors:
        """What the predictor takes: the logits, and the `[given]` values of `batch`."""
        given = {name: batch[name] for name in self.knowledge.given if name in batch}
        if isinstance(logits, ConceptDistribution):
            return logits.with_given(given)
        return {**logits, **given}

    def label_loss(
        self, logits: Tensors, batch: Tensors, *, reduction: Reduction = "mean"
    ) -> Tensor:
        """The predictor's loss on the labels in `batch`."""
        labels, mask = codec.observed(self.knowledge, batch, self.knowledge.labels)
        loss: Tensor = self.predictor(
            self.with_given(logits, batch), labels, mask=mask, reduction=reduction
        )
        return loss

    def concept_loss(self, logits: Tensors, batch: Tensors) -> Tensor:
        """The predictor's loss on the annotated concepts in `batch`, or 0 with none."""
        concepts, mask = codec.observed(self.knowledge, batch, self.knowledge.concepts)
        return self.predictor.concept_loss(self.with_given(logits, batch), concepts, mask)

    def log_marginals(
        self, logits: Tensors, batch: Tensors, values: Tensors | None = None
    ) -> dict[str, Tensor]:
        """Each concept's and label's log-probabilities: `(rows, *array_shape, n_values)`.

        With `values`, each label has one entry, for its value there. A label may have very many.
        """
        if values is None:
            return self.predictor.log_marginals(self.with_given(logits, batch))
        return self.predictor.log_confidences(self.with_given(logits, batch), values)

    def decide(self, logits: Tensors, batch: Tensors) -> dict[str, Tensor]:
        """A value for each concept and label NAME, and its probability as `NAME_confidence`."""
        logits = self.with_given(logits, batch)
        shape = ConceptDistribution.of(self.knowledge, logits).batch_shape
        result = self.predictor.predict(logits)
        marginals = self.predictor.log_confidences(logits, result)
        for name, values in list(result.items()):
            found = codec.positions(self.knowledge.variable(name), values, shape, values)
            if name in self.knowledge.labels:
                found = torch.zeros_like(found)
            confidence = codec.picked(marginals[name], found).exp().clamp(max=1)
            result[codec.companion(self.knowledge, name, "confidence")] = confidence.reshape(
                values.shape
            )
        return result

    def predict(self, batch: Tensors) -> dict[str, Tensor]:
        """`decide`, from the inputs, in evaluation mode."""
        with evaluating(self), torch.no_grad():
            return self.decide(self(batch), batch)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put `model` in evaluation mode, and afterwards give each part its own mode back."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, mode in modes:
            module.training = mode


def frozen_parts(model: nn.Module) -> list[nn.Module]:
    """The parts that are in evaluation mode and have only frozen weights, such as a backbone."""
    return [
        part
        for part in model.modules()
        if not part.training and {p.requires_grad for p in part.parameters()} == {False}
    ]


def set_training(model: nn.Module, *, but: Iterable[nn.Module]) -> None:
    model.train()
    for part in but:
        part.eval()
