"""Starting afresh for each task."""

from __future__ import annotations

from longway.continual.strategy import Strategy
from longway.nn.model import Model


class Restart(Strategy):
    """Each task begins from the weights with which the first one began."""

    def begin_task(self, model: Model) -> None:
        super().begin_task(model)
        for owner, module in (
            ("perception", model.perception),
            (self.rules_of(model), model.predictor),
        ):
            state = module.state_dict()
            first = {
                k: self.tensors.setdefault(f"{owner}.{k}", v.clone()) for k, v in state.items()
            }
            module.load_state_dict(first)
