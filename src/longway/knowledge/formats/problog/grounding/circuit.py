"""The ground program as an acyclic circuit of AND and OR gates over the program's choices."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from problog.logic import Term
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from longway.knowledge.formats.problog.grounding.annotations import Disjunction
from longway.knowledge.formats.problog.grounding.program import Node, Program

_ITEMS_PER_STEP = 16


@dataclass(frozen=True, eq=False)
class Choice:
    """One grounding of a disjunction: a random variable."""

    disjunction: Disjunction
    values: dict[str, Term]


@dataclass(frozen=True)
class Atom:
    """That a choice falls on one of its heads."""

    choice: Choice
    head: int


@dataclass(frozen=True)
class Gate:
    """An AND of literals. With none it is true, and a negated one is an OR."""

    inputs: tuple[int, ...]
    depth: int = field(compare=False)


TRUE, FALSE = 1, -1


class Circuit:
    """A literal is a key of `nodes`, with a minus sign if it is negated. Inputs come first.

    Cycles are unrolled as ProbLog does it: a proof may not use the atom that it proves.
    """

    def __init__(self, program: Program) -> None:
        self._program, self.tracker = program, program.tracker
        self.nodes: dict[int, Atom | Gate] = {TRUE: Gate((), 0)}
        self.names: dict[int, Term] = {}
        """Ground atoms of the program, by the literal that is true when they are."""
        self._keys: dict[Atom | Gate, int] = {Gate((), 0): TRUE}
        self._choices: dict[object, Choice] = {}
        self._literals: dict[tuple[int, frozenset[int]], int] = {}
        self._components = _strong_components(program.formula)

    def literal(self, node: Node) -> int:
        """The literal of a node of ProbLog's ground program."""
        return self._unrolled(node, frozenset())

    def _unrolled(self, key: Node, ancestors: frozenset[int]) -> int:
        """`ancestors` are the disjunctions above `key` that lie on a cycle with it."""
        if not key:
            return FALSE if key is None else TRUE
        if key < 0:
            if ancestors:
                raise self.tracker.error("an atom depends on its own negation.")
            return -self._unrolled(-key, ancestors)
        if key in ancestors:
            return FALSE
        if (key, ancestors) not in self._literals:
            node = self._program.formula.get_node(key)
            is_atom = type(node).__name__ == "atom"
            found = self._atom(node) if is_atom else self._compound(key, node, ancestors)
            self._literals[key, ancestors] = found
        return self._literals[key, ancestors]

    def _atom(self, node: Any) -> int:
        disjunction, head, values = self._program.choice_of(node)
        group = node.identifier if node.group is None else node.group
        return self._key(Atom(self._choices.setdefault(group, Choice(disjunction, values)), head))

    def _compound(self, key: int, node: Any, ancestors: frozenset[int]) -> int:
        self.tracker.spend(1 + (2 * len(node.children) + len(ancestors)) // _ITEMS_PER_STEP)
        sign = -1 if type(node).__name__ == "disj" else 1
        below = ancestors | {key} if sign < 0 else ancestors
        inputs = []
        for child in node.children:
            on_cycle = child and self._components[abs(child)] == self._components[key]
            inputs.append(sign * self._unrolled(child, below if on_cycle else frozenset()))
        literal = sign * self.conjunction(inputs)
        if node.name is not None and not ancestors:
            name = abs(node.name)
            if name.signature in self._program.predicates and name.is_ground():
                self.names.setdefault(-literal if node.name.is_negated() else literal, name)
        return literal

    def _key(self, node: Atom | Gate) -> int:
        key = self._keys.setdefault(node, len(self.nodes) + 1)
        self.nodes.setdefault(key, node)
        return key

    def conjunction(self, literals: Iterable[int]) -> int:
        inputs: dict[int, None] = dict.fromkeys(literal for literal in literals if literal != TRUE)
        if FALSE in inputs or any(-literal in inputs for literal in inputs):
            return FALSE
        if len(inputs) == 1:
            return next(iter(inputs))
        depth = max(map(self.depth, inputs), default=0)
        return self._key(Gate(tuple(inputs), depth))

    def disjunction(self, literals: Iterable[int]) -> int:
        return -self.conjunction(-literal for literal in literals)

    def depth(self, literal: int) -> int:
        """How often AND and OR alternate below `literal`: only a negation adds a level."""
        node = self.nodes[abs(literal)]
        return node.depth + (literal < 0) if isinstance(node, Gate) else 1

    def below(self, literals: Iterable[int]) -> list[int]:
        """The keys of the nodes that `literals` depend on, inputs first."""
        seen: set[int] = set()
        stack = list(literals)
        while stack:
            if (key := abs(stack.pop())) not in seen:
                seen.add(key)
                node = self.nodes[key]
                stack.extend(node.inputs if isinstance(node, Gate) else ())
        self.tracker.spend(len(seen) // _ITEMS_PER_STEP)
        return sorted(seen)

    def size(self, literals: Iterable[int]) -> int:
        """The number of inputs of all gates that `literals` depend on."""
        nodes = (self.nodes[key] for key in self.below(literals))
        return sum(len(node.inputs) for node in nodes if isinstance(node, Gate))

    def choices(self, keys: Iterable[int]) -> list[Choice]:
        nodes = (self.nodes[key] for key in keys)
        return list(dict.fromkeys(node.choice for node in nodes if isinstance(node, Atom)))


def _strong_components(formula: Any) -> list[int]:
    """For each node, a number that it shares with the nodes on its cycles."""
    parents, children = [0], [0]
    for key, node, kind in formula:
        for child in () if kind == "atom" else filter(None, node.children):
            parents.append(key)
            children.append(abs(child))
    size = len(formula) + 1
    graph = coo_array(([1] * len(parents), (parents, children)), shape=(size, size))
    components: list[int] = connected_components(graph, connection="strong")[1].tolist()
    return components
