"""From an automaton to definitions that form a decision diagram, which compiles in linear time."""

from collections.abc import Mapping, Sequence

from longway.knowledge.formats.problog import limits
from longway.knowledge.formats.problog.grounding.automaton import Automaton
from longway.knowledge.formats.problog.grounding.circuit import Choice
from longway.knowledge.formats.problog.writing.concepts import Concept
from longway.knowledge.formats.problog.writing.naming import Names
from longway.knowledge.formats.problog.writing.translation import Translation


class Decisions:
    """Writes `[define]` for automata. Each definition picks a later one by one concept's value."""

    def __init__(self, concepts: Mapping[Choice, Concept], names: Names, task: Translation) -> None:
        self._concepts, self._names, self._task = concepts, names, task
        self._indices: dict[Choice, str] = {}

    def last_state(self, machine: Automaton, stem: str) -> str:
        """An expression for it. A long diagram is cut into stages, to stay shallow."""
        state = None
        for start in range(0, max(1, len(machine.choices)), limits.DEPTH):
            stage = slice(start, start + limits.DEPTH)
            entrances = self._stage(machine.choices[stage], machine.moves[stage], stem)
            text = f"[{', '.join(entrances)}][{state}]" if state else entrances[0]
            state = self._define(f"{stem}_case", text)
        assert state is not None
        return state

    def _stage(
        self, choices: Sequence[Choice], moves: Sequence[list[list[int]]], stem: str
    ) -> list[str]:
        """For each first state, an expression for the last."""
        exits = 1 + max(map(max, moves[-1])) if moves else 1
        nodes = list(map(str, range(exits)))
        for choice, layer in zip(reversed(choices), reversed(moves), strict=True):
            nodes = [self._node(choice, [nodes[state] for state in row], stem) for row in layer]
        return nodes

    def _node(self, choice: Choice, children: Sequence[str], stem: str) -> str:
        if len(set(children)) == 1:
            return children[0]
        concept = self._concepts[choice]
        if concept.values is None:
            text = f"{children[0]} if {concept.name} else {children[1]}"
        else:
            text = f"[{', '.join(children)}][{self._index(choice, concept.name, concept.values)}]"
        return self._define(f"{stem}_by_{concept.name}", text)

    def _index(self, choice: Choice, name: str, values: Sequence[object]) -> str:
        """An expression for the position of a concept's value."""
        if list(values) == list(range(len(values))):
            return name
        if choice not in self._indices:
            terms = (f"{index} * ({name} == {value!r})" for index, value in enumerate(values))
            self._indices[choice] = self._define(f"{name}_position", " + ".join(terms))
        return self._indices[choice]

    def _define(self, wish: str, text: str) -> str:
        name = self._names.claim(wish)
        self._task.add("define", name, text)
        return name
