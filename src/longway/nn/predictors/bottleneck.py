"""Predictors with a label head: the concept bottleneck, and the semantic loss on top of it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from longway.knowledge import Knowledge
from longway.knowledge.inference import SAMPLES, Inference
from longway.nn.encoders.networks import Bilinear, mlp
from longway.nn.predictors.by_rules import without_misses
from longway.nn.predictors.predictor import Predictor
from longway.nn.reasoning import codec
from longway.nn.reasoning.codec import Tensors
from longway.nn.reasoning.concepts import ConceptDistribution, logit_width
from longway.nn.reasoning.priors import Priors
from longway.nn.reasoning.reasoner import Reasoner

Head = nn.Module | Callable[[int, int], nn.Module]


def _default_mlp(inputs: int, outputs: int) -> nn.Module:
    return mlp(inputs, outputs, (50, 50))


class ConceptBottleneck(Predictor):
    """A network predicts the labels from the concepts' raw logits. The rules play no part.

    Args:
        head: from all logits and one-hot givens, concatenated, to a logit per value of each label;
            or a factory `(inputs, outputs)` of such a network. The default is bilinear for two
            concepts, and otherwise an MLP.
        label_noise: as for `DeepProbLog`.
    """

    uses_rules = False

    def __init__(
        self, knowledge: Knowledge, *, head: Head | None = None, label_noise: float = 0.0
    ) -> None:
        super().__init__(knowledge)
        self.label_noise = label_noise
        self.priors = Priors(knowledge)
        slots = knowledge.slots
        widths = [logit_width(slots[slot].domain) for slot in knowledge.shown_slots]
        inputs = sum(widths) + sum(len(slots[slot].domain) for slot in knowledge.given_slots)
        outputs = max(1, sum(len(slots[slot].domain) for slot in knowledge.label_slots))
        if head is None and len(widths) == 2 and min(widths) > 1 and not knowledge.given:
            head = Bilinear(widths[0], widths[1], outputs)
        self.head = head if isinstance(head, nn.Module) else (head or _default_mlp)(inputs, outputs)

    def log_marginals(self, logits: Tensors) -> dict[str, Tensor]:
        concepts = ConceptDistribution(self.knowledge, dict(logits))
        batch, labels = concepts.batch_shape, self.knowledge.labels
        shown = {name: concepts[name] for name in self.knowledge.shown}
        seen = ConceptDistribution(self.knowledge, shown).ended(logits, flat=True)
        features = [seen.flat().to(next(iter(shown.values())).dtype)]
        for name, variable in self.knowledge.given.items():
            found = codec.positions(variable, logits[name], batch, features[0])
            features.append(codec.indicator(variable, found, features[0]).exp())
        sizes = [len(v.slots) * len(v.domain) for v in labels.values()]
        outputs = self.head(torch.cat(features, 1)).split(sizes, 1) if sizes else ()
        result = self.completed(concepts).log_marginals()
        for (name, v), output in zip(labels.items(), outputs, strict=True):
            result[name] = output.reshape((*batch, *v.shape, len(v.domain))).log_softmax(-1)
        return result

    def losses(self, logits: Tensors, labels: Tensors, mask: Tensors) -> Tensor:
        codec.check_names(labels, self.knowledge.labels, "label")
        concepts = ConceptDistribution(self.knowledge, dict(logits))
        marginals = self.log_marginals(concepts)
        log_prob = concepts.flat()[:, :0].sum(1)  # zeros that backward() accepts
        for name, values in labels.items():
            variable = self.knowledge.labels[name]
            found = codec.positions(
                variable, values, concepts.batch_shape, log_prob, mask.get(name)
            )
            log_prob = log_prob + codec.picked(marginals[name], found).sum(1)
        return -self.with_noise(log_prob).reshape(concepts.batch_shape)


class SemanticLoss(ConceptBottleneck):
    """A label head's cross-entropy, plus `weight` times -log P(the concepts admit the label)."""

    uses_rules = True

    def __init__(
        self,
        knowledge: Knowledge,
        *,
        head: Head | None = None,
        weight: float = 10.0,
        label_noise: float = 0.0,
        inference: Inference = "exact",
        samples: int = SAMPLES,
    ) -> None:
        head = _default_mlp if head is None else head
        super().__init__(knowledge, head=head, label_noise=label_noise)
        self.reasoner = Reasoner(knowledge, inference=inference, samples=samples)
        del self.priors  # the reasoner has them
        self.weight = weight

    @property
    def approximation(self) -> str | None:
        return None if self.reasoner.exact else self.reasoner.approximation

    def losses(self, logits: Tensors, labels: Tensors, mask: Tensors) -> Tensor:
        satisfied = self.reasoner(logits).log_satisfied(labels, mask=mask)
        satisfied = without_misses(self.reasoner, satisfied)
        return super().losses(logits, labels, mask) - self.weight * self.with_noise(satisfied)
