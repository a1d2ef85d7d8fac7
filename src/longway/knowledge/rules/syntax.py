"""Parsing a rule, checking that it stays within the language, and pointing at a place in it."""

import ast
import warnings
from dataclasses import dataclass

from longway.errors import LimitError, LongwayError, TaskError, suggest
from longway.knowledge import limits
from longway.knowledge.rules.builtins import ARITY

_NODES = (
    *(ast.Constant, ast.Name, ast.List, ast.Tuple, ast.Subscript, ast.Slice, ast.Call),
    *(ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.GeneratorExp, ast.ListComp),
)
_REFUSED: dict[type[ast.AST], tuple[str, str]] = {
    ast.Div: ("'/'", "Use // for integer division."),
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
    ast.NamedExpr: ("':='", "Write the expression out."),
    ast.Lambda: ("a lambda", "Write the expression out."),
}


@dataclass(frozen=True)
class Rule:
    """A rule's text, and its place in the task."""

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

    def parse(self) -> ast.expr:
        """The rule's syntax tree. Nothing in it is ever executed."""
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
        self._check(tree)
        return tree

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

    def _check(self, tree: ast.expr) -> None:
        stack: list[tuple[ast.AST, int]] = [(tree, 0)]
        while stack:
            node, depth = stack.pop()
            if depth > limits.NESTING:
                raise self.too_deep()
            if isinstance(node, ast.expr) and (cause := _objection(node)):
                raise self.error_at(TaskError, node, cause)
            for child in ast.iter_child_nodes(node):
                flat = is_additive(node) and is_additive(child) and child is node.left  # type: ignore[attr-defined]
                stack.append((child, depth + (not flat)))


def is_additive(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)


def _objection(node: ast.expr) -> str | None:
    """Why `node` is outside the rule language, if it is."""
    for part in (node, getattr(node, "op", node), *getattr(node, "ops", ())):
        if type(part) in _REFUSED:
            return "{} is not part of the rule language. {}".format(*_REFUSED[type(part)])
    if not isinstance(node, _NODES) or any(g.is_async for g in getattr(node, "generators", ())):
        return "this construct is not part of the rule language."
    if isinstance(node, ast.Constant) and not isinstance(node.value, int | str):
        return f"{node.value!r} is not an integer, a boolean or a quoted value name."
    if isinstance(node, ast.Call):
        if not isinstance(node.func, ast.Name):
            return f"only these functions can be called: {', '.join(ARITY)}."
        name = node.func.id
        if name not in ARITY:
            return f"unknown function {name!r}. {suggest(name, ARITY)}"
        if node.keywords:
            return f"{name} takes no keyword arguments."
        least, most = ARITY[name]
        if not least <= len(node.args) <= (most or len(node.args)):
            span = f"{least} to {most}" if most else "1 or more"
            wanted = least if least == most else span
            return f"{name} takes {wanted} argument(s), not {len(node.args)}."
    return None
