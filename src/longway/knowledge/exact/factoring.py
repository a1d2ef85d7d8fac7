"""Rules that are too large for exact inference, as a product of parts that are not.

A part is as much of one rule as has an exact form: a row of a Sudoku, say. Parts that share a label
are joined, so that each label has one distribution. Parts of one shape share their compiled form.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from longway.errors import LimitError
from longway.knowledge.compiler import constraint_graph, splitting, terms
from longway.knowledge.compiler.terms import All, Expr, Is, Not, Term, Var
from longway.knowledge.exact.choosing import ExactForms, Part, Shapes


@dataclass(frozen=True)
class Switch:
    """A label with two values that says whether all of some parts hold, as `valid` would."""

    slot: int
    position: int
    """The label's position if they do."""
    parts: list[Part]
    negations: list[Part]


@dataclass(frozen=True)
class Factoring:
    parts: list[Part]
    switches: list[Switch]
    concepts: int

    @property
    def everything(self) -> list[Part]:
        return [*self.parts, *(part for switch in self.switches for part in switch.parts)]

    @property
    def edges(self) -> int | None:
        """Of all the parts' circuits, if each has one."""
        sizes = [getattr(part.shape.form(), "edges", None) for part in self.everything]
        return None if None in sizes else sum(filter(None, sizes))

    @property
    def description(self) -> str:
        size = "" if self.edges is None else f", with {self.edges:,} edges in all"
        return f"{len(self.everything):,} part(s){size}"

    @property
    def exact(self) -> bool:
        """Whether the product over the parts is the true probability."""
        uses = Counter(slot for part in self.parts for slot in part.slots if slot < self.concepts)
        return not self.switches and max(uses.values(), default=0) <= 1


def factorise(
    whole: ExactForms, rules: Sequence[Expr], as_written: Mapping[Expr, list[Expr]]
) -> Factoring:
    forms = whole.forms
    if not forms.readable:
        forms.whole()  # which says why there is nothing to take apart
    if forms.condition == 0:
        return Factoring([Shapes(whole).part([0], [0])], [], forms.concepts)
    splitter = _Splitter(whole, as_written)
    pieces = list(dict.fromkeys(piece for rule in rules for piece in splitter.pieces(rule)))
    uses = Counter(slot for piece in pieces for slot in splitter.scope(piece))
    switches = {piece: found for piece in pieces if (found := splitter.switch(piece, uses))}
    parts = splitter.parts([piece for piece in pieces if piece not in switches])
    parts += [splitter.shapes.part([], [slot]) for slot in sorted(forms.labels) if not uses[slot]]
    factoring = Factoring(parts, list(switches.values()), forms.concepts)
    negations = [part for switch in factoring.switches for part in switch.negations]
    for part in [*factoring.everything, *negations]:
        try:
            part.shape.form()
        except LimitError:
            raise LimitError(
                f"{forms.source}: a part of the rules on {len(part.slots):,} variables cannot be "
                "split further, and is too large to compile."
            ) from None
    return factoring


Piece = tuple[Expr, ...]
"""Conjuncts."""


class _Splitter:
    def __init__(self, whole: ExactForms, as_written: Mapping[Expr, list[Expr]]) -> None:
        self._forms, self._as_written = whole.forms, as_written
        self.shapes = Shapes(whole)
        self._scopes: dict[Expr, set[int]] = {}

    def scope(self, piece: Piece) -> set[int]:
        for conjunct in piece:
            if conjunct not in self._scopes:
                self._scopes[conjunct] = terms.levels(conjunct)
        return set().union(*(self._scopes[conjunct] for conjunct in piece))

    def _is_quick(self, piece: Piece) -> bool:
        return self.shapes.part(piece).shape.quick is not None

    def pieces(self, condition: Expr) -> Iterator[Piece]:
        if isinstance(condition, Term):
            yield from self._split(
                tuple(terms.conjuncts(condition)), self._as_written.get(condition)
            )

    def _split(self, piece: Piece, operands: Sequence[Expr] | None = None) -> Iterator[Piece]:
        """Into independent groups; failing that as the rule was written; failing that in halves."""
        groups = constraint_graph.components([self.scope((conjunct,)) for conjunct in piece])
        if len(groups) > 1:
            for group in groups:
                yield from self._split(tuple(piece[index] for index in group))
        elif len(piece) == 1 or self._is_quick(piece):
            yield piece
        elif operands:
            for operand in operands:
                yield from self.pieces(operand)
        else:
            yield from self._split(piece[: len(piece) // 2])
            yield from self._split(piece[len(piece) // 2 :])

    def switch(self, piece: Piece, uses: Mapping[int, int]) -> Switch | None:
        """If `piece` equates a label that nothing else uses with a large conjunction."""
        first, holds = piece[0], True
        if isinstance(first, Not):
            first, holds = first.term, False
        if len(piece) > 1 or isinstance(first, int) or not (sides := splitting.equivalence(first)):
            return None
        label, whole = sorted(sides[:2], key=lambda side: side.first not in self._forms.labels)
        holds = holds != sides[2]
        if isinstance(whole, Not):
            whole, holds = whole.term, not holds
        if not (isinstance(label, Var | Is) and isinstance(whole, All)):
            return None
        slot = label.first
        if self.scope(piece) & self._forms.labels != {slot} or slot in self.scope((whole,)):
            return None
        if uses[slot] > 1 or self._forms.sizes[slot] != 2 or self._is_quick(piece):
            return None
        true = label.position if isinstance(label, Is) else list(label.values).index(1)
        inner = self._absorbed(list(dict.fromkeys(self.pieces(whole))))
        negations = [self.shapes.part(own, negated=True) for own in inner]
        return Switch(slot, true if holds else 1 - true, [*map(self.shapes.part, inner)], negations)

    def parts(self, pieces: Sequence[Piece]) -> list[Part]:
        labels = [self.scope(piece) & self._forms.labels for piece in pieces]
        groups = constraint_graph.components(labels)
        joined = [tuple(c for index in group for c in pieces[index]) for group in groups]
        return [self.shapes.part(piece) for piece in self._absorbed(joined)]

    def _absorbed(self, pieces: Sequence[Piece]) -> list[Piece]:
        """A piece joins another that has all of its variables, as the clauses of one cell do."""
        hosts: list[list[Piece]] = []
        having: dict[int, set[int]] = {}
        for piece in sorted(pieces, key=lambda own: -len(self.scope(own))):
            scope = self.scope(piece)
            if covering := set.intersection(*(having.get(slot, set()) for slot in scope)):
                hosts[min(covering)].append(piece)
                continue
            for slot in scope:
                having.setdefault(slot, set()).add(len(hosts))
            hosts.append([piece])
        result = []
        for host in hosts:
            whole = tuple(conjunct for piece in host for conjunct in piece)
            result += [whole] if len(host) == 1 or self._is_quick(whole) else host
        return result
