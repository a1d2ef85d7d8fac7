"""DeepProbLog (Manhaeve et al., 2018)."""

from torch import Tensor

from longway.errors import LimitError
from longway.knowledge import Knowledge
from longway.nn.predictors.predictor import Predictor
from longway.nn.reasoning.codec import Tensors
from longway.nn.reasoning.reasoner import Reasoner


class DeepProbLog(Predictor):
    """The loss is -log p(y|x), exactly as `Reasoner` gives it.

    Args:
        satisfied: train on `log_satisfied`, which has no 1 / Z(c). That suits rules that leave a
            label free when its values are not equally common.
        label_noise: the chance e that a label was drawn at random. The likelihood becomes
            (1 - e) p(y|x) + e / |Y|, so that rows which contradict the rules do no harm.
    """

    def __init__(
        self, knowledge: Knowledge, *, satisfied: bool = False, label_noise: float = 0.0
    ) -> None:
        super().__init__(knowledge)
        self.reasoner = Reasoner(knowledge)
        self.satisfied, self.label_noise = satisfied, label_noise

    def losses(self, logits: Tensors, labels: Tensors, mask: Tensors) -> Tensor:
        result = self.reasoner(logits)
        query = result.log_satisfied if self.satisfied else result.log_prob
        return -self.with_noise(query(labels, mask=mask))

    def log_marginals(self, logits: Tensors) -> dict[str, Tensor]:
        marginals: dict[str, Tensor] = self.reasoner(logits).log_marginals()
        return marginals

    def predict(self, logits: Tensors) -> dict[str, Tensor]:
        result = self.reasoner(logits)
        best: dict[str, Tensor] = result.best()
        try:
            return best | dict(result.mode)
        except LimitError:
            return best
