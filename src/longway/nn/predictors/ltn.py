"""Logic Tensor Networks (Badreddine et al., 2022)."""

import math
from functools import cached_property

import torch
from torch import Tensor

from longway.knowledge import Knowledge
from longway.knowledge.compiler import terms
from longway.knowledge.inference import SAMPLES, Inference, needed
from longway.nn.predictors.deepproblog import DeepProbLog
from longway.nn.predictors.fuzzy import RealLogic
from longway.nn.predictors.losses import Reduction, reduced
from longway.nn.reasoning import codec
from longway.nn.reasoning.codec import Tensors
from longway.nn.reasoning.concepts import ConceptDistribution
from longway.nn.reasoning.layout import Layout
from longway.nn.reasoning.priors import Priors
from longway.nn.reasoning.reasoner import Reasoner


class LogicTensorNetwork(DeepProbLog):
    """The loss is 1 - the truth of the rules, with "for all examples and rules" as a 2-mean error.

    A prediction is the rules applied to the most likely concepts. Confidences come from the exact
    marginals, since fuzzy truths are not probabilities.

    Args:
        p: the exponent of existentials. 1 is a mean, and larger values approach the maximum.
        inference, samples: for predictions. Its loss needs no circuit of all the rules, and so
            where `exact` is too large, predictions use the next inference that can work.
    """

    def __init__(
        self,
        knowledge: Knowledge,
        *,
        p: float = 2.0,
        inference: Inference = "exact",
        samples: int = SAMPLES,
    ) -> None:
        super().__init__(knowledge, inference=inference, samples=samples)
        self._layout = Layout.of(knowledge)
        self.logic, self.p = RealLogic(knowledge, self._layout), p
        self._scopes = [terms.levels(condition) for condition in knowledge.conditions.values()]

    def _prepare(self, inference: Inference, samples: int) -> None:
        self._inference, self._samples = inference, samples
        self.priors = Priors(self.knowledge)

    @cached_property
    def reasoner(self) -> Reasoner:  # type: ignore[override]
        exact = self._inference == "exact"
        inference = needed(self.knowledge).inference if exact else self._inference
        reasoner = Reasoner(self.knowledge, inference=inference, samples=self._samples)
        reasoner.priors = self.priors
        return reasoner

    def truth(
        self, logits: Tensors, labels: Tensors | None = None, *, mask: Tensors | None = None
    ) -> Tensor:
        """The truth of each rule, `(*batch, rules)`. One whose label is unknown is true."""
        knowledge, labels, mask = self.knowledge, labels or {}, mask or {}
        observed = {**codec.givens(knowledge, logits), **labels}
        codec.check_names([*labels, *mask], knowledge.labels, "label")
        marginals = ConceptDistribution(knowledge, dict(logits))  # all that it sees of a mixture
        result = self.completed(marginals) if knowledge.priors else marginals
        evidence = codec.evidence(knowledge, observed, mask, result.batch_shape, result.flat())
        truths: Tensor = self.logic(self._layout.potentials(result.flat(), evidence), self.p)
        for name, variable in self.knowledge.labels.items():
            if name in labels and name not in mask:
                continue
            unknown = truths.new_ones(len(truths), len(variable.slots))
            if name in labels:
                flags = codec.mask_for(variable, mask[name], result.batch_shape, truths)
                unknown = (~flags).reshape(unknown.shape).to(truths)
            used = [[slot in scope for scope in self._scopes or [set()]] for slot in variable.slots]
            truths = truths.masked_fill(unknown @ truths.new_tensor(used) > 0, 1)
        return truths.reshape((*result.batch_shape, truths.shape[1]))

    def losses(self, logits: Tensors, labels: Tensors, mask: Tensors) -> Tensor:
        return _root_mean_square(1 - self.truth(logits, labels, mask=mask))

    def forward(
        self,
        logits: Tensors,
        labels: Tensors | None = None,
        *,
        mask: Tensors | None = None,
        reduction: Reduction = "mean",
    ) -> Tensor:
        losses = self.losses(logits, labels or {}, mask or {})
        if reduction == "mean":
            return _root_mean_square(losses.flatten())
        return reduced(losses, reduction)

    def predict(self, logits: Tensors) -> dict[str, Tensor]:
        best: dict[str, Tensor] = self.reasoner(logits).best()
        return best


def _root_mean_square(errors: Tensor) -> Tensor:
    norm: Tensor = torch.linalg.vector_norm(errors, dim=-1)
    return norm / math.sqrt(max(1, errors.shape[-1]))
