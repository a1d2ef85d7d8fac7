"""Joining the conditions that hold for each value of a variable into one."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from longway.knowledge.compiler import splitting, terms
from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.terms import Expr, Var


class _Equation(NamedTuple):
    """`weight * label == value`, which is the conjunct `whole`."""

    whole: Expr
    weight: int
    value: Expr


def by_case(
    algebra: Algebra, variable: Var, cases: Sequence[Expr], labels: Collection[int]
) -> Expr:
    """That `cases[i]` holds where `variable`, whose values are a range, has the position i.

    If every case that can hold gives a label by an equation, the result does so too. The label can
    then be worked out from a row, and need not be searched for.
    """
    parts = [list(terms.conjuncts(case)) for case in cases]
    found = [_equations(algebra, own, labels) for own in parts]
    possible = [own for own, case in zip(found, cases, strict=True) if case != 0]
    if not possible:
        return 0
    common = [label for label in possible[0] if all(label in own for own in possible)]
    joined = []
    for label in common:
        weight = math.lcm(*(own[label].weight for own in possible))
        values = []
        for own, conjuncts in zip(found, parts, strict=True):
            equation = own.get(label, possible[0][label])
            values.append(algebra.product(weight // equation.weight, equation.value))
            if label in own:
                conjuncts.remove(equation.whole)
        chosen = algebra.select(algebra.subtract(variable, variable.low), *values)
        joined.append(algebra.is_zero(algebra.linear(0, [(weight, label), (-1, chosen)])))
    for value, conjuncts in zip(variable.values, parts, strict=True):
        applies = algebra.has_value(variable, value)
        joined.append(algebra.implication(applies, algebra.conjunction(conjuncts)))
    return algebra.conjunction(joined)


def _equations(
    algebra: Algebra, conjuncts: Sequence[Expr], labels: Collection[int]
) -> dict[Var, _Equation]:
    """By label: one in which it is the only label."""
    found = {}
    for conjunct in conjuncts:
        if (total := splitting.difference(conjunct)) is not None:
            unknown = terms.levels(total).intersection(labels)
            if len(unknown) == 1 and (solved := splitting.solved(total, unknown)):
                weight = next(w for w, term in terms.walk(total.chain) if term is solved[0])
                value = algebra.linear(0, [(-1, total), (weight, solved[0])])
                found[solved[0]] = _Equation(conjunct, weight, value)
    return found
