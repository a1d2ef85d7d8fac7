"""An assumed support under rules that do not compile: the SAT solver finds its rows."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np

from longway.errors import LimitError, TaskError
from longway.knowledge import deadline
from longway.knowledge.compiler import splitting, terms
from longway.knowledge.compiler.forms import Forms
from longway.knowledge.compiler.terms import All, Expr, Not
from longway.knowledge.diagram import UNKNOWN, Diagram, Rows
from longway.shortcuts.problem.clock import Clock
from longway.shortcuts.problem.support import Support, distinct
from longway.shortcuts.search.relations import mask_of
from longway.shortcuts.search.solver import Search

_SAMPLES = 300
_SPARSEST = 4  # a listing is tried if the slots have at most this many times the allowed rows


def encode(search: Search, forms: Forms, starts: Sequence[int], conjuncts: Iterable[Expr]) -> int:
    """A literal that is true when the values at `starts` satisfy `conjuncts` of the rules.

    This is Tseitin's encoding, down to the atoms.
    """
    if (atoms := forms.atoms) is None:
        raise LimitError("the rules are too large for the solver, even in parts. Give --support")
    literals: dict[Expr, int] = {}

    def literal(term: Expr) -> int:
        if term not in literals:
            literals[term] = gate(term)
        return literals[term]

    def gate(term: Expr) -> int:
        if isinstance(term, int):
            return search.all_of([]) if term else -search.all_of([])
        if term in atoms:
            return search.reify(atoms[term], [starts[slot] for slot in atoms[term].variables])
        operands = [literal(operand) for operand in splitting.operands(term)]
        if isinstance(term, Not):
            return -operands[0]
        if isinstance(term, All):
            return search.all_of(operands)
        left, right = operands
        equal = search.all_of([-search.all_of([left, -right]), -search.all_of([-left, right])])
        sides = splitting.equivalence(term)
        return -equal if sides and sides[2] else equal

    return search.all_of([literal(conjunct) for conjunct in conjuncts])


def _forbid_directly(search: Search, atom: Diagram | None) -> bool:
    """Require `atom` by a clause for each tuple that it lacks, if few. Those propagate best."""
    if atom is None or math.prod(atom.sizes) - atom.count > atom.edges:
        return False
    starts = [search.starts[slot] for slot in atom.variables]
    deadline.spend(4 * atom.edges)
    for path in Diagram.everything(atom.variables, atom.sizes) - atom:
        search.clause(-(start + position) for start, position in zip(starts, path, strict=True))
    return True


def search_of(forms: Forms, domains: Sequence[int], clock: Clock) -> Search:
    """A solver with a variable for each slot, whose solutions are the models within `domains`."""
    search = Search(forms.sizes, domains, [], clock)
    atoms, others = forms.atoms or {}, []
    condition = forms.condition
    for conjunct in [condition] if condition in atoms else terms.conjuncts(condition):
        if isinstance(conjunct, int) or not _forbid_directly(search, atoms.get(conjunct)):
            others.append(conjunct)
    search.clause([encode(search, forms, search.starts, others)])
    return search


class Witnesses:
    """The rows of an assumed support that have been found so far, and a way to find more."""

    def __init__(self, support: Support, clock: Clock) -> None:
        self._support, self._clock = support, clock
        self._forms = support.knowledge.forms
        self._random = np.random.default_rng(0)
        seen = support.seen_positions(support.knowledge.given_slots + support.knowledge.label_slots)
        self._allowed = {slot: found for slot, found in seen.items() if UNKNOWN not in found}
        self.rows = np.zeros((0, len(self._forms.sizes)), np.int32)
        if self._forms.atoms is None:  # no clauses can be written, but many questions need none
            self._sample()

    def _sample(self) -> None:
        sizes, labels = self._forms.sizes, self._support.knowledge.label_slots
        concepts = self._support.knowledge.concept_slots
        drawn = self._random.integers(sizes, size=(_SAMPLES, len(sizes)), dtype=np.int32)
        # Vectors of one value come first: a shared encoder makes their constraints the smallest.
        plain = np.arange(min(max(sizes[s] for s in concepts), _SAMPLES // 3))
        drawn[: len(plain)] = plain[:, None] % sizes
        rows = self._forms.completions(drawn, set(labels))[1]
        for slot, positions in self._allowed.items():
            rows = rows[np.isin(rows[:, slot], list(positions))]
        self.add(rows)

    def add(self, rows: Rows) -> None:
        self.rows = np.vstack([self.rows, rows])
        self.rows[:, sorted(self._support.unrecorded)] = UNKNOWN

    def new_search(self) -> Search:
        """A solver with a variable for each slot, whose solutions are the rows of the support."""
        sizes = self._forms.sizes
        domains = [mask_of(self._allowed.get(s, range(size))) for s, size in enumerate(sizes)]
        return search_of(self._forms, domains, self._clock)

    @cached_property
    def _search(self) -> Search:
        return self.new_search()

    def _find(self, assumptions: Sequence[int]) -> bool:
        """Look for one more row. Random phases make it unlike the others, so it covers more."""
        self._search.prefer(self._random.integers(self._forms.sizes).tolist())
        if (found := self._search.find(assumptions)) is not None:
            self.add(np.array([found], np.int32))
        elif not len(self.rows):
            raise TaskError(f"{self._support.knowledge.source}: the rules contradict each other.")
        return found is not None

    def covering(self, slots: Sequence[int], most: int) -> Rows | None:
        """A row for each joint value that `slots` take, or None if there are more than `most`."""
        slots = [slot for slot in slots if slot not in self._support.unrecorded]
        joints = distinct(self.rows[:, slots]).tolist()
        if len(joints) < math.prod(self._forms.sizes[slot] for slot in slots):
            search, blocked = self._search, 0
            new = search.fresh()  # selects the clauses that block the joint values found so far
            while blocked <= most:
                for joint in joints[blocked:]:
                    others = (-(search.starts[s] + p) for s, p in zip(slots, joint, strict=True))
                    search.clause([-new, *others])
                blocked = len(joints)
                if not self._find([new]):
                    break
                joints.append(self.rows[-1, slots].tolist())
            search.clause([-new])
        if len(joints) > most:
            return None
        rows = np.full((len(joints), self.rows.shape[1]), UNKNOWN, np.int32)
        rows[:, slots] = np.array(joints, np.int32).reshape(len(joints), len(slots))
        return rows

    def containing(self, known: Mapping[int, int]) -> list[int]:
        match = (self.rows[:, list(known)] == list(known.values())).all(axis=1)
        if not match.any():
            self._find([self._search.starts[s] + p for s, p in known.items() if p != UNKNOWN])
        row: list[int] = self.rows[match.argmax() if match.any() else -1].tolist()
        return row


@dataclass(frozen=True, eq=False)
class SolvedSupport(Support):
    """Answers from `witnesses` what `Support` answers from the diagram of all rules."""

    witnesses: Witnesses = field(kw_only=True)

    @classmethod
    def where_needed(cls, support: Support, clock: Clock) -> Support:
        if not support.assumed or support.knowledge.forms.compiles_quickly:
            return support
        settings = {item.name: getattr(support, item.name) for item in fields(Support)}
        return cls(**settings, witnesses=Witnesses(support, clock))

    def _few(self, slots: Collection[int], most: int) -> bool:
        return math.prod(self.knowledge.forms.sizes[slot] for slot in slots) <= _SPARSEST * most

    def listed(self, slots: Collection[int], most: int) -> Rows | None:
        if self._few(slots, most):
            return self.witnesses.covering(sorted(slots), most)
        return super().listed(slots, most) if self.knowledge.forms.compiles else None

    def joint_values(self, slots: Sequence[int], most: int) -> list[tuple[int, ...]] | None:
        rows = self.listed(slots, most)
        return None if rows is None else sorted(map(tuple, rows[:, slots].tolist()))

    def positions(self, slot: int) -> set[int]:
        return {
            joint[0] for joint in self.joint_values([slot], self.knowledge.forms.sizes[slot]) or ()
        }

    def containing(self, known: Mapping[int, int]) -> list[int]:
        return self.witnesses.containing(known)
