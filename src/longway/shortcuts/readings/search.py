"""Naming the unknowns of one component in turn, by sequential Monte Carlo.

Each partial reading is a particle, weighed by the likelihood of the labels and answers that it has
met. While the plausible ones fit in the beam, this is an exact enumeration. When they do not, it
resamples as Fearnhead and Clifford do, and each survivor stands for several readings.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from longway.errors import LimitError
from longway.shortcuts.readings.constraints import Constraints, Names, naming_order
from longway.shortcuts.readings.layouts import Layout

_CHUNK_CELLS = 15_000
_ENOUGH_SAMPLES = 16


class Budget:
    """Work is counted in steps through a diagram, not seconds, so that results are repeatable."""

    def __init__(self, steps: int) -> None:
        self.left = steps

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self.left < 0:
            raise LimitError("there are too many readings to search.")


@dataclass(frozen=True)
class Found:
    """The readings of one component that break no more rows than the noise explains."""

    unknowns: NDArray[np.int64]
    names: Names
    stands_for: NDArray[np.float64]
    """For each, the log of how many readings it represents: 0, unless they were sampled."""
    exact: bool
    thorough: bool
    """Whether it was exact, or else found enough readings by chance to be a fair sample."""
    unused: bool = False
    """Whether the model hardly ever predicts these values. Their names are then not counted."""


@dataclass(frozen=True)
class _Beam:
    """Particle 0 is the model's own reading, which is never dropped."""

    names: Names
    log_likelihood: NDArray[np.float64]
    broken: NDArray[np.float64]
    stands_for: NDArray[np.float64]

    def __getitem__(self, kept: NDArray[np.bool_] | NDArray[np.int64]) -> "_Beam":
        return _Beam(
            self.names[kept], self.log_likelihood[kept], self.broken[kept], self.stands_for[kept]
        )

    def extended(self, column: int, own: int, answers: NDArray[np.float64]) -> "_Beam":
        """Every particle with every name for one more unknown."""
        names = np.tile(np.roll(np.arange(len(answers)), -own), len(self.names))
        beam = self[np.arange(len(self.names)).repeat(len(answers))]
        beam.names[:, column] = names
        return replace(beam, log_likelihood=beam.log_likelihood + answers[names])

    def tested(
        self, rows: Constraints, column_of: NDArray[np.int64], allowed: float, budget: Budget
    ) -> "_Beam":
        """The most telling rows come first, so that most particles meet only a few."""
        beam, start = self, 0
        while start < len(rows):
            chunk = rows[start : start + 1 + _CHUNK_CELLS // len(beam.names)]
            start += len(chunk)
            budget.spend(len(beam.names) * len(chunk) * rows.check.steps)
            broken = chunk.broken(beam.names, column_of)
            log_likelihood = beam.log_likelihood - broken @ chunk.costs
            total = beam.broken + broken @ chunk.counts
            plausible = total <= allowed
            plausible[0] = True
            beam = replace(beam, log_likelihood=log_likelihood, broken=total)[plausible]
        return beam

    def resampled(self, width: int, random: np.random.Generator) -> tuple["_Beam", float]:
        """About `width` particles, and the chance that the best of them had to stay."""
        log_weights = self.log_likelihood + self.stands_for
        chances = _inclusion_chances(np.exp((log_weights - log_weights.max()).clip(-600)), width)
        of_best = float(chances[self.log_likelihood.argmax()])
        chances[0] = 1
        # Systematic sampling: children of one parent are neighbours, so few parents die out.
        marks = np.floor(np.cumsum(chances) + random.random())
        kept = (np.diff(marks, prepend=0) > 0) | (chances == 1)
        return replace(self, stands_for=self.stands_for - np.log(chances))[kept], of_best


def _inclusion_chances(weights: NDArray[np.float64], width: int) -> NDArray[np.float64]:
    """min(1, c * weight), with the c for which they add up to `width`."""
    descending = np.sort(weights)[::-1]
    tails = np.cumsum(descending[::-1])[::-1]
    factors = (width - np.arange(width)) / tails[:width]
    return np.minimum(1, weights * float(factors[(factors * descending[:width] <= 1).argmax()]))


def slack(broken: float) -> float:
    """Two readings explain the labels about as well if they differ by less: twice the noise."""
    return 2 * math.sqrt(broken)


def search(
    layout: Layout,
    unknowns: NDArray[np.int64],
    constraints: Sequence[Constraints],
    width: int,
    budget: Budget,
    noise: float,
    answers: Sequence[NDArray[np.float64]] | None = None,
) -> Found:
    """The readings of `unknowns`, which share no row with any other.

    Args:
        noise: the model's mistakes for each row that it gets right.
        answers: for each unknown of the layout, the log-likelihood of each name. They steer the
            sampling, and are no part of the result.
    """
    column_of = np.zeros(layout.starts[-1], np.int64)
    column_of[unknowns] = np.arange(len(unknowns))
    own: Names = layout.own[None, unknowns]
    if layout.starts[-1] < 2**15:  # the beam is copied at every step
        own = own.astype(np.int16)
    allowed = slack(noise * sum(float(c.counts.sum()) for c in constraints))
    urgency = np.zeros(layout.starts[-1])
    if answers is not None:
        urgency[unknowns] = [np.ptp(answers[unknown]) for unknown in unknowns]

    random = np.random.default_rng(0)
    beam, survival = _Beam(own, np.zeros(1), np.zeros(1), np.zeros(1)), 1.0
    for unknown, complete in naming_order(unknowns, constraints, urgency):
        size = layout.blocks[layout.block_of[unknown]].size
        budget.spend(len(beam.names) * size * len(unknowns) // 4)
        said = np.zeros(size) if answers is None else answers[unknown]
        beam = beam.extended(column_of[unknown], layout.own[unknown], said)
        for rows in complete:
            beam = beam.tested(rows, column_of, allowed, budget)
        if len(beam.names) > max(width, size):
            beam, of_best = beam.resampled(width, random)
            survival *= of_best

    beam = beam[beam.broken <= allowed]
    exact = survival == 1 and not beam.stands_for.any()
    thorough = survival > 0.5 or len(beam.names) >= _ENOUGH_SAMPLES
    return Found(unknowns, beam.names, beam.stands_for, exact, thorough)
