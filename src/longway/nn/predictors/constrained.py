"""A constrained output layer, after Semantic Probabilistic Layers (Ahmed et al., 2022)."""

from torch import Tensor

from longway.errors import LongwayError
from longway.knowledge import Knowledge
from longway.knowledge.inference import Inference
from longway.nn.predictors.by_rules import ByRules
from longway.nn.reasoning import codec
from longway.nn.reasoning.codec import Tensors
from longway.nn.reasoning.concepts import ConceptDistribution
from longway.nn.reasoning.reasoner import Reasoner


class ConstrainedOutput(ByRules):
    """The network's distribution is conditioned on the rules, and learnt from annotated concepts.

    Invalid vectors have no mass and cost nothing, so the network need not learn the rules.

    Args:
        inference: `exact`, or `factored` where its parts share no concept.
    """

    uses_rules = False

    def __init__(self, knowledge: Knowledge, *, inference: Inference = "exact") -> None:
        super().__init__(knowledge)
        self.reasoner = Reasoner(knowledge, renormalise=True, inference=inference)
        if not self.reasoner.exact:
            raise LongwayError(
                "a constrained output layer needs exact inference: training would exploit an "
                "approximate normaliser. The method dpl can train on annotations too."
            )

    def losses(self, logits: Tensors, labels: Tensors, mask: Tensors) -> Tensor:
        """-log p(labels | x, the rules hold)."""
        result = self.reasoner(logits)
        if not labels:
            return (
                ConceptDistribution.of(self.knowledge, logits).flat().new_zeros(result.batch_shape)
            )
        log_prob: Tensor = result.log_prob(labels, mask=mask)
        return -log_prob

    def concept_loss(self, logits: Tensors, concepts: Tensors, mask: Tensors) -> Tensor:
        """-log p(concepts | x, the rules hold), for each annotated cell."""
        result = self.reasoner(logits)
        log_posterior: Tensor = result.log_posterior(concepts, mask=mask)
        cells = log_posterior.new_zeros(())
        for name, values in concepts.items():
            arguments = values, result.batch_shape, log_posterior, mask.get(name)
            cells = cells + (codec.positions(self.knowledge.concepts[name], *arguments) >= 0).sum()
        return -log_posterior.sum() / cells.clamp(min=1)
