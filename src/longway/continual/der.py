"""Dark Experience Replay (Buzzega et al., 2020)."""

from typing import Unpack

import torch
from torch import Tensor

from longway.continual.memory import Memory
from longway.continual.replay import Replay, ReplayOptions
from longway.nn.model import Model
from longway.nn.reasoning.codec import Batch, Tensors
from longway.nn.reasoning.concepts import kl
from longway.nn.step import Step


class DER(Replay):
    """L + alpha · KL(stored p(Y) ‖ p(Y)) on replayed rows. There are no label logits to match."""

    def __init__(
        self, memory: int | Memory = 1000, *, alpha: float = 1.0, **options: Unpack[ReplayOptions]
    ) -> None:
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

    def add_rows(self, step: Step) -> None:
        self.draw(step, "replay")
        if self.beta:
            self.draw(step, "second replay")

    def terms(self, step: Step) -> dict[str, Tensor]:
        terms = super().terms(step)
        if replayed := step.added.get("replay"):
            terms["drift"] = self.alpha * self.mean(replayed, self._drift)
        if replayed := step.added.get("second replay"):
            terms["replay"] = self.beta * self.mean(replayed, Model.label_loss)
        return terms


class DERPlusPlus(DER):
    """DER + beta · the label loss on a second draw from the memory."""

    def __init__(
        self,
        memory: int | Memory = 1000,
        *,
        alpha: float = 1.0,
        beta: float = 1.0,
        **options: Unpack[ReplayOptions],
    ) -> None:
        super().__init__(memory, alpha=alpha, **options)
        self.beta = beta
