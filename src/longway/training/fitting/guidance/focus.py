"""Hard example mining, for the epochs after a conclusive trial.

Such a model already explains nearly every label, so most rows of a uniform batch teach it nothing.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from longway.data.inputs.sources import Indices
from longway.nn import LossPart, Step
from longway.nn.reasoning.codec import Tensors
from longway.training.fitting.schedule import in_batches
from longway.training.fitting.states import State

_WORST_LOSS, _LEAST_MEAN = 1.0, 0.05
"""Together they keep a row whose label is wrong from being drawn over and over."""


class Focus(LossPart):
    """Draws up to half of an epoch's rows in proportion to their label loss, and the rest evenly.

    It adds no term: it only notes each row's loss, as the steps go through the rows that it drew.

    Args:
        losses_of: from the logits and the batch to the label loss of each row.
    """

    def __init__(self, rows: int, losses_of: Callable[[Tensors, Tensors], Tensor]) -> None:
        self._losses_of = losses_of
        self._losses = np.zeros(rows)
        """For each row, a moving average over the epochs."""
        self._drawn: Indices = np.zeros(0, np.int64)
        self._noted, self._done = torch.zeros(0), 0

    def draw(self, steps: int, random: np.random.Generator, device: str) -> list[Indices]:
        """The rows of each batch of one epoch. The first epoch has each row once."""
        rows = len(self._losses)
        bounds = np.cumsum(1 + self._losses / max(self._losses.mean(), _LEAST_MEAN))
        # Systematic sampling: each row comes as often as it is due, rounded up or down.
        points = (np.arange(rows) + random.random()) * (bounds[-1] / rows)
        order = random.permutation(np.searchsorted(bounds[:-1], points, side="right"))
        batches = in_batches(order, steps)
        self._drawn = np.concatenate(batches)
        self._noted, self._done = torch.zeros(len(self._drawn), device=device), 0
        return batches

    @torch.no_grad()
    def terms(self, step: Step) -> dict[str, Tensor]:
        logits = {name: own.detach() for name, own in step.concepts.items()}
        losses = self._losses_of(logits, step.batch)
        self._noted[self._done : self._done + len(losses)] = losses
        self._done += len(losses)
        return {}

    def end_epoch(self) -> None:
        noted = self._noted.nan_to_num(_WORST_LOSS).clamp(0, _WORST_LOSS).cpu().numpy()
        counts = np.bincount(self._drawn, minlength=len(self._losses))
        latest = np.bincount(self._drawn, noted, len(self._losses)) / counts.clip(min=1)
        if self._losses.any():
            latest = np.where(counts, (self._losses + latest) / 2, self._losses)
        self._losses = latest

    def state_dict(self) -> dict[str, Tensor]:
        return {"losses": torch.from_numpy(self._losses)}

    def load_state_dict(self, state: State) -> None:
        self._losses = state["losses"].numpy().copy()
