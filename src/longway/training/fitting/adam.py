"""The default optimiser on the CPU."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

_MOMENTS = ("exp_avg", "exp_avg_sq")


class Adam:
    """The steps and the state of `torch.optim.Adam(groups, rate, fused=True)`.

    It is no `torch.optim.Optimizer`, since making one imports torch's compiler, which takes as long
    as importing torch itself.
    """

    def __init__(self, groups: list[dict[str, Any]], rate: float) -> None:
        self.param_groups: list[dict[str, Any]] = [{"lr": rate} | group for group in groups]
        self._parameters: list[Tensor] = [p for group in groups for p in group["params"]]
        self._state: dict[Tensor, dict[str, Tensor]] = {}

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            parameters = [p for p in group["params"] if p.grad is not None]
            states = [self._state_of(parameter) for parameter in parameters]
            adam(
                parameters,
                grads=[parameter.grad for parameter in parameters],
                exp_avgs=[state["exp_avg"] for state in states],
                exp_avg_sqs=[state["exp_avg_sq"] for state in states],
                max_exp_avg_sqs=[],
                state_steps=[state["step"] for state in states],
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=group["lr"],
                weight_decay=0,
                eps=1e-8,
                maximize=False,
            )

    def _state_of(self, parameter: Tensor) -> dict[str, Tensor]:
        if parameter not in self._state:
            step = torch.zeros((), dtype=torch.float32, device=parameter.device)
            moments = {name: torch.zeros_like(parameter) for name in _MOMENTS}
            self._state[parameter] = {"step": step, **moments}
        return self._state[parameter]

    def state_dict(self) -> dict[str, Any]:
        numbered = enumerate(self._parameters)
        return {"state": {index: self._state[p] for index, p in numbered if p in self._state}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state = {}
        for index, entry in state["state"].items():
            for name, own in self._state_of(self._parameters[index]).items():
                own.copy_(entry[name])
