"""The meaning of the rule language: from a rule's syntax tree to one condition."""

import ast
import itertools
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from longway.errors import LongwayError, TaskError, suggest
from longway.knowledge.compiler.terms import Expr
from longway.knowledge.rules import fractions, operands, operators
from longway.knowledge.rules.builtins import Functions
from longway.knowledge.rules.definitions import Calls, Definition, Result
from longway.knowledge.rules.operands import Item, Keyed, Thing, constant, integer, number
from longway.knowledge.rules.scope import Scope
from longway.knowledge.rules.syntax import Rule, is_additive, is_literal
from longway.knowledge.variables import Variable


class _PlacedError(Exception):
    """Carries an error past the enclosing expressions, once the innermost has placed it."""


class _UndefinedError(Exception):
    """An expression has no value, whatever the variables are. What encloses it is not evaluated."""


class Equated(NamedTuple):
    """A value that a rule compares an open label with, in one case of the arrays' lengths."""

    label: str
    value: Thing
    lengths: tuple[tuple[str, int], ...]

    @property
    def terms(self) -> tuple[Expr, Expr]:
        """Its numerator and denominator. A name has its code."""
        if isinstance(self.value, operands.Named):
            return self.value.code, 1
        ratio = fractions.as_ratio(number(self.value))
        return ratio.numerator, ratio.denominator


@dataclass
class Unrolling:
    """One rule, and what has been found in it over all cases of the arrays' lengths."""

    rule: Rule
    tree: ast.expr
    mentioned: set[str] = field(default_factory=set)
    defined: bool = False
    bad_index: tuple[Rule, ast.expr, str] | None = None

    def require_sense(self) -> None:
        """A rule that is never defined, since a constant index is out of range, is a slip."""
        if self.bad_index and not self.defined:
            rule, node, cause = self.bad_index
            raise rule.error_at(TaskError, node, cause)


class Interpreter:
    """Unrolls rules into terms.

    Division by zero and indices out of range are not values. They add *requirements*, which
    short-circuiting makes conditional, and a rule holds when its requirements and its value do.
    """

    def __init__(self, scope: Scope, definitions: Mapping[str, Definition]) -> None:
        self.algebra, self._scope, self._definitions = scope.algebra, scope, definitions
        self._functions = Functions(self.algebra, self._require)
        self._calls = Calls(self.algebra, self._expand)
        self._locals: ChainMap[str, Thing] = ChainMap()
        self._required: list[Expr] = []
        self._mentioned: set[str] = set()
        self._tables: dict[ast.expr, Thing] = {}
        """Lists of constants, which a loop around them need not build again."""
        self._lookups: dict[tuple[int, Expr], tuple[list[Item], Thing]] = {}
        """By a list's `id` and an index: the list, which keeps that `id` taken, and the entry."""
        self.equated: list[Equated] = []

    def condition(self, unrolling: Unrolling, lengths: Mapping[str, int]) -> Expr:
        """The condition under which a rule holds, where arrays have these `lengths`."""
        self._unrolling, self._scope.lengths = unrolling, lengths

        def evaluate() -> tuple[Expr, Expr]:
            self._rule, self._locals = unrolling.rule, ChainMap()
            self._mentioned = unrolling.mentioned
            return self._as_condition(unrolling.tree)

        try:
            holds, defined = self._calls.run(evaluate)
        except _PlacedError as placed:
            raise self._rule.error_at(*placed.args) from None
        except RecursionError:
            raise self._rule.too_deep() from None
        unrolling.defined |= defined != 0
        return self.algebra.conjunction([defined, holds])

    def _expand(self, definition: Definition, arguments: Sequence[Thing]) -> Result:
        """A definition sees its parameters and the task's names, and nothing of its caller's."""
        caller = self._rule, self._locals, self._mentioned
        self._rule, self._mentioned = definition.rule, set()
        self._locals = ChainMap(dict(zip(definition.parameters or (), arguments, strict=True)))
        result = Result(*self._isolated(definition.tree), frozenset(self._mentioned))
        self._rule, self._locals, self._mentioned = caller
        return result

    def _use(self, definition: Definition, arguments: Sequence[Thing]) -> Thing:
        result = self._calls.result(definition, arguments, tuple(self._scope.lengths.items()))
        self._mentioned |= result.mentioned
        self._require(result.defined)
        if result.defined == 0:
            raise _UndefinedError
        return result.value

    def _require(self, condition: Expr) -> None:
        if condition != 1:
            self._required.append(condition)

    def _isolated(self, node: ast.expr) -> tuple[Thing, Expr]:
        """The value of `node`, and its requirements, which the caller may make conditional."""
        outer, self._required = self._required, []
        try:
            thing = self._evaluate(node)
        except _UndefinedError:
            thing, self._required = 0, [0]
        required, self._required = self._required, outer
        return thing, self.algebra.conjunction(required) if required else 1

    def _as_condition(self, node: ast.expr, *, negated: bool = False) -> tuple[Expr, Expr]:
        """Whether `node` is true, and the condition under which it is defined."""
        thing, defined = self._isolated(node)
        try:
            holds = operands.truth(self.algebra, thing)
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
            return self._scope.quoted(node.value)
        if isinstance(node.value, float):
            return fractions.reduced(self.algebra, *self._rule.decimal(node).as_integer_ratio())
        assert isinstance(node.value, int)
        self.algebra.check_size(node.value)
        return int(node.value)

    def _name(self, node: ast.Name) -> Thing:
        if node.id in self._locals:
            return self._locals[node.id]
        if variable := self._declared(node):
            self._mentioned.add(variable.name)
        if node.id in self._scope.things:
            return self._scope.lookup(node.id)
        if definition := self._definitions.get(node.id):
            if definition.parameters is None:
                return self._use(definition, ())
            raise TaskError(f"call it, as in {node.id}({', '.join(definition.parameters)}).")
        hint = suggest(node.id, [*self._scope.things, *self._definitions, *self._locals])
        if node.id in self._scope.codes:
            hint = f"Quote a value's name: {node.id!r}."
        elif node.id in ("true", "false"):
            hint = f"Write {node.id.title()}."
        raise TaskError(f"unknown name {node.id!r}. {hint}")

    def _declared(self, node: ast.expr) -> Variable | None:
        """The variable that `node` is, or is an element of."""
        while isinstance(node, ast.Subscript):
            node = node.value
        if not isinstance(node, ast.Name) or node.id in self._locals:
            return None
        return self._scope.variables.get(node.id)

    def _list(self, node: ast.List | ast.Tuple) -> Thing:
        if node in self._tables:
            return self._tables[node]
        found = [Item(self._evaluate(element)) for element in node.elts]
        if all(element in self._tables or is_literal(element) for element in node.elts):
            self._tables[node] = found
        return found

    _tuple = _list

    def _unaryop(self, node: ast.UnaryOp) -> Thing:
        return operators.unary(self.algebra, node.op, self._evaluate(node.operand))

    def _binop(self, node: ast.BinOp) -> Thing:
        if is_additive(node):
            return self._additive(node)
        left, right = self._evaluate(node.left), self._evaluate(node.right)
        if isinstance(node.op, ast.Div | ast.FloorDiv | ast.Mod):
            self._require(operands.truth(self.algebra, right))
        return operators.binary(self.algebra, node.op, left, right)

    def _additive(self, node: ast.expr) -> Thing:
        signed = []
        while isinstance(node, ast.BinOp) and is_additive(node):
            signed.append((1 if isinstance(node.op, ast.Add) else -1, node.right))
            node = node.left
        parts = [(sign, self._evaluate(part)) for sign, part in [(1, node), *reversed(signed)]]
        if all(sign == 1 and isinstance(operands.single(part), list) for sign, part in parts):
            return [item for _, part in parts for item in self._functions.consume(part)]
        return fractions.linear(self.algebra, [(sign, number(part)) for sign, part in parts])

    def _boolop(self, node: ast.BoolOp) -> Thing:
        either = isinstance(node.op, ast.Or)
        conditions = (self._as_condition(operand, negated=either) for operand in node.values)
        passed = self._functions.short_circuit(conditions)
        return self.algebra.negation(passed) if either else passed

    def _ifexp(self, node: ast.IfExp) -> Thing:
        algebra = self.algebra
        test = operands.truth(algebra, self._evaluate(node.test))
        if isinstance(test, int):
            return self._evaluate(node.body if test else node.orelse)
        (no, no_defined), (yes, yes_defined) = map(self._isolated, (node.orelse, node.body))
        self._require(algebra.implication(test, yes_defined))
        self._require(algebra.disjunction([test, no_defined]))
        if yes_defined == 0 and no_defined == 0:
            raise _UndefinedError
        if yes_defined == 0 or no_defined == 0:
            return no if yes_defined == 0 else yes
        return operands.choose(algebra, test, [no, yes])

    def _compare(self, node: ast.Compare) -> Thing:
        def conditions() -> Iterator[tuple[Expr, Expr]]:
            left = self._evaluate(node.left)
            sides = itertools.pairwise([node.left, *node.comparators])
            for operator, (before, after) in zip(node.ops, sides, strict=True):
                right, defined = self._isolated(after)
                if defined == 0:
                    yield 0, 0
                    return
                if type(operator) not in operators.ORDERINGS:
                    self._check_literals(before, after)
                    self._check_literals(after, before)
                holds, also = self._relation(operator, left, right)
                yield holds, self.algebra.conjunction([defined, also])
                left = right

        return self._functions.short_circuit(conditions())

    def _check_literals(self, side: ast.expr, other: ast.expr) -> None:
        variable = self._declared(side)
        if variable is None or variable.name in self._scope.declared.auto:
            return
        if slip := operators.outside_domain(variable, other, self._rule):
            raise _PlacedError(TaskError, *slip)

    def _relation(self, operator: ast.cmpop, left: Thing, right: Thing) -> tuple[Expr, Expr]:
        algebra = self.algebra
        if type(operator) in operators.ORDERINGS:
            return operators.ordered(algebra, operator, left, right), 1
        negated = isinstance(operator, ast.NotEq | ast.NotIn)
        defined: Expr = 1
        if isinstance(operator, ast.In | ast.NotIn):
            self._functions.spend(len(operands.items(right)))
            matches = [
                Item(i.present != 0 and self._equal(left, i.value, negated), i.present, i.defined)
                for i in operands.items(right)
            ]
            outer, self._required = self._required, []
            holds = self._functions.any(matches)
            defined = algebra.conjunction(self._required)
            self._required = outer
        else:
            holds = self._equal(left, right, negated)
        return algebra.negation(holds) if negated else holds, defined

    def _equal(self, left: Thing, right: Thing, negated: bool) -> Expr:
        scope = self._scope

        def note(label: Variable, value: Thing) -> None:
            if not negated:
                self.equated.append(Equated(label.name, value, tuple(scope.lengths.items())))

        try:
            return operands.equal(self.algebra, left, right, scope.open, note)
        except operands.UnequalLengthsError:
            if not scope.declared.varying:
                raise
            return 0

    def _subscript(self, node: ast.Subscript) -> Thing:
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
        if not (self._declared(node) or node.value in self._tables or isinstance(found, Keyed)):
            found = operands.fixed_items(self._functions.consume(found))
        position = self._position(found, self._evaluate(node.slice), node.slice)
        if isinstance(position, int):
            return found[position].value
        if (key := (id(found), position)) not in self._lookups:
            entry = operands.choose(self.algebra, position, [item.value for item in found])
            self._lookups[key] = found, entry
        return self._lookups[key][1]

    def _position(self, found: list[Item], thing: Thing, node: ast.expr) -> Expr:
        algebra, size = self.algebra, len(found)
        named = self._scope.keyed_position(found, thing) if isinstance(found, Keyed) else None
        index = integer(thing) if named is None else named
        ends = ((1, 1 - size), (-1, -size))
        within = [algebra.is_nonpositive(algebra.linear(gap, [(s, index)])) for s, gap in ends]
        if isinstance(index, int) and 0 in within:
            cause = f"this index is out of range for {size} items."
            self._unrolling.bad_index = self._rule, node, cause
        if not found or 0 in within:
            raise _UndefinedError
        for condition in within:
            self._require(condition)
        if not isinstance(index, int) and index.low >= 0:
            return index
        return algebra.remainder(index, size)  # a negative index counts from the end

    def _slice(self, node: ast.Slice) -> Thing:
        raise TaskError("write one index or slice per bracket, as in cell[1][:2].")

    def _call(self, node: ast.Call) -> Thing:
        assert isinstance(node.func, ast.Name)
        if node.func.id == "implies":
            conditions = (self._as_condition(a, negated=bool(i)) for i, a in enumerate(node.args))
            return self.algebra.negation(self._functions.short_circuit(conditions))
        arguments = [self._evaluate(argument) for argument in node.args]
        definition = self._definitions.get(node.func.id)
        if definition is not None and definition.parameters is not None:
            return self._use(definition, arguments)
        arguments += [self._evaluate(keyword.value) for keyword in node.keywords]
        thing: Thing = getattr(self._functions, node.func.id)(*arguments)
        return thing

    def _listcomp(self, node: ast.ListComp) -> Thing:
        found = self._functions.consume(self._generatorexp(node))
        return [Item(item.value, item.present) for item in found]

    def _generatorexp(self, node: ast.GeneratorExp | ast.ListComp) -> Thing:
        source = self._evaluate(node.generators[0].iter)
        self._locals = self._locals.new_child()
        found = list(self._loop(node.elt, node.generators, source, 1))
        self._locals = self._locals.parents
        return found

    def _loop(
        self, element: ast.expr, clauses: Sequence[ast.comprehension], source: Thing, reached: Expr
    ) -> Iterator[Item]:
        """Unroll the first of a comprehension's `clauses` over `source`, where `reached` holds."""
        algebra = self.algebra
        clause = clauses[0]
        for item in operands.items(source):
            if item.present != 0:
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
                if value_defined == 0:
                    present = 0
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
            self._locals[target.id] = thing
            return
        parts = operands.fixed_items(thing)
        if not isinstance(target, ast.Tuple | ast.List) or len(parts) != len(target.elts):
            raise TaskError(f"the loop needs one name, or one for each of {len(parts)} values.")
        for inner, part in zip(target.elts, parts, strict=True):
            self._bind(inner, part.value)
