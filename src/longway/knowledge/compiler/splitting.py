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
    if (total := difference(term)) is None:
        return None
    sides = list(terms.walk(total.chain))
    if len(sides) != 2 or not all(terms.is_condition(side) for _, side in sides):
        return None
    (weight, left), (other, right) = sides
    if weight == -other and total.constant == 0:
        return left, right, False
    if weight == other == -total.constant:
        return left, right, True
    return None


def difference(term: Expr) -> Sum | None:
    """If `term` is an equation, the sum that it sets to zero."""
    if not (isinstance(term, Apply) and term.operation == "is_zero"):
        return None
    (total,) = term.arguments
    return total if isinstance(total, Sum) else None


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
    equations = [total for part in terms.conjuncts(condition) if (total := difference(part))]
    while undefined:
        before = len(undefined)
        for total in equations:
            undefined -= {digit.first for digit in solved(total, undefined)}
        if len(undefined) == before:
            return False
    return True


def solved(total: Sum, unknown: set[int]) -> list[Var]:
    """The `unknown` variables in `total == 0`, if they stand in it as the digits of one number.

    The least significant comes first.
    """
    digits = []
    for weight, term in terms.walk(total.chain):
        if isinstance(term, Var):
            if term.first in unknown:
                digits.append((abs(weight), term))
        elif not unknown.isdisjoint(terms.levels(term)):
            return []
    digits.sort(key=lambda digit: digit[0])
    reach = 0
    for weight, term in digits:
        if weight <= reach:
            return []
        reach += weight * (term.high - term.low)
    return [term for _, term in digits]
