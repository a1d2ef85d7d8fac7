"""Parsing a rule, checking that it stays within the language, and pointing at a place in it."""

import ast
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from longway.errors import LimitError, LongwayError, TaskError, suggest
from longway.knowledge import limits
from longway.knowledge.rules.builtins import ARITY

_NODES = (
    *(ast.Constant, ast.Name, ast.List, ast.Tuple, ast.Subscript, ast.Slice, ast.Call),
    *(ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.GeneratorExp, ast.ListComp),
)
_REFUSED: dict[type[ast.AST], tuple[str, str]] = {
    ast.LShift: ("'<<'", "Multiply by a power of 2."),
    ast.RShift: ("'>>'", "Divide by a power of 2 with //."),
    ast.MatMult: ("'@'", "Use sum over a generator."),
    ast.Invert: ("'~'", "Use not."),
    ast.Is: ("'is'", "Use ==."),
    ast.IsNot: ("'is not'", "Use !=."),
    ast.Attribute: ("an attribute", "Quote value names, as in x == 'red'."),
    ast.Set: ("a set", "Use a list or a tuple."),
    ast.Dict: ("a dict", "Index a list."),
    ast.Starred: ("'*' before an argument", "Pass the list itself."),
    ast.NamedExpr: ("':='", "Name it under [define]."),
    ast.Lambda: ("a lambda", "Name it under [define]."),
}

#: What other libraries call a function, and how it is written here.
_ELSEWHERE = {
    "or": "Write a or b.",
    "and": "Write a and b.",
    "not": "Write not a.",
    "ite": "Write a if condition else b.",
    "if": "Write a if condition else b.",
    "equivalent": "Write iff(a, b).",
    "int": "Write x // 1 to round down.",
    "floor": "Write x // 1.",
    "round": "Write (x + 0.5) // 1.",
}
Arities = Mapping[str, tuple[int, int | None]]


@dataclass(frozen=True)
class Rule:
    """The text of a rule or a definition, and its place in the task."""

    text: str
    place: str

    def error(self, kind: type[LongwayError], line: int, column: int, cause: str) -> LongwayError:
        """An error with the offending line of the rule and a caret. Both count from 1."""
        lines = self.text.split("\n")
        line = min(max(line, 1), len(lines))
        column = min(max(column, 1), len(lines[line - 1]) + 1)
        start = max(0, column - 61)
        excerpt = lines[line - 1][start : start + 100].replace("\t", " ")
        where = f"line {line} of the rule, column {column}" if lines[1:] else f"column {column}"
        caret = " " * (column - 1 - start) + "^"
        return kind(f"{self.place}, {where}: {cause.rstrip()}\n    {excerpt}\n    {caret}")

    def error_at(self, kind: type[LongwayError], node: ast.expr, cause: str) -> LongwayError:
        lines = self.text.split("\n")
        before = lines[min(node.lineno, len(lines)) - 1].encode()[: node.col_offset]
        return self.error(kind, node.lineno, len(before.decode(errors="ignore")) + 1, cause)

    def parse(self, arities: Arities = ARITY) -> ast.expr:
        """The rule's syntax tree, which may call `arities`. Nothing in it is ever executed."""
        if len(self.text) > limits.RULE_CHARACTERS:
            cause = f"longer than the limit of {limits.RULE_CHARACTERS:,} characters."
            raise LimitError(f"{self.place}: {cause}")
        try:
            tree = self._tree()
        except SyntaxError as error:
            hint = " To compare, write ==." if self._character(error) == "=" else ""
            cause = f"{error.msg.partition('. ')[0]}.{hint}"
            raise self.error(TaskError, error.lineno or 1, error.offset or 10**9, cause) from None
        except (RecursionError, MemoryError):
            raise self.too_deep() from None
        except ValueError as error:
            raise TaskError(f"{self.place}: {error}.") from None
        self._check(tree, arities)
        return tree

    def decimal(self, node: ast.Constant) -> Decimal:
        """A decimal constant as it is written. Python has rounded it to a float."""
        written = self._encoded_lines[node.lineno - 1][node.col_offset : node.end_col_offset]
        digits, _, exponent = written.decode().lower().replace("_", "").partition("e")
        most = limits.DECIMAL_EXPONENT
        if len(digits) > most or len(exponent) > most or abs(int(exponent or 0)) > most:
            raise LimitError(f"a decimal is past the limit of {most:,} digits.")
        return Decimal(written.decode())

    @cached_property
    def _encoded_lines(self) -> list[bytes]:
        return self.text.encode().splitlines()

    def too_deep(self) -> LongwayError:
        cause = f"nested past the limit of {limits.NESTING} levels. For long sums, use sum."
        return LimitError(f"{self.place}: {cause}")

    def _character(self, error: SyntaxError) -> str:
        return (error.text or "")[(error.offset or 1) - 1 :][:1]

    def _tree(self) -> ast.expr:
        with warnings.catch_warnings(action="ignore"):
            try:
                return ast.parse(self.text, mode="eval").body
            except SyntaxError:
                if "\n" not in self.text:
                    raise
            try:  # brackets let a rule run over several lines
                body = ast.parse(f"(\n{self.text}\n)", mode="eval").body
            except SyntaxError as error:
                error.lineno = (error.lineno or 2) - 1
                raise
        return ast.increment_lineno(body, -1)

    def _check(self, tree: ast.expr, arities: Arities) -> None:
        stack: list[tuple[ast.AST, int]] = [(tree, 0)]
        while stack:
            node, depth = stack.pop()
            if depth > limits.NESTING:
                raise self.too_deep()
            if isinstance(node, ast.expr) and (cause := _objection(node, arities)):
                raise self.error_at(TaskError, node, cause)
            for child in ast.iter_child_nodes(node):
                flat = is_additive(node) and is_additive(child) and child is node.left  # type: ignore[attr-defined]
                stack.append((child, depth + (not flat)))


def is_literal(node: ast.expr) -> bool:
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)


def is_additive(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)


def _objection(node: ast.expr, arities: Arities) -> str | None:
    """Why `node` is outside the rule language, if it is."""
    for part in (node, getattr(node, "op", node), *getattr(node, "ops", ())):
        if type(part) in _REFUSED:
            return "{} is not part of the rule language. {}".format(*_REFUSED[type(part)])
    if not isinstance(node, _NODES) or any(g.is_async for g in getattr(node, "generators", ())):
        return "this construct is not part of the rule language."
    if isinstance(node, ast.Constant) and not isinstance(node.value, int | float | str):
        return f"{node.value!r} is not a number, a boolean or a quoted value name."
    if isinstance(node, ast.Call):
        if not isinstance(node.func, ast.Name):
            return f"only these functions can be called: {', '.join(ARITY)}."
        name = node.func.id
        if name not in arities:
            hint = _ELSEWHERE.get(name.lower()) or suggest(name, arities)
            return f"unknown function {name!r}. {hint}"
        keywords = [keyword.arg for keyword in node.keywords]
        if keywords and (name, keywords) != ("sorted", ["reverse"]):
            return f"{name} takes no keyword arguments{' but reverse' if name == 'sorted' else ''}."
        least, most = arities[name]
        if not least <= len(node.args) <= (len(node.args) if most is None else most):
            span = f"{least} to {most}" if most else "1 or more"
            wanted = least if least == most else span
            return f"{name} takes {wanted} argument(s), not {len(node.args)}."
    return None
