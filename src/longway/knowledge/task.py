"""`Knowledge`: a task's declarations and rules, stated once for everything else to use."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from longway import files
from longway.errors import DataError, LimitError, TaskError, listing, suggest
from longway.knowledge import limits
from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.compiling import compile_renamed
from longway.knowledge.compiler.conflicts import smallest_conflict
from longway.knowledge.compiler.forms import Forms
from longway.knowledge.compiler.terms import Expr
from longway.knowledge.declarations import Declarations
from longway.knowledge.diagram import Diagram
from longway.knowledge.encoding import decoded, encoded
from longway.knowledge.exact.choosing import ExactForms
from longway.knowledge.exact.factoring import Factoring, factorise
from longway.knowledge.formats import dimacs, problog
from longway.knowledge.formats.black_box import BlackBox
from longway.knowledge.formats.constants import constants_of
from longway.knowledge.formats.functions import Function, Program, name_of, require_plain
from longway.knowledge.formats.tabulation import fits_a_table, tabulate
from longway.knowledge.formats.toml import read_tables, require_known_format
from longway.knowledge.rules.outcomes import unrolled_with_outcomes
from longway.knowledge.source import TABLES, Source
from longway.knowledge.variables import Role, Variable

FORMAT_VERSION = 1
Table = Mapping[str, Any]


class Knowledge:
    """Concepts, labels and the rules that tie them. The arguments are a task file's tables.

    >>> knowledge = Knowledge(
    ...     types={"digit": "0..9"},
    ...     concepts={"a": "digit", "b": "digit"},
    ...     labels={"y": "0..18"},
    ...     rules={"sum": "y == a + b"},
    ... )
    >>> knowledge.models
    100

    Attributes:
        concepts, labels, given: the variables by name, each with a `domain` and a `shape`.
        shown, priors: by name, the concepts that inputs show, and the priors of the others.
        rules: the text of each rule.
        encoders: the networks that the task needs, each with a `name` and its `inputs`.
        function: a Python function that must hold besides the rules, as `from_function` describes.
            It is only a name if the task was read from a file, which never imports anything.
    """

    def __init__(
        self,
        *,
        concepts: Table,
        rules: Mapping[str, str] | None = None,
        labels: Table | None = None,
        types: Table | None = None,
        given: Table | None = None,
        inputs: Table | None = None,
        define: Table | None = None,
        tables: Table | None = None,
        priors: Table | None = None,
        function: Function | str | None = None,
        version: int = FORMAT_VERSION,
        source: str | Source = "the task",
    ) -> None:
        self._source = Source(source) if isinstance(source, str) else source
        self.source = self._source.name
        if type(version) is not int or version != FORMAT_VERSION:
            raise TaskError(
                f"{self.source}: version {version!r} is not known. This release of longway reads "
                f"version {FORMAT_VERSION}."
            )
        passed = (types, concepts, labels, given, priors, tables, define, rules, inputs)
        stated = {name: {} if t is None else t for name, t in zip(TABLES, passed, strict=True)}
        declared = Declarations(stated, self._source)
        constants = {name: constants_of(name, s, declared) for name, s in stated["tables"].items()}
        copies = {name: own.written_out() for name, own in constants.items()}
        self._tables = _plain(stated | {"tables": copies})
        if not (function is None or callable(function) or (isinstance(function, str) and function)):
            raise TaskError(f'{self.source}: function must be a name, such as "paths:shortest".')
        self.function = function
        if function is not None:
            require_plain(declared)
        self._unrolled = unrolled_with_outcomes(stated, declared, constants)
        self.declared = self._unrolled.declared
        self.slots, self.encoders = self.declared.slots, self.declared.encoders
        self.concepts, self.concept_slots = self._of_role("concept")
        self.given, self.given_slots = self._of_role("given")
        self.labels, self.label_slots = self._of_role("label")
        self.rules: dict[str, str] = dict(self._tables["rules"])
        self.priors, self.shown_slots = self.declared.priors, tuple(self.declared.shown_slots)
        self.shown = {name: v for name, v in self.concepts.items() if name not in self.priors}
        self.conditions: dict[str, Expr] = self._unrolled.conditions
        self._mentioned = self._unrolled.mentioned
        self.algebra: Algebra = self._unrolled.algebra

    def _of_role(self, role: Role) -> tuple[dict[str, Variable], tuple[int, ...]]:
        found = {name: v for name, v in self.declared.variables.items() if v.role == role}
        return found, tuple(slot for variable in found.values() for slot in variable.slots)

    @classmethod
    def load(
        cls, path: files.StrPath, *, labels: dimacs.Labels = None, function: Function | None = None
    ) -> Knowledge:
        """Read a TOML task file, or a DIMACS file.

        For DIMACS, `labels` names the variables that are labels (`"3,4"` or `[3, 4]`), or is
        `"holds"` for one label: the truth of the formula. `function` is as for `from_function`.
        """
        if function is not None:
            return cls.load(path, labels=labels).with_function(function)
        name = os.fspath(path)
        text = files.read_text(path, megabytes=limits.FILE_MEGABYTES)
        if files.suffix(path) in (".cnf", ".dimacs"):
            return cls.from_tables(dimacs.tables(text, name, labels), name)
        require_known_format(name, files.suffix(path), text)
        if labels is not None:
            raise TaskError(f"{name}: --labels is for DIMACS files. A task file has [labels].")
        return cls.from_tables(read_tables(text, name), Source(name, text, Path(name).parent))

    @classmethod
    def from_tables(cls, tables: Table, source: str | Source = "the task") -> Knowledge:
        """The inverse of `tables`."""
        return cls(**{"concepts": {}, **tables}, source=source)

    @classmethod
    def from_problog(cls, path: files.StrPath, query: str | Sequence[str] = ()) -> Knowledge:
        """The task that `longway import` would write. Its notes on the labels are logged."""
        imported = problog.read(path, query, cls.from_tables)
        for note in imported.notes:
            logging.getLogger("longway").warning(note)
        return imported.knowledge

    @classmethod
    def from_function(
        cls,
        function: Callable[..., Any],
        *,
        concepts: Table,
        labels: Table | None = None,
        types: Table | None = None,
        given: Table | None = None,
        inputs: Table | None = None,
    ) -> Knowledge:
        """The task of a `function` that takes the concepts and givens, and returns the labels.

        It returns one value, a tuple or dict for several labels, or None where the concepts are
        impossible. If it takes the labels as arguments too, or there are none, it returns whether
        the combination is allowed.

        With at most 100,000 combinations it is tabulated into rules. Otherwise it stays a black
        box, which needs `inference="sampled"` and cannot be audited.
        """
        tables = {"types": types, "concepts": concepts, "labels": labels, "given": given}
        return cls.from_tables(tables | {"inputs": inputs}).with_function(function)

    def with_function(self, function: Function) -> Knowledge:
        """The task, in which `function` must hold besides the rules. See `from_function`."""
        if not callable(function):
            raise TaskError(f"function must be a Python function, not {function!r}.")
        require_plain(self.declared)
        program = Program(function, self.declared)
        if fits_a_table(program):
            return self.revised(rules=self.rules | tabulate(program), function=None)
        return self.revised(function=function)

    def revised(self, **tables: Any) -> Knowledge:
        """The task, with some of its tables replaced."""
        return self.from_tables(self.tables | {"function": self.function} | tables, self._source)

    @property
    def tables(self) -> dict[str, Any]:
        """A copy of the tables that are not empty, as plain dicts, lists and strings."""
        named = {} if self.function is None else {"function": name_of(self.function)}
        return named | {name: _plain(table) for name, table in self._tables.items() if table}

    def save(self, path: files.StrPath) -> None:
        """Write the task as a TOML file."""
        import tomli_w

        files.write_text(path, tomli_w.dumps({"version": FORMAT_VERSION, **self.tables}))

    def without(self, *rules: str) -> Knowledge:
        """The task less some rules, and less the labels that only those rules speak of."""
        lost = set().union(*map(self.variables_in, rules))
        kept = {name: text for name, text in self.rules.items() if name not in rules}
        lost.difference_update(*(self._mentioned[name] for name in kept))
        labels = {name: spec for name, spec in self._tables["labels"].items() if name not in lost}
        return self.revised(rules=kept, labels=self._tables["labels"] if self.function else labels)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_tables, (self.tables | {"function": self.function}, self.source)

    def __deepcopy__(self, memo: object) -> Knowledge:
        return self

    def __repr__(self) -> str:
        parts = (f"{name}={list(getattr(self, name))}" for name in ("concepts", "labels", "rules"))
        return f"Knowledge({', '.join(parts)})"

    # Compiling

    def compile(
        self, condition: Expr, slots: Iterable[int], blocks: Sequence[Sequence[int]] = ()
    ) -> Diagram:
        """The diagram of `condition` over `slots`, with each of `blocks` on adjacent levels."""
        return self.forms.compile(condition, slots, blocks)

    @cached_property
    def condition(self) -> Expr:
        """All rules together."""
        return self.algebra.conjunction(self.conditions.values())

    @cached_property
    def forms(self) -> Forms:
        """The rules compiled in smaller pieces, which is possible where `diagram` is too large."""
        sizes = [len(slot.domain) for slot in self.slots]
        arguments = self.condition, sizes, len(self.concept_slots), self.label_slots, self.source
        if self.function is None:
            forms = Forms(*arguments)
            forms.preferred = self.declared.orders
            return forms
        return BlackBox(*arguments, function=self.function, declared=self.declared)

    @cached_property
    def exact(self) -> ExactForms:
        """What exact inference works on. That reaches much further than `diagram`."""
        return ExactForms(self.forms)

    @cached_property
    def factoring(self) -> Factoring:
        """The rules in parts that each allow exact inference. Raises `LimitError` if one cannot."""
        return factorise(self.exact, list(self.conditions.values()), self.algebra.as_written)

    @property
    def _diagram(self) -> Diagram:
        return self.forms.whole()

    @cached_property
    def diagram(self) -> Diagram:
        """The models, over all slots. Raises if there are none."""
        if self._diagram.empty:
            self.require_models()
        return self._diagram

    def require_models(self) -> None:
        """Raise an error that names the rules at fault, if the rules cannot all hold."""
        if self.exact.empty:
            names = [repr(name) for name in self.conflict()]
            cause = f"rules {listing(names, 40)} contradict each other"
            raise TaskError(
                f"{self.source}: {cause if names[1:] else f'rule {names[0]} can never hold'}."
            )

    @property
    def models(self) -> int:
        """The number of assignments of all variables that satisfy the rules."""
        return self.padded.exact.counts[0]

    @cached_property
    def padded(self) -> Knowledge:
        """The task, in which a cell past the end of its array holds its first value.

        The rules leave such a cell free, and so one case is several of their assignments.
        """
        free = [variable for variable in self.declared.varying if variable.role != "label"]
        if not free:
            return self
        other = object.__new__(type(self))
        vars(other).update((k, v) for k, v in vars(self).items() if not hasattr(Knowledge, k))
        ends = {f"the end of {v.name}": self._unrolled.padding(v) for v in free}
        other.conditions, other.padded = self.conditions | ends, other
        if (models := self.forms.at_hand) is not None:
            other.forms.adopt(self.filled(models, {}))
        return other

    def filled(self, models: Diagram, fillers: Mapping[int, int]) -> Diagram:
        """Those of `models` whose cells past the end of an array hold `fillers`, or position 0."""
        ends = (self._unrolled.padding(variable, fillers) for variable in self.declared.varying)
        return models & compile_renamed(self.algebra.conjunction(ends), {}, models)

    @cached_property
    def vectors(self) -> Diagram:
        """The assignments of the concepts and givens that admit a label."""
        return self._diagram.project(self.concept_slots + self.given_slots)

    @property
    def deterministic(self) -> bool:
        """Whether no concept vector admits more than one label."""
        return self.exact.deterministic

    def conflict(self) -> list[str]:
        """A smallest set of rules that contradict each other; empty if the task has a model."""

        def holds(names: Sequence[str]) -> bool:
            condition = self.algebra.conjunction(self.conditions[name] for name in names)
            try:
                return not self.forms.is_false(condition)
            except LimitError:
                return True

        return smallest_conflict(list(self.conditions), holds) if self.exact.empty else []

    def broken(self, known: Mapping[int, int]) -> list[str]:
        """The rules that cannot hold, each by itself, where slots have the `known` positions."""
        found = []
        for name, condition in self.conditions.items():
            with contextlib.suppress(LimitError):  # it may be small only beside the other rules
                if self.forms.is_false(condition, known):
                    found.append(name)
        return found

    # Values

    def variable(self, name: str) -> Variable:
        """The concept, label or given called `name`."""
        known = self.declared.variables
        if name not in known:
            raise DataError(f"{self.source} has no variable {name!r}. {suggest(name, known)}")
        return known[name]

    def variables_in(self, rule: str) -> set[str]:
        """The concepts, labels and givens that a rule speaks of."""
        if rule not in self.rules:
            raise TaskError(f"{self.source}: no rule {rule!r}. {suggest(rule, self.rules)}")
        return set(self._mentioned[rule])

    def encode(self, name: str, values: Any) -> Any:
        """`values` as tensors hold them: a name's position, a boolean's 0 or 1, a fraction's float.

        One value gives a number, and nested lists give nested lists, ready for `torch.tensor`.
        """
        return encoded(self.variable(name), values)

    def decode(self, name: str, codes: Any) -> Any:
        """The inverse of `encode`, for a number, nested lists, an array or a tensor."""
        return decoded(self.variable(name), codes)


Task = Knowledge | files.StrPath
"""What a function takes as a task: its knowledge, or its file."""


def as_knowledge(task: Task) -> Knowledge:
    return task if isinstance(task, Knowledge) else Knowledge.load(task)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, range) and value.step == 1:
        return f"{value.start}..{value.stop - 1}"
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_plain(item) for item in value]
    return value
