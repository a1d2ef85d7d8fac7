"""Online Elastic Weight Consolidation (Kirkpatrick et al., 2017; Schwarz et al., 2018)."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Unpack

import torch
from torch import Tensor

from longway.continual.strategy import Strategy, StrategyOptions
from longway.nn.model import Model, evaluating
from longway.nn.reasoning.codec import Batch, Tensors
from longway.nn.step import Step


class EWC(Strategy):
    """L + alpha · Σ F (w - w*)², where w* are the weights at the end of the last task.

    After a task, F becomes gamma · F plus the mean over its first `samples` rows of the squared
    gradient of that row's label loss.
    """

    def __init__(
        self,
        *,
        alpha: float = 100.0,
        gamma: float = 1.0,
        samples: int = 200,
        **options: Unpack[StrategyOptions],
    ) -> None:
        super().__init__(**options)
        self.alpha, self.gamma, self.samples = alpha, gamma, samples

    def _weights(self, model: Model) -> dict[str, Tensor]:
        head = model.predictor.named_parameters(str(self.rules_of(model)))
        named = itertools.chain(model.perception.named_parameters("perception"), head)
        return {name: weight for name, weight in named if weight.requires_grad}

    def terms(self, step: Step) -> dict[str, Tensor]:
        terms = super().terms(step)
        for name, weight in self._weights(step.model).items():
            if f"fisher.{name}" in self.tensors:
                fisher = self.tensors[f"fisher.{name}"].to(weight)
                moved = weight - self.tensors[f"weight.{name}"].to(weight)
                terms["drift"] = terms.get("drift", 0) + self.alpha * (fisher * moved**2).sum()
        return terms

    def end_task(self, model: Model, batches: Iterable[Tensors]) -> None:
        weights = self._weights(model)
        squares = [torch.zeros_like(weight) for weight in weights.values()]
        rows = list(itertools.islice(_single_rows(batches), self.samples))
        with evaluating(model), torch.enable_grad():
            for row in rows:
                loss = model.label_loss(model(row), row)
                gradients = torch.autograd.grad(loss, [*weights.values()], materialize_grads=True)
                squares = [total + g**2 for total, g in zip(squares, gradients, strict=True)]
        for (name, weight), square in zip(weights.items(), squares, strict=True):
            before = self.tensors.get(f"fisher.{name}", torch.zeros(())).to(weight)
            self.tensors[f"fisher.{name}"] = self.gamma * before + square / max(1, len(rows))
            self.tensors[f"weight.{name}"] = weight.detach().clone()


def _single_rows(batches: Iterable[Tensors]) -> Iterator[Batch]:
    for batch in batches:
        columns = {key: value.split(1) for key, value in batch.items() if isinstance(value, Tensor)}
        for row in zip(*columns.values(), strict=True):
            yield dict(zip(columns, row, strict=True))
