"""The batches, the learning rates and the randomness of training."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from longway.data.examples import Examples
from longway.data.inputs.sources import Indices
from longway.errors import LongwayError
from longway.settings import Settings

Rate = Callable[[float, int], float]
"""From the peak learning rate and the number of a step to that step's rate."""


@contextmanager
def seeded(settings: Settings, *stage: int) -> Iterator[np.random.Generator]:
    """Randomness that depends on the seed and `stage` alone, so that a run can resume at any stage.

    Dropout and users' encoders draw from torch's global generator. It is restored afterwards.
    """
    random = np.random.default_rng([settings.seed, *stage])
    device = torch.device(settings.device)
    devices = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(devices, device_type=device.type if devices else "cuda"):
        seed_torch = torch.manual_seed if devices else torch.default_generator.manual_seed
        seed_torch(int(random.integers(2**62)))
        yield random


def epoch_rows(
    examples: Examples, settings: Settings, random: np.random.Generator
) -> list[Indices]:
    """The rows of each batch of one epoch. Batches differ in size by at most one row."""
    order = random.permutation(len(examples))
    if settings.balanced and examples.knowledge.labels:
        labels = examples.values[:, examples.knowledge.label_slots]
        _, classes, sizes = np.unique(labels, axis=0, return_inverse=True, return_counts=True)
        order = random.choice(len(order), len(order), p=1 / (sizes[classes.ravel()] * len(sizes)))
    return in_batches(order, settings.steps_per_epoch(len(order)))


def in_batches(order: Indices, steps: int) -> list[Indices]:
    batches = np.array_split(order, steps)
    # Batch normalisation cannot train on a single row.
    return [rows if len(rows) > 1 else rows.repeat(2) for rows in batches]


def training_rate(settings: Settings, rows: int) -> Rate:
    """A linear warm-up, then a cosine or an exponential decay."""
    steps_per_epoch = settings.steps_per_epoch(rows)
    steps = settings.epochs_for(rows) * steps_per_epoch
    rising = settings.warmup * steps

    def rate(peak: float, step: int) -> float:
        if step + 1 < rising:
            return peak * (step + 1) / rising
        if settings.decay is not None:
            epoch = max(0, int(step - rising) // steps_per_epoch)
            return peak * settings.decay**epoch
        return peak * (1 + math.cos(math.pi * (step - rising) / (steps - rising + 1))) / 2

    return rate


def trial_rate(steps: int, factor: float = 1.0) -> Rate:
    """Constant, and then down to 0 over the last fifth of a trial, or of each of its legs."""
    return lambda peak, step: factor * peak * min(1, 5 * (1 - max(0, step) % steps / steps))


def check_device(device: str) -> None:
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise LongwayError(f"the device {device!r} cannot be used: {cause}") from None
