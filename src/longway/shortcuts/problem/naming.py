"""Between the positions that searches use and the names that users wrote."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from longway.errors import DataError, suggest
from longway.knowledge.diagram import UNKNOWN
from longway.knowledge.variables import Input, Value, show
from longway.shortcuts.problem.problem import Joint, Moves, Problem, Reordered, Unit, sources_of
from longway.tables import cells
from longway.tables.rows import spell
from longway.text import Readable, grid

_COLUMNS = 16
_JOINT_LINES = 4


@dataclass(frozen=True, repr=False)
class Shortcut(Readable):
    """An optimum that changes some row."""

    maps: Mapping[str, Mapping[Any, Any]]
    """For each encoder, the values that it changes. A joint value is a tuple."""
    concepts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """What each of those encoders predicts."""
    reordered: Mapping[str, str] = field(default_factory=dict)
    """Under `permuted`: for each concept that moves, the concept whose map fills it."""
    renames: Mapping[str, Mapping[str, Mapping[Value, Value]]] = field(
        default_factory=dict, compare=False
    )
    """For an encoder whose map only renames the values of single concepts: those, by concept."""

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
        values = joint if isinstance(joint, tuple) else (joint,)
        return dict(zip(self.concepts[encoder], values, strict=True))

    def __str__(self) -> str:
        lines = [f"{name} is taken from {source}" for name, source in self.reordered.items()]
        for encoder, moves in self.maps.items():
            names = self.concepts[encoder]
            renames = {names[0]: moves} if len(names) == 1 else self.renames.get(encoder, {})
            for name, rename in renames.items():
                shown = list(rename.items())[:_COLUMNS]
                header = [name, *(true for true, _ in shown)]
                lines += grid([header, ["read as", *(image for _, image in shown)]]).split("\n")
            if renames:
                continue
            for true, image in list(moves.items())[:_JOINT_LINES]:
                before, after = self._named(encoder, true), self._named(encoder, image)
                changed = {name: value for name, value in after.items() if value != before[name]}
                lines.append(f"{spell(before, 24)} is read with {spell(changed, 24)}")
            if len(moves) > _JOINT_LINES:
                lines.append(f"... and {len(moves) - _JOINT_LINES:,} more changes")
        if len(lines) > _COLUMNS:
            lines[_COLUMNS:] = ["..."]
        return "\n".join(lines)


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


def shortcut_named(problem: Problem, moves: Moves, seen: Iterable[Unit] = ()) -> Shortcut:
    """With all units that are `seen`, a renaming of single concepts is shown as such."""
    maps: dict[str, dict[Any, Any]] = {}
    concepts = {}
    for unit, image in sorted(moves.items()):
        name = problem.encoders[unit.encoder].name
        true = joint_values(problem, unit.encoder, unit.joint)
        read = joint_values(problem, unit.encoder, image)
        if name not in maps:
            maps[name] = {}
            concepts[name] = output_names(problem, unit.encoder)
        maps[name] |= {true: read} if len(true) > 1 else {true[0]: read[0]}
    slots = problem.knowledge.slots
    reordered = {slots[slot].name: slots[source].name for slot, source in sources_of(moves).items()}
    return Shortcut(maps, concepts, reordered, _renames(problem, moves, seen))


def _renames(
    problem: Problem, moves: Moves, seen: Iterable[Unit]
) -> dict[str, dict[str, dict[Value, Value]]]:
    moved = {unit.encoder for unit in moves if len(unit.joint) > 1}
    images: dict[tuple[int, int, int], int] = {}  # by encoder, output and true position
    for unit in seen:
        if unit.encoder in moved:
            for output, image in enumerate(moves.get(unit, unit.joint)):
                if images.setdefault((unit.encoder, output, unit.joint[output]), image) != image:
                    moved.discard(unit.encoder)
    renames: dict[str, dict[str, dict[Value, Value]]] = {}
    for (index, output, true), image in sorted(images.items()):
        if index in moved and true != image:
            encoder, name = problem.encoders[index], output_names(problem, index)[output]
            values = encoder.domains[output].values
            renames.setdefault(encoder.name, {}).setdefault(name, {})[values[true]] = values[image]
    return renames


def moves_of(problem: Problem, maps: Shortcut | Mapping[str, Mapping[Any, Any]]) -> Moves:
    """The inverse of `shortcut_named`. An encoder may also go by one of its inputs or concepts."""
    knowledge = problem.knowledge
    index = knowledge.declared.slot_index
    reordered = maps.reordered if isinstance(maps, Shortcut) else {}
    moves = Reordered({}, {index[name]: index[source] for name, source in reordered.items()})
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
    if isinstance(value, tuple | list):
        values = value
    else:
        values = str(value).split("/") if len(encoder.domains) > 1 else [value]
    pairs = zip(values, encoder.domains, strict=False)
    try:
        joint = tuple(cells.position(show(one), domain) for one, domain in pairs)
    except DataError as error:
        raise DataError(f"the map of {encoder.name}: {error}") from None
    if len(values) != len(encoder.domains) or UNKNOWN in joint:
        expected = "/".join(output_names(problem, index))
        raise DataError(f"the map of {encoder.name}: {value!r} must give {expected}.")
    return joint


def predicted(problem: Problem, moves: Moves, row: Sequence[int]) -> list[int]:
    """The concepts that a map predicts for a row."""
    mapped = problem.apply(moves, np.array([row], np.int32))[0]
    sources = sources_of(moves)
    return [int(mapped[sources.get(slot, slot)]) for slot in problem.knowledge.concept_slots]
