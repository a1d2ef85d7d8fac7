"""The constraints on a map, where the rules compile neither as a whole nor in parts.

With its label fixed, and its concepts replaced by the few variables that predict them, one row's
share of the rules is small even if the rules are not. That is the row's *residual*.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from longway.errors import LimitError
from longway.knowledge.compiler import splitting, terms
from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.compiling import compile_condition
from longway.knowledge.compiler.rewriting import Renaming
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.shortcuts.problem.clock import Clock
from longway.shortcuts.problem.support import Support
from longway.shortcuts.search.obligations import Target, Violation
from longway.shortcuts.search.relations import Constraint, Relations
from longway.shortcuts.search.solver import Search
from longway.shortcuts.search.unknowns import MOST_UNITS, Unknowns
from longway.shortcuts.search.witnesses import SolvedSupport, encode

_FIRST_LOOK = 32


class Residuals:
    """An `Obligation` for a whole support.

    A map that passes the known rows of an assumed support goes to a second solver, which looks for
    a row that it gets wrong (counterexample-guided refinement).
    """

    def __init__(
        self, support: Support, unknowns: Unknowns, relations: Relations, clock: Clock
    ) -> None:
        self.support, self._unknowns, self._clock = support, unknowns, clock
        self._relations, self._forms = relations, support.knowledge.forms
        self._concepts = support.knowledge.concept_slots
        self._algebra = Algebra()
        self._compiled: dict[terms.Expr, Constraint] = {}

    @cached_property
    def targets(self) -> list[Target] | None:
        """The atoms of the rules. A symmetry of them all is one of the rules."""
        if (atoms := self._forms.atoms) is None:
            return None
        return [Target(atom, len(self._concepts), self._relations) for atom in atoms.values()]

    def _predictors(self, rows: Rows) -> Rows:
        return np.stack([self._unknowns.predictors(rows, slot) for slot in self._concepts], axis=1)

    def _constraints_of(self, row: Rows) -> Iterator[Constraint]:
        sizes = dict(enumerate(self._unknowns.sizes))
        levels = dict(enumerate(self._predictors(row[None])[0].tolist()))
        context = dict(enumerate(row[len(levels) :].tolist(), len(levels)))
        known = {slot: position for slot, position in context.items() if position != UNKNOWN}
        for slot in context.keys() - known:  # a blank label is a variable of this row alone
            levels[slot] = len(self._unknowns.sizes) + slot
            sizes[levels[slot]] = self._forms.sizes[slot]
        blank = {levels[slot] for slot in context.keys() - known}
        residual = Renaming(self._algebra, levels, known)(self._forms.condition)
        for part in splitting.parts(self._algebra, residual, blank):
            if part not in self._compiled:
                scope = sorted(terms.levels(part))
                diagram = compile_condition(part, {level: sizes[level] for level in scope})
                diagram = diagram.project(set(scope) - blank)
                self._compiled[part] = self._relations.intern(diagram), diagram.variables
            yield self._compiled[part]

    def constraints(self, clock: Clock) -> Iterator[Constraint]:
        """Of a support that is given."""
        for row in self.support.with_labels:
            clock.check()
            yield from self._constraints_of(row)

    def violations(self, assignment: Sequence[int]) -> list[Violation]:
        if self._is_symmetry(assignment):
            return []
        if not isinstance(self.support, SolvedSupport):
            return self._violations_in(self.support.with_labels, assignment)
        witnesses = self.support.witnesses
        if found := self._violations_in(witnesses.rows, assignment):
            return found
        search, starts = self._refuter
        row = search.find([start + p for start, p in zip(starts, assignment, strict=True)])
        if row is not None:
            witnesses.add(np.array([row], np.int32))
            if found := self._violations_in(witnesses.rows[-1:], assignment):
                return found
            raise LimitError("the rules are too large to leave out a label that is not recorded")
        if self._unknowns.problem.reconstruction and self._merges_units(assignment):
            raise LimitError("the rules are too large to compare all rows for reconstruction")
        return []

    def _violations_in(self, rows: Rows, assignment: Sequence[int]) -> list[Violation]:
        for chunk in np.split(rows, [_FIRST_LOOK]) if len(rows) > _FIRST_LOOK else [rows]:
            self._clock.check()
            images = chunk.copy()
            images[:, self._concepts] = np.array(assignment)[self._predictors(chunk)]
            if len(wrong := chunk[~self._forms.admits(images)]):
                known = dict(enumerate(wrong[0].tolist()))
                return [
                    Violation((relation, scope), known)
                    for relation, scope in self._constraints_of(wrong[0])
                    if [assignment[variable] for variable in scope] not in relation.diagram
                ]
        return []

    def _merges_units(self, assignment: Sequence[int]) -> bool:
        units = self._unknowns.first
        moves = self._unknowns.moves(assignment)
        return len({(unit.encoder, moves.get(unit, unit.joint)) for unit in units}) < len(units)

    def _is_symmetry(self, assignment: Sequence[int]) -> bool:
        """Whether the map renames each concept's values in a way that changes no atom."""
        unknowns, problem = self._unknowns, self._unknowns.problem
        if problem.sources:
            return False
        renames: dict[tuple[int, int], dict[int, int]] = {}
        for unit, output, image in zip(unknowns.units, unknowns.outputs, assignment, strict=True):
            rename = renames.setdefault((unit.encoder, output), {})
            if rename.setdefault(unit.joint[output], image) != image:
                return False
        if any(set(rename) != set(rename.values()) for rename in renames.values()):
            return False
        if self.targets is None:
            return list(assignment) == unknowns.identity
        by_slot = {
            slot: tuple(renames[encoder, item.slots.index(slot)].items())
            for slot, (encoder, item) in problem.shown_by.items()
        }
        questions = {
            (
                self._relations.intern(t.diagram),
                tuple(by_slot.get(s, ()) for s in t.diagram.variables),
            )
            for t in self.targets
        }
        return all(
            relation.unchanged_by(dict(enumerate(map(dict, columns))))
            for relation, columns in questions
        )

    @cached_property
    def _refuter(self) -> tuple[Search, list[int]]:
        """A solver for a row whose image breaks the rules, and where the map's literals start."""
        assert isinstance(self.support, SolvedSupport)
        unknowns, sizes = self._unknowns, self._forms.sizes
        search = self.support.witnesses.new_search()
        starts = [search.fresh(size) for size in unknowns.sizes]
        images = list(search.starts)
        for slot in self._concepts:
            images[slot] = search.fresh(sizes[slot])
            search.exactly_one(range(images[slot], images[slot] + sizes[slot]))
            shown = sorted(unknowns.source_slots([slot]))
            rows = self.support.listed(shown, MOST_UNITS)
            assert rows is not None
            for row, variable in zip(rows, unknowns.predictors(rows, slot).tolist(), strict=True):
                other = [-(search.starts[s] + int(row[s])) for s in shown]
                for position in range(sizes[slot]):
                    search.clause([*other, -(starts[variable] + position), images[slot] + position])
        search.clause([-encode(search, self._forms, images, [self._forms.condition])])
        return search, starts
