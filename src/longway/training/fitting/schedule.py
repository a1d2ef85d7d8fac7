"""The one training loop, with its batches, its learning rates and its randomness."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from longway.data.examples import Examples
from longway.data.inputs.stores import Indices
from longway.errors import DataError, LongwayError
from longway.nn.reasoning.codec import Batch
from longway.settings import Settings


@contextmanager
def seeded(settings: Settings, *stage: int) -> Iterator[np.random.Generator]:
    """Randomness that depends on the seed and `stage` alone, so that a run can resume at any stage.

    Dropout and users' encoders draw from torch's global generator. It is restored afterwards.
    """
    random, device = np.random.default_rng([settings.seed, *stage]), torch.device(settings.device)
    devices = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(devices, device_type=device.type if devices else "cuda"):
        (torch.manual_seed if devices else torch.default_generator.manual_seed)(
            int(random.integers(2**62))
        )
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
    batches = np.array_split(order, settings.steps_per_epoch(len(order)))
    return [
        rows if len(rows) > 1 else rows.repeat(2) for rows in batches
    ]  # for batch normalisation


def schedule(settings: Settings, epochs: int, steps_per_epoch: int) -> Callable[[int], float]:
    """The learning rate at each step."""
    steps = epochs * steps_per_epoch
    rising = settings.warmup * steps

    def rate(step: int) -> float:
        if step + 1 < rising:
            return settings.learning_rate * (step + 1) / rising
        if settings.decay is not None:
            epoch = max(0, int(step - rising) // steps_per_epoch)
            return settings.learning_rate * settings.decay**epoch
        return (
            settings.learning_rate
            * (1 + math.cos(math.pi * (step - rising) / (steps - rising + 1)))
            / 2
        )

    return rate


def check_device(device: str) -> None:
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise LongwayError(f"the device {device!r} cannot be used: {cause}") from None


def on_device(batch: Batch, device: str | torch.device) -> Batch:
    return {key: value.to(device) for key, value in batch.items()}


def adam(module: nn.Module) -> torch.optim.Optimizer:
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    if not trained:
        raise DataError("the encoders have no parameters to train.")
    return torch.optim.Adam(trained, fused=True)


def descend(
    optimizer: torch.optim.Optimizer,
    batches: Iterable[Batch],
    loss: Callable[[Batch, int], Tensor],
    rate: Callable[[int], float],
    *,
    first_step: int = 0,
    tick: Callable[[int], None] = lambda step: None,
) -> float:
    """One step on `loss(batch, step)` for each batch. Returns the mean loss."""
    losses = []
    for step, batch in enumerate(batches, first_step):
        for group in optimizer.param_groups:
            group["lr"] = rate(step)
        optimizer.zero_grad()
        value = loss(batch, step)
        value.backward()
        optimizer.step()
        losses.append(value.detach())
        tick(step + 1)
    mean = float(torch.stack(losses).mean())
    if not math.isfinite(mean):
        raise DataError(f"the loss became {mean}. Check the inputs, or lower the learning rate.")
    return mean
