"""Reading a domain, and the shape that follows it, as a task file writes them."""

import math
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from longway.errors import LimitError, TaskError, suggest
from longway.knowledge import limits
from longway.knowledge.variables import BOOLEAN, Domain

_RANGE = re.compile(r"([+-]?\d{1,18})\s*\.\.\s*([+-]?\d{1,18})")
_AXIS = re.compile(r"\[\s*(?:(\d{1,18})\s*\.\.\s*)?(\d{1,18})\s*\]$")


class Shaped(NamedTuple):
    element: object
    shape: tuple[int, ...]
    """At its longest."""
    lengths: range | None
    """Of the first axis, if it varies."""


def split_shape(spec: object) -> Shaped:
    """`"digit[1..4][2]"` as the type of an element, and the rest."""
    if not isinstance(spec, str):
        return Shaped(spec, (), None)
    spec, shape, lengths = spec.strip(), tuple[int, ...](), None
    while len(shape) <= limits.ARRAY_AXES and (axis := _AXIS.search(spec)):
        if lengths is not None:
            raise TaskError('only the first axis may vary, as in "digit[1..4][2]".')
        shape, spec = (int(axis[2]), *shape), spec[: axis.start()].strip()
        if axis[1] is not None and not (lengths := range(int(axis[1]), shape[0] + 1)):
            raise TaskError("write the least length first, as in [1..4].")
    if 0 in shape:
        raise TaskError("an array needs at least one element.")
    return Shaped(spec, shape, lengths)


def parse_domain(spec: object, types: Sequence[str] | None) -> Domain:
    """`types` are for the hint. They are None where a type cannot stand."""
    if isinstance(spec, str):
        if spec.strip() == "bool":
            return BOOLEAN
        if spec.strip() == "auto":
            raise TaskError('only a label can be "auto".')
        if found := _RANGE.fullmatch(spec.strip()):
            spec = range(int(found[1]), int(found[2]) + 1)
    if isinstance(spec, str) or not isinstance(spec, Sequence):
        hint = "" if types is None else suggest(spec, ["bool", *types])
        raise TaskError(f'{spec!r} is not a type, a range such as "0..9", "bool" or a list. {hint}')
    check_size(len(spec))
    if not spec:
        raise TaskError("the domain is empty.")
    if isinstance(spec, range) and spec.step == 1:
        return Domain("int", spec)
    kinds = {type(value) for value in spec}
    if kinds != {str} and not kinds <= {int, float}:
        raise TaskError("a list must hold only names or only integers and decimals.")
    if len(set(spec)) < len(spec):
        raise TaskError("a value is listed twice.")
    if kinds == {str}:
        if not all(value.strip() for value in spec):
            raise TaskError("a value has an empty name.")
        return Domain("name", tuple(spec))
    return of_numbers([exact(value) for value in spec])


def check_size(values: int) -> None:
    if values > limits.DOMAIN_VALUES:
        cause = f"{values:,} values are past the limit of {limits.DOMAIN_VALUES:,}."
        raise LimitError(f"{cause} Use an array of digits.")


def exact(number: int | float) -> int | Fraction:
    """The decimal that was written, and not the float nearest to it."""
    if isinstance(number, int):
        return number
    if not math.isfinite(number):
        raise TaskError(f"{number} is not a finite number.")
    return Fraction(repr(number))


def of_numbers(numbers: Sequence[int | Fraction]) -> Domain:
    """Of distinct numbers. Tensors must be able to tell them apart."""
    values = [int(number) if number.denominator == 1 else number for number in numbers]
    if max(values) >= 10**18 or min(values) <= -(10**18):
        raise LimitError("a value has more than 18 digits.")
    if all(isinstance(value, int) for value in values):
        run = range(int(values[0]), int(values[0]) + len(values))
        return Domain("int", run if values == list(run) else tuple(values))
    if len(set(map(float, values))) < len(values):
        raise LimitError("two values agree in their first 16 digits.")
    return Domain("fraction", tuple(values))
