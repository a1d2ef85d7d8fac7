"""What the experiments share: task files, the digit pairs of MNIST benchmarks, and an encoder."""

import itertools
from pathlib import Path

from torch import nn

from longway.data import load_mnist
from longway.knowledge import Knowledge
from longway.nn import ChannelsLast

Shape = tuple[int, ...]
Pairs = list[tuple[int, int]]


def task(name: str) -> Knowledge:
    return Knowledge.load(Path(__file__).parent / "tasks" / f"{name}.toml")


def mnist_source(backbone: str | None) -> str:
    return load_mnist().source


def both_orders(*pairs: tuple[int, int]) -> Pairs:
    return sorted({*pairs, *((b, a) for a, b in pairs)})


ALL_PAIRS: Pairs = list(itertools.product(range(10), range(10)))
EVENS = both_orders((0, 6), (2, 8), (4, 6), (4, 8))
EVEN_ODD = both_orders(*EVENS, (1, 5), (3, 7), (1, 9), (3, 9))


def two_layer_cnn(shape: Shape, outputs: int, *, normalised: bool = False) -> nn.Module:
    """The encoder of the fast presets: two strided convolutions and one hidden layer."""
    channels, height, width = shape
    layers: list[nn.Module] = [nn.Conv2d(channels, 16, 5, 2, 2), nn.BatchNorm2d(16), nn.ReLU()]
    layers += [nn.Conv2d(16, 32, 3, 2, 1), nn.BatchNorm2d(32), nn.ReLU(), nn.Flatten()]
    layers += [nn.Linear(32 * -(-height // 4) * -(-width // 4), 96), nn.BatchNorm1d(96), nn.ReLU()]
    kept = (m for m in layers if normalised or not isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d))
    return ChannelsLast(*kept, nn.Linear(96, outputs))
