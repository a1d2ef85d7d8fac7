"""The distributions of the concepts that no input shows."""

import torch
from torch import Tensor, nn

from longway.errors import DataError
from longway.knowledge import Knowledge
from longway.nn.reasoning.codec import Tensors
from longway.nn.reasoning.concepts import ConceptDistribution, logits_of
from longway.nn.reasoning.resident import resident


class Priors(nn.Module):
    """A task's `[priors]`. Each learnt one has a parameter: a shift of its log-probabilities.

    The stated probabilities stay in float64, so that they are exact in whatever type is asked for.
    """

    def __init__(self, knowledge: Knowledge) -> None:
        super().__init__()
        self.knowledge = knowledge
        self._stated = {
            name: torch.from_numpy(prior.probabilities).log()
            for name, prior in knowledge.priors.items()
        }
        for name, prior in knowledge.priors.items():
            if prior.learnt:
                shape = prior.probabilities.shape[-1 if prior.shared else 0 :]
                self.register_parameter(_key(name), nn.Parameter(torch.zeros(shape)))

    def shift(self, name: str) -> Tensor | None:
        """The parameter of a learnt prior. It starts at 0."""
        return self._parameters.get(_key(name))

    def log_probabilities(self, like: Tensor | None = None) -> dict[str, Tensor]:
        """By concept, `(*array_shape, n_values)`: in the type of `like`, or else in float64."""
        found = {}
        for name, stated in self._stated.items():
            if like is not None:
                stated = resident(self, name, like, stated.clone).to(like.dtype)
            if (shift := self.shift(name)) is not None:
                stated = (stated + shift.to(stated.device).to(stated.dtype)).log_softmax(-1)
            found[name] = stated
        return found

    def probabilities(self) -> dict[str, Tensor]:
        """As `log_probabilities`. A boolean has those of false and of true."""
        return {name: own.exp() for name, own in self.log_probabilities().items()}

    def completed(self, logits: Tensors, given: Tensors) -> ConceptDistribution:
        """What the rules see: all concepts, from the logits of those that are shown."""
        knowledge = self.knowledge
        if isinstance(logits, dict):
            if passed := [name for name in knowledge.priors if name in logits]:
                raise DataError(f"{passed[0]!r} has a prior, and so it takes no logits.")
            logits = (
                logits if knowledge.shown else {n: torch.as_tensor(v) for n, v in given.items()}
            )
        concepts = ConceptDistribution.of(knowledge, logits)
        if len(concepts.variables) < len(knowledge.concepts):
            unshown = {}
            for name, log_probs in self.log_probabilities(concepts.flat()).items():
                own = logits_of(knowledge.concepts[name].domain, log_probs)
                unshown[name] = own.expand((*concepts.batch_shape, *own.shape))
            concepts = concepts.revised(lambda component: component | unshown)
        return concepts.ended(given)


def _key(name: str) -> str:
    """A concept may be called `training` or `type`, as a module's own attributes are."""
    return f"shift_{name}"


def priors_in(module: nn.Module) -> Priors | None:
    return next((part for part in module.modules() if isinstance(part, Priors)), None)


def priors_of(module: nn.Module, knowledge: Knowledge) -> Priors:
    """The module's own, or else as `knowledge` states them."""
    return priors_in(module) or Priors(knowledge)


def prior_parameters(module: nn.Module) -> set[nn.Parameter]:
    priors = priors_in(module)
    return set() if priors is None else set(priors.parameters())


@torch.no_grad()
def carry_over(source: nn.Module, target: nn.Module) -> None:
    """Give `target` the priors that `source` has learnt, where it would learn the same ones."""
    old, new = priors_in(source), priors_in(target)
    if old is None or new is None or old is new:
        return
    for name, learnt in old.log_probabilities().items():
        if old.shift(name) is not None and (shift := new.shift(name)) is not None:
            change = learnt - torch.from_numpy(new.knowledge.priors[name].probabilities).log()
            is_shared = shift.dim() < change.dim()
            shift.copy_(change.flatten(0, -2).mean(0) if is_shared else change)
