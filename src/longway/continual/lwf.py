"""Learning without Forgetting (Li and Hoiem, 2016)."""

import copy
from collections.abc import Iterable
from typing import Unpack

import torch
from torch import Tensor

from longway.continual.strategy import Strategy, StrategyOptions
from longway.nn.model import Model
from longway.nn.reasoning import codec
from longway.nn.reasoning.codec import Tensors
from longway.nn.reasoning.concepts import kl
from longway.nn.step import Step


class LwF(Strategy):
    """L + alpha · KL(old p(Y) ‖ p(Y)) on the new inputs, over the labels of earlier tasks.

    Both are softened by `temperature`, and both are under the previous task's rules.
    """

    def __init__(
        self, *, alpha: float = 1.0, temperature: float = 2.0, **options: Unpack[StrategyOptions]
    ) -> None:
        super().__init__(**options)
        self.alpha, self.temperature = alpha, temperature
        self._old: Model | None = None

    def begin_task(self, model: Model) -> None:
        self._old = copy.deepcopy(self.models[-1]).eval() if self.models else None
        super().begin_task(model)

    def terms(self, step: Step) -> dict[str, Tensor]:
        terms, batch = super().terms(step), step.batch
        if self._old is None or not self._old.knowledge.given.keys() <= batch.keys():
            return terms
        previous = self.models[-2]
        with torch.no_grad():
            then = self._old.log_marginals(self._old(batch), batch)
        now = previous.log_marginals(step.concepts, batch)
        for name in previous.knowledge.labels:
            seen = self.tensors[f"{self.rules_of(previous)}.{name}"].to(now[name].device)
            drift = kl(self._softened(then[name][..., seen]), self._softened(now[name][..., seen]))
            terms["drift"] = terms.get("drift", 0) + self.alpha * drift.mean()
        return terms

    def _softened(self, log_probs: Tensor) -> Tensor:
        return (log_probs.clamp(min=-1e4) / self.temperature).log_softmax(-1)

    def end_task(self, model: Model, batches: Iterable[Tensors]) -> None:
        for batch in batches:
            labels, mask = codec.observed(model.knowledge, batch, model.knowledge.labels)
            for name, variable in model.knowledge.labels.items():
                none = torch.zeros(len(variable.domain), dtype=torch.bool)
                seen = self.tensors.setdefault(f"{self.rules_of(model)}.{name}", none)
                if (values := labels.get(name)) is not None:
                    found = codec.positions(
                        variable, values, (len(values),), values, mask.get(name)
                    )
                    seen[found[found >= 0].cpu()] = True
