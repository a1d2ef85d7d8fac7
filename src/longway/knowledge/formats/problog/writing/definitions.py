"""From a circuit to expressions, with a definition for each named or shared gate."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from longway.knowledge.formats.problog.grounding.circuit import TRUE, Atom, Choice, Circuit, Gate
from longway.knowledge.formats.problog.writing.concepts import Concept
from longway.knowledge.formats.problog.writing.naming import Names, words
from longway.knowledge.formats.problog.writing.translation import Translation

_MOST_INLINE = 200
"""A longer expression is defined, even if it is used once."""
_WIDTH = 80

Operator = Literal["and", "or", "test"]


@dataclass(frozen=True)
class _Expression:
    operator: Operator
    parts: tuple[str, ...]

    def text(self, separator: str = " ") -> str:
        return f"{separator}{self.operator} ".join(self.parts)

    def within(self, operator: Operator) -> Sequence[str]:
        """Its parts as operands of `operator`."""
        if self.operator in (operator, "test"):
            return self.parts
        return [f"({self.text()})"]


class Definitions:
    """Writes `[define]` for all that `roots` depend on. A definition follows those that it uses."""

    def __init__(
        self,
        circuit: Circuit,
        roots: Sequence[int],
        concepts: Mapping[Choice, Concept],
        names: Names,
        task: Translation,
    ) -> None:
        self._circuit, self._names, self._task = circuit, names, task
        self._expressions = {TRUE: _name("True"), -TRUE: _name("False")}
        nodes = {key: circuit.nodes[key] for key in circuit.below(roots) if key != TRUE}
        gates = [node for node in nodes.values() if isinstance(node, Gate)]
        uses = Counter([*roots, *(literal for gate in gates for literal in gate.inputs)])
        for key, node in nodes.items():
            if isinstance(node, Atom):
                concept = concepts[node.choice]
                for literal in (key, -key):
                    test = concept.condition(node.head, holds=literal > 0)
                    self._expressions[literal] = _Expression("test", (test,))
            else:
                self._add(key, node, is_shared=uses[key] + uses[-key] > 1)

    def _add(self, key: int, gate: Gate, *, is_shared: bool) -> None:
        operators: dict[int, Operator] = {1: "and", -1: "or"}
        for sign, operator in operators.items():
            inputs = (self._expressions[sign * literal] for literal in gate.inputs)
            parts = dict.fromkeys(part for item in inputs for part in item.within(operator))
            self._expressions[sign * key] = _Expression(operator, tuple(parts))
        named = [literal for literal in (key, -key) if literal in self._circuit.names]
        both, either = (self._expressions[literal].text() for literal in (key, -key))
        is_short = len(both) <= (_WIDTH // 2 if is_shared else _MOST_INLINE)
        if is_short and not named:
            return
        plainer = key if both.count("not ") + both.count("!=") <= either.count("not ") else -key
        literal = named[0] if named else plainer
        wish = words(self._circuit.names[literal]) if named else "part"
        name = self._names.claim(wish, suffix="holds" if named else "")
        expression = self._expressions[literal]
        self._task.add("define", name, expression.text("\n" if len(both) > _WIDTH else " "))
        self._expressions[literal] = _name(name)
        self._expressions[-literal] = _Expression("test", (f"not {name}",))

    def operand(self, literal: int) -> str:
        """An expression that may stand beside any operator."""
        text = self._expressions[literal].text()
        return text if text.isidentifier() else f"({text})"


def _name(text: str) -> _Expression:
    return _Expression("test", (text,))
