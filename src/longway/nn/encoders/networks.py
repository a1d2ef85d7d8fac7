"""The default networks."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from longway.nn.encoders.layouts import ChannelsLast

Shape = tuple[int, ...]


def mlp(
    inputs: int, outputs: int, hidden: Sequence[int], activation: Callable[[], nn.Module] = nn.ReLU
) -> nn.Sequential:
    """Linear layers of the `hidden` widths, with no normalisation."""
    layers: list[nn.Module] = []
    for width in hidden:
        layers += [nn.Linear(inputs, width), activation()]
        inputs = width
    return nn.Sequential(*layers, nn.Linear(inputs, outputs))


class SmallCNN(ChannelsLast):
    """Strided convolutions down to at most 4 x 4, then two linear layers, all batch-normalised.

    The normalisation matters: it keeps inputs apart early on, when labels alone would merge them.
    """

    def __init__(self, shape: Shape, outputs: int, *, width: int = 24) -> None:
        channels, height, breadth = shape
        layers: list[nn.Module] = []
        while max(height, breadth) > 4:
            depth = len(layers) // 3
            filters, kernel = min(width * (depth + 1), width * 8 // 3), 3 if depth else 5
            convolution = nn.Conv2d(channels, filters, kernel, 2, kernel // 2, bias=False)
            layers += [convolution, nn.BatchNorm2d(filters), nn.ReLU(inplace=True)]
            channels, height, breadth = filters, (height + 1) // 2, (breadth + 1) // 2
        hidden = nn.Linear(channels * height * breadth, 128, bias=False)
        # Before the last ReLU, which is far slower if its gradient has another memory format.
        layers.insert(-1, nn.Flatten())
        layers += [hidden, nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, outputs)]
        super().__init__(*layers)


class Standardise(nn.Module):
    """Centres and scales each feature by its moments over the first inputs met in training.

    Args:
        scaled: scale only so many of the first features.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, size: int, *, inputs: int = 20_000, scaled: int | None = None) -> None:
        super().__init__()
        self.inputs, self.scaled = inputs, size if scaled is None else scaled
        for name, shape in (("count", ()), ("mean", (size,)), ("variance", (size,))):
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, features: Tensor) -> Tensor:
        features = features.to(self.mean.dtype)
        if self.training and len(features):
            with torch.no_grad():
                added = len(features) * (self.count < self.inputs)
                self.count += added
                share, shift = added / self.count, features.mean(0) - self.mean
                self.variance.lerp_(features.var(0, correction=0) + (1 - share) * shift**2, share)
                self.mean += share * shift
        scales = self.variance.sqrt().masked_fill(self.variance <= 1e-12 * self.mean**2, 1)
        scales[self.scaled :] = 1
        return (features - self.mean) / scales


class MLP(nn.Sequential):
    """Standardises the flattened input, then applies two batch-normalised hidden layers."""

    def __init__(
        self, shape: Shape, outputs: int, *, width: int = 128, scaled: int | None = None
    ) -> None:
        size = math.prod(shape)
        super().__init__(
            *(nn.Flatten(), Standardise(size, scaled=scaled)),
            *(nn.Linear(size, width, bias=False), nn.BatchNorm1d(width), nn.ReLU()),
            *(nn.Linear(width, width, bias=False), nn.BatchNorm1d(width), nn.ReLU()),
            nn.Linear(width, outputs),
        )


class TextHead(nn.Sequential):
    """One hidden layer on a text's embedding. Without much dropout it learns each text by heart."""

    def __init__(self, shape: Shape, outputs: int, *, width: int = 128) -> None:
        size = math.prod(shape)
        super().__init__(
            *(Standardise(size), nn.Dropout(0.3), nn.Linear(size, width, bias=False)),
            *(nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.5), nn.Linear(width, outputs)),
        )


class SoundNet(nn.Module):
    """Convolutions over the time of a log-mel spectrogram, and the peak of each filter.

    A sound counts the same wherever it stands in its recording. The network sees levels relative
    to the loudest, down to `depth` below it, and that loudest level as one more band.
    """

    def __init__(self, shape: Shape, outputs: int, *, depth: float = 0.5) -> None:
        super().__init__()
        self.depth = depth
        layers: list[nn.Module] = []
        channels = shape[0] + 1
        for filters, stride in ((64, 2), (96, 2), (128, 1)):
            convolution = nn.Conv1d(channels, filters, 5, stride, 2, bias=False)
            layers += [convolution, nn.BatchNorm1d(filters), nn.ReLU()]
            channels = filters
        self.filters = nn.Sequential(*layers)
        self.head = nn.Sequential(
            nn.Linear(channels, 128, bias=False),
            *(nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, outputs)),
        )

    def forward(self, spectrograms: Tensor) -> Tensor:
        peak = spectrograms.amax((1, 2), keepdim=True)
        relative = (1 + (spectrograms - peak) / self.depth).clamp(min=0)
        bands = torch.cat([relative, peak.expand_as(relative[:, :1])], 1)
        logits: Tensor = self.head(self.filters(bands).amax(2))
        return logits


class BagNet(nn.Sequential):
    """One batch-normalised hidden layer on a bag of words, with dropout."""

    def __init__(self, shape: Shape, outputs: int, *, width: int = 64) -> None:
        words = nn.Linear(math.prod(shape), width, bias=False)
        super().__init__(
            words, nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.2), nn.Linear(width, outputs)
        )


class Bilinear(nn.Module):
    """logit_y = z1' W_y z2, for the two halves z1 and z2 of the input. W starts uniform in 0..1."""

    def __init__(self, first: int, second: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.rand(first, second, outputs))

    def forward(self, logits: Tensor) -> Tensor:
        first, second = logits.tensor_split([len(self.weight)], dim=1)
        return (first[:, :, None] * second[:, None, :]).flatten(1) @ self.weight.flatten(0, 1)
