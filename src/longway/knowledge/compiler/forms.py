"""The compiled forms of a task's rules: whole, in parts, in atoms, or one row at a time."""

import contextlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from longway.errors import LimitError
from longway.knowledge import limits
from longway.knowledge.compiler import splitting, terms
from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.compiling import Begun, compile_condition, compile_if_small
from longway.knowledge.compiler.listing import Completions, Lister
from longway.knowledge.compiler.rewriting import Renaming
from longway.knowledge.compiler.searching import compile_graph
from longway.knowledge.compiler.sums import LongSum, long_sum
from longway.knowledge.compiler.terms import Expr, Term
from longway.knowledge.diagram import UNKNOWN, Diagram, Rows

_MANY_ATOMS = 64
_LONG_SUM_EDGES = 100_000
"""A sum whose diagram is smaller is not long."""
_QUICK_STEPS, _QUICK_STEPS_PER_ATOM = 300_000, 100


class Forms:
    """Each form is compiled when it is first asked for, and a failure is remembered too.

    Args:
        sizes: the size of each variable's domain.
        concepts: how many of the first variables are concepts. Then come givens, and labels.
        source: the name of the task, for errors.
    """

    readable = True
    """Whether `condition` is all that the task demands. A black box demands more."""

    def __init__(
        self,
        condition: Expr,
        sizes: Sequence[int],
        concepts: int,
        labels: Collection[int],
        source: str,
    ) -> None:
        self.condition, self.sizes, self.concepts = condition, sizes, concepts
        self.labels, self.source = frozenset(labels), source
        self._whole: Diagram | None = None
        self._failure: str | None = None
        self._begun: Begun = {}
        self.preferred: Sequence[list[int]] = ()
        """Orders of all variables that the declarations suggest."""
        self._pieces: dict[Expr, Diagram | None] = {}

    def compile(
        self,
        condition: Expr,
        levels: Iterable[int],
        blocks: Sequence[Sequence[int]] = (),
        steps: int | None = None,
    ) -> Diagram:
        """As `compile_condition`, for any condition on the task's variables."""
        sizes = {level: self.sizes[level] for level in levels}
        is_whole = condition is self.condition and len(sizes) == len(self.sizes) and not blocks
        begun, preferred = (self._begun, self.preferred) if is_whole else (None, ())
        try:
            return compile_condition(
                condition, sizes, self.labels, blocks, steps=steps, begun=begun, preferred=preferred
            )
        except LimitError as error:
            raise LimitError(f"{self.source}: {error}") from None

    @cached_property
    def long_sum(self) -> LongSum | None:
        found = long_sum(self.condition, self.sizes, self.concepts, self.labels)
        return found if found is not None and found.diagram_edges > _LONG_SUM_EDGES else None

    @cached_property
    def small(self) -> Diagram | None:
        """`whole`, if it takes no more than a moment."""
        if (total := self.long_sum) and total.tells_sums_apart and not total.is_sparse:
            return None
        return compile_if_small(
            self.condition, dict(enumerate(self.sizes)), self.labels, self._begun, self.preferred
        )

    @property
    def at_hand(self) -> Diagram | None:
        """`whole`, if it is small or has been compiled already."""
        return self._whole or self.small

    def adopt(self, whole: Diagram) -> None:
        """Take a diagram of the models that was found in another way."""
        self._whole = self.small = whole

    def whole(self) -> Diagram:
        """The models, over all variables. Raises `LimitError` if they do not compile."""
        self._whole = self.at_hand
        total = self.long_sum
        if total and total.tells_sums_apart and total.diagram_edges > limits.COMPILE_STEPS:
            self._failure = f"{self.source}: the sum is too long to compile to one diagram."
        if self._whole is None and self._failure is None:
            try:
                self._whole = self.compile(self.condition, range(len(self.sizes)))
            except LimitError as error:
                self._failure = str(error)
        if self._whole is None:
            raise LimitError(self._failure)
        return self._whole

    @property
    def compiles(self) -> bool:
        try:
            self.whole()
        except LimitError:
            return False
        return True

    @cached_property
    def compiles_quickly(self) -> bool:
        """As `compiles`, but rules of many atoms get a short try, since the atoms can stand in."""
        if self.at_hand is not None or self._failure or len(self._atom_terms) < _MANY_ATOMS:
            return self.compiles
        steps = _QUICK_STEPS + _QUICK_STEPS_PER_ATOM * len(self._atom_terms)
        try:
            self._whole = self.compile(self.condition, range(len(self.sizes)), steps=steps)
        except LimitError:
            return self.atoms is None and self.compiles
        return True

    def _piece(self, term: Expr) -> Diagram | None:
        """The diagram of `term` over its own variables, or None if that is too large."""
        if term not in self._pieces:
            scope = sorted(terms.levels(term))
            try:
                if term is self.condition:
                    self._pieces[term] = self.whole().project(scope)
                else:
                    self._pieces[term] = self.compile(term, scope)
            except LimitError:
                self._pieces[term] = None
        return self._pieces[term]

    @cached_property
    def parts(self) -> list[Diagram] | None:
        """The rules in parts that share no label, so that each can be checked by itself."""
        found = []
        conditions = splitting.parts(Algebra(), self.condition, self.labels)
        for condition in conditions if len(conditions) > 1 else [self.condition]:
            if (diagram := self._piece(condition)) is None:
                return [self.whole()] if self.compiles else None
            if diagram.variables:
                found.append(diagram)
        return found

    @cached_property
    def small_parts(self) -> list[Diagram]:
        """Those of the `parts` that have a label, and are `small`."""
        conditions = splitting.parts(Algebra(), self.condition, self.labels)
        found = []
        if len(conditions) == 1:  # that is the whole
            return []
        for condition in conditions:
            if not self.labels.isdisjoint(scope := sorted(terms.levels(condition))):
                sizes = {level: self.sizes[level] for level in scope}
                found.append(compile_if_small(condition, sizes, self.labels))
        return [diagram for diagram in found if diagram is not None]

    @cached_property
    def _atom_terms(self) -> list[Term]:
        return splitting.atoms(self.condition, self.sizes)

    @cached_property
    def atoms(self) -> dict[Term, Diagram] | None:
        """Small conditions of which the rules are a Boolean function. None if one is too large."""
        found = {}
        for term in self._atom_terms:
            if (diagram := self._piece(term)) is None:
                return None
            found[term] = diagram
        return found

    @cached_property
    def deterministic(self) -> bool | None:
        """Whether no vector admits two labels. None if the rules are too large to tell."""
        if splitting.defines(self.condition, self.labels):
            return True
        if self.compiles:
            return self._has_one_label(self.whole())
        return (self.parts is not None and all(map(self._has_one_label, self.parts))) or None

    def _has_one_label(self, models: Diagram) -> bool:
        return models.project(set(models.variables) - self.labels).count == models.count

    # Rows, without the whole diagram

    def residual(self, condition: Expr, known: Mapping[int, int]) -> Diagram:
        """`condition` where variables have the `known` positions, over the variables left in it."""
        left = Renaming(Algebra(), {}, known)(condition)
        if isinstance(left, int):
            return Diagram((), (), [], empty=not left)
        return self.compile(left, sorted(terms.levels(left)))

    def is_false(self, condition: Expr, known: Mapping[int, int] | None = None) -> bool:
        """Whether `condition` cannot hold beside the `known` positions.

        It gets a short try only, and raises `LimitError` if that does not settle it.
        """
        left = Renaming(Algebra(), {}, known)(condition)
        if isinstance(left, int):
            return not left
        sizes = {level: self.sizes[level] for level in sorted(terms.levels(left))}
        if (diagram := compile_if_small(left, sizes, self.labels)) is not None:
            return diagram.empty
        return compile_graph(left, sizes, steps=limits.SMALL_STEPS // 4).empty

    @cached_property
    def lister(self) -> Lister:
        return Lister(self.condition, self.sizes)

    def admits(self, rows: Rows) -> NDArray[np.bool_]:
        """Which rows the rules allow, for some value of each unknown cell."""
        allowed = self.lister.holds(rows)
        unknown = rows == UNKNOWN
        waiting = np.flatnonzero(allowed & unknown.any(axis=1))
        patterns, kinds = np.unique(unknown[waiting], axis=0, return_inverse=True)
        for kind, pattern in enumerate(patterns):
            own = waiting[kinds.ravel() == kind]
            allowed[own] = self._completable(rows[own], np.flatnonzero(pattern).tolist())
        return allowed

    def _completable(self, rows: Rows, free: list[int]) -> NDArray[np.bool_]:
        if self.labels.issuperset(free):
            with contextlib.suppress(LimitError):
                return np.bincount(self.lister.completions(rows, free)[0], minlength=len(rows)) > 0
        return np.array([not self.residual(self.condition, _known(row)).empty for row in rows])

    def completions(self, rows: Rows, free: Collection[int]) -> Completions:
        """As `Diagram.completions`, by whichever form is at hand."""
        if self.at_hand is not None:
            return self.at_hand.completions(rows, free)
        if not free:
            origin = np.flatnonzero(self.admits(rows))
            return origin, rows[origin]
        if not (np.delete(rows, list(free), axis=1) == UNKNOWN).any():
            with contextlib.suppress(LimitError):
                return self.lister.completions(rows, free)
        return self._completions_by_row(rows, free)

    def _completions_by_row(self, rows: Rows, free: Collection[int]) -> Completions:
        levels = sorted(free)
        anything = Diagram.everything(levels, [self.sizes[level] for level in levels])
        origins = []
        filled: list[Rows] = []
        for index, row in enumerate(rows):
            known = {level: p for level, p in _known(row).items() if level not in free}
            left = self.residual(self.condition, known)
            unused = anything.project(set(levels) - set(left.variables))
            if len(filled) + left.count * unused.count > limits.COMPILE_STEPS:
                raise LimitError("the rows admit too many labels to list. Add label columns.")
            for path in ((*one, *other) for one in left for other in unused):
                origins.append(index)
                filled.append(row.copy())
                filled[-1][[*left.variables, *unused.variables]] = path
        return np.array(origins, np.int64), np.array(filled, np.int32).reshape(-1, rows.shape[1])


def _known(row: Rows) -> dict[int, int]:
    return {level: position for level, position in enumerate(row.tolist()) if position != UNKNOWN}
