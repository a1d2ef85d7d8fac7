"""Choosing the form on which a task's exact inference works."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from longway.errors import LimitError
from longway.knowledge import limits
from longway.knowledge.compiler import constraint_graph, splitting, terms
from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.forms import Forms
from longway.knowledge.compiler.rewriting import Renaming
from longway.knowledge.compiler.searching import HopelessError, compile_graph
from longway.knowledge.compiler.sums import LongSum
from longway.knowledge.compiler.terms import Expr
from longway.knowledge.diagram import Diagram, Graph, Rows
from longway.knowledge.exact.by_label import ByLabel, Table

_WORTH_A_DIAGRAM = 200_000
"""The size up to which the circuits of all labels are better compiled as one."""


@dataclass(frozen=True)
class Part:
    slots: tuple[int, ...]
    shape: ExactForms
    """Its rules, in which each of `slots` is known by its place there."""


@dataclass(frozen=True)
class Independent:
    """Parts that share no variable, such as two long sums, and that have every label among them.

    Attributes:
        free: the number of joint values of the variables in no part.
    """

    parts: list[Part]
    free: int

    @property
    def description(self) -> str:
        largest = max(self.parts, key=lambda part: len(part.slots)).shape.form()
        return f"{len(self.parts):,} independent parts, such as {largest.description}"

    @property
    def empty(self) -> bool:
        return any(part.shape.empty for part in self.parts)

    @property
    def count(self) -> int:
        return self.free * math.prod(part.shape.counts[0] for part in self.parts)

    @property
    def vectors(self) -> int:
        return self.free * math.prod(part.shape.counts[1] for part in self.parts)

    def allows(self, rows: Rows) -> NDArray[np.bool_]:
        allowed = np.ones(len(rows), bool)
        for part in self.parts:
            if (own := part.shape.allows(rows[:, part.slots])) is not None:
                allowed &= own
        return allowed


Form = Diagram | Graph | LongSum | ByLabel | Independent


class ExactForms:
    """Each kind of form gets a short try, and only then do the diagram and the graph get long ones.

    Tries are measured in steps, so that a task always gets the same form.
    """

    def __init__(self, forms: Forms) -> None:
        self.forms = forms
        self._graph_is_hopeless = False
        self._failure: str | None = None

    @cached_property
    def quick(self) -> Form | None:
        """The form, if a short try finds one."""
        forms = self.forms
        if not forms.readable:
            return None
        total = forms.long_sum
        if total and total.is_sparse and total.least_edges <= limits.SMALL_STEPS:
            with contextlib.suppress(LimitError):
                return forms.whole()
        if (found := forms.small or total) is not None:
            return found
        parts = self._components()
        if any(part.shape.forms.long_sum for part in parts):
            return self._independent(parts)
        widest = max(len(terms.levels(part)) for part in terms.conjuncts(forms.condition))
        if 2 * widest <= len(forms.sizes) and (graph := self._graph(limits.SMALL_STEPS)):
            return graph
        return self._independent(parts) if parts else self._by_label()

    def form(self) -> Form:
        """Raises `LimitError` if there is none."""
        if (found := self.quick or self._slow) is None:
            raise LimitError(self._failure)
        return found

    @cached_property
    def _slow(self) -> Diagram | Graph | None:
        try:
            return self.forms.whole()
        except LimitError as error:
            self._failure = str(error)
        return self._graph(limits.COMPILE_STEPS) if self.forms.readable else None

    @cached_property
    def defined(self) -> bool:
        """Whether each label is visibly a function of the rest."""
        return self.forms.readable and splitting.defines(self.forms.condition, self.forms.labels)

    def _graph(self, steps: int) -> Graph | None:
        forms = self.forms
        last = frozenset() if self.defined else forms.labels
        try:
            if not self._graph_is_hopeless:
                sizes = dict(enumerate(forms.sizes))
                return compile_graph(forms.condition, sizes, last, steps=steps)
        except LimitError as error:
            self._graph_is_hopeless = isinstance(error, HopelessError)
        return None

    def _components(self) -> list[Part]:
        """Those of the constraint graph, if there are several."""
        conjuncts = terms.conjuncts(self.forms.condition)
        scopes = [terms.levels(conjunct) for conjunct in conjuncts]
        if len(groups := constraint_graph.components(scopes)) == 1:
            return []
        shapes, idle = Shapes(self), sorted(self.forms.labels.difference(*scopes))
        parts = [shapes.part([conjuncts[index] for index in group]) for group in groups]
        return parts + [shapes.part([], [label]) for label in idle]

    def _independent(self, parts: list[Part]) -> Independent | None:
        if not all(part.shape.quick for part in parts):
            return None
        used = {slot for part in parts for slot in part.slots}
        sizes = (size for slot, size in enumerate(self.forms.sizes) if slot not in used)
        return Independent(parts, math.prod(sizes))

    def _by_label(self) -> ByLabel | Diagram | None:
        forms = self.forms
        if len(forms.sizes) == forms.concepts:
            return None
        arguments = forms.condition, forms.lister, forms.sizes, forms.concepts, sorted(forms.labels)
        found = ByLabel(*arguments, defined=self.defined)
        if found.table is None and not found.probe:
            return None
        if found.size <= _WORTH_A_DIAGRAM:
            with contextlib.suppress(LimitError):
                return forms.whole()
        return found

    # What the form tells

    @property
    def _whole(self) -> Diagram | Graph | LongSum | Independent | Table:
        """A form that has all the models."""
        form = self.forms.at_hand or self.form()
        if not isinstance(form, ByLabel):
            return form
        return form.table or self.forms.whole()

    @property
    def countable(self) -> bool:
        """Whether the form itself gives the `counts`."""
        form = self.forms.at_hand or self.form()
        if isinstance(form, Independent):
            return all(part.shape.countable for part in form.parts)
        return not isinstance(form, ByLabel) or form.table is not None

    @property
    def empty(self) -> bool:
        form = self.forms.at_hand or self.form()
        return (isinstance(form, Independent) or self.countable) and self._whole.empty

    @cached_property
    def counts(self) -> tuple[int, int]:
        """Of the models, and of the vectors of concepts and givens that admit a label."""
        whole = self._whole
        if not isinstance(whole, Diagram):
            return whole.count, whole.vectors
        return whole.count, whole.project(set(whole.variables) - self.forms.labels).count

    @property
    def deterministic(self) -> bool:
        """Whether no vector admits more than one label."""
        if not self.forms.readable and self.forms.deterministic:
            return True
        return self.defined or self.counts[0] == self.counts[1]

    def allows(self, rows: Rows) -> NDArray[np.bool_] | None:
        """Which rows pass a form that has been found already. None if there is no such form."""
        form: Form | Table | None
        form = vars(self).get("quick") or vars(self).get("_slow") or self.forms.long_sum
        if isinstance(form, ByLabel):
            form = form.table
        if isinstance(form, Diagram):
            form = Graph.of_diagram(form)
        return None if form is None else form.allows(rows)


class Shapes:
    """Makes parts, and gives those that differ only in their slots one compiled form."""

    def __init__(self, whole: ExactForms) -> None:
        self._whole, self._forms, self._algebra = whole, whole.forms, Algebra()
        self._found: dict[Hashable, ExactForms] = {}

    def part(
        self, conditions: Sequence[Expr], slots: Sequence[int] = (), *, negated: bool = False
    ) -> Part:
        """Over the variables of `conditions`, and `slots`."""
        forms = self._forms
        scope = tuple(sorted(set(slots).union(*map(terms.levels, conditions))))
        if (
            len(scope) == len(forms.sizes)
            and not negated
            and set(conditions) == set(terms.conjuncts(forms.condition))
        ):
            return Part(scope, self._whole)
        renaming = Renaming(self._algebra, {slot: place for place, slot in enumerate(scope)})
        condition = self._algebra.conjunction(map(renaming, conditions))
        condition = self._algebra.negation(condition) if negated else condition
        sizes = tuple(forms.sizes[slot] for slot in scope)
        concepts = sum(slot < forms.concepts for slot in scope)
        labels = tuple(place for place, slot in enumerate(scope) if slot in forms.labels)
        if (key := (condition, sizes, concepts, labels)) not in self._found:
            self._found[key] = ExactForms(Forms(condition, sizes, concepts, labels, forms.source))
        return Part(scope, self._found[key])
