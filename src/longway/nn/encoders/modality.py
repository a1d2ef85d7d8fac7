"""What training needs to know of a kind of input. `longway.data` has an object for each kind."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from longway.nn.encoders import augmentation
from longway.nn.encoders.networks import MLP, Shape, SmallCNN

_MOST_FEATURES, _MOST_COMPARED = 1024, 4096
_SIDE, _COMPARED_SIDE = 16, 13


class Modality:
    """As it stands, it is for vectors of features. Methods take a batch, with bytes as 0..1."""

    def network(self, shape: Shape, outputs: int) -> nn.Module:
        """The default encoder."""
        return MLP(shape, outputs)

    def feed(self, inputs: Tensor) -> Any:
        """What the encoder is called with."""
        return inputs

    def augment(self, inputs: Tensor) -> Tensor:
        """A random change that should leave the concepts alone."""
        return augmentation.noisy(inputs) if inputs.is_floating_point() else inputs

    def comparable(self, inputs: Tensor) -> bool:
        """Whether `appearance` and `summary` mean anything. For token ids they do not."""
        return inputs.is_floating_point()

    def appearance(self, inputs: Tensor) -> Tensor:
        """A short vector for each input, near to those of the inputs that look like it.

        It may depend on the whole batch, and is comparable only within that.
        """
        flat = inputs.float().flatten(1)
        return self.spaced(flat[:, :: 1 + flat.shape[1] // _MOST_FEATURES])

    def summary(self, inputs: Tensor) -> Tensor:
        """A vector for each input by itself. Once `spaced`, these give its nearest neighbours."""
        flat = inputs.flatten(1).float()
        return flat[:, :: 1 + flat.shape[1] // _MOST_COMPARED]

    def spaced(self, summaries: Tensor) -> Tensor:
        """Features have any units, and so each is standardised."""
        return (summaries - summaries.mean(0)) / summaries.std(0).clamp(min=1e-12)

    def points(
        self, inputs_of: Callable[[NDArray[np.int64]], Tensor], items: NDArray[np.int64]
    ) -> Tensor:
        """The `spaced` summaries of many items, whose inputs are read a few at a time."""
        chunks = np.array_split(items, 1 + len(items) // 128)
        return self.spaced(torch.cat([self.summary(inputs_of(chunk)) for chunk in chunks]))

    def side_by_side(self) -> "Modality":
        """That of several such inputs, joined along their last axis."""
        return self


class Pictures(Modality):
    """`(channels, height, width)`, whose concepts outlast a small turn or shift."""

    def network(self, shape: Shape, outputs: int) -> nn.Module:
        return SmallCNN(shape, outputs)

    def augment(self, inputs: Tensor) -> Tensor:
        return augmentation.warped(inputs) if inputs.is_floating_point() else inputs

    def appearance(self, inputs: Tensor) -> Tensor:
        """A coarse map of where the ink is, and the ink's hue.

        An image is first divided by its median colour, which takes out the light and the paper.
        """
        stride = max(1, round((inputs.shape[2] * inputs.shape[3]) ** 0.5 / _SIDE))
        pixels = functional.avg_pool2d(inputs.float(), min(stride, *inputs.shape[2:])).flatten(2)
        pixels = pixels - pixels.amin((1, 2), keepdim=True).clamp(max=0) + 0.1
        contrast = pixels / pixels.median(2, keepdim=True).values - 1
        ink = contrast.norm(dim=1)
        hue = ((contrast - contrast.mean(1, keepdim=True)) * ink[:, None] ** 2).sum(2)
        return torch.cat([functional.normalize(ink), 0.5 * functional.normalize(hue, eps=1e-3)], 1)

    def summary(self, inputs: Tensor) -> Tensor:
        """The blurred and normalised pixels."""
        blurred = functional.avg_pool2d(inputs.float(), 3, 1)
        size = tuple(min(side, _COMPARED_SIDE) for side in blurred.shape[2:])
        return functional.normalize(functional.interpolate(blurred, size, mode="area").flatten(1))

    def spaced(self, summaries: Tensor) -> Tensor:
        return summaries


def is_image(shape: Shape) -> bool:
    """Whether a tensor of this shape follows PyTorch's `(channels, height, width)`."""
    return len(shape) == 3 and shape[0] <= 4 and min(shape[1:]) >= 8


def of_bare_tensors(shape: Shape) -> Modality:
    """For tensors that come with no modality, of which only the shape is known."""
    return Pictures() if is_image(shape) else Modality()
