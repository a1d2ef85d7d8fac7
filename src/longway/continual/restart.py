"""Starting afresh for each task."""

from longway.continual.strategy import Strategy
from longway.nn.model import Model


class Restart(Strategy):
    """Each task begins from the weights with which the first one began."""

    def begin_task(self, model: Model) -> None:
        super().begin_task(model)
        modules = {"perception": model.perception, str(self.rules_of(model)): model.predictor}
        for owner, module in modules.items():
            first = {
                name: self.tensors.setdefault(f"{owner}.{name}", weight.clone())
                for name, weight in module.state_dict().items()
            }
            module.load_state_dict(first)
