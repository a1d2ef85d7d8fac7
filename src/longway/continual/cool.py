"""COncept-level cOntinual Learning (Marconato et al., 2023)."""

from typing import Literal, Unpack

from torch import Tensor

from longway.continual.memory import Memory
from longway.continual.replay import Replay, ReplayOptions
from longway.errors import LongwayError
from longway.nn.model import Model
from longway.nn.reasoning.codec import Batch, Tensors
from longway.nn.reasoning.concepts import ConceptDistribution
from longway.nn.step import Step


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
        **options: Unpack[ReplayOptions],
    ) -> None:
        super().__init__(memory, **options)
        if direction not in ("current-stored", "stored-current"):
            raise LongwayError(
                f"direction is 'current-stored' or 'stored-current', not {direction!r}."
            )
        self.alpha, self.beta, self.direction = alpha, beta, direction

    def remember(self, model: Model, batch: Tensors) -> Batch:
        marginals = ConceptDistribution.of(model.knowledge, model(batch)).log_marginals()
        return {f"stored:{name}": marginal for name, marginal in marginals.items()}

    def terms(self, step: Step) -> dict[str, Tensor]:
        terms = super().terms(step)
        if replayed := step.added.get("replay"):
            now, rows = replayed
            stored = {name: rows[f"stored:{name}"] for name in now.knowledge.shown}
            then = ConceptDistribution.from_log_marginals(now.knowledge, stored)
            drift = now.kl(then) if self.direction == "current-stored" else then.kl(now)
            terms["drift"] = self.alpha * drift.mean()
            terms["replay"] = self.beta * self.mean(replayed, Model.label_loss)
        return terms
