"""The memory layout of convolutional networks."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn


class ChannelsLast(nn.Sequential):
    """Layers in the `channels_last` layout, in which convolutions are faster; but not on mps.

    There, batch normalisation gives wrong gradients in that layout (pytorch#175189). The weights
    change their layout whenever they are moved.
    """

    def __init__(self, *layers: Any) -> None:
        super().__init__(*layers)
        self._apply(lambda tensor: tensor)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(lambda tensor: _laid_out(fn(tensor)), recurse)
        return self

    def forward(self, images: Tensor) -> Any:
        return super().forward(_laid_out(images) if images.is_mps else images)


def _laid_out(tensor: Tensor) -> Tensor:
    if tensor.dim() != 4:
        return tensor
    # Not `contiguous`, which leaves the strides of a tensor with one channel as they are.
    return tensor.to(
        memory_format=torch.contiguous_format if tensor.is_mps else torch.channels_last
    )
