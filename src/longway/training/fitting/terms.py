"""The parts of the loss that the settings and the user add. Guidance has its own room."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from longway.continual import Strategy
from longway.errors import LongwayError
from longway.nn import LossPart, Reconstruction, Step, entropy_loss

Term = Callable[[Step], Tensor]
Terms = Mapping[str, Term] | Sequence[LossPart]


class Plain(Strategy):
    """The strategy of a single task: the weighted losses on its labels and annotations."""

    def __init__(self, *, label_weight: float = 1.0, concept_weight: float = 1.0) -> None:
        super().__init__(concept_weight=concept_weight)
        self.label_weight = label_weight

    def terms(self, step: Step) -> dict[str, Tensor]:
        terms = super().terms(step)
        return terms | {"label": self.label_weight * terms["label"]}


@dataclass
class Mitigations(LossPart):
    """The entropy and reconstruction terms, where their weights are not 0."""

    entropy_weight: float
    reconstruction_weight: float
    reconstruction: Reconstruction | None

    def terms(self, step: Step) -> dict[str, Tensor]:
        terms = {}
        if self.entropy_weight:
            entropy = entropy_loss(step.model.knowledge, step.all_concepts)
            terms["entropy"] = self.entropy_weight * entropy
        if self.reconstruction is not None:
            error = self.reconstruction(step.inputs, step.outputs)
            terms["reconstruction"] = self.reconstruction_weight * error
        return terms


@dataclass
class Functions(LossPart):
    """A term for each of some functions of the step."""

    functions: Mapping[str, Term]

    def terms(self, step: Step) -> dict[str, Tensor]:
        return {name: function(step) for name, function in self.functions.items()}


def own_parts(terms: Terms) -> list[LossPart]:
    if isinstance(terms, Mapping):
        if all(map(callable, terms.values())):
            return [Functions(terms)]
    elif isinstance(terms, Sequence) and all(isinstance(part, LossPart) for part in terms):
        return list(terms)
    raise LongwayError("terms must be a dict of functions of a Step, or a list of LossParts.")


def strategy_part(strategy: Strategy) -> LossPart:
    """A strategy that overrides `loss`, and not `terms`, gets a forward pass of its own."""
    strategy.require_task()
    kind = type(strategy)
    if kind.loss is Strategy.loss and kind._loss is Strategy._loss:
        return strategy
    return Functions({"strategy": lambda step: strategy.loss(step.model, step.batch)})
