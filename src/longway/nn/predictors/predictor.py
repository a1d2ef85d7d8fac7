"""The interface of every way from concepts to labels."""

import math

import torch
from torch import Tensor, nn

from longway.knowledge import Knowledge
from longway.nn.predictors.losses import Reduction, concept_loss, reduced
from longway.nn.reasoning import codec
from longway.nn.reasoning.codec import Tensors
from longway.nn.reasoning.concepts import ConceptDistribution
from longway.nn.reasoning.priors import priors_of


class Predictor(nn.Module):
    """Calling a predictor gives its loss. A subclass defines `losses` and `log_marginals`.

    `logits` may be a `ConceptDistribution`. It also holds the `[given]` values, if any.
    """

    uses_rules = True
    """Whether its loss comes from the rules. If not, training is not guided unless you ask."""
    label_noise = 0.0
    """The chance of a random label that its loss allows for."""

    def __init__(self, knowledge: Knowledge) -> None:
        super().__init__()
        self.knowledge = knowledge

    def forward(
        self,
        logits: Tensors,
        labels: Tensors | None = None,
        *,
        mask: Tensors | None = None,
        reduction: Reduction = "mean",
    ) -> Tensor:
        """The loss on `labels`. One that is left out, or masked in a row, teaches nothing."""
        return reduced(self.losses(logits, labels or {}, mask or {}), reduction)

    def losses(self, logits: Tensors, labels: Tensors, mask: Tensors) -> Tensor:
        """The loss of each example."""
        raise NotImplementedError

    def concept_loss(self, logits: Tensors, concepts: Tensors, mask: Tensors) -> Tensor:
        """The loss on annotated concepts: their cross-entropy, or 0 with none."""
        if not self.knowledge.priors.keys().isdisjoint(concepts):
            logits = self.completed(logits)
        return concept_loss(self.knowledge, logits, concepts, mask=mask)

    def completed(self, logits: Tensors) -> ConceptDistribution:
        """The distribution of all concepts, with the priors that this predictor has learnt."""
        priors = priors_of(self, self.knowledge)
        return priors.completed(logits, codec.givens(self.knowledge, logits))

    @property
    def approximation(self) -> str | None:
        """What is not exact in its loss or its confidences, in words."""
        return None

    def log_marginals(self, logits: Tensors) -> dict[str, Tensor]:
        """Each concept's and label's log-probabilities: `(*batch, *array_shape, n_values)`."""
        raise NotImplementedError

    def log_confidences(self, logits: Tensors, values: Tensors) -> dict[str, Tensor]:
        """As `log_marginals`, but each label has one entry, for its value in `values`."""
        found = self.log_marginals(logits)
        batch = ConceptDistribution.of(self.knowledge, logits).batch_shape
        for name, variable in self.knowledge.labels.items():
            positions = codec.positions(variable, values[name], batch, found[name])
            found[name] = codec.picked(found[name], positions).reshape(*batch, *variable.shape, 1)
        return found

    def predict(self, logits: Tensors) -> dict[str, Tensor]:
        """A value for every concept and label."""
        batch = ConceptDistribution.of(self.knowledge, logits).batch_shape
        return {
            name: codec.values_at(self.knowledge.variable(name), marginals.argmax(-1), batch)
            for name, marginals in self.log_marginals(logits).items()
        }

    def with_noise(self, log_prob: Tensor) -> Tensor:
        """log((1 - e) p + e / |Y|), where e is `label_noise`."""
        if not self.label_noise:
            return log_prob
        slots = self.knowledge.slots
        log_labels = sum(math.log(len(slots[slot].domain)) for slot in self.knowledge.label_slots)
        floor = torch.full_like(log_prob, math.log(self.label_noise) - log_labels)
        return torch.logaddexp(log_prob + math.log1p(-self.label_noise), floor)
