"""Calling the user's Python function on positions."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from longway.errors import TaskError
from longway.knowledge.declarations import Declarations
from longway.knowledge.variables import Variable

Function = Callable[..., Any]


def name_of(function: Function | str) -> str:
    """How a task file speaks of it."""
    if isinstance(function, str):
        return function
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"


def require_plain(declared: Declarations) -> None:
    if special := [*declared.auto, *(variable.name for variable in declared.varying)]:
        raise TaskError(
            f"{declared.source.name}: beside a Python function, {special[0]} needs a declared "
            "domain and a fixed length."
        )


class Program:
    """Calling it takes the positions of `inputs` to those of `outputs`, or to None if impossible.

    A function that takes the labels too, or has none to give, is a predicate: it has no outputs.
    """

    def __init__(self, function: Function, declared: Declarations) -> None:
        self._function = function
        self.name: str = getattr(function, "__name__", "function")
        variables = list(declared.variables.values())
        self._labels = [variable for variable in variables if variable.role == "label"]
        signature = inspect.signature(function)
        if all(label.name in signature.parameters for label in self._labels):
            self._labels = []
        self._arguments = [variable for variable in variables if variable not in self._labels]
        self.inputs = [declared.slots[i] for variable in self._arguments for i in variable.slots]
        self.outputs = [declared.slots[i] for label in self._labels for i in label.slots]
        names = [variable.name for variable in self._arguments]
        self._by_name = all(name in signature.parameters for name in names) or any(
            parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values()
        )
        try:
            if self._by_name:
                signature.bind(**dict.fromkeys(names))
            else:
                signature.bind(*names)
        except TypeError:
            raise TaskError(
                f"{self.name}{signature} cannot be called with the task's {', '.join(names)}."
            ) from None

    def __call__(self, positions: Sequence[int]) -> list[int] | None:
        values = {}
        for variable in self._arguments:
            own = positions[variable.slots.start : variable.slots.stop]
            values[variable.name] = _nested(
                [variable.domain.values[p] for p in own], variable.shape
            )
        result = self._function(**values) if self._by_name else self._function(*values.values())
        if not self._labels:
            return [] if result else None
        return None if result is None else self._positions(result, values)

    def _positions(self, result: Any, values: Mapping[str, object]) -> list[int]:
        names = [label.name for label in self._labels]
        if not isinstance(result, Mapping):
            several = len(names) > 1 and isinstance(result, Sequence) and len(result) == len(names)
            result = dict(zip(names, result if several else [result], strict=False))
        if sorted(result) != sorted(names):
            raise TaskError(
                f"{self.name}, called with {values}, must return a value for each of "
                f"{', '.join(names)}."
            )
        positions: list[Any] = []
        for label in self._labels:
            if None in (found := _positions_of(label, result[label.name])):
                shape = f", in the shape {label.shape}" if label.shape else ""
                raise TaskError(
                    f"{self.name}, called with {values}, gives {label.name} = "
                    f"{result[label.name]!r}, which is outside its domain ({label.domain}{shape})."
                )
            positions += found
        return positions


def _nested(cells: list[Any], shape: tuple[int, ...]) -> object:
    for length in reversed(shape):
        cells = [cells[start : start + length] for start in range(0, len(cells), length)]
    return cells[0]


def _positions_of(label: Variable, value: Any) -> list[int | None]:
    array = np.array(value, dtype=object)
    if array.shape != label.shape:
        return [None]
    return [label.domain.position(cell) for cell in array.flat]
