"""How likely each reading is, given the answers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from longway.knowledge.diagram import Rows
from longway.knowledge.variables import Encoder
from longway.shortcuts.readings.layouts import Layout, Tables
from longway.shortcuts.readings.search import Found

_STILL_OPEN = math.log(20)
"""A reading is counted as left while the best is at most so much more likely."""
_TIED = 1e-6
_CLEAR_MAJORITY = 0.7


def _log_sum(logs: NDArray[np.float64]) -> float:
    return float(logs.max() + np.log(np.exp(logs - logs.max()).sum()))


@dataclass(frozen=True)
class Branch:
    """The readings of one layout: any choice of one reading for each component."""

    layout: Layout
    found: list[Found]
    fits: list[NDArray[np.float64]]
    """By component and reading, the log-likelihood of the answers."""
    log_prior: float
    """Of each single reading."""

    @classmethod
    def of(
        cls,
        layout: Layout,
        prior: float,
        unanswered: list[Found],
        found: list[Found],
        answers: Sequence[NDArray[np.float64]],
    ) -> "Branch":
        fits = []
        for own in found:
            columns = zip(own.unknowns, own.names.T, strict=True)
            fits.append(np.sum([answers[unknown][names] for unknown, names in columns], axis=0))
        log_count = sum(_log_sum(own.stands_for) for own in unanswered)
        return cls(layout, found, fits, math.log(prior) - log_count)

    @property
    def joint(self) -> bool:
        return any(len(block.targets) > 1 for block in self.layout.blocks)

    @cached_property
    def _log_totals(self) -> list[float]:
        pairs = zip(self.found, self.fits, strict=True)
        return [_log_sum(found.stands_for + fit) for found, fit in pairs]

    @property
    def log_weight(self) -> float:
        return self.log_prior + sum(self._log_totals)

    @property
    def log_peak(self) -> float:
        """The weight of its likeliest reading."""
        return self.log_prior + sum(float(fit.max()) for fit in self.fits)

    @cached_property
    def chances(self) -> list[NDArray[np.float64]]:
        """By component and reading."""
        parts = zip(self.found, self.fits, self._log_totals, strict=True)
        return [np.exp(found.stands_for + fit - total) for found, fit, total in parts]

    @property
    def log_left(self) -> float:
        return sum(
            _log_sum(found.stands_for[fit >= fit.max() - _STILL_OPEN])
            for found, fit in zip(self.found, self.fits, strict=True)
            if not found.unused
        )

    def mean(self) -> Tables:
        chances = [np.zeros((block.size, block.size)) for block in self.layout.blocks]
        for found, weights in zip(self.found, self.chances, strict=True):
            for unknown, names in zip(found.unknowns, found.names.T, strict=True):
                own = chances[self.layout.block_of[unknown]]
                own[self.layout.own[unknown]] = np.bincount(names, weights, len(own))
        pairs = zip(self.layout.blocks, chances, strict=True)
        return {key: table for block, own in pairs for key, table in block.tables(own).items()}

    def reading(self, choices: Sequence[int]) -> Tables:
        """That which takes one of each component's readings."""
        names = np.zeros(self.layout.starts[-1], np.int64)
        for found, choice in zip(self.found, choices, strict=True):
            names[found.unknowns] = found.names[choice]
        return self.layout.tables(names)

    def best(self) -> Tables:
        """Of its likeliest readings, one that merges few values, and then renames few."""
        layout = self.layout
        first = np.arange(layout.starts[-1]) - layout.own
        tied = [np.flatnonzero(fit >= fit.max() - _TIED) for fit in self.fits]
        choices = [0] * len(self.found)
        taken = np.zeros(layout.starts[-1], np.int64)
        # Components with few readings choose first. In the second round, all know of the others.
        order = sorted(range(len(tied)), key=lambda index: len(tied[index]))
        for second_round in (False, True):
            for index in order:
                found = self.found[index]
                if second_round:
                    np.subtract.at(taken, first[found.unknowns] + found.names[choices[index]], 1)
                names = found.names[tied[index]]
                numbers = np.sort(first[found.unknowns] + names, axis=1)
                merged = ((np.diff(numbers, axis=1, prepend=-1) == 0) | (taken[numbers] > 0)).sum(1)
                renamed = (names != layout.own[found.unknowns]).sum(axis=1)
                choice = np.lexsort((renamed, merged))[0]
                choices[index] = int(tied[index][choice])
                np.add.at(taken, numbers[choice], 1)
        return self.reading(choices)


class Posterior:
    """A distribution over readings. With no branch, it is sure of the model's own."""

    def __init__(self, encoders: Sequence[Encoder], branches: list[Branch]) -> None:
        self.encoders, self._branches = encoders, branches
        logs = np.array([branch.log_weight for branch in branches])
        self._weights = np.exp(logs - _log_sum(logs)) if branches else logs

    @cached_property
    def mean(self) -> Tables:
        total: Tables = {}
        for weight, branch in zip(self._weights.tolist(), self._branches, strict=True):
            if weight > 1e-9:
                for key, table in branch.mean().items():
                    total[key] = total.get(key, np.float32(0)) + np.float32(weight) * table
        return total

    @cached_property
    def best(self) -> Tables:
        """The likeliest reading of the likelier family. Ties go to the one that moves least."""
        if not self._branches:
            return {}
        jointly = self._weights @ [branch.joint for branch in self._branches] > _CLEAR_MAJORITY
        family = [branch for branch in self._branches if branch.joint == jointly]
        peak = max(branch.log_peak for branch in family)
        # Sampled counts are noisy, and so are the priors that come from them.
        tolerance = _TIED if self.exact else 1.0
        return next(b for b in family if b.log_peak >= peak - tolerance).best()

    def samples(self, count: int) -> list[Tables]:
        """Readings drawn by their chance, evenly within each component."""
        if not self._branches:
            return []
        random = np.random.default_rng(0)

        def evenly(chances: NDArray[np.float64], draws: int) -> NDArray[np.int64]:
            marks = random.permutation((np.arange(draws) + 0.5) / draws)
            return np.searchsorted(np.cumsum(chances), marks).clip(max=len(chances) - 1)

        readings = []
        indices, counts = np.unique(evenly(self._weights, count), return_counts=True)
        for index, draws in zip(indices, counts, strict=True):
            branch = self._branches[index]
            choices = np.stack([evenly(chances, draws) for chances in branch.chances], axis=1)
            readings += [branch.reading(own) for own in choices.tolist()]
        return readings

    @cached_property
    def _open(self) -> list[Branch]:
        """The branches that the answers have not set aside. A joint one holds the simple ones."""
        left = [
            branch
            for branch, weight in zip(self._branches, self._weights, strict=True)
            if math.log(max(weight, 1e-300) / self._weights.max()) >= -_STILL_OPEN
        ]
        joint = [branch for branch in left if branch.joint]
        return joint or left

    @property
    def log10_left(self) -> float:
        """Of the number of readings that the answers leave."""
        if not self._branches:
            return 0.0
        return _log_sum(np.array([branch.log_left for branch in self._open])) / math.log(10)

    @property
    def searched(self) -> bool:
        """Whether there was a search that came to an end."""
        return bool(self._branches)

    @property
    def exact(self) -> bool:
        """Whether the readings were listed, and not sampled."""
        return all(found.exact for branch in self._branches for found in branch.found)

    def chances(self, encoder: int, predicted: Rows) -> dict[int, NDArray[np.float32]]:
        """For each taught concept of an encoder, `(inputs, values)`, given what it predicts."""
        return applied(self.mean, self.encoders, encoder, predicted)

    def named(self, encoder: int, predicted: Rows) -> Rows:
        """`predicted`, as the best reading names it."""
        names = predicted.copy()
        for target, chances in applied(self.best, self.encoders, encoder, predicted).items():
            names[:, target] = chances.argmax(axis=1)
        return names


def applied(
    tables: Tables, encoders: Sequence[Encoder], encoder: int, predicted: Rows
) -> dict[int, NDArray[np.float32]]:
    result: dict[int, NDArray[np.float32]] = {}
    for (index, target, sources), table in tables.items():
        if index == encoder:
            sizes = [len(encoders[encoder].domains[source]) for source in sources]
            rows = table[np.ravel_multi_index(tuple(predicted[:, sources].T), sizes)]
            result[target] = result[target] + rows if target in result else rows
    return result
