"""What every family of maps can say about the optima of a problem."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator

from longway.knowledge.variables import Input, Value
from longway.shortcuts.optima.counts import Count
from longway.shortcuts.problem import naming
from longway.shortcuts.problem.clock import Clock
from longway.shortcuts.problem.problem import Breach, Joint, Moves, Problem, Unit

Confusions = dict[tuple[int, int, int], set[int]]
"""For an encoder, one of its outputs and a true position: all that optima predict for it."""


class Space(ABC):
    """The optima of a problem. Every search may raise `OutOfTimeError` or `LimitError`."""

    def __init__(self, problem: Problem, clock: Clock) -> None:
        self.problem, self.clock = problem, clock
        self.at_least = 1
        """A lower bound on the count, which searches raise as they go."""

    @abstractmethod
    def seen(self, encoder: int) -> int:
        """How many of an encoder's joint values occur."""

    @abstractmethod
    def unseen(self, encoder: int) -> Iterator[Joint]:
        """The joint values that do not occur."""

    @abstractmethod
    def shortcuts(self) -> Iterator[Moves]:
        """Every optimum that changes a row, lazily."""

    @abstractmethod
    def confusions(self) -> Confusions: ...

    @abstractmethod
    def count(self, pinned: Collection[Unit] = ()) -> Count:
        """The number of optima that leave `pinned` unchanged."""

    @abstractmethod
    def breach(self, moves: Moves) -> Breach | None:
        """None if the map is an optimum."""

    def at_most(self) -> Count:
        """An upper bound on the count, found without search."""
        return self.all_maps()

    def all_maps(self) -> Count:
        sizes = map(self.problem.image_size, range(len(self.problem.encoders)))
        return Count.product(Count.power(size, self.seen(e)) for e, size in enumerate(sizes))

    def input_showing(self, unit: Unit) -> Input:
        return self.problem.encoders[unit.encoder].inputs[0]

    def unit_named(self, unit: Unit) -> dict[str, Value]:
        """A unit in the names that the user wrote."""
        names = naming.output_names(self.problem, unit.encoder, self.input_showing(unit))
        return dict(zip(names, naming.joint_values(self.problem, *unit), strict=True))
