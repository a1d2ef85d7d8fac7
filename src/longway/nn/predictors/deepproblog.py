"""DeepProbLog (Manhaeve et al., 2018)."""

from torch import Tensor

from longway.knowledge import Knowledge
from longway.knowledge.inference import SAMPLES, Inference
from longway.nn.predictors.by_rules import ByRules, without_misses
from longway.nn.reasoning.codec import Tensors
from longway.nn.reasoning.reasoner import Reasoner


class DeepProbLog(ByRules):
    """The loss is -log p(y|x), as `Reasoner` gives it.

    Args:
        satisfied: train on `log_satisfied`, which has no 1 / Z(c). That suits rules that leave a
            label free when its values are not equally common.
        label_noise: the chance e that a label was drawn at random. The likelihood becomes
            (1 - e) p(y|x) + e / |Y|, so that rows which contradict the rules do no harm.
        inference, samples: as for `Reasoner`. A row whose label no sample gives teaches nothing.
    """

    def __init__(
        self,
        knowledge: Knowledge,
        *,
        satisfied: bool = False,
        label_noise: float = 0.0,
        inference: Inference = "exact",
        samples: int = SAMPLES,
    ) -> None:
        super().__init__(knowledge)
        self._prepare(inference, samples)
        self.satisfied, self.label_noise = satisfied, label_noise

    def _prepare(self, inference: Inference, samples: int) -> None:
        self.reasoner = Reasoner(self.knowledge, inference=inference, samples=samples)

    def losses(self, logits: Tensors, labels: Tensors, mask: Tensors) -> Tensor:
        result = self.reasoner(logits)
        query = result.log_satisfied if self.satisfied else result.log_prob
        return -self.with_noise(without_misses(self.reasoner, query(labels, mask=mask)))
