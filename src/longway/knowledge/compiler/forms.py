"""The compiled forms of a task's rules: whole, in parts, in atoms, or one row at a time."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from longway.errors import LimitError
from longway.knowledge import limits
from longway.knowledge.compiler import splitting, terms
from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.compiling import compile_condition
from longway.knowledge.compiler.rewriting import Renaming
from longway.knowledge.compiler.terms import All, Expr, Not, Term
from longway.knowledge.diagram import UNKNOWN, Diagram, Rows

_MANY_ATOMS = 64
_QUICK_STEPS, _QUICK_STEPS_PER_ATOM = 300_000, 100


class Forms:
    """Each form is compiled when it is first asked for, and a failure is remembered too.

    Args:
        sizes: the size of each variable's domain.
        source: the name of the task, for errors.
    """

    def __init__(
        self, condition: Expr, sizes: Sequence[int], labels: Collection[int], source: str
    ) -> None:
        self.condition, self.sizes = condition, sizes
        self._labels, self._source = frozenset(labels), source
        self._whole: Diagram | None = None
        self._failure: str | None = None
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
        try:
            return compile_condition(condition, sizes, self._labels, blocks, steps=steps)
        except LimitError as error:
            raise LimitError(f"{self._source}: {error}") from None

    def whole(self) -> Diagram:
        """The models, over all variables. Raises `LimitError` if they do not compile."""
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
        if self._whole is not None or self._failure or len(self._atom_terms) < _MANY_ATOMS:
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
        conditions = splitting.parts(Algebra(), self.condition, self._labels)
        for condition in conditions if len(conditions) > 1 else [self.condition]:
            if (diagram := self._piece(condition)) is None:
                return [self.whole()] if self.compiles else None
            if diagram.variables:
                found.append(diagram)
        return found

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
        if splitting.defines(self.condition, self._labels):
            return True
        if self.compiles:
            return self._has_one_label(self.whole())
        return (self.parts is not None and all(map(self._has_one_label, self.parts))) or None

    def _has_one_label(self, models: Diagram) -> bool:
        return models.project(set(models.variables) - self._labels).count == models.count

    # Rows, without the whole diagram

    def residual(self, condition: Expr, known: Mapping[int, int]) -> Diagram:
        """`condition` where variables have the `known` positions, over the variables left in it."""
        left = Renaming(Algebra(), {}, known)(condition)
        if isinstance(left, int):
            return Diagram((), (), [], empty=not left)
        return self.compile(left, sorted(terms.levels(left)))

    def admits(self, rows: Rows) -> NDArray[np.bool_]:
        """Which rows the rules allow, for some value of each unknown cell."""
        allowed = np.zeros(len(rows), bool)
        alone = (rows == UNKNOWN).any(axis=1) | (self.atoms is None)
        if not alone.all():
            allowed[~alone] = self._holds(self.condition, rows[~alone], {})
        for index in np.flatnonzero(alone).tolist():
            allowed[index] = not self.residual(self.condition, _known(rows[index])).empty
        return allowed

    def _holds(
        self, term: Expr, rows: Rows, done: dict[Term, NDArray[np.bool_]]
    ) -> NDArray[np.bool_]:
        if isinstance(term, int):
            return np.full(len(rows), bool(term))
        assert self.atoms is not None
        if term in done:
            return done[term]
        if term in self.atoms:
            return self.atoms[term].accepts(lambda level: rows[:, level], len(rows))
        truths = (self._holds(operand, rows, done) for operand in splitting.operands(term))
        done[term] = next(truths)
        if isinstance(term, Not):
            done[term] = ~done[term]
        elif isinstance(term, All):
            for truth in truths:
                done[term] = done[term] & truth
        elif sides := splitting.equivalence(term):
            done[term] = (done[term] == next(truths)) != sides[2]
        return done[term]

    def completions(self, rows: Rows, free: Collection[int]) -> tuple[NDArray[np.int64], Rows]:
        """As `Diagram.completions`, by whichever form is at hand."""
        if self.compiles_quickly:
            return self.whole().completions(rows, free)
        if not free:
            origin = np.flatnonzero(self.admits(rows))
            return origin, rows[origin]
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
