"""What the predictors share that read their labels off the rules."""

import math

from torch import Tensor

from longway.errors import LimitError
from longway.nn.predictors.predictor import Predictor
from longway.nn.reasoning.codec import Tensors
from longway.nn.reasoning.engines.sampled import Sampled
from longway.nn.reasoning.reasoner import Reasoner


def without_misses(reasoner: Reasoner, log_prob: Tensor) -> Tensor:
    """Where no sample gave the label, half a sample stands in, so that the loss is finite."""
    if not isinstance(reasoner.engine, Sampled):
        return log_prob
    return log_prob.masked_fill(log_prob == -math.inf, -math.log(2 * reasoner.engine.samples))


class ByRules(Predictor):
    """It predicts the best valid concepts, and the most likely label if that can be found."""

    reasoner: Reasoner

    @property
    def approximation(self) -> str | None:
        return self.reasoner.approximation

    def log_marginals(self, logits: Tensors) -> dict[str, Tensor]:
        marginals: dict[str, Tensor] = self.reasoner(logits).log_confidences()
        return marginals

    def log_confidences(self, logits: Tensors, values: Tensors) -> dict[str, Tensor]:
        if type(self).log_marginals is not ByRules.log_marginals:
            return super().log_confidences(logits, values)
        labels = {name: values[name] for name in self.knowledge.labels}
        found: dict[str, Tensor] = self.reasoner(logits).log_confidences(labels)
        return found

    def predict(self, logits: Tensors) -> dict[str, Tensor]:
        result = self.reasoner(logits)
        best: dict[str, Tensor] = result.best()
        try:
            return best | dict(result.mode) if self.reasoner.engine.has_mode else best
        except LimitError:
            return best
