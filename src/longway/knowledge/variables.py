"""What a task declares: domains, variables, their elements, and the inputs that show them."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from longway.errors import listing

Value = bool | int | Fraction | str
Role = Literal["concept", "given", "label"]
InputKind = Literal["image", "audio", "text", "array"]


@dataclass(frozen=True)
class Domain:
    """The values that a variable can take, in order. A value's index is its *position*."""

    kind: Literal["bool", "int", "fraction", "name"]
    values: Sequence[Value]

    def __len__(self) -> int:
        return len(self.values)

    def __str__(self) -> str:
        if self.kind == "bool":
            return "false, true"
        if isinstance(self.values, range):
            return f"{self.values[0]}..{self.values[-1]}"
        return listing([*map(repr if self.kind == "name" else show, self.values)])

    def position(self, value: object) -> int | None:
        """Where `value` stands in the domain, or None if it is not there."""
        if isinstance(self.values, range) and isinstance(value, int):
            return value - self.values.start if int(value) in self.values else None
        return self._positions.get(value)

    @property
    def is_numeric(self) -> bool:
        """Whether tensors hold its values. Otherwise they hold positions."""
        return self.kind in ("int", "fraction")

    def between(self, low: Fraction, high: Fraction) -> list[int]:
        """The positions of a numeric domain's values from `low` to `high`, in rising order."""
        numbers, positions = self._rising
        return positions[bisect.bisect_left(numbers, low) : bisect.bisect_right(numbers, high)]

    @cached_property
    def floats(self) -> NDArray[np.float64]:
        """The values of a numeric domain."""
        return np.array(list(map(float, self.values)))

    @cached_property
    def _rising(self) -> tuple[list[Any], list[int]]:
        positions = self.floats.argsort().tolist()
        return [self.values[position] for position in positions], positions

    @cached_property
    def _positions(self) -> dict[object, int]:
        found: dict[object, int] = {value: position for position, value in enumerate(self.values)}
        if self.kind == "fraction":  # as JSON holds them
            found |= {spell(v): p for v, p in found.items() for spell in (str, show)}
        return found


BOOLEAN = Domain("bool", (False, True))


@dataclass(frozen=True)
class Variable:
    """A concept, label or given as declared: one value, or an array of them."""

    name: str
    role: Role
    domain: Domain
    shape: tuple[int, ...]
    type: str | None
    """Its name under `[types]`, or None for a domain in place."""
    start: int
    """The index of its first slot."""
    length: str | None = None
    """If its first axis varies by row, the name of the variable that holds that length."""

    @property
    def slots(self) -> range:
        """The indices of its slots, in row-major order."""
        return range(self.start, self.start + math.prod(self.shape))

    def index_of(self, slot: int) -> int:
        """Where one of its slots stands along the first axis."""
        return (slot - self.start) // math.prod(self.shape[1:])


@dataclass(frozen=True)
class Slot:
    """One scalar of a task: a plain variable, or one element of an array."""

    name: str
    variable: Variable

    @property
    def domain(self) -> Domain:
        return self.variable.domain


@dataclass(frozen=True)
class Input:
    """One image, sound, text or feature vector, and the concept slots that it shows."""

    name: str
    slots: tuple[int, ...]
    columns: str | None = None
    """A pattern for the feature columns that make up the input, if it is not one cell."""
    kind: InputKind | None = None
    """If the task does not say, it is known by its files."""
    categorical: tuple[str, ...] = ()
    """Patterns for those of `columns` that hold categories, whatever their cells look like."""


@dataclass(frozen=True)
class Encoder:
    """One network, and the inputs that share it."""

    name: str
    inputs: tuple[Input, ...]
    domains: tuple[Domain, ...]
    """The domain of each concept that it predicts."""


def show(value: object) -> str:
    """A value as it is written in a table or on the command line.

    >>> [show(value) for value in (True, Fraction(-5, 4), Fraction(1, 3))]
    ['true', '-1.25', '1/3']
    """
    if isinstance(value, Fraction) and value.denominator > 1 and 10**6 % value.denominator == 0:
        return f"{Decimal(value.numerator) / value.denominator:f}"
    return str(value).lower() if isinstance(value, bool) else str(value)
