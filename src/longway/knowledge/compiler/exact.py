"""Choosing the form on which a task's exact inference works."""

import contextlib
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from longway.errors import LimitError
from longway.knowledge import limits
from longway.knowledge.compiler import splitting, terms
from longway.knowledge.compiler.by_label import ByLabel, Table
from longway.knowledge.compiler.forms import Forms
from longway.knowledge.compiler.searching import HopelessError, compile_graph
from longway.knowledge.compiler.sums import LongSum
from longway.knowledge.diagram import Diagram, Graph, Rows

Form = Diagram | Graph | LongSum | ByLabel

_FEW_MODELS = 50_000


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
        if (found := forms.small or forms.long_sum) is not None:
            return found
        widest = max(len(terms.levels(part)) for part in terms.conjuncts(forms.condition))
        if 2 * widest <= len(forms.sizes) and (graph := self._graph(limits.SMALL_STEPS)):
            return graph
        return self._by_label()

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

    def _by_label(self) -> ByLabel | Diagram | None:
        forms = self.forms
        if len(forms.sizes) == forms.concepts:
            return None
        arguments = forms.condition, forms.lister, forms.sizes, forms.concepts, sorted(forms.labels)
        found = ByLabel(*arguments, defined=self.defined)
        if found.table is None:
            return found if found.probe else None
        if found.table.count <= _FEW_MODELS:
            with contextlib.suppress(LimitError):
                return forms.whole()
        return found

    # What the form tells

    @property
    def _whole(self) -> Diagram | Graph | LongSum | Table:
        """A form that has all the models."""
        form = self.forms.at_hand or self.form()
        if not isinstance(form, ByLabel):
            return form
        return form.table or self.forms.whole()

    @property
    def countable(self) -> bool:
        """Whether the form itself gives the `counts`."""
        form = self.forms.at_hand or self.form()
        return not isinstance(form, ByLabel) or form.table is not None

    @property
    def empty(self) -> bool:
        return self.countable and self._whole.empty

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
        form = vars(self).get("quick") or vars(self).get("_slow") or self.forms.long_sum
        if isinstance(form, ByLabel):
            form = form.table
        return form.allows(rows) if isinstance(form, Graph | LongSum | Table) else None
