"""The operators of the rule language that need no short-circuiting."""

import ast
from collections.abc import Callable
from fractions import Fraction

from longway.errors import TaskError
from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.terms import Expr
from longway.knowledge.rules import fractions, operands
from longway.knowledge.rules.fractions import Number
from longway.knowledge.rules.operands import Thing, constant, integer, number
from longway.knowledge.rules.syntax import Rule
from longway.knowledge.variables import Variable, show

_ARITHMETIC: dict[type[ast.operator], Callable[[Algebra, Number, Number], Number]] = {
    ast.Mult: fractions.product,
    ast.Div: fractions.quotient,
    ast.FloorDiv: fractions.floor_quotient,
    ast.Mod: fractions.remainder,
}
_BITWISE: dict[type[ast.operator], Callable[[Algebra, Expr, Expr], Expr]] = {
    ast.BitAnd: Algebra.bit_and,
    ast.BitOr: Algebra.bit_or,
    ast.BitXor: Algebra.bit_xor,
}
#: left < right is written as sign * (left - right) + gap <= 0.
ORDERINGS: dict[type[ast.cmpop], tuple[int, int]] = {
    ast.Lt: (1, 1),
    ast.LtE: (1, 0),
    ast.Gt: (-1, 1),
    ast.GtE: (-1, 0),
}


def unary(algebra: Algebra, operator: ast.unaryop, operand: Thing) -> Number:
    if isinstance(operator, ast.Not):
        return algebra.negation(operands.truth(algebra, operand))
    if isinstance(operator, ast.USub):
        return fractions.linear(algebra, [(-1, number(operand))])
    return number(operand)


def binary(algebra: Algebra, operator: ast.operator, left: Thing, right: Thing) -> Number:
    """All but + and -. A division by 0 has some value, which the caller must rule out."""
    if type(operator) in _BITWISE:
        return _BITWISE[type(operator)](algebra, integer(left), integer(right))
    if isinstance(operator, ast.Pow):
        base, exponent = number(left), constant(right, "an exponent")
        if exponent < 0:
            raise TaskError("an exponent cannot be negative. Divide by the power.")
        return fractions.power(algebra, base, exponent)
    return _ARITHMETIC[type(operator)](algebra, number(left), number(right))


def ordered(algebra: Algebra, operator: ast.cmpop, left: Thing, right: Thing) -> Expr:
    sign, gap = ORDERINGS[type(operator)]
    (one, other), _ = fractions.over_common(algebra, [number(left), number(right)])
    return algebra.is_nonpositive(algebra.linear(gap, [(sign, one), (-sign, other)]))


def outside_domain(variable: Variable, other: ast.expr, rule: Rule) -> tuple[ast.expr, str] | None:
    """A number that `variable` is compared with and can never be, which is likely a typo."""
    if variable.domain.kind == "name":
        return None
    for node in other.elts if isinstance(other, ast.List | ast.Tuple) else [other]:
        negative = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
        literal = node.operand if isinstance(node, ast.UnaryOp) and negative else node
        if isinstance(literal, ast.Constant) and isinstance(written := literal.value, int | float):
            value = written if isinstance(written, int) else Fraction(rule.decimal(literal))
            value = int(value) if value.denominator == 1 else value
            value = -value if negative else value
            if variable.domain.position(value) is None:
                text = show(value) if -(10**30) < value < 10**30 else "this number"
                return node, f"{text} is outside the domain of {variable.name} ({variable.domain})."
    return None
