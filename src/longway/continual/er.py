"""Experience Replay (Chaudhry et al., 2019)."""

from torch import Tensor

from longway.continual.replay import Replay
from longway.nn.model import Model
from longway.nn.step import Step


class ER(Replay):
    """One mean label loss over the current and the replayed rows."""

    def terms(self, step: Step) -> dict[str, Tensor]:
        terms = super().terms(step)
        if replayed := step.added.get("replay"):
            (new,), (old,) = step.concepts.batch_shape, replayed.concepts.batch_shape
            terms["label"] = terms["label"] * new / (new + old)
            terms["replay"] = self.mean(replayed, Model.label_loss) * old / (new + old)
        return terms
