"""COncept-level cOntinual Learning (Marconato et al., 2023)."""

from __future__ import annotations

from typing import Any, Literal

from torch import Tensor

from longway.continual.memory import Memory
from longway.continual.replay import Replay
from longway.continual.strategy import Forward, kl
from longway.errors import LongwayError
from longway.nn.model import Model
from longway.nn.reasoning import codec
from longway.nn.reasoning.codec import Batch, Tensors


class COOL(Replay):
    """L + alpha · Σ_i KL(p(C_i) ‖ stored p(C_i)) + beta · the label loss, on replayed rows.

    Args:
        direction: `current-stored` is the paper's. `stored-current` is that of its authors' code.
    """

    def __init__(
        self,
        memory: int | Memory = 1000,
        *,
        alpha: float = 1.0,
        beta: float = 1.0,
        direction: Literal["current-stored", "stored-current"] = "current-stored",
        **options: Any,
    ) -> None:
        super().__init__(memory, **options)
        if direction not in ("current-stored", "stored-current"):
            raise LongwayError(
                f"direction is 'current-stored' or 'stored-current', not {direction!r}."
            )
        self.alpha, self.beta, self.direction = alpha, beta, direction

    def remember(self, model: Model, batch: Tensors) -> Batch:
        logits, concepts = model(batch), model.knowledge.concepts
        return {
            f"stored:{name}": codec.log_probabilities(v, logits[name])
            for name, v in concepts.items()
        }

    def _loss(self, model: Model, batch: Batch, forward: Forward) -> Tensor:
        (logits, _), *draws = self.together(model, batch, forward)
        loss = model.label_loss(logits, batch) + self.concept_terms(model, logits, batch)
        for replayed, rows in draws:
            for name, variable in model.knowledge.concepts.items():
                now, then = (
                    codec.log_probabilities(variable, replayed[name]),
                    rows[f"stored:{name}"],
                )
                drift = kl(now, then) if self.direction == "current-stored" else kl(then, now)
                loss = loss + self.alpha * drift.mean()
            loss = loss + self.beta * self.mean((replayed, rows), Model.label_loss)
        return loss
