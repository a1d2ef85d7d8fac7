"""Any optimiser, under a schedule of learning rates."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from longway.errors import DataError, listing
from longway.nn.reasoning.priors import prior_parameters
from longway.training.fitting.adam import Adam
from longway.training.fitting.schedule import Rate
from longway.training.fitting.states import State

_PRIORS_RATE = 0.02
OwnOptimizer = Optimizer | Callable[[list[nn.Parameter]], Optimizer]


class ScheduledOptimizer:
    """Takes the learning rate of each parameter group as its peak, and scales that at each step."""

    def __init__(self, optimizer: Optimizer | Adam, rate: Rate) -> None:
        self._optimizer, self._rate = optimizer, rate

    def learning_rate(self, number: int) -> float:
        """That of the first group."""
        return float(self._rate(self._optimizer.param_groups[0]["lr"], number))

    def zero_grad(self) -> None:
        self._optimizer.zero_grad()

    def step(self, number: int) -> None:
        peaks = [(group, group["lr"]) for group in self._optimizer.param_groups]
        try:
            for group, peak in peaks:
                group["lr"] = self._rate(peak, number)
            self._optimizer.step()
        finally:
            for group, peak in peaks:
                group["lr"] = peak

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{index}.{name}": torch.as_tensor(value)
            for index, entry in self._optimizer.state_dict()["state"].items()
            for name, value in entry.items()
            if value is not None
        }

    def load_state_dict(self, state: State) -> None:
        parameters = _parameters(self._optimizer)
        entries: dict[int, dict[str, Tensor]] = {}
        for key, value in state.items():
            index, name = key.split(".", 1)
            parameter = parameters[int(index)]
            if value.shape == parameter.shape:  # a fused step needs the parameter's memory layout
                value = torch.empty_like(parameter).copy_(value)
            entries.setdefault(int(index), {})[name] = value
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": entries})


class Optimizers:
    """Gives each trial and each task an optimiser that has taken none of their steps."""

    def __init__(self, own: OwnOptimizer | None, learning_rate: float) -> None:
        self._own, self._learning_rate = own, learning_rate
        if isinstance(own, Optimizer):
            self._first = copy.deepcopy(own.state_dict())
            # Adagrad has a state before its first step. What earlier steps have left is dropped.
            entries = self._first["state"].items()
            self._first["state"] = {i: entry for i, entry in entries if entry.get("step") == 0}

    def new(self, module: nn.Module, rate: Rate) -> ScheduledOptimizer:
        trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
        if not trained:
            raise DataError("the encoders have no parameters to train.")
        if self._own is None:
            return ScheduledOptimizer(self._default(module, trained), rate)
        optimizer: object
        if isinstance(self._own, Optimizer):
            held = set(_parameters(self._own))
            if missing := [name for name, parameter in trained.items() if parameter not in held]:
                raise DataError(
                    f"the optimizer lacks {listing(missing, 3)}. Freeze what should not be "
                    "trained, or pass a function from the parameters to an optimizer."
                )
            optimizer = self._own
            optimizer.load_state_dict(copy.deepcopy(self._first))
        else:
            optimizer = self._own(list(trained.values()))
        if not isinstance(optimizer, Optimizer):
            raise DataError("the function passed as optimizer must return a torch Optimizer.")
        if set(trained.values()).isdisjoint(_parameters(optimizer)):
            raise DataError("the optimizer has none of the parameters that its function was given.")
        return ScheduledOptimizer(optimizer, rate)

    def _default(self, module: nn.Module, trained: dict[str, nn.Parameter]) -> Optimizer | Adam:
        groups = self._groups(module, trained)
        if all(p.is_cpu and p.is_floating_point() for p in trained.values()):
            return Adam(groups, self._learning_rate)
        return torch.optim.Adam(groups, self._learning_rate, fused=True)

    def _groups(self, module: nn.Module, trained: dict[str, nn.Parameter]) -> list[dict[str, Any]]:
        """A prior's few parameters have far to go, and would lag behind a network's many."""
        shifts = prior_parameters(module)
        groups: list[dict[str, Any]] = [
            {"params": [p for p in trained.values() if p not in shifts]},
            {
                "params": [p for p in trained.values() if p in shifts],
                "lr": max(_PRIORS_RATE, self._learning_rate),
            },
        ]
        return [group for group in groups if group["params"]]


def _parameters(optimizer: Optimizer | Adam) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]
