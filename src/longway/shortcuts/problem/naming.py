"""Between the positions that searches use and the names that users wrote."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from longway.errors import DataError, suggest
from longway.knowledge.diagram import UNKNOWN
from longway.knowledge.variables import Input, Value, show
from longway.shortcuts.problem.problem import Joint, Moves, Problem, Reordered, Unit
from longway.tables import cells
from longway.tables.rows import spell
from longway.text import Readable, grid

_COLUMNS = 16


@dataclass(frozen=True, repr=False)
class Shortcut(Readable):
    """An optimum that changes some row."""

    maps: Mapping[str, Mapping[Any, Any]]
    """For each encoder, the values that it changes. A joint value is a tuple."""
    concepts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """What each of those encoders predicts."""
    reordered: Mapping[str, str] = field(default_factory=dict)
    """Under `permuted`: for each concept that moves, the concept whose map fills it."""

    def to_json(self) -> dict[str, Any]:
        changes = [
            {
                "encoder": encoder,
                "true": self._named(encoder, true),
                "predicted": self._named(encoder, image),
            }
            for encoder, moves in self.maps.items()
            for true, image in moves.items()
        ]
        return {"changes": changes, "reordered": dict(self.reordered)}

    def _named(self, encoder: str, joint: Any) -> dict[str, Value]:
        return dict(
            zip(
                self.concepts[encoder], joint if isinstance(joint, tuple) else (joint,), strict=True
            )
        )

    def __str__(self) -> str:
        lines = [f"{name} is taken from {source}" for name, source in self.reordered.items()]
        for encoder, moves in self.maps.items():
            names, shown = self.concepts[encoder], list(moves.items())[:_COLUMNS]
            if len(names) == 1:
                rows = [
                    [names[0], *(true for true, _ in shown)],
                    ["read as", *(i for _, i in shown)],
                ]
                lines += grid(rows).split("\n")
                continue
            for true, image in shown:
                before, after = self._named(encoder, true), self._named(encoder, image)
                changed = {name: value for name, value in after.items() if value != before[name]}
                lines.append(f"{spell(before, 24)} is read with {spell(changed, 24)}")
        return "\n".join(lines[:_COLUMNS] + ["..."] * (len(lines) > _COLUMNS))


def output_names(problem: Problem, encoder: int, item: Input | None = None) -> tuple[str, ...]:
    """The types that an encoder predicts if it is shared, and otherwise the concepts."""
    inputs = problem.encoders[encoder].inputs
    slots = [problem.knowledge.slots[slot] for slot in (item or inputs[0]).slots]
    types = tuple(str(slot.variable.type) for slot in slots)
    if len(inputs) > 1 and len(set(types)) == len(types) and not _also_elsewhere(problem, encoder):
        return types
    return tuple(slot.name for slot in slots)


def _also_elsewhere(problem: Problem, encoder: int) -> bool:
    """Whether another encoder's input has the same types, which would then name both."""
    slots = problem.knowledge.slots
    types = [{slots[slot].variable.type for slot in e.inputs[0].slots} for e in problem.encoders]
    return sum(types[encoder] <= other for other in types) > 1


def joint_values(problem: Problem, encoder: int, joint: Joint) -> tuple[Value, ...]:
    return tuple(d.values[p] for d, p in zip(problem.encoders[encoder].domains, joint, strict=True))


def shortcut_named(problem: Problem, moves: Moves) -> Shortcut:
    maps: dict[str, dict[Any, Any]] = {}
    concepts = {}
    for unit, image in sorted(moves.items()):
        name = problem.encoders[unit.encoder].name
        true, predicted = (
            joint_values(problem, unit.encoder, joint) for joint in (unit.joint, image)
        )
        if name not in maps:
            maps[name], concepts[name] = {}, output_names(problem, unit.encoder)
        maps[name][true if true[1:] else true[0]] = predicted if true[1:] else predicted[0]
    slots, sources = problem.knowledge.slots, moves.sources if isinstance(moves, Reordered) else {}
    return Shortcut(
        maps, concepts, {slots[slot].name: slots[source].name for slot, source in sources.items()}
    )


def moves_of(problem: Problem, maps: Shortcut | Mapping[str, Mapping[Any, Any]]) -> Moves:
    """The inverse of `shortcut_named`. An encoder may also go by one of its inputs or concepts."""
    moves, knowledge = Reordered(), problem.knowledge
    index = knowledge.declared.slot_index
    reordered = maps.reordered if isinstance(maps, Shortcut) else {}
    moves.sources = {index[name]: index[source] for name, source in reordered.items()}
    encoders = {knowledge.slots[slot].name: e for slot, (e, _) in problem.shown_by.items()}
    encoders |= {item.name: e for e, item in problem.shown_by.values()}
    encoders |= {encoder.name: e for e, encoder in enumerate(problem.encoders)}
    for name, entries in (maps.maps if isinstance(maps, Shortcut) else maps).items():
        if name not in encoders:
            raise DataError(f"the map names no encoder {name!r}. {suggest(name, encoders)}")
        for true, predicted in entries.items():
            joint, image = (_joint(problem, encoders[name], value) for value in (true, predicted))
            if joint != image:
                moves[Unit(encoders[name], joint)] = image
    return moves


def _joint(problem: Problem, index: int, value: object) -> Joint:
    encoder = problem.encoders[index]
    several = len(encoder.domains) > 1
    parts = (
        value if isinstance(value, tuple | list) else str(value).split("/") if several else [value]
    )
    try:
        joint = tuple(
            cells.position(show(p), d) for p, d in zip(parts, encoder.domains, strict=False)
        )
    except DataError as error:
        raise DataError(f"the map of {encoder.name}: {error}") from None
    if len(parts) != len(encoder.domains) or UNKNOWN in joint:
        raise DataError(
            f"the map of {encoder.name}: {value!r} must give "
            f"{'/'.join(output_names(problem, index))}."
        )
    return joint


def predicted(problem: Problem, moves: Moves, row: Sequence[int]) -> list[int]:
    """The concepts that a map predicts for a row."""
    mapped, sources = (
        problem.apply(moves, np.array([row], np.int32))[0],
        getattr(moves, "sources", {}),
    )
    return [int(mapped[sources.get(slot, slot)]) for slot in problem.knowledge.concept_slots]
