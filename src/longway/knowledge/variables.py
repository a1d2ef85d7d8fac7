"""What a task declares: domains, variables, their elements, and the inputs that show them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from longway.errors import listing

Value = bool | int | str
Role = Literal["concept", "given", "label"]
InputKind = Literal["image", "audio", "text", "array"]


@dataclass(frozen=True)
class Domain:
    """The values that a variable can take, in order. A value's index is its *position*."""

    kind: Literal["bool", "int", "name"]
    values: Sequence[Value]

    def __len__(self) -> int:
        return len(self.values)

    def __str__(self) -> str:
        if self.kind == "bool":
            return "false, true"
        if isinstance(self.values, range):
            return f"{self.values[0]}..{self.values[-1]}"
        return listing([repr(value) for value in self.values])

    def position(self, value: object) -> int | None:
        """Where `value` stands in the domain, or None if it is not there."""
        if isinstance(self.values, range) and isinstance(value, int):
            return value - self.values.start if int(value) in self.values else None
        return self._positions.get(value)

    @cached_property
    def _positions(self) -> dict[object, int]:
        return {value: position for position, value in enumerate(self.values)}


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

    @property
    def slots(self) -> range:
        """The indices of its slots, in row-major order."""
        return range(self.start, self.start + math.prod(self.shape))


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
    """A value as it is written in a table or on the command line."""
    return str(value).lower() if isinstance(value, bool) else str(value)
