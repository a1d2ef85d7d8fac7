"""Dark Experience Replay (Buzzega et al., 2020)."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from longway.continual.memory import Memory
from longway.continual.replay import Replay
from longway.continual.strategy import Forward, kl
from longway.nn.model import Model
from longway.nn.reasoning.codec import Batch, Tensors


class DER(Replay):
    """L + alpha · KL(stored p(Y) ‖ p(Y)) on replayed rows. There are no label logits to match."""

    def __init__(self, memory: int | Memory = 1000, *, alpha: float = 1.0, **options: Any) -> None:
        super().__init__(memory, **options)
        self.alpha, self.beta = alpha, 0.0

    def remember(self, model: Model, batch: Tensors) -> Batch:
        marginals = model.log_marginals(model(batch), batch)
        return {
            f"stored:{self.rules_of(model)}:{name}": marginals[name]
            for name in model.knowledge.labels
        }

    def _drift(self, model: Model, logits: Batch, rows: Batch) -> Tensor:
        now, rules = model.log_marginals(logits, rows), self.rules_of(model)
        terms = [
            kl(rows[f"stored:{rules}:{name}"], now[name]).mean() for name in model.knowledge.labels
        ]
        return torch.stack(terms).sum() if terms else torch.zeros(())

    def _loss(self, model: Model, batch: Batch, forward: Forward) -> Tensor:
        (logits, _), *draws = self.together(model, batch, forward, 2 if self.beta else 1)
        loss = model.label_loss(logits, batch) + self.concept_terms(model, logits, batch)
        if draws:
            loss = loss + self.alpha * self.mean(draws[0], self._drift)
        if draws[1:]:
            loss = loss + self.beta * self.mean(draws[1], Model.label_loss)
        return loss


class DERPlusPlus(DER):
    """DER + beta · the label loss on a second draw from the memory."""

    def __init__(
        self, memory: int | Memory = 1000, *, alpha: float = 1.0, beta: float = 1.0, **options: Any
    ) -> None:
        super().__init__(memory, alpha=alpha, **options)
        self.beta = beta
