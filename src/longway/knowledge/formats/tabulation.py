"""Turning a plain Python function into rules that look its results up."""

import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from longway.errors import LimitError, TaskError
from longway.knowledge import limits
from longway.knowledge.declarations import Declarations
from longway.knowledge.variables import Slot, Variable


def tabulate(function: Callable[..., Any], declared: Declarations) -> dict[str, str]:
    """Rules that hold exactly where the labels are what `function` gives."""
    name = getattr(function, "__name__", "function")
    variables = list(declared.variables.values())
    labels = [variable for variable in variables if variable.role == "label"]
    parameters = inspect.signature(function).parameters
    if all(label.name in parameters for label in labels):
        labels = []  # the function is a predicate
    arguments = [variable for variable in variables if variable not in labels]
    slots = [declared.slots[i] for variable in arguments for i in variable.slots]
    if math.prod(len(slot.domain) for slot in slots) > limits.TABULATED_VECTORS:
        raise LimitError(
            f"{name} has more than {limits.TABULATED_VECTORS:,} combinations of arguments to "
            "tabulate. Write it as a rule."
        )
    by_name = all(variable.name in parameters for variable in arguments) or any(
        parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()
    )
    outputs = [declared.slots[i] for label in labels for i in label.slots]
    valid, results = [], []
    for flat in itertools.product(*(slot.domain.values for slot in slots)):
        cells = iter(flat)
        values = {variable.name: _nested(cells, variable.shape) for variable in arguments}
        result = function(**values) if by_name else function(*values.values())
        valid.append(int(result is not None if labels else bool(result)))
        if labels and result is not None:
            results.append(_positions(result, labels, f"{name}, called with {values},"))
        else:
            results.append([0] * len(outputs))
    index = _index(slots)
    rules = {} if all(valid) else {name: _lookup(valid, index)}
    for slot, column in zip(outputs, zip(*results, strict=True), strict=True):
        rules[f"{name}: {slot.name}"] = f"{_position(slot)} == {_lookup(column, index)}"
    return rules


def _nested(cells: Iterator[object], shape: tuple[int, ...]) -> object:
    return [_nested(cells, shape[1:]) for _ in range(shape[0])] if shape else next(cells)


def _positions(result: Any, labels: Sequence[Variable], call: str) -> list[int]:
    names = [label.name for label in labels]
    if not isinstance(result, Mapping):
        several = len(labels) > 1 and isinstance(result, Sequence) and len(result) == len(labels)
        result = dict(zip(names, result if several else [result], strict=False))
    if sorted(result) != sorted(names):
        raise TaskError(f"{call} must return a value for each of {', '.join(names)}.")
    positions = []
    for label in labels:
        array = np.array(result[label.name], dtype=object)
        found = [label.domain.position(value) for value in array.flat]
        if array.shape != label.shape or None in found:
            raise TaskError(
                f"{call} gives {label.name} = {result[label.name]!r}, which is outside its "
                f"domain ({label.domain})."
            )
        positions += [position for position in found if position is not None]
    return positions


def _position(slot: Slot) -> str:
    """A rule-language expression for the position of the value in `slot`."""
    values = slot.domain.values
    if slot.domain.kind == "bool":
        return slot.name
    if isinstance(values, range):
        return f"({slot.name} - {values.start})"
    return f"sum([{', '.join(f'{i} * ({slot.name} == {v!r})' for i, v in enumerate(values))}])"


def _index(slots: Sequence[Slot]) -> str:
    """A rule-language expression for the mixed-radix index of the values in `slots`."""
    addends = []
    stride = 1
    for slot in reversed(slots):
        addends.append(f"{stride} * {_position(slot)}")
        stride *= len(slot.domain)
    return " + ".join(addends)


def _lookup(table: Sequence[int], index: str) -> str:
    return f"[{','.join(map(str, table))}][{index}]"
