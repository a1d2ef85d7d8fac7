"""A smallest set of concepts that forces a label, and the nearest change that alters it.

The two are dual: a set forces the label just when it has a changed concept of every counterexample.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Generic, Literal, NamedTuple, TypeVar

from longway.errors import LimitError
from longway.explaining import subsets
from longway.explaining.case import Case, Nearest, Oracle
from longway.explaining.listing import Listing
from longway.explaining.paths import ShortestPaths
from longway.explaining.solving import Solving
from longway.knowledge.diagram import Rows
from longway.shortcuts.problem.clock import Clock, OutOfTimeError, why_stopped
from longway.shortcuts.search.hitting import cheapest

DEFAULT_SECONDS = 10.0

T = TypeVar("T")


class Forcing(NamedTuple):
    """Concepts that force the label, and what is proved of them."""

    slots: list[int]
    proved: Literal["sufficient", "minimal", "smallest"]


@dataclass
class Outcome(Generic[T]):
    """The best that a search found, and why it stopped early, if it did."""

    best: T | None = None
    stopped: str | None = None


class Searches:
    """They share the `clock`, and each gives what it has when that runs out."""

    def __init__(self, case: Case, clock: Clock) -> None:
        self._case, self._clock = case, clock
        self._listing = Listing(case, clock)

    def _last(self, results: Iterator[T]) -> Outcome[T]:
        outcome = Outcome[T]()
        try:
            with self._clock.watching():
                for result in results:
                    outcome.best = result
        except (OutOfTimeError, LimitError) as stop:
            outcome.stopped = why_stopped(stop)
        return outcome

    @cached_property
    def _oracle(self) -> Oracle:
        """Compiling gets part of the time, since listing needs none."""
        case, forms, clock = self._case, self._case.forms, self._clock
        with clock.share(0.8):
            if forms.compiles_quickly:
                return ShortestPaths(case, forms.whole(), clock)
            if forms.atoms is not None:
                return Solving(case, clock)
        return self._listing

    def _find(self, free: set[int]) -> Rows | None:
        """Large rules are not compiled for a question that a short listing settles."""
        forms = self._case.forms
        is_short = math.prod(forms.sizes[slot] for slot in free) <= self._listing.short
        return (self._listing if is_short and forms.at_hand is None else self._oracle).find(free)

    @cached_property
    def _necessary(self) -> set[int]:
        """The concepts that can alter the label alone. They often settle both searches."""
        case, differing = self._case, set[int]()
        for found in self._listing.at(case.concepts, 1):
            differing.update((found != case.model).any(axis=0).nonzero()[0].tolist())
        return differing.intersection(case.concepts)

    def nearest(self) -> Outcome[Nearest]:
        """With no `best`, and not `stopped`, nothing alters the label."""
        return self._last(self._ever_nearer())

    def _ever_nearer(self) -> Iterator[Nearest]:
        yield from (self._listing if self._necessary else self._oracle).nearest()

    def forcing(self) -> Outcome[Forcing]:
        """It always has a `best`: at worst, all the concepts."""
        everything = Forcing(list(self._case.concepts), "sufficient")
        return self._last(itertools.chain([everything], self._ever_smaller()))

    def _ever_smaller(self) -> Iterator[Forcing]:
        """Deletion gives a minimal set. Subset construction or hitting sets give a smallest one."""
        case, everything = self._case, set(self._case.concepts)
        kept, conflicts = set(everything), [[slot] for slot in sorted(self._necessary)]
        with contextlib.suppress(LimitError):
            for conflict in self._disjoint_conflicts(everything - self._necessary):
                conflicts.append(conflict)
            if len(conflicts) == len(self._necessary):
                yield Forcing(sorted(self._necessary), "smallest")
                return
        lower_bound = len(conflicts)  # since they are disjoint so far
        too_large = None
        for slot in self._dispensable_first(conflicts):
            try:
                found = self._find(everything - kept | {slot})
            except LimitError as error:  # another concept may still be settled
                too_large = error
                continue
            if found is None:
                kept.remove(slot)
                yield Forcing(sorted(kept), "sufficient")
            else:
                conflicts.append(case.changed(found))
        if too_large is not None and len(kept) > lower_bound:
            raise too_large
        yield Forcing(sorted(kept), "minimal")
        if len(kept) > lower_bound:
            kept = self._smallest(kept, conflicts)
        yield Forcing(sorted(kept), "smallest")

    def _disjoint_conflicts(self, free: set[int]) -> Iterator[list[int]]:
        """A *conflict* is the concepts that one counterexample changes."""
        while (found := self._find(free)) is not None:
            yield (conflict := self._case.changed(found))
            free = free.difference(conflict)

    def _dispensable_first(self, conflicts: list[list[int]]) -> list[int]:
        """Those in large conflicts or in none have least effect. Then the doubtful come first."""
        case, sizes = self._case, {slot: len(own) for own in conflicts for slot in own}
        return sorted(
            (slot for slot in case.concepts if slot not in self._necessary),
            key=lambda slot: (-sizes.get(slot, math.inf), case.log_probs[slot][case.model[slot]]),
        )

    def _smallest(self, known: set[int], conflicts: list[list[int]]) -> set[int]:
        """`known` forces the label. The general method is that of implicit hitting sets."""
        case = self._case
        if isinstance(self._oracle, ShortestPaths):
            found = subsets.smallest(case, case.forms.whole(), known, self._clock)
            if found is not None:
                return found
        while len(hitting := self._hitting(conflicts)) < len(known):
            if not (more := list(self._disjoint_conflicts(set(case.concepts) - hitting))):
                return hitting
            conflicts += more
        return known

    def _hitting(self, conflicts: list[list[int]]) -> set[int]:
        """A smallest set with a slot of each conflict. No set that forces the label is smaller."""
        costs = {slot + 1: Fraction(1) for slot in self._case.concepts}
        items = cheapest([[slot + 1 for slot in own] for own in conflicts], costs, self._clock)
        assert items is not None
        return {item - 1 for item in items}
