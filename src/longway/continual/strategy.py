"""What all strategies share."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from longway.errors import DataError
from longway.nn.model import Model
from longway.nn.reasoning import codec
from longway.nn.reasoning.codec import Batch, Tensors

Forward = Callable[[Batch], Batch]
"""From a batch to the logits of its concepts."""


class Strategy:
    """A way to learn tasks one after another. The loop and the optimiser are the user's:

        for task in tasks:
            strategy.begin_task(model)
            for batch in task:
                strategy.loss(model, batch).backward()
                ...
            strategy.end_task(model, task)

    Where the rules change, pass a `Model` with the same `Perception` and a new predictor.

    Args:
        concept_weight: the weight of the annotations in the current batch.
        smoothing: the weight of a penalty on over-confident concepts, KL(uniform ‖ p). A network
            that is sure that a new value is an old one is slow to change its mind.
    """

    def __init__(self, *, concept_weight: float = 1.0, smoothing: float = 0.0) -> None:
        self.concept_weight, self.smoothing = concept_weight, smoothing
        self.models: list[Model] = []
        """The model of each task so far."""
        self.tensors: dict[str, Tensor] = {}
        """Whatever the strategy carries from task to task."""

    def begin_task(self, model: Model) -> None:
        self.models.append(model)

    def loss(self, model: Model, batch: Tensors, *, forward: Forward | None = None) -> Tensor:
        """The loss for one step. `forward`, such as a DDP wrapper, stands in for the model."""
        if not self.models:
            raise DataError("call begin_task before the first loss of each task.")
        return self._loss(model, dict(batch), forward or model)

    def _loss(self, model: Model, batch: Batch, forward: Forward) -> Tensor:
        logits = forward(batch)
        return model.label_loss(logits, batch) + self.concept_terms(model, logits, batch)

    def concept_terms(self, model: Model, logits: Tensors, batch: Tensors) -> Tensor:
        loss = self.concept_weight * model.concept_loss(logits, batch)
        for name, variable in model.knowledge.concepts.items() if self.smoothing else ():
            spread = codec.log_probabilities(variable, logits[name]).mean() + math.log(
                len(variable.domain)
            )
            loss = loss - self.smoothing * len(variable.slots) * spread
        return loss

    def end_task(self, model: Model, batches: Iterable[Tensors]) -> None:
        """`batches` are the task's training rows, once each. The model is left as it is."""

    def rules_of(self, model: Model) -> int:
        """The first task that used this model's predictor."""
        return next(i for i, other in enumerate(self.models) if other.predictor is model.predictor)

    def state_dict(self) -> dict[str, Tensor]:
        """To be saved between tasks."""
        return self.tensors | {"tasks": torch.tensor(len(self.models))}

    def load_state_dict(self, state: Tensors, models: Model | Sequence[Model]) -> None:
        """`models` are those of the tasks so far, or the one model of them all."""
        tasks = int(state["tasks"])
        self.models = [models] * tasks if isinstance(models, Model) else list(models)
        if len(self.models) != tasks:
            raise DataError(f"this state has {tasks} tasks, and needs a model for each.")
        self.tensors = {name: value for name, value in state.items() if name != "tasks"}


def kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    """KL(p ‖ q) over the last axis, summed over all but the first. Where p is 0, the term is 0."""
    ratio = (log_p - log_q).masked_fill(log_p == -math.inf, 0)
    return (log_p.exp() * ratio).flatten(1).sum(1)
