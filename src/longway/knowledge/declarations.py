"""Checking the tables of a task, and turning them into variables, inputs and encoders."""

import itertools
import keyword
import math
import re
import unicodedata
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, get_args

from longway.errors import LimitError, LongwayError, TaskError, listing, suggest
from longway.knowledge import deadline, limits
from longway.knowledge.variables import (
    BOOLEAN,
    Domain,
    Encoder,
    Input,
    InputKind,
    Role,
    Slot,
    Variable,
)

TABLES = ("types", "concepts", "labels", "given", "rules", "inputs")
RESERVED = ("split", "task")
_ROLES: dict[str, Role] = {"concepts": "concept", "given": "given", "labels": "label"}
_RANGE = re.compile(r"([+-]?\d{1,18})\s*\.\.\s*([+-]?\d{1,18})")
_AXIS = re.compile(r"\[\s*(\d{1,18})\s*\]$")


@dataclass(frozen=True)
class Source:
    """Where a task came from, for messages."""

    name: str
    text: str = field(default="", repr=False)

    def place(self, table: str, key: str) -> str:
        """The file, the line where it can be found, and the entry."""
        entry = f"rule {key!r}" if table == "rules" else f"[{table}] {key}"
        line = self._lines.get((table, key))
        return f"{self.name}, line {line}, {entry}" if line else f"{self.name}, {entry}"

    @cached_property
    def _lines(self) -> dict[tuple[str, str], int]:
        lines: dict[tuple[str, str], int] = {}
        table = ""
        for number, line in enumerate(map(str.strip, self.text.split("\n")), 1):
            if line.startswith("[") and (name := line[1:].partition("]")[0].strip()) in TABLES:
                table = name
            else:
                lines.setdefault((table, line.partition("=")[0].strip().strip("\"'")), number)
        return lines


class Declarations:
    """Everything in a task but the meaning of its rules.

    Slots are numbered concepts first, then givens, then labels.
    """

    def __init__(self, tables: Mapping[str, Any], source: Source) -> None:
        self.source = source
        self._check_names(tables)
        self.types = {
            name: self._domain(spec, "types", name) for name, spec in tables["types"].items()
        }
        self.variables: dict[str, Variable] = {}
        self.slots: list[Slot] = []
        for table, role in _ROLES.items():
            for name, spec in tables[table].items():
                self._declare(table, role, name, spec)
        self.slot_index = {slot.name: index for index, slot in enumerate(self.slots)}
        self.encoders = self._encoders(self._inputs(tables["inputs"]))
        self.inputs = [item for encoder in self.encoders for item in encoder.inputs]
        self.shown_by = {slot: item.name for item in self.inputs for slot in item.slots}
        self.names = {*self.variables, *(item.name for item in self.inputs)}

    def _error(
        self, table: str, key: str, cause: str, kind: type[LongwayError] = TaskError
    ) -> LongwayError:
        return kind(f"{self.source.place(table, key)}: {cause}".rstrip())

    def _check_names(self, tables: Mapping[str, Any]) -> None:
        owners: dict[str, str] = {}
        for table in TABLES:
            if not isinstance(tables[table], Mapping):
                raise TaskError(f"{self.source.name}: [{table}] must be a table of names.")
            for name in tables[table]:
                if not isinstance(name, str) or not name.strip():
                    raise TaskError(f"{self.source.name}: [{table}] has an entry with no name.")
                if table == "rules":
                    continue
                if name in RESERVED:
                    raise self._error(table, name, "this name is reserved for a table column.")
                if table == "types" and name == "bool":
                    raise self._error(table, name, "'bool' is built in. Choose another name.")
                if owners.setdefault(unicodedata.normalize("NFKC", name), table) != table:
                    raise self._error(table, name, "this name is already used in another table.")
        if not tables["concepts"]:
            raise TaskError(f"{self.source.name}: a task needs at least one entry in [concepts].")

    def _domain(self, spec: object, table: str, name: str) -> Domain:
        if isinstance(spec, str):
            if spec.strip() == "bool":
                return BOOLEAN
            if found := _RANGE.fullmatch(spec.strip()):
                spec = range(int(found[1]), int(found[2]) + 1)
        if isinstance(spec, str) or not isinstance(spec, Sequence):
            hint = suggest(spec, ["bool", *self.types]) if table != "types" else ""
            cause = f'{spec!r} is not a type, a range such as "0..9", "bool" or a list. {hint}'
            raise self._error(table, name, cause)
        if len(spec) > limits.DOMAIN_VALUES:
            cause = f"{len(spec):,} values are past the limit of {limits.DOMAIN_VALUES:,}."
            raise self._error(table, name, f"{cause} Use an array of digits.", LimitError)
        if not spec:
            raise self._error(table, name, "the domain is empty.")
        if isinstance(spec, range) and spec.step == 1:
            return Domain("int", spec)
        kinds = {type(value) for value in spec}
        if kinds not in ({int}, {str}):
            raise self._error(table, name, "a list must hold only names or only integers.")
        if len(set(spec)) < len(spec):
            raise self._error(table, name, "a value is listed twice.")
        if kinds == {str}:
            if not all(value.strip() for value in spec):
                raise self._error(table, name, "a value has an empty name.")
            return Domain("name", tuple(spec))
        if max(map(abs, spec)) >= 10**18:
            raise self._error(table, name, "a value has more than 18 digits.", LimitError)
        run = range(spec[0], spec[0] + len(spec))
        return Domain("int", run if list(spec) == list(run) else tuple(spec))

    def _declare(self, table: str, role: Role, name: str, spec: object) -> None:
        if not name.isidentifier() or keyword.iskeyword(name):
            cause = "rules cannot use this name. Use letters, digits and _, and no Python keyword."
            raise self._error(table, name, cause)
        deadline.spend(10)
        shape: tuple[int, ...] = ()
        if isinstance(spec, str):
            spec = spec.strip()
            while len(shape) <= limits.ARRAY_AXES and (axis := _AXIS.search(spec)):
                shape, spec = (int(axis[1]), *shape), spec[: axis.start()].strip()
        if 0 in shape:
            raise self._error(table, name, "an array needs at least one element.")
        if len(self.slots) + math.prod(shape) > limits.SLOTS or len(shape) > limits.ARRAY_AXES:
            cause = f"past the limit of {limits.SLOTS:,} elements or {limits.ARRAY_AXES} axes."
            raise self._error(table, name, cause, LimitError)
        type_name = spec if isinstance(spec, str) and spec in self.types else None
        domain = self.types[type_name] if type_name else self._domain(spec, table, name)
        variable = Variable(name, role, domain, shape, type_name, len(self.slots))
        self.variables[name] = variable
        for index in itertools.product(*map(range, shape)):
            self.slots.append(Slot(name + "".join(f"[{i}]" for i in index), variable))

    def _inputs(self, table: Mapping[str, Any]) -> list[tuple[Input, str | None]]:
        """Each input, with the encoder that it names."""
        concepts = [i for i, slot in enumerate(self.slots) if slot.variable.role == "concept"]
        if not table:
            return [(Input(self.slots[i].name, (i,)), None) for i in concepts]
        inputs = [item for name, spec in table.items() for item in self._entry(name, spec)]
        shown_by: dict[int, str] = {}
        for item, _ in inputs:
            for slot in item.slots:
                if slot in shown_by:
                    cause = f"{self.slots[slot].name} is already shown by {shown_by[slot]!r}."
                    raise self._error("inputs", item.name, cause)
                shown_by[slot] = item.name
        if hidden := [self.slots[i].name for i in concepts if i not in shown_by]:
            raise TaskError(f"{self.source.name}, [inputs]: no input shows {listing(hidden)}.")
        return inputs

    def _entry(self, name: str, spec: object) -> list[tuple[Input, str | None]]:
        options: dict[str, Any] = dict(spec) if isinstance(spec, Mapping) else {"shows": spec}
        keys = ("shows", "each", "kind", "columns", "categorical", "encoder")
        for key, value in options.items():
            if key not in keys:
                raise self._error("inputs", name, f"unknown key {key!r}. {suggest(key, keys)}")
            if key in ("kind", "columns", "encoder") and not (isinstance(value, str) and value):
                raise self._error("inputs", name, f"{key!r} must be a quoted text.")
        if ("shows" in options) == ("each" in options):
            raise self._error("inputs", name, "give exactly one of 'shows' and 'each'.")
        shown = options.get("shows", options.get("each"))
        shown = [shown] if isinstance(shown, str) else shown
        if not (isinstance(shown, Sequence) and shown and all(isinstance(s, str) for s in shown)):
            raise self._error("inputs", name, 'expected a list of concepts, such as ["a"].')
        groups = [self._concept_slots(name, concept) for concept in shown]
        encoder, columns, kind = map(options.get, ("encoder", "columns", "kind"))
        if kind not in (None, *(kinds := get_args(InputKind))):
            raise self._error("inputs", name, f"there is no kind {kind!r}. {suggest(kind, kinds)}")
        if kind and columns:
            raise self._error("inputs", name, "'kind' cannot be used with 'columns'.")
        categorical = self._categorical(name, options)
        if "shows" in options:
            slots = tuple(itertools.chain(*groups))
            return [(Input(name, slots, columns, kind, categorical), encoder)]
        shapes = {self.variables[c].shape if c in self.variables else () for c in shown}
        if len(shapes) > 1 or () in shapes:
            raise self._error("inputs", name, "'each' needs whole arrays of one shape.")
        if columns:
            raise self._error("inputs", name, "'columns' cannot be used with 'each'.")
        elements = {
            name + self.slots[slots[0]].name.removeprefix(shown[0]): slots
            for slots in zip(*groups, strict=True)
        }
        return [(Input(element, slots, kind=kind), encoder) for element, slots in elements.items()]

    def _categorical(self, name: str, options: Mapping[str, Any]) -> tuple[str, ...]:
        patterns = options.get("categorical", ())
        patterns = [patterns] if isinstance(patterns, str) else patterns
        if not (isinstance(patterns, Sequence) and all(isinstance(p, str) for p in patterns)):
            raise self._error("inputs", name, "'categorical' must be a list of columns' names.")
        if patterns and "columns" not in options:
            raise self._error("inputs", name, "'categorical' needs 'columns'.")
        return tuple(patterns)

    def _concept_slots(self, input_name: str, name: str) -> list[int]:
        slots = self.slots_named(name)
        if not slots or self.slots[slots[0]].variable.role != "concept":
            concepts = [v.name for v in self.variables.values() if v.role == "concept"]
            cause = f"{name!r} is not a concept. {suggest(name, concepts)}"
            raise self._error("inputs", input_name, cause)
        return slots

    def slots_named(self, name: str) -> list[int]:
        """The slots of a variable, of an element, or of part of an array such as `cell[1]`."""
        name = name.replace(" ", "")
        if name in self.slot_index:
            return [self.slot_index[name]]
        variable = self.variables.get(name.partition("[")[0])
        slots = variable.slots if variable else ()
        return [i for i in slots if self.slots[i].name.startswith(f"{name}[")]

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
