"""Which answers hold in each world, as an automaton that reads one choice at a time.

The compiler's method, rewriting what is left of the rules, is slow on a large ground program. Here
each gate becomes a decision diagram from the bottom up, by Bryant's `apply`.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from longway.knowledge.formats.problog import limits
from longway.knowledge.formats.problog.grounding.circuit import (
    FALSE,
    TRUE,
    Atom,
    Choice,
    Circuit,
    Gate,
)

_PER_GROUNDING_STEP = 24
_MOVES_PER_INPUT = 2
"""An automaton with more, for the size of its circuit, may be smaller in another order."""


@dataclass(frozen=True)
class Automaton:
    """It starts in state 0, and `moves[i][state][outcome]` is its state after `choices[i]`."""

    answers: int
    choices: list[Choice]
    moves: list[list[list[int]]]
    holding: list[list[int]]
    """For each last state, the positions of the answers that hold."""

    @property
    def size(self) -> int:
        """The number of moves, less those from states that ignore their choice."""
        return sum(len(row) for layer in self.moves for row in layer if len(set(row)) > 1)

    @property
    def exclusive(self) -> bool:
        return all(len(answers) <= 1 for answers in self.holding)

    @property
    def exhaustive(self) -> bool:
        return all(self.holding)


class _TooLargeError(Exception):
    pass


def automaton(
    circuit: Circuit, answers: Sequence[int], sizes: Mapping[Choice, int]
) -> Automaton | None:
    """None if it is too large. `sizes` has the number of outcomes of each choice."""
    keys = circuit.below(answers)
    gates = [node for key in keys if isinstance(node := circuit.nodes[key], Gate)]
    as_used = circuit.choices([*(abs(i) for gate in gates for i in gate.inputs), *keys])
    modest = _MOVES_PER_INPUT * sum(len(gate.inputs) + 1 for gate in gates)
    found = []
    # Outermost first makes each `apply` shallow. Innermost first suits a Markov chain.
    for order in (as_used[::-1], as_used):
        diagrams = _Diagrams([sizes[choice] for choice in order])
        with contextlib.suppress(_TooLargeError, RecursionError):
            roots = diagrams.of_circuit(circuit, keys, order)
            moves, holding = diagrams.product([roots[answer] for answer in answers])
            found.append(Automaton(len(answers), order, moves, holding))
        circuit.tracker.spend(diagrams.steps // _PER_GROUNDING_STEP)
        if found and found[0].size <= modest:
            break
    return min(found, key=lambda machine: machine.size, default=None)


class _Diagrams:
    """Reduced ordered decision diagrams with complement edges: a minus sign negates."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._sizes = sizes
        self._levels = {TRUE: len(sizes), FALSE: len(sizes)}
        self._children: dict[int, tuple[int, ...]] = {}
        self._unique: dict[tuple[int, tuple[int, ...]], int] = {}
        self._conjunctions: dict[tuple[int, int], int] = {}
        self.steps = 0

    def _spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > limits.DIAGRAM_STEPS:
            raise _TooLargeError

    def _node(self, level: int, children: tuple[int, ...]) -> int:
        self._spend(4 + len(children))
        if len(set(children)) == 1:
            return children[0]
        if (level, children) not in self._unique:
            node = len(self._unique) + 2
            for signed, own in ((node, children), (-node, tuple(-child for child in children))):
                self._unique[level, own] = signed
                self._levels[signed] = level
                self._children[signed] = own
        return self._unique[level, children]

    def _branches(self, node: int, level: int) -> tuple[int, ...]:
        return self._children[node] if self._levels[node] == level else (node,) * self._sizes[level]

    def _conjunction(self, left: int, right: int) -> int:
        if left in (FALSE, right) or right == TRUE:
            return left
        if left == TRUE or right == FALSE:
            return right
        pair = (left, right) if left < right else (right, left)
        if pair not in self._conjunctions:
            level = min(self._levels[left], self._levels[right])
            pairs = zip(self._branches(left, level), self._branches(right, level), strict=True)
            children = [self._conjunction(one, other) for one, other in pairs]
            self._conjunctions[pair] = self._node(level, tuple(children))
        return self._conjunctions[pair]

    def of_circuit(
        self, circuit: Circuit, keys: Sequence[int], order: Sequence[Choice]
    ) -> dict[int, int]:
        """The diagram of each literal of `keys`."""
        levels = {choice: level for level, choice in enumerate(order)}
        found: dict[int, int] = {}
        for key in keys:
            node = circuit.nodes[key]
            if isinstance(node, Atom):
                outcomes = range(self._sizes[levels[node.choice]])
                children = tuple(TRUE if outcome == node.head else FALSE for outcome in outcomes)
                found[key] = self._node(levels[node.choice], children)
            else:
                found[key] = TRUE
                inputs = [found[literal] for literal in node.inputs]
                for diagram in sorted(inputs, key=self._levels.__getitem__, reverse=True):
                    found[key] = self._conjunction(found[key], diagram)
            found[-key] = -found[key]
        return found

    def product(self, roots: Sequence[int]) -> tuple[list[list[list[int]]], list[list[int]]]:
        """The product construction. A state has the node of each root that may still hold."""
        states = [tuple((index, root) for index, root in enumerate(roots) if root != FALSE)]
        moves: list[list[list[int]]] = []
        for level, size in enumerate(self._sizes):
            following: dict[tuple[tuple[int, int], ...], int] = {}
            moves.append([])
            for state in states:
                self._spend(size * (4 + len(state)) // 4)
                rows = [(index, self._branches(node, level)) for index, node in state]
                successors = (
                    tuple([(index, row[outcome]) for index, row in rows if row[outcome] != FALSE])
                    for outcome in range(size)
                )
                moves[-1].append([following.setdefault(s, len(following)) for s in successors])
            states = list(following)
        return moves, [[index for index, _ in state] for state in states]
