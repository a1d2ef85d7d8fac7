"""Sequences of any length, as the average of their windows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Window = NDArray[Any]


def split(sequence: NDArray[Any], longest: int) -> list[Window]:
    """The fewest windows that cover `sequence`, of equal length so that none is a scrap."""
    return np.array_split(sequence, max(1, -(-len(sequence) // longest)))


def averaged(
    inputs: Sequence[Iterable[Window]],
    features_of: Callable[[NDArray[Any]], Tensor],
    batch_size: Callable[[int], int],
) -> Tensor:
    """Each input's features: the mean over its windows, weighted by their lengths.

    Args:
        inputs: for each, at least one window. No window is empty.
        features_of: takes `(batch, length)` and gives `(batch, features)`.
        batch_size: the most windows of a given length that fit in one batch.
    """
    sums = [torch.zeros((), dtype=torch.float64)] * len(inputs)
    lengths = [0] * len(inputs)
    for batch in _batches(inputs, batch_size):
        features = features_of(np.stack([window for _, window in batch])).cpu().double()
        for (owner, window), row in zip(batch, features, strict=True):
            sums[owner] = sums[owner] + len(window) * row
            lengths[owner] += len(window)
    return (torch.stack(sums) / torch.tensor(lengths)[:, None]).float()


def _batches(
    inputs: Sequence[Iterable[Window]], batch_size: Callable[[int], int]
) -> Iterator[list[tuple[int, Window]]]:
    """Windows of one length at a time, each with its input's position.

    Nothing is padded to fit a batch, because no mask hides padding from wav2vec 2.0's group
    normalisation or from a convolution.
    """
    waiting: defaultdict[int, list[tuple[int, Window]]] = defaultdict(list)
    for owner, windows in enumerate(inputs):
        for window in windows:
            length = len(window)
            waiting[length].append((owner, window))
            if len(waiting[length]) >= batch_size(length):
                yield waiting.pop(length)
    yield from waiting.values()
