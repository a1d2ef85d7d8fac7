"""Constants that stay on each device. A copy from the host would make every step wait for it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from longway.nn.reasoning.logspace import is_eager


def widest(device: str | torch.device) -> torch.dtype:
    """The most precise floating-point type that `device` has."""
    return torch.float32 if torch.device(device).type == "mps" else torch.float64


def resident(owner: object, name: str, like: Tensor, values: Callable[[], Any]) -> Tensor:
    """`values()` as a tensor on the device of `like`. It is kept with `owner`, under `name`."""
    if not is_eager(like):
        return _tensor(values(), like.device)
    copies: _Copies = vars(owner).setdefault("_copies", _Copies())
    if (key := (name, like.device)) not in copies:
        with torch.inference_mode(False):  # so that a later step may record gradients through it
            copies[key] = _tensor(values(), like.device)
    return copies[key]


class _Copies(dict[tuple[str, torch.device], Tensor]):
    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled owner leaves them behind, and so opens where there is no such device."""
        return dict, ()


def _tensor(values: Any, device: torch.device) -> Tensor:
    tensor = torch.as_tensor(values)
    return tensor.to(device, widest(device) if tensor.is_floating_point() else tensor.dtype)
