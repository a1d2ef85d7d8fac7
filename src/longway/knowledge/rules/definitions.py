"""`[define]`: named terms, and unrolling their recursion."""

import ast
import keyword
import unicodedata
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from longway.errors import LimitError, TaskError
from longway.knowledge import limits
from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.terms import Expr
from longway.knowledge.rules.builtins import ARITY
from longway.knowledge.rules.operands import Keyed, Thing
from longway.knowledge.rules.syntax import Arities, Rule
from longway.knowledge.source import Source

T = TypeVar("T")
_NESTED_CALLS = 8


@dataclass(frozen=True, eq=False)
class Definition:
    name: str
    parameters: tuple[str, ...] | None
    """None if it is used by its name alone."""
    rule: Rule
    tree: ast.expr


def parse_definitions(
    table: Mapping[str, Any], source: Source
) -> tuple[dict[str, Definition], Arities]:
    """The definitions by name, and every function that rules may call."""
    heads: dict[str, tuple[str, tuple[str, ...] | None]] = {}
    for key in table:
        try:
            name, parameters = _head(key)
        except TaskError as error:
            raise source.error("define", key, str(error)) from None
        if name in heads:
            raise source.error("define", key, f"{name!r} is defined twice.")
        heads[name] = key, parameters
    own = {name: (len(p), len(p)) for name, (_, p) in heads.items() if p is not None}
    arities = {**ARITY, **own}
    found = {}
    for name, (key, parameters) in heads.items():
        text = repr(table[key]) if type(table[key]) in (int, float, bool) else table[key]
        if not isinstance(text, str) or not text.strip():
            cause = 'a definition is a quoted expression, such as "sum(d)".'
            raise source.error("define", key, cause)
        rule = Rule(text.strip(), source.place("define", key))
        found[name] = Definition(name, parameters, rule, rule.parse(arities))
    return found, arities


def _head(key: str) -> tuple[str, tuple[str, ...] | None]:
    name, bracket, rest = unicodedata.normalize("NFKC", key).strip().partition("(")
    inside = rest.removesuffix(")")
    parameters = tuple(map(str.strip, inside.split(","))) if inside.strip() else ()
    words = (name := name.strip(), *parameters)
    if (bracket and inside == rest) or not all(
        word.isidentifier() and not keyword.iskeyword(word) for word in words
    ):
        raise TaskError('expected a name, or a name with parameters, such as "alike(x, y)".')
    if len(set(parameters)) < len(parameters):
        raise TaskError("a parameter is listed twice.")
    if bracket and name in ARITY:
        raise TaskError(f"{name!r} is built in. Choose another name.")
    return name, parameters if bracket else None


class Result(NamedTuple):
    value: Thing
    defined: Expr
    mentioned: frozenset[str]


class _Call(NamedTuple):
    key: Hashable
    definition: Definition
    arguments: Sequence[Thing]


class _PutOffError(Exception):
    """A call lies too deep for Python's stack. It is made first, and its callers start again."""


class Calls:
    """Evaluates each definition once for each list of arguments."""

    def __init__(
        self, algebra: Algebra, expand: Callable[[Definition, Sequence[Thing]], Result]
    ) -> None:
        self._algebra, self._expand = algebra, expand
        self._results: dict[Hashable, Result] = {}
        self._open: dict[Hashable, None] = {}
        """The calls that wait for the present one."""
        self._nested = 0

    def result(self, definition: Definition, arguments: Sequence[Thing], case: Hashable) -> Result:
        """`case` stands for whatever else the result depends on."""
        key = (definition, tuple(map(self._frozen, arguments)), case)
        if key not in self._results:
            if key in self._open:
                raise TaskError(f"{definition.name} is defined by itself, and so never ends.")
            if len(self._open) >= limits.RECURSION:
                raise LimitError(
                    f"definitions are nested past the limit of {limits.RECURSION:,} calls. A "
                    "recursion must end on constants, such as an index or a length."
                )
            if self._nested == _NESTED_CALLS:
                raise _PutOffError(_Call(key, definition, arguments), dict(self._open))
            self._make(_Call(key, definition, arguments))
        return self._results[key]

    def _make(self, call: _Call) -> None:
        self._open[call.key] = None
        self._nested += 1
        try:
            self._results[call.key] = self._expand(call.definition, call.arguments)
        finally:
            self._nested -= 1
            del self._open[call.key]

    def run(self, evaluate: Callable[[], T]) -> T:
        """The result of `evaluate`, which makes calls to any depth within the limit."""
        waiting: list[tuple[_Call, dict[Hashable, None]]] = []
        while True:
            try:
                if not waiting:
                    self._open = {}
                    return evaluate()
                call, self._open = waiting[-1]
                self._make(call)
                waiting.pop()
            except _PutOffError as put_off:
                waiting.append(put_off.args)
                self._algebra.spend(len(put_off.args[1]) >> 4)

    def _frozen(self, thing: Thing) -> Hashable:
        if not isinstance(thing, list):
            return thing
        self._algebra.spend(1 + (len(thing) >> 3))
        keys = id(thing.keys) if isinstance(thing, Keyed) else None
        return keys, tuple((self._frozen(i.value), i.present, i.defined) for i in thing)
