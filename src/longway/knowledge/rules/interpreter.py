"""The meaning of the rule language: from a rule's syntax tree to one condition."""

import ast
import itertools
import unicodedata
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence

from longway.errors import LongwayError, TaskError, suggest
from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.terms import Expr, Var
from longway.knowledge.rules import operands
from longway.knowledge.rules.builtins import Functions
from longway.knowledge.rules.operands import Item, Named, Thing, constant, number
from longway.knowledge.rules.syntax import Rule, is_additive
from longway.knowledge.variables import Domain, Variable

_OPERATIONS: dict[type[ast.operator], str] = {
    ast.Mult: "product",
    ast.FloorDiv: "quotient",
    ast.Mod: "remainder",
    ast.BitAnd: "bit_and",
    ast.BitOr: "bit_or",
    ast.BitXor: "bit_xor",
}
#: left < right is written as sign * (left - right) + gap <= 0.
_ORDERINGS: dict[type[ast.cmpop], tuple[int, int]] = {
    ast.Lt: (1, 1),
    ast.LtE: (1, 0),
    ast.Gt: (-1, 1),
    ast.GtE: (-1, 0),
}


class _PlacedError(Exception):
    """Carries an error past the enclosing expressions, once the innermost has placed it."""


def _is_literal(node: ast.expr) -> bool:
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)


class Interpreter:
    """Unrolls rules into terms in which a variable's level is the index of its slot.

    Division by zero and indices out of range are not values. They add *requirements*, which
    short-circuiting makes conditional, and a rule holds when its requirements and its value do.
    """

    def __init__(self, variables: Iterable[Variable]) -> None:
        self.algebra = Algebra()
        self._functions = Functions(self.algebra, self._require)
        self._variables = {unicodedata.normalize("NFKC", v.name): v for v in variables}
        self._codes: dict[str, int] = {}
        self._named: dict[int, tuple[tuple[int, ...], frozenset[str]]] = {}
        globals_ = {name: self._array(v, v.slots, v.shape) for name, v in self._variables.items()}
        self.algebra.work = 0
        self._names: ChainMap[str, Thing] = ChainMap({}, globals_)
        self._required: list[Expr] = []
        self._bad_index: tuple[ast.expr, str] | None = None
        self._tables: dict[ast.expr, Thing] = {}
        """Lists of constants, which a loop around them need not build again."""
        self._lookups: dict[tuple[int, Expr], tuple[list[Item], Thing]] = {}
        """By a list's `id` and an index: the list, which keeps that `id` taken, and the entry."""
        self.mentioned: set[str] = set()
        """The variables that the last rule names."""

    def condition(self, rule: Rule) -> Expr:
        """The condition under which `rule` holds."""
        tree = rule.parse()
        self._bad_index = None
        self.mentioned = set()
        try:
            holds, defined = self._as_condition(tree)
        except _PlacedError as placed:
            raise rule.error_at(*placed.args) from None
        except RecursionError:
            raise rule.too_deep() from None
        if defined == 0 and self._bad_index:
            raise rule.error_at(TaskError, *self._bad_index)
        return self.algebra.conjunction([defined, holds])

    def _array(self, variable: Variable, slots: range, shape: tuple[int, ...]) -> Thing:
        if shape:
            size = len(slots) // shape[0]
            parts = (slots[i : i + size] for i in range(0, len(slots), size))
            return [Item(self._array(variable, part, shape[1:])) for part in parts]
        domain = variable.domain
        if domain.kind == "name":
            codes, names = self._coded(domain)
            return Named(self.algebra.intern(Var, slots[0], codes), names)
        values = range(2) if domain.kind == "bool" else domain.values
        return self.algebra.intern(Var, slots[0], values)

    def _coded(self, domain: Domain) -> tuple[tuple[int, ...], frozenset[str]]:
        if id(domain) not in self._named:
            names = [str(name) for name in domain.values]
            codes = tuple(self._codes.setdefault(name, len(self._codes)) for name in names)
            self._named[id(domain)] = codes, frozenset(names)
        return self._named[id(domain)]

    def _require(self, condition: Expr) -> None:
        if condition != 1:
            self._required.append(condition)

    def _isolated(self, node: ast.expr) -> tuple[Thing, Expr]:
        """The value of `node`, and its requirements, which the caller may make conditional."""
        outer, self._required = self._required, []
        thing = self._evaluate(node)
        required, self._required = self._required, outer
        return thing, self.algebra.conjunction(required) if required else 1

    def _as_condition(self, node: ast.expr, *, negated: bool = False) -> tuple[Expr, Expr]:
        """Whether `node` is true, and the condition under which it is defined."""
        thing, defined = self._isolated(node)
        try:
            holds = self.algebra.truth(number(thing))
        except LongwayError as error:
            raise _PlacedError(type(error), node, str(error)) from None
        return self.algebra.negation(holds) if negated else holds, defined

    def _evaluate(self, node: ast.expr) -> Thing:
        try:
            self._functions.spend(1)
            thing: Thing = getattr(self, f"_{type(node).__name__.lower()}")(node)
        except LongwayError as error:
            raise _PlacedError(type(error), node, str(error)) from None
        return thing

    # One method per kind of node

    def _constant(self, node: ast.Constant) -> Thing:
        if isinstance(node.value, str):
            return operands.quoted(node.value, self._codes)
        assert isinstance(node.value, int)
        self.algebra.check_size(node.value)
        return int(node.value)

    def _name(self, node: ast.Name) -> Thing:
        if variable := self._declared(node):
            self.mentioned.add(variable.name)
        if node.id in self._names:
            return self._names[node.id]
        hint = suggest(node.id, self._names)
        if node.id in self._codes:
            hint = f"Quote a value's name: {node.id!r}."
        elif node.id in ("true", "false"):
            hint = f"Write {node.id.title()}."
        raise TaskError(f"unknown name {node.id!r}. {hint}")

    def _declared(self, node: ast.expr) -> Variable | None:
        """The variable that `node` is, or is an element of."""
        while isinstance(node, ast.Subscript):
            node = node.value
        if not isinstance(node, ast.Name) or any(node.id in m for m in self._names.maps[:-1]):
            return None
        return self._variables.get(node.id)

    def _list(self, node: ast.List | ast.Tuple) -> Thing:
        if node in self._tables:
            return self._tables[node]
        found = [Item(self._evaluate(element)) for element in node.elts]
        if all(element in self._tables or _is_literal(element) for element in node.elts):
            self._tables[node] = found
        return found

    _tuple = _list

    def _unaryop(self, node: ast.UnaryOp) -> Thing:
        operand = number(self._evaluate(node.operand))
        if isinstance(node.op, ast.Not):
            return self.algebra.negation(self.algebra.truth(operand))
        return self.algebra.subtract(0, operand) if isinstance(node.op, ast.USub) else operand

    def _binop(self, node: ast.BinOp) -> Thing:
        if is_additive(node):
            return self._additive(node)
        left, right = number(self._evaluate(node.left)), number(self._evaluate(node.right))
        if isinstance(node.op, ast.Pow):
            if constant(right, "an exponent") < 0:
                raise TaskError("an exponent cannot be negative.")
            return self.algebra.power(left, constant(right, "an exponent"))
        if isinstance(node.op, ast.FloorDiv | ast.Mod):
            self._require(self.algebra.truth(right))
        result: Expr = getattr(self.algebra, _OPERATIONS[type(node.op)])(left, right)
        return result

    def _additive(self, node: ast.expr) -> Thing:
        signed = []
        while isinstance(node, ast.BinOp) and is_additive(node):
            signed.append((1 if isinstance(node.op, ast.Add) else -1, node.right))
            node = node.left
        parts = [(sign, self._evaluate(part)) for sign, part in [(1, node), *reversed(signed)]]
        if all(sign == 1 and isinstance(part, list) for sign, part in parts):
            return [item for _, part in parts for item in self._functions.consume(part)]
        return self.algebra.linear(0, [(sign, number(part)) for sign, part in parts])

    def _boolop(self, node: ast.BoolOp) -> Thing:
        either = isinstance(node.op, ast.Or)
        conditions = (self._as_condition(operand, negated=either) for operand in node.values)
        passed = self._functions.short_circuit(conditions)
        return self.algebra.negation(passed) if either else passed

    def _ifexp(self, node: ast.IfExp) -> Thing:
        algebra = self.algebra
        test = algebra.truth(number(self._evaluate(node.test)))
        if isinstance(test, int):
            return self._evaluate(node.body if test else node.orelse)
        (no, no_defined), (yes, yes_defined) = map(self._isolated, (node.orelse, node.body))
        self._require(algebra.implication(test, yes_defined))
        self._require(algebra.disjunction([test, no_defined]))
        return operands.choose(algebra, test, [no, yes])

    def _compare(self, node: ast.Compare) -> Thing:
        def conditions() -> Iterator[tuple[Expr, Expr]]:
            left = self._evaluate(node.left)
            sides = itertools.pairwise([node.left, *node.comparators])
            for operator, (before, after) in zip(node.ops, sides, strict=True):
                right, defined = self._isolated(after)
                if type(operator) not in _ORDERINGS:
                    self._check_literals(before, after)
                    self._check_literals(after, before)
                holds, also = self._relation(operator, left, right)
                yield holds, self.algebra.conjunction([defined, also])
                left = right

        return self._functions.short_circuit(conditions())

    def _check_literals(self, side: ast.expr, other: ast.expr) -> None:
        """Refuse to compare a variable with a number outside its domain, which is likely a typo."""
        variable = self._declared(side)
        if variable is None or variable.domain.kind == "name":
            return
        compared = other.elts if isinstance(other, ast.List | ast.Tuple) else [other]
        for node in compared:
            negative = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
            literal = node.operand if isinstance(node, ast.UnaryOp) and negative else node
            if isinstance(literal, ast.Constant) and isinstance(literal.value, int):
                value = -literal.value if negative else literal.value
                if variable.domain.position(value) is None:
                    text = f"{value}" if abs(value) < 10**30 else "this number"
                    cause = f"{text} is outside the domain of {variable.name} ({variable.domain})."
                    raise _PlacedError(TaskError, node, cause)

    def _relation(self, operator: ast.cmpop, left: Thing, right: Thing) -> tuple[Expr, Expr]:
        algebra = self.algebra
        if type(operator) in _ORDERINGS:
            sign, gap = _ORDERINGS[type(operator)]
            difference = algebra.linear(gap, [(sign, number(left)), (-sign, number(right))])
            return algebra.is_nonpositive(difference), 1
        defined: Expr = 1
        if isinstance(operator, ast.In | ast.NotIn):
            self._functions.spend(len(operands.items(right)))
            matches = [
                Item(operands.equal(algebra, left, item.value), item.present, item.defined)
                for item in operands.items(right)
            ]
            outer, self._required = self._required, []
            holds = self._functions.any(matches)
            defined = algebra.conjunction(self._required)
            self._required = outer
        else:
            holds = operands.equal(algebra, left, right)
        negated = isinstance(operator, ast.NotEq | ast.NotIn)
        return algebra.negation(holds) if negated else holds, defined

    def _subscript(self, node: ast.Subscript) -> Thing:
        algebra = self.algebra
        found = operands.items(self._evaluate(node.value))
        if isinstance(node.slice, ast.Slice):
            parts = (node.slice.lower, node.slice.upper, node.slice.step)
            ends = [
                None if part is None else constant(self._evaluate(part), "a slice's bound")
                for part in parts
            ]
            if ends[2] == 0:
                raise TaskError("the step of a slice cannot be 0.")
            return operands.fixed_items(self._functions.consume(found))[slice(*ends)]
        if isinstance(node.slice, ast.Tuple):
            raise TaskError("write one index per bracket, as in cell[1][2].")
        if not self._declared(node) and node.value not in self._tables:
            operands.fixed_items(self._functions.consume(found))
        index = number(self._evaluate(node.slice))
        size = len(found)
        for sign, gap in ((1, 1 - size), (-1, -size)):
            self._require(algebra.is_nonpositive(algebra.linear(gap, [(sign, index)])))
        if not found:
            return 0
        if isinstance(index, int) and not -size <= index < size:
            self._bad_index = node.slice, f"this index is out of range for {size} items."
        if not isinstance(index, int) and index.low >= 0:
            position: Expr = index
        else:  # a negative index counts from the end
            position = algebra.remainder(index, size)
        if isinstance(position, int):
            return found[position].value
        if (key := (id(found), position)) not in self._lookups:
            entry = operands.choose(algebra, position, [item.value for item in found])
            self._lookups[key] = found, entry
        return self._lookups[key][1]

    def _slice(self, node: ast.Slice) -> Thing:
        raise TaskError("write one index or slice per bracket, as in cell[1][:2].")

    def _call(self, node: ast.Call) -> Thing:
        assert isinstance(node.func, ast.Name)
        if node.func.id == "implies":
            conditions = (self._as_condition(a, negated=bool(i)) for i, a in enumerate(node.args))
            return self.algebra.negation(self._functions.short_circuit(conditions))
        arguments = [self._evaluate(argument) for argument in node.args]
        thing: Thing = getattr(self._functions, node.func.id)(*arguments)
        return thing

    def _listcomp(self, node: ast.ListComp) -> Thing:
        found = self._functions.consume(self._generatorexp(node))
        return [Item(item.value, item.present) for item in found if item.present != 0]

    def _generatorexp(self, node: ast.GeneratorExp | ast.ListComp) -> Thing:
        source = self._evaluate(node.generators[0].iter)
        self._names = self._names.new_child()
        found = list(self._loop(node.elt, node.generators, source, 1))
        self._names = self._names.parents
        return found

    def _loop(
        self, element: ast.expr, clauses: Sequence[ast.comprehension], source: Thing, reached: Expr
    ) -> Iterator[Item]:
        """Unroll the first of a comprehension's `clauses` over `source`, where `reached` holds."""
        algebra = self.algebra
        clause = clauses[0]
        for item in operands.items(source):
            self._bind(clause.target, item.value)
            defined = [algebra.implication(reached, item.defined)] if item.defined != 1 else []
            present = reached if item.present == 1 else algebra.conjunction([reached, item.present])
            for test in clause.ifs:
                if present != 0:
                    holds, test_defined = self._as_condition(test)
                    defined.append(algebra.implication(present, test_defined))
                    present = algebra.conjunction([present, holds])
            value: Thing = 0
            if present != 0:
                value, value_defined = self._isolated(clauses[1].iter if clauses[1:] else element)
                if value_defined != 1:
                    defined.append(algebra.implication(present, value_defined))
            condition = algebra.conjunction(defined) if defined else 1
            if present != 0 and not clauses[1:]:
                yield Item(value, present, condition)
                continue
            if condition != 1:
                yield Item(0, 0, condition)
            if present != 0:
                yield from self._loop(element, clauses[1:], value, present)

    def _bind(self, target: ast.expr, thing: Thing) -> None:
        self._functions.spend(1)
        if isinstance(target, ast.Name):
            self._names[target.id] = thing
            return
        parts = operands.fixed_items(thing)
        if not isinstance(target, ast.Tuple | ast.List) or len(parts) != len(target.elts):
            raise TaskError(f"the loop needs one name, or one for each of {len(parts)} values.")
        for inner, part in zip(target.elts, parts, strict=True):
            self._bind(inner, part.value)
