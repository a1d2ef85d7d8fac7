"""Experience Replay (Chaudhry et al., 2019)."""

from __future__ import annotations

from torch import Tensor

from longway.continual.replay import Replay
from longway.continual.strategy import Forward
from longway.nn.model import Model
from longway.nn.reasoning.codec import Batch


class ER(Replay):
    """One mean label loss over the current and the replayed rows."""

    def _loss(self, model: Model, batch: Batch, forward: Forward) -> Tensor:
        (logits, _), *draws = self.together(model, batch, forward)
        loss = model.label_loss(logits, batch)
        for replayed in draws:
            new, old = (len(next(iter(part.values()))) for part in (logits, replayed[0]))
            loss = (new * loss + old * self.mean(replayed, Model.label_loss)) / (new + old)
        return loss + self.concept_terms(model, logits, batch)
