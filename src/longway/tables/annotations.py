"""Which concepts are annotated: `NAME`, `NAME=VALUE`, or `NAME=VALUE,NAME=VALUE`."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from longway.errors import DataError, suggest
from longway.knowledge import Knowledge
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.knowledge.variables import show
from longway.tables import cells

Annotation = str | Mapping[str, object]
Pin = tuple[tuple[int, int], ...]
"""(slot, position) pairs. In a row that has them all, those slots are annotated.

The position `UNKNOWN` matches every value.
"""


def parse_pins(knowledge: Knowledge, annotations: Annotation | Iterable[Annotation]) -> list[Pin]:
    """The pins that `annotations` stand for. A name is a type, a concept or an element."""
    listed = [annotations] if isinstance(annotations, str | Mapping) else annotations
    return [pin for annotation in listed for pin in _pins(knowledge, annotation)]


def _pins(knowledge: Knowledge, annotation: Annotation) -> list[Pin]:
    if isinstance(annotation, str):
        parts = [part.partition("=") for part in re.split(r",(?=[^,=]+=)", annotation)]
        wanted = [(name.strip(), value if sign else None) for name, sign, value in parts]
    else:
        wanted = [(name, None if v is None else show(v)) for name, v in annotation.items()]
    options = [_slots(knowledge, name, joint=len(wanted) > 1) for name, _ in wanted]
    positions = [
        _position(knowledge, slots[0], name, value)
        for slots, (name, value) in zip(options, wanted, strict=True)
    ]
    if len(options) == 1:
        return [((slot, positions[0]),) for slot in options[0]]
    if all(len(slots) == 1 for slots in options):
        return [tuple((slots[0], p) for slots, p in zip(options, positions, strict=True))]
    pins = []
    for item in knowledge.declared.inputs:
        shown = [[slot for slot in item.slots if slot in slots] for slots in options]
        if all(len(slots) == 1 for slots in shown):
            pins.append(tuple((slots[0], p) for slots, p in zip(shown, positions, strict=True)))
    if not pins:
        raise DataError(
            f"annotation {annotation!r}: no input shows exactly these concepts together. Give "
            "separate annotations separately, or name single concepts."
        )
    return pins


def _slots(knowledge: Knowledge, name: str, *, joint: bool) -> list[int]:
    allowed = knowledge.concept_slots + (knowledge.given_slots if joint else ())
    slots = knowledge.declared.slots_named(name) or [
        slot for slot in knowledge.concept_slots if knowledge.slots[slot].variable.type == name
    ]
    if not slots or slots[0] >= len(allowed):
        names = [*knowledge.concepts, *knowledge.declared.types]
        raise DataError(
            f"{knowledge.source}: {name!r} is not a concept, an element of one or the type of one. "
            f"{suggest(name, names)}"
        )
    return slots


def _position(knowledge: Knowledge, slot: int, name: str, value: str | None) -> int:
    if value is None:
        return UNKNOWN
    try:
        position = cells.position(value, knowledge.slots[slot].domain)
    except DataError as error:
        raise DataError(f"{knowledge.source}, annotation of {name}: {error}") from None
    if position == UNKNOWN:
        raise DataError(f"{knowledge.source}, annotation of {name}: no value follows the '='.")
    return position


def covered(pins: Sequence[Pin], rows: Rows) -> NDArray[np.bool_]:
    """Which cells of `rows` the pins annotate."""
    result = np.zeros(rows.shape, bool)
    for pin in pins:
        matches = np.ones(len(rows), bool)
        for slot, position in pin:
            matches &= position == UNKNOWN or rows[:, slot] == position
        for slot, _ in pin:
            result[:, slot] |= matches
    return result
