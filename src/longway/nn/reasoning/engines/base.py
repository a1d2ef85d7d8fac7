"""What every way of inference answers."""

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from longway.errors import LimitError
from longway.nn.reasoning.layout import Layout
from longway.nn.reasoning.logspace import logsumexp, scatter_logsumexp
from longway.nn.reasoning.resident import widest

TOO_MANY_COMBINATIONS = (
    "there are too many combinations of labels to find their mode or their entropy exactly. "
    "best() gives the label of the most likely concepts."
)
MODE_CELLS = 2_000_000
CHUNK_CELLS = 2**24
"""Large queries go to an engine in chunks of about so many `Engine.cells`."""


class Masses(NamedTuple):
    """The log mass on the values of one label slot, which may have a million.

    Attributes:
        scores: `(rows, n)`.
        positions: what each score is for, `(rows or 1, n)`. One may come twice. None is 0 to n - 1.
    """

    scores: Tensor
    positions: Tensor | None = None

    def dense(self, size: int) -> Tensor:
        if self.positions is None:
            return self.scores
        return scatter_logsumexp(self.scores, self.positions, size)

    def at(self, positions: Tensor) -> Tensor:
        """`(rows, 1)`, for one position in each row."""
        if self.positions is None:
            return self.scores.gather(1, positions[:, None])
        others = self.positions != positions[:, None]
        return logsumexp(self.scores.masked_fill(others, -math.inf), 1)[:, None]


class Marginals(NamedTuple):
    """Log masses, of which those of each slot add up to `total`."""

    total: Tensor
    concepts: Tensor
    """`(rows, columns)`."""
    labels: list[Masses]


class Engine(nn.Module):
    """Queries take `(rows, outputs)` logits, and evidence as `Layout` describes it."""

    exact = True
    has_mode = True
    """Whether predictions use the most likely label, or else that of the best concepts."""
    overlapping_parts = 0
    """How many parts its probabilities are an approximate product of, if any."""
    cells: int
    """About how many numbers the marginals of one row take, so that callers can bound memory."""
    description: str
    approximation: str | None = None

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout

    def log_prob(
        self, logits: Tensor, evidence: Tensor, generator: torch.Generator | None
    ) -> Tensor:
        """log Σ p(c) / Z(c) over the models that agree with the evidence."""
        raise NotImplementedError

    def log_satisfied(
        self, logits: Tensor, evidence: Tensor, generator: torch.Generator | None, *, partial: bool
    ) -> Tensor:
        """log Σ p(c) over the vectors that admit it. `partial` says that it may lack a label."""
        raise NotImplementedError

    def marginals(
        self, logits: Tensor, evidence: Tensor, *, weighted: bool = True, rough: bool = False
    ) -> Marginals:
        """Of `log_prob`, or without `weighted`, of the same sum with no 1 / Z(c).

        Args:
            rough: they are for confidences. Far tails do not matter then, and an estimate is better
                than a refusal.
        """
        raise NotImplementedError

    def best(self, logits: Tensor, evidence: Tensor) -> Tensor:
        """The position of every slot in the most likely model: `(rows, slots)`."""
        raise NotImplementedError

    def best_concepts(self, logits: Tensor, evidence: Tensor) -> Tensor:
        """The concepts of `best`. Where that would guess, an exact engine refuses instead."""
        return self.best(logits, evidence)[:, : self.layout.concepts]

    def sample(self, logits: Tensor, evidence: Tensor, generator: torch.Generator | None) -> Tensor:
        """The same for a model that is drawn by its weight."""
        raise NotImplementedError

    def has_kernel_for(self, logits: Tensor) -> bool:
        """Whether the CPU kernel answers. Queries are then cheap, and may depend on the data."""
        return False

    def label_options(self) -> tuple[int, Tensor]:
        """The label slot with the most values, and `(options, labels)` positions of the others."""
        sizes = {slot: self.layout.sizes[slot] for slot in self.layout.labels}
        largest = max(sizes, key=sizes.__getitem__)
        ranges = [[-1] if slot == largest else range(size) for slot, size in sizes.items()]
        if math.prod(map(len, ranges)) > max(1, MODE_CELLS // self.cells):
            raise LimitError(TOO_MANY_COMBINATIONS)
        return largest, torch.tensor(list(itertools.product(*ranges)))


def precise(logits: Tensor) -> Tensor:
    """In float64, where the device has it. Rounding adds up over a thousand concepts."""
    return logits.to(widest(logits.device))
