"""Counterexamples by trying every change, the smallest first. It needs no compiled form."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from longway.errors import LimitError
from longway.explaining.case import Case, Nearest
from longway.knowledge.diagram import Rows
from longway.shortcuts.problem.clock import Clock

_OPERATIONS, _MOST_ROWS = 400_000_000, 200_000
_CHUNK_OPERATIONS, _CHUNK_CELLS = 4_000_000, 2**20


class Listing:
    def __init__(self, case: Case, clock: Clock) -> None:
        self._case, self._clock = case, clock
        price = case.forms.lister.price
        self._budget = min(_MOST_ROWS, _OPERATIONS // price)
        self.short = self._budget // 20
        """So many rows take only a moment."""
        self._chunk = max(1, min(_CHUNK_OPERATIONS // price, _CHUNK_CELLS // len(case.model)))

    def _changing(self, slots: Sequence[int]) -> Rows:
        """Every row in which just `slots` have other positions."""
        model, columns = self._case.model, list(slots)
        shape = [self._case.forms.sizes[slot] - 1 for slot in slots]
        others = np.indices(shape, np.int32).reshape(len(slots), math.prod(shape)).T
        rows = np.tile(model, (len(others), 1))
        rows[:, columns] = others + (others >= model[columns])
        return rows

    def _rows(self, free: Collection[int], distance: int) -> Iterator[Rows]:
        """In chunks, every row that changes so many of `free`."""
        waiting: list[Rows] = []
        for slots in itertools.combinations(sorted(free), distance):
            waiting.append(self._changing(slots))
            if len(waiting) * len(waiting[-1]) >= self._chunk:
                rows, waiting = np.concatenate(waiting), []
                yield from np.array_split(rows, 1 + len(rows) // (2 * self._chunk))
        if waiting:
            yield np.concatenate(waiting)

    def at(self, free: Collection[int], distance: int) -> Iterator[Rows]:
        """In chunks that are not empty, the counterexamples that change so many of `free`."""
        for rows in self._rows(free, distance):
            self._clock.check()
            if len(found := self._case.counterexamples(rows)):
                yield found

    def _distances(self, free: Collection[int]) -> Iterator[int]:
        """From 1, while the budget lasts. Single changes are always tried."""
        ways = [1]  # by distance: the elementary symmetric polynomials of the other values
        for slot in free:
            others = self._case.forms.sizes[slot] - 1
            ways = [same + others * less for same, less in zip([*ways, 0], [0, *ways], strict=True)]
        for distance, tried in enumerate(itertools.accumulate(ways[1:]), 1):
            if distance > 1 and tried > self._budget:
                raise LimitError(
                    f"the rules are not compiled, and there are too many ways to change {distance} "
                    "concepts to try them all"
                )
            yield distance

    def find(self, free: Collection[int]) -> Rows | None:
        chunks = (found for d in self._distances(free) for found in self.at(free, d))
        return next((found[0] for found in chunks), None)

    def nearest(self) -> Iterator[Nearest]:
        case = self._case
        for distance in self._distances(case.concepts):
            best: Rows | None = None
            for found in self.at(case.concepts, distance):
                rivals = found if best is None else np.vstack([best, found])
                best = rivals[case.regret(rivals).argmin()]
                yield Nearest(best, "fewest")
            if best is not None:
                yield Nearest(best, "likeliest")
                return
