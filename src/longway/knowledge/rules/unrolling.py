"""From a task's rules to a condition for each."""

import itertools
from collections.abc import Mapping
from typing import Any

from longway.errors import LimitError, TaskError
from longway.knowledge import deadline, limits
from longway.knowledge.compiler import terms
from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.cases import by_case
from longway.knowledge.compiler.terms import Expr, Var
from longway.knowledge.constants import Constants
from longway.knowledge.declarations import Declarations
from longway.knowledge.rules.definitions import parse_definitions
from longway.knowledge.rules.interpreter import Equated, Interpreter, Unrolling
from longway.knowledge.rules.scope import LengthNeededError, Scope
from longway.knowledge.rules.syntax import Rule
from longway.knowledge.variables import Variable


class Unrolled:
    """A rule on arrays whose length varies is unrolled for each length in turn.

    Attributes:
        conditions: by rule, and after them what the declarations imply.
        mentioned: by rule, the variables that it names, itself or through definitions.
    """

    def __init__(
        self, tables: Mapping[str, Any], declared: Declarations, constants: Mapping[str, Constants]
    ) -> None:
        self.algebra, self.declared = Algebra(), declared
        self.scope = Scope(self.algebra, declared, constants)
        self.algebra.work = 0
        self._labels = {i for i, slot in enumerate(declared.slots) if slot.variable.role == "label"}
        definitions, arities = parse_definitions(tables["define"], declared.source)
        self.interpreter = Interpreter(self.scope, definitions)
        self.conditions: dict[str, Expr] = {}
        self.mentioned: dict[str, set[str]] = {}
        for name, text in tables["rules"].items():
            place = declared.source.place("rules", name)
            if not isinstance(text, str) or not text.strip():
                raise TaskError(f'{place}: a rule is a quoted expression, such as "y == a + b".')
            rule = Rule(text.strip(), place)
            before = len(self.interpreter.equated)
            unrolling = Unrolling(rule, rule.parse(arities))
            self.conditions[name] = condition = self._over_lengths(unrolling, {})
            unrolling.require_sense()
            self.mentioned[name] = unrolling.mentioned
            if definitions or "sorted" in text:  # otherwise the limit on its syntax is enough
                self._check_depth(rule, condition, self.interpreter.equated[before:])
            deadline.spend(len(text))
        self.conditions |= self._implied()

    def _check_depth(self, rule: Rule, condition: Expr, equated: list[Equated]) -> None:
        parts = [condition, *(term for own in equated for term in own.terms)]
        if terms.depth(*parts) > limits.TERM_DEPTH:
            cause = f"written out, it is nested past the limit of {limits.TERM_DEPTH} levels."
            raise LimitError(f"{rule.place}: {cause}")

    def _over_lengths(self, unrolling: Unrolling, lengths: Mapping[str, int]) -> Expr:
        try:
            return self.interpreter.condition(unrolling, lengths)
        except LengthNeededError as needed:
            (length,) = needed.args
        if len(lengths) == limits.VARYING_ARRAYS:
            cause = f"past the limit of {limits.VARYING_ARRAYS} arrays whose length varies."
            raise LimitError(f"{unrolling.rule.place}: {cause}")
        unrolling.mentioned.add(length.name)
        values = length.domain.values
        cases = [self._over_lengths(unrolling, {**lengths, length.name: n}) for n in values]
        return by_case(self.algebra, self._term(length.name), cases, self._labels)

    def _implied(self) -> dict[str, Expr]:
        """Arrays in the same inputs end together, and a label has one form for each length."""
        found = {}
        for item in self.declared.inputs:
            lengths = (self.declared.slots[slot].variable.length for slot in item.slots)
            for one, other in itertools.pairwise(filter(None, dict.fromkeys(lengths))):
                gap = self.algebra.subtract(self._term(one), self._term(other))
                found[f"{one} == {other}"] = self.algebra.is_zero(gap)
        for variable in self.declared.varying:
            if variable.role == "label":
                found[f"the end of {variable.name}"] = self.padding(variable)
        return found

    def _term(self, length: str) -> Var:
        term = self.scope.things[length]
        assert isinstance(term, Var)
        return term

    def padding(self, variable: Variable, fillers: Mapping[int, int] | None = None) -> Expr:
        """That the cells past the end of an array hold position 0, or else their `fillers`."""
        algebra, length = self.algebra, self._term(self.declared.length_of(variable).name)
        return algebra.conjunction(
            algebra.implication(
                algebra.is_nonpositive(algebra.subtract(length, variable.index_of(slot))),
                self.scope.has(slot, (fillers or {}).get(slot, 0)),
            )
            for slot in variable.slots
        )
