"""Checking the tables of a task, and turning them into variables, priors, inputs and encoders."""

import itertools
import keyword
import math
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longway.errors import LimitError, LongwayError, TaskError, suggest
from longway.knowledge import deadline, limits
from longway.knowledge.domains import parse_domain, split_shape
from longway.knowledge.inputs import InputParser
from longway.knowledge.priors import Prior, parse_prior
from longway.knowledge.source import TABLES, Source
from longway.knowledge.variables import BOOLEAN, Domain, Role, Slot, Variable

RESERVED = ("split", "task")
_ROLES: dict[str, Role] = {"concepts": "concept", "given": "given", "labels": "label"}


class Declarations:
    """Everything in a task but the meaning of its rules.

    Slots are numbered concepts first, with those that have a prior last, then givens, then labels.

    Args:
        outcomes: the domains of the "auto" labels that have been worked out.

    Attributes:
        auto: the names of the "auto" labels. Those with no outcomes yet are `open` too.
        varying: the arrays whose length varies. It is the variable `len(NAME)`: a given, or for a
            label, a label. `varying_inputs` show such arrays.
    """

    def __init__(
        self,
        tables: Mapping[str, Any],
        source: Source,
        outcomes: Mapping[str, Domain] | None = None,
    ) -> None:
        self.source, self._outcomes = source, outcomes or {}
        self._check_names(tables)
        self.types: dict[str, Domain] = {}
        for name, spec in tables["types"].items():
            with self.placed("types", name):
                self.types[name] = parse_domain(spec, None)
        self.variables: dict[str, Variable] = {}
        self.slots: list[Slot] = []
        self.auto: list[str] = []
        self._declare_all(tables)
        self.open = [name for name in self.auto if name not in self._outcomes]
        self.varying = [variable for variable in self.variables.values() if variable.length]
        self.slot_index = {slot.name: index for index, slot in enumerate(self.slots)}
        self.priors = self._priors(tables["priors"])
        shown = (self.variables[name] for name in tables["concepts"] if name not in self.priors)
        self.shown_slots = range(sum(len(variable.slots) for variable in shown))
        parser = InputParser(self.slots, self.shown_slots, self.slots_named, source)
        self.encoders = parser.encoders(tables["inputs"])
        self.inputs = [item for encoder in self.encoders for item in encoder.inputs]
        self.varying_inputs = [i for i in self.inputs if self.slots[i.slots[0]].variable.length]
        self.shown_by = {slot: item.name for item in self.inputs for slot in item.slots}
        self.names = {*self.variables, *(item.name for item in self.inputs)}

    @contextmanager
    def placed(self, table: str, key: str) -> Iterator[None]:
        """Errors from within are about this entry."""
        try:
            yield
        except LongwayError as error:
            raise self.source.error(table, key, str(error), type(error)) from None

    def _check_names(self, tables: Mapping[str, Any]) -> None:
        owners: dict[str, str] = {}
        for table in TABLES:
            if not isinstance(tables[table], Mapping):
                raise TaskError(f"{self.source.name}: [{table}] must be a table of names.")
            for key in tables[table]:
                if not isinstance(key, str) or not key.strip():
                    raise TaskError(f"{self.source.name}: [{table}] has an entry with no name.")
                if table in ("rules", "priors"):
                    continue
                name = key.partition("(")[0].strip() if table == "define" else key
                error = self.source.error
                if name in RESERVED and table not in ("define", "tables"):
                    raise error(table, key, "this name is reserved for a table column.")
                if table == "types" and name == "bool":
                    raise error(table, key, "'bool' is built in. Choose another name.")
                if owners.setdefault(unicodedata.normalize("NFKC", name), table) != table:
                    raise error(table, key, "this name is already used in another table.")
        if not tables["concepts"]:
            raise TaskError(f"{self.source.name}: a task needs at least one entry in [concepts].")

    def _declare_all(self, tables: Mapping[str, Any]) -> None:
        lengths: dict[str, range] = {}
        for table, role in _ROLES.items():
            for name in sorted(tables[table], key=tables["priors"].__contains__):
                with self.placed(table, name):
                    lengths |= self._declare(role, name, tables[table][name])
            while lengths and role != "concept":
                name = next(iter(lengths))
                domain = Domain("int", lengths.pop(name))
                self._add(Variable(name, role, domain, (), None, len(self.slots)))

    def _declare(self, role: Role, name: str, spec: object) -> dict[str, range]:
        """Returns the variable that its length needs, if that varies."""
        check_identifier(name)
        deadline.spend(10)
        element, shape, lengths = split_shape(spec)
        if len(self.slots) + math.prod(shape) > limits.SLOTS or len(shape) > limits.ARRAY_AXES:
            raise LimitError(
                f"past the limit of {limits.SLOTS:,} elements or {limits.ARRAY_AXES} axes."
            )
        type_name = element if isinstance(element, str) and element in self.types else None
        if type_name:
            domain = self.types[type_name]
        elif element == "auto" and role == "label":
            self.auto.append(name)
            domain = self._outcomes.get(name, BOOLEAN)
        else:
            domain = parse_domain(element, list(self.types))
        length = None if lengths is None else f"len({name})"
        self._add(Variable(name, role, domain, shape, type_name, len(self.slots), length))
        return {length: lengths} if length and lengths else {}

    def _add(self, variable: Variable) -> None:
        self.variables[variable.name] = variable
        for index in itertools.product(*map(range, variable.shape)):
            self.slots.append(Slot(variable.name + "".join(f"[{i}]" for i in index), variable))

    def _priors(self, table: Mapping[str, Any]) -> dict[str, Prior]:
        concepts = {name: v for name, v in self.variables.items() if v.role == "concept"}
        found = {}
        for name, spec in table.items():
            with self.placed("priors", name):
                if name not in concepts:
                    raise TaskError(f"{name!r} is not a concept. {suggest(name, concepts)}")
                if concepts[name].length:
                    raise TaskError("an array that no input shows needs a fixed length.")
                found[name] = parse_prior(spec, concepts[name])
        return {name: found[name] for name in concepts if name in found}

    def slots_named(self, name: str) -> list[int]:
        """The slots of a variable, of an element, or of part of an array such as `cell[1]`."""
        name = name.replace(" ", "")
        if name in self.slot_index:
            return [self.slot_index[name]]
        variable = self.variables.get(name.partition("[")[0])
        slots = variable.slots if variable else ()
        return [i for i in slots if self.slots[i].name.startswith(f"{name}[")]

    def absent(self, rows: NDArray[np.integer]) -> NDArray[np.bool_]:
        """Which cells of `rows` lie past the end of their array. Where no length is known, none."""
        found = np.zeros(rows.shape, bool)
        for variable in self.varying:
            length = self.length_of(variable)
            positions = rows[:, length.start, None]
            indices = np.array([variable.index_of(slot) for slot in variable.slots])
            past = indices >= positions + int(length.domain.values[0])
            found[:, variable.slots] = past & (positions >= 0)
        return found

    @property
    def orders(self) -> list[list[int]]:
        """For the compiler: the lengths, and then varying arrays side by side, from either end."""
        if not self.varying:
            return []
        lengths = [self.length_of(variable).start for variable in self.varying]

        def place(slot: int, sign: int) -> tuple[bool, int]:
            variable = self.slots[slot].variable
            index = variable.index_of(slot) if variable.length else 0
            return variable.role == "label", sign * index

        rest = [slot for slot in range(len(self.slots)) if slot not in lengths]
        return [lengths + sorted(rest, key=partial(place, sign=sign)) for sign in (1, -1)]

    def length_of(self, variable: Variable) -> Variable:
        """Of an array whose length varies."""
        assert variable.length is not None
        return self.variables[variable.length]


def check_identifier(name: str) -> None:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise TaskError(
            "rules cannot use this name. Use letters, digits and _, and no Python keyword."
        )
