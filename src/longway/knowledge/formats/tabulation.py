"""Turning a plain Python function into rules that look its results up."""

import itertools
import math
from collections.abc import Sequence

from longway.knowledge import limits
from longway.knowledge.formats.functions import Program
from longway.knowledge.variables import Slot


def fits_a_table(program: Program) -> bool:
    return math.prod(len(slot.domain) for slot in program.inputs) <= limits.TABULATED_VECTORS


def tabulate(program: Program) -> dict[str, str]:
    """Rules that hold exactly where the labels are what the function gives."""
    vectors = itertools.product(*(range(len(slot.domain)) for slot in program.inputs))
    results = list(map(program, vectors))
    valid = [int(result is not None) for result in results]
    rules = {} if all(valid) else {program.name: lookup(valid, program.inputs)}
    for place, slot in enumerate(program.outputs):
        column = [0 if result is None else result[place] for result in results]
        rules[f"{program.name}: {slot.name}"] = (
            f"{_position(slot)} == {lookup(column, program.inputs)}"
        )
    return rules


def _position(slot: Slot) -> str:
    """A rule-language expression for the position of the value in `slot`."""
    values = slot.domain.values
    if slot.domain.kind == "bool":
        return slot.name
    if isinstance(values, range):
        return f"({slot.name} - {values.start})"
    texts = map(repr if slot.domain.kind == "name" else str, values)
    return f"sum([{', '.join(f'{i} * ({slot.name} == {v})' for i, v in enumerate(texts))}])"


def _index(slots: Sequence[Slot]) -> str:
    """A rule-language expression for the mixed-radix index of the values in `slots`."""
    addends = []
    stride = 1
    for slot in reversed(slots):
        addend = f"{stride} * {_position(slot)}"
        if length := slot.variable.length:
            index = slot.name.partition("[")[2].partition("]")[0]
            addend = f"({addend} if {length} > {index} else 0)"
        addends.append(addend)
        stride *= len(slot.domain)
    return " + ".join(addends)


def lookup(table: Sequence[int], slots: Sequence[Slot]) -> str:
    """A rule-language expression for the entry of `table` at the values in `slots`."""
    return f"[{','.join(map(str, table))}][{_index(slots)}]"
