"""Four ways from the logits of concepts to labels, behind one interface."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from longway.errors import LimitError
from longway.knowledge import Knowledge
from longway.knowledge.compiler import terms
from longway.nn.encoders.networks import Bilinear, mlp
from longway.nn.predictors.fuzzy import RealLogic
from longway.nn.predictors.losses import Reduction, picked, reduced
from longway.nn.reasoning import codec
from longway.nn.reasoning.codec import Tensors
from longway.nn.reasoning.reasoner import Reasoner


class Predictor(nn.Module):
    """Calling a predictor gives its loss. `logits` also holds the `[given]` values, if any."""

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

    def log_marginals(self, logits: Tensors) -> dict[str, Tensor]:
        """Each concept's and label's log-probabilities: `(*batch, *array_shape, n_values)`."""
        raise NotImplementedError

    def predict(self, logits: Tensors) -> dict[str, Tensor]:
        """A value for every concept and label."""
        batch = codec.batch_shape(self.knowledge.concepts, logits)
        return {
            name: codec.values_at(self.knowledge.variable(name), marginals.argmax(-1), batch)
            for name, marginals in self.log_marginals(logits).items()
        }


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
        log_prob: Tensor = (result.log_satisfied if self.satisfied else result.log_prob)(
            labels, mask=mask
        )
        return -with_noise(self.knowledge, log_prob, self.label_noise)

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


def with_noise(knowledge: Knowledge, log_prob: Tensor, noise: float) -> Tensor:
    """log((1 - noise) p + noise / |Y|)."""
    if not noise:
        return log_prob
    outcomes = sum(math.log(len(knowledge.slots[s].domain)) for s in knowledge.label_slots)
    floor = torch.full_like(log_prob, math.log(noise) - outcomes)
    return torch.logaddexp(log_prob + math.log1p(-noise), floor)


class LogicTensorNetwork(DeepProbLog):
    """The loss is 1 - the truth of the rules, with "for all examples and rules" as a 2-mean error.

    A prediction is the rules applied to the most likely concepts. Confidences come from the exact
    marginals, since fuzzy truths are not probabilities.

    Args:
        p: the exponent of existentials. 1 is a mean, and larger values approach the maximum.
    """

    def __init__(self, knowledge: Knowledge, *, p: float = 2.0) -> None:
        super().__init__(knowledge)
        self.logic, self.p = RealLogic(self.reasoner), p
        self._scopes = [terms.levels(condition) for condition in knowledge.conditions.values()]

    def truth(
        self, logits: Tensors, labels: Tensors | None = None, *, mask: Tensors | None = None
    ) -> Tensor:
        """The truth of each rule, `(*batch, rules)`. One whose label is unknown is true."""
        result, labels, mask = self.reasoner(logits), labels or {}, mask or {}
        truths: Tensor = self.logic(result.potentials(labels, mask), self.p)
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
        return (
            _root_mean_square(losses.flatten())
            if reduction == "mean"
            else reduced(losses, reduction)
        )

    def predict(self, logits: Tensors) -> dict[str, Tensor]:
        best: dict[str, Tensor] = self.reasoner(logits).best()
        return best


def _root_mean_square(errors: Tensor) -> Tensor:
    norm: Tensor = torch.linalg.vector_norm(errors, dim=-1)
    return norm / math.sqrt(max(1, errors.shape[-1]))


class ConceptBottleneck(Predictor):
    """A network predicts the labels from the concepts' raw logits. The rules play no part.

    Args:
        head: from all logits and one-hot givens, concatenated, to a logit per value of each label.
            The default is bilinear for two concepts, and otherwise an MLP.
    """

    def __init__(self, knowledge: Knowledge, *, head: nn.Module | None = None) -> None:
        super().__init__(knowledge)
        widths, outputs = head_sizes(knowledge)
        bilinear = len(widths) == 2 and not knowledge.given and min(widths) > 1
        default = Bilinear(widths[0], widths[1], outputs) if bilinear and head is None else None
        self.head = head if head is not None else default or mlp(sum(widths), outputs, (50, 50))

    def log_marginals(self, logits: Tensors) -> dict[str, Tensor]:
        knowledge = self.knowledge
        batch = codec.batch_shape(knowledge.concepts, logits)
        parts = [
            logits[name].reshape(math.prod(batch), math.prod(codec.logit_shape(variable)))
            for name, variable in knowledge.concepts.items()
        ]
        for name, variable in knowledge.given.items():
            found = codec.positions(variable, logits[name], batch, parts[0])
            parts.append(codec.indicator(variable, found, parts[0]).exp())
        sizes = [len(v.slots) * len(v.domain) for v in knowledge.labels.values()]
        outputs = self.head(torch.cat(parts, 1)).split(sizes, 1) if sizes else ()
        result = {n: codec.log_probabilities(v, logits[n]) for n, v in knowledge.concepts.items()}
        for (name, v), output in zip(knowledge.labels.items(), outputs, strict=True):
            result[name] = output.reshape((*batch, *v.shape, len(v.domain))).log_softmax(-1)
        return result

    def losses(self, logits: Tensors, labels: Tensors, mask: Tensors) -> Tensor:
        codec.check_names(labels, self.knowledge.labels, "label")
        batch = codec.batch_shape(self.knowledge.concepts, logits)
        marginals = self.log_marginals(logits)
        like = next(iter(marginals.values()))
        total = like.reshape(-1)[:0].sum().expand(math.prod(batch))
        for name, values in labels.items():
            found = codec.positions(
                self.knowledge.labels[name], values, batch, like, mask.get(name)
            )
            total = total - picked(marginals[name], found).sum(1)
        return total.reshape(batch)


def head_sizes(knowledge: Knowledge) -> tuple[Sequence[int], int]:
    """The width of each concept and given in a label head's input, and the width of its output."""
    sizes = [len(slot.domain) for slot in knowledge.slots]
    booleans = {i for i in knowledge.concept_slots if knowledge.slots[i].domain.kind == "bool"}
    widths = [
        1 if i in booleans else sizes[i] for i in knowledge.concept_slots + knowledge.given_slots
    ]
    return widths, max(1, sum(sizes[i] for i in knowledge.label_slots))


class SemanticLoss(ConceptBottleneck):
    """A label head's cross-entropy, plus `weight` times -log P(the concepts admit the label)."""

    def __init__(
        self,
        knowledge: Knowledge,
        *,
        head: nn.Module | None = None,
        weight: float = 10.0,
        label_noise: float = 0.0,
    ) -> None:
        widths, outputs = head_sizes(knowledge)
        super().__init__(
            knowledge, head=mlp(sum(widths), outputs, (50, 50)) if head is None else head
        )
        self.reasoner = Reasoner(knowledge)
        self.weight, self.label_noise = weight, label_noise

    def losses(self, logits: Tensors, labels: Tensors, mask: Tensors) -> Tensor:
        satisfied = self.reasoner(logits).log_satisfied(labels, mask=mask)
        semantic = -with_noise(self.knowledge, satisfied, self.label_noise)
        return super().losses(logits, labels, mask) + self.weight * semantic
