"""Taking a condition apart, for rules that are too large to compile as a whole."""

import math
from collections.abc import Collection, Sequence

from longway.knowledge.compiler import terms
from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.terms import All, Apply, Expr, Not, Sum, Term, Var

_SMALL_ATOM = 4096  # assignments; a condition with no more is not split


def parts(algebra: Algebra, condition: Expr, labels: Collection[int]) -> list[Expr]:
    """The conjuncts of `condition`, joined wherever they share a label."""
    alone: list[Expr] = []
    labelled: list[tuple[list[Expr], set[int]]] = []  # conjuncts, and their labels
    for conjunct in terms.conjuncts(condition):
        members = [conjunct]
        own = {level for level in terms.levels(conjunct) if level in labels}
        if not own:
            alone.append(conjunct)
            continue
        for other in [part for part in labelled if part[1] & own]:
            labelled.remove(other)
            members += other[0]
            own |= other[1]
        labelled.append((members, own))
    return alone + [algebra.conjunction(members) for members, _ in labelled]


def equivalence(term: Term) -> tuple[Term, Term, bool] | None:
    """The two conditions that `term` equates, and whether one of them is negated."""
    if (difference := _difference(term)) is None:
        return None
    sides = list(terms.walk(difference.chain))
    if len(sides) != 2 or not all(terms.is_condition(side) for _, side in sides):
        return None
    (weight, left), (other, right) = sides
    if weight == -other and difference.constant == 0:
        return left, right, False
    if weight == other == -difference.constant:
        return left, right, True
    return None


def _difference(term: Expr) -> Sum | None:
    """If `term` is an equation, the sum that it sets to zero."""
    if not (isinstance(term, Apply) and term.operation == "is_zero"):
        return None
    (difference,) = term.arguments
    return difference if isinstance(difference, Sum) else None


def operands(term: Term) -> Sequence[Term]:
    """What a negation, conjunction or equivalence is made of. Nothing for any other term."""
    if isinstance(term, Not):
        return [term.term]
    if isinstance(term, All):
        return term.children()
    sides = equivalence(term)
    return sides[:2] if sides else ()


def atoms(condition: Expr, sizes: Sequence[int]) -> list[Term]:
    """Conditions of which `condition` is a Boolean function: small ones, or with no `operands`."""
    found = []
    seen = set()
    stack = [condition]
    while stack:
        if isinstance(term := stack.pop(), int) or term in seen:
            continue
        seen.add(term)
        assignments = math.prod(sizes[level] for level in terms.levels(term))
        if assignments > _SMALL_ATOM and (inner := operands(term)):
            stack.extend(reversed(inner))
        else:
            found.append(term)
    return found


def defines(condition: Expr, labels: Collection[int]) -> bool:
    """Whether each label is visibly a function of the rest, as in `number(y) == a * b`.

    False proves nothing.
    """
    undefined = set(labels)
    equations = [total for part in terms.conjuncts(condition) if (total := _difference(part))]
    while undefined:
        before = len(undefined)
        for total in equations:
            undefined -= _solved(total, undefined)
        if len(undefined) == before:
            return False
    return True


def _solved(total: Sum, unknown: set[int]) -> set[int]:
    """The `unknown` levels in `total == 0`, if they stand in it as the digits of one number."""
    digits = []
    for weight, term in terms.walk(total.chain):
        if isinstance(term, Var) and term.first in unknown:
            digits.append((abs(weight), term.high - term.low, term.first))
        elif not unknown.isdisjoint(terms.levels(term)):
            return set()
    reach = 0
    for weight, span, _ in sorted(digits):
        if weight <= reach:
            return set()
        reach += weight * span
    return {level for _, _, level in digits}
