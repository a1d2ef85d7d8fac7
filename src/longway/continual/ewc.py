"""Online Elastic Weight Consolidation (Kirkpatrick et al., 2017; Schwarz et al., 2018)."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from longway.continual.strategy import Forward, Strategy
from longway.nn.model import Model, evaluating
from longway.nn.reasoning.codec import Batch, Tensors


class EWC(Strategy):
    """L + alpha · Σ F (w - w*)², where w* are the weights at the end of the last task.

    After a task, F becomes gamma · F plus the mean over its first `samples` rows of the squared
    gradient of that row's label loss.
    """

    def __init__(
        self, *, alpha: float = 100.0, gamma: float = 1.0, samples: int = 200, **options: Any
    ) -> None:
        super().__init__(**options)
        self.alpha, self.gamma, self.samples = alpha, gamma, samples

    def _weights(self, model: Model) -> dict[str, Tensor]:
        head = model.predictor.named_parameters(str(self.rules_of(model)))
        named = itertools.chain(model.perception.named_parameters("perception"), head)
        return {name: weight for name, weight in named if weight.requires_grad}

    def _loss(self, model: Model, batch: Batch, forward: Forward) -> Tensor:
        loss = super()._loss(model, batch, forward)
        for name, weight in self._weights(model).items():
            if f"fisher.{name}" in self.tensors:
                fisher, before = (
                    self.tensors[f"{kind}.{name}"].to(weight) for kind in ("fisher", "weight")
                )
                loss = loss + self.alpha * (fisher * (weight - before) ** 2).sum()
        return loss

    def end_task(self, model: Model, batches: Iterable[Tensors]) -> None:
        weights, count = self._weights(model), 0
        squares = [torch.zeros_like(weight) for weight in weights.values()]
        tensors = ({k: v for k, v in batch.items() if isinstance(v, Tensor)} for batch in batches)
        rows = (
            dict(zip(b, row, strict=True))
            for b in tensors
            for row in zip(*(v.split(1) for v in b.values()), strict=True)
        )
        with evaluating(model), torch.enable_grad():
            for row in itertools.islice(rows, self.samples):
                loss, count = model.label_loss(model(row), row), count + 1
                gradients = torch.autograd.grad(
                    loss, list(weights.values()), materialize_grads=True
                )
                squares = [total + g**2 for total, g in zip(squares, gradients, strict=True)]
        for (name, weight), square in zip(weights.items(), squares, strict=True):
            before = self.tensors.get(f"fisher.{name}", torch.zeros(())).to(weight)
            self.tensors[f"fisher.{name}"] = self.gamma * before + square / max(1, count)
            self.tensors[f"weight.{name}"] = weight.detach().clone()
