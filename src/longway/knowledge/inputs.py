"""Reading `[inputs]`: which input shows which concepts, and which inputs share an encoder."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, get_args

from longway.errors import LongwayError, TaskError, listing, suggest
from longway.knowledge.source import Source
from longway.knowledge.variables import Encoder, Input, InputKind, Slot


class InputParser:
    """Checks the table against the task's `slots`.

    Args:
        shown: the slots of the concepts that have no prior.
        slots_named: from the name of a variable or an element to its slots.
    """

    def __init__(
        self,
        slots: Sequence[Slot],
        shown: range,
        slots_named: Callable[[str], list[int]],
        source: Source,
    ) -> None:
        self.slots, self.shown, self.slots_named, self.source = slots, shown, slots_named, source
        self.variables = {slot.variable.name: slot.variable for slot in slots}

    def encoders(self, table: Mapping[str, Any]) -> list[Encoder]:
        return self._encoders(self._inputs(table))

    def _error(self, name: str, cause: str) -> LongwayError:
        return self.source.error("inputs", name, cause)

    def _inputs(self, table: Mapping[str, Any]) -> list[tuple[Input, str | None]]:
        """Each input, with the encoder that it names."""
        if not table:
            return [(Input(self.slots[i].name, (i,)), None) for i in self.shown]
        inputs = [item for name, spec in table.items() for item in self._entry(name, spec)]
        shown_by: dict[int, str] = {}
        for item, _ in inputs:
            for slot in item.slots:
                if slot in shown_by:
                    cause = f"{self.slots[slot].name} is already shown by {shown_by[slot]!r}."
                    raise self._error(item.name, cause)
                shown_by[slot] = item.name
        if hidden := [self.slots[i].name for i in self.shown if i not in shown_by]:
            raise TaskError(
                f"{self.source.name}, [inputs]: no input shows {listing(hidden)}. A concept that "
                "is never shown needs an entry under [priors]."
            )
        return inputs

    def _entry(self, name: str, spec: object) -> list[tuple[Input, str | None]]:
        options: dict[str, Any] = dict(spec) if isinstance(spec, Mapping) else {"shows": spec}
        keys = ("shows", "each", "kind", "columns", "categorical", "encoder")
        for key, value in options.items():
            if key not in keys:
                raise self._error(name, f"unknown key {key!r}. {suggest(key, keys)}")
            if key in ("kind", "columns", "encoder") and not (isinstance(value, str) and value):
                raise self._error(name, f"{key!r} must be a quoted text.")
        if ("shows" in options) == ("each" in options):
            raise self._error(name, "give exactly one of 'shows' and 'each'.")
        shown = options.get("shows", options.get("each"))
        shown = [shown] if isinstance(shown, str) else shown
        if not (isinstance(shown, Sequence) and shown and all(isinstance(s, str) for s in shown)):
            raise self._error(name, 'expected a list of concepts, such as ["a"].')
        groups = [self._concept_slots(name, concept) for concept in shown]
        encoder, columns, kind = map(options.get, ("encoder", "columns", "kind"))
        if kind not in (None, *(kinds := get_args(InputKind))):
            raise self._error(name, f"there is no kind {kind!r}. {suggest(kind, kinds)}")
        if kind and columns:
            raise self._error(name, "'kind' cannot be used with 'columns'.")
        categorical = self._categorical(name, options)
        if "shows" in options:
            slots = tuple(itertools.chain(*groups))
            self._check_lengths(name, slots)
            return [(Input(name, slots, columns, kind, categorical), encoder)]
        shapes = {self.variables[c].shape if c in self.variables else () for c in shown}
        if len(shapes) > 1 or () in shapes:
            raise self._error(name, "'each' needs whole arrays of one shape.")
        if columns:
            raise self._error(name, "'columns' cannot be used with 'each'.")
        elements = {
            name + self.slots[slots[0]].name.removeprefix(shown[0]): slots
            for slots in zip(*groups, strict=True)
        }
        for slots in elements.values():
            self._check_lengths(name, slots)
        return [(Input(element, slots, kind=kind), encoder) for element, slots in elements.items()]

    def _check_lengths(self, name: str, slots: Sequence[int]) -> None:
        """An empty cell ends an array, and so all that an input shows must end together."""
        places = set()
        for slot in slots:
            variable = self.slots[slot].variable
            length = self.variables.get(variable.length or "")
            places.add(length and (length.domain, variable.index_of(slot)))
        if len(places) > 1:
            raise self._error(
                name,
                "an array whose length varies needs an input for each element, as in "
                '{ each = ["d"] }, which shows only arrays of the same lengths.',
            )

    def _categorical(self, name: str, options: Mapping[str, Any]) -> tuple[str, ...]:
        patterns = options.get("categorical", ())
        patterns = [patterns] if isinstance(patterns, str) else patterns
        if not (isinstance(patterns, Sequence) and all(isinstance(p, str) for p in patterns)):
            raise self._error(name, "'categorical' must be a list of columns' names.")
        if patterns and "columns" not in options:
            raise self._error(name, "'categorical' needs 'columns'.")
        return tuple(patterns)

    def _concept_slots(self, input_name: str, name: str) -> list[int]:
        slots = self.slots_named(name)
        if not slots or self.slots[slots[0]].variable.role != "concept":
            concepts = [v.name for v in self.variables.values() if v.role == "concept"]
            cause = f"{name!r} is not a concept. {suggest(name, concepts)}"
            raise self._error(input_name, cause)
        if slots[0] not in self.shown:
            raise self._error(input_name, f"{name!r} has a prior, and so no input can show it.")
        return slots

    def _encoders(self, inputs: list[tuple[Input, str | None]]) -> list[Encoder]:
        groups: dict[Hashable, list[Input]] = {}
        names: dict[Hashable, str] = {}
        for item, wanted in inputs:
            types = tuple(self.slots[slot].variable.type for slot in item.slots)
            key: Hashable = (wanted, item.kind, types) if all(types) else item.name
            groups.setdefault(key, []).append(item)
            by_type = "+".join(dict.fromkeys(map(str, types))) if all(types) else item.name
            names[key] = wanted or by_type
        encoders: dict[str, Encoder] = {}
        for key, members in groups.items():
            name = names[key]
            while name in encoders:
                name = f"{name}+{members[0].name}"
            domains = tuple(self.slots[slot].domain for slot in members[0].slots)
            encoders[name] = Encoder(name, tuple(members), domains)
        return list(encoders.values())
