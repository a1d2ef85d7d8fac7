"""Layered multi-valued decision diagrams: sets of assignments, stored by their shared parts."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from longway.errors import LimitError
from longway.knowledge import deadline, limits

State = TypeVar("State", bound=Hashable)
Node = dict[int, int]
"""For each position of the layer's variable that is possible, a node of the next layer."""
Rows = NDArray[np.int32]
"""Positions, with a row per assignment."""

UNKNOWN = -1
"""In place of a position: the value was not observed."""
_DENSE_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class Diagram:
    """A set of assignments to `variables`: the paths from node 0 of the first layer to the end.

    Every node lies on such a path, and no two nodes of a layer have the same edges. An
    assignment is a position in `range(size)` for each variable.
    """

    variables: tuple[int, ...]
    sizes: tuple[int, ...]
    layers: list[list[Node]]
    empty: bool = False

    @staticmethod
    def build(
        variables: Sequence[int],
        sizes: Sequence[int],
        root: State,
        expand: Callable[[int, State], Mapping[int, State]],
        *,
        limit: int = limits.COMPILE_STEPS,
    ) -> Diagram:
        """Top-down construction: `expand(level, state)` gives the next state for each position."""
        layers = []
        states = [root]
        edges = 0
        pause = min(limit, deadline.STEPS_BETWEEN_CHECKS)
        for level in range(len(variables)):
            following: dict[State, int] = {}
            layer = []
            for state in states:
                children = expand(level, state).items()
                layer.append({p: following.setdefault(s, len(following)) for p, s in children})
                edges += 1 + len(children)
                if edges <= pause:
                    continue
                deadline.spend(deadline.STEPS_BETWEEN_CHECKS)
                pause = min(limit, edges + deadline.STEPS_BETWEEN_CHECKS)
                if edges > limit:
                    raise LimitError(
                        f"a diagram grew past {limit:,} edges at variable {level + 1:,} of "
                        f"{len(variables):,}. Split the task, or make its domains smaller."
                    )
            layers.append(layer)
            states = list(following)
        return Diagram.reduced(variables, sizes, layers, len(states))

    @staticmethod
    def reduced(
        variables: Sequence[int], sizes: Sequence[int], layers: list[list[Node]], ends: int
    ) -> Diagram:
        """Drop dead nodes and merge equal ones, bottom up. All `ends` last nodes accept."""
        merged = [0] * ends
        result: list[list[Node]] = []
        for layer in reversed(layers):
            deadline.spend(len(layer))
            unique: dict[tuple[tuple[int, int], ...], int] = {}
            keys = (
                tuple(sorted([(p, merged[c]) for p, c in node.items() if merged[c] >= 0]))
                for node in layer
            )
            merged = [unique.setdefault(key, len(unique)) if key else -1 for key in list(keys)]
            result.append([dict(key) for key in unique])
        return Diagram(tuple(variables), tuple(sizes), result[::-1], merged != [0])

    @staticmethod
    def of_rows(variables: Sequence[int], sizes: Sequence[int], rows: Rows) -> Diagram:
        """The set of `rows`, which have a column for each of `variables`."""
        layers: list[list[Node]] = []
        nodes = np.zeros(len(rows), np.int64)  # a trie: for each row, the node of its prefix
        width = min(1, len(rows))
        for column, size in zip(rows.T, sizes, strict=True):
            edges, nodes = np.unique(nodes * (size + 1) + column + 1, return_inverse=True)
            layers.append([{} for _ in range(width)])
            for child, edge in enumerate(edges.tolist()):
                layers[-1][edge // (size + 1)][edge % (size + 1) - 1] = child
            width = len(edges)
        return Diagram.reduced(variables, sizes, layers, width)

    @staticmethod
    def everything(variables: Sequence[int], sizes: Sequence[int]) -> Diagram:
        layers = [[dict.fromkeys(range(size), 0)] for size in sizes]
        return Diagram(tuple(variables), tuple(sizes), layers)

    def nothing(self, levels: Sequence[int] | None = None) -> Diagram:
        """The empty set over the variables at `levels`."""
        levels = range(len(self.variables)) if levels is None else levels
        return Diagram(*self._columns(levels), [[] for _ in levels], empty=True)

    def _columns(self, levels: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return tuple(self.variables[i] for i in levels), tuple(self.sizes[i] for i in levels)

    @cached_property
    def level_of(self) -> dict[int, int]:
        return {variable: level for level, variable in enumerate(self.variables)}

    @cached_property
    def edges(self) -> int:
        return sum(len(node) for layer in self.layers for node in layer)

    @property
    def description(self) -> str:
        return f"a diagram of {self.edges:,} edges"

    @cached_property
    def key(self) -> Hashable:
        """Equal for two diagrams that hold the same tuples, whatever their variables."""
        layers = []
        order = [] if self.empty else [0]
        for layer in self.layers:
            number: dict[int, int] = {}  # nodes are numbered as they are first reached
            edges = (layer[node].items() for node in order)
            nodes = [tuple([(p, number.setdefault(c, len(number))) for p, c in e]) for e in edges]
            layers.append(tuple(nodes))
            order = list(number)
        return self.empty, self.sizes, tuple(layers)

    @cached_property
    def count(self) -> int:
        """The number of assignments."""
        counts = [1]
        for layer in reversed(self.layers):
            counts = [sum([counts[child] for child in node.values()]) for node in layer]
        return 0 if self.empty else counts[0]

    def positions(self, variable: int) -> set[int]:
        """The positions that `variable` takes in some assignment."""
        return set().union(*self.layers[self.level_of[variable]])

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        """The assignments, lazily, in lexicographic order."""
        if self.empty:
            return
        if not self.layers:
            yield ()
            return
        path: list[int] = []
        stack = [iter(self.layers[0][0].items())]
        while stack:
            edge = next(stack[-1], None)
            del path[len(stack) - 1 :]
            if edge is None:
                stack.pop()
            elif len(stack) == len(self.layers):
                yield (*path, edge[0])
            else:
                path.append(edge[0])
                stack.append(iter(self.layers[len(stack)][edge[1]].items()))

    def __contains__(self, path: Sequence[int]) -> bool:
        node: int | None = None if self.empty else 0
        for layer, position in zip(self.layers, path, strict=True):
            node = None if node is None else layer[node].get(position)
        return node is not None

    def first(self) -> dict[int, int]:
        """One assignment, by variable."""
        return dict(zip(self.variables, next(iter(self)), strict=True))

    def rows(self) -> Rows:
        """All assignments, with a column per level."""
        return np.array(list(self), np.int32).reshape(self.count, len(self.variables))

    # Sets from sets

    def fix(self, evidence: Mapping[int, int]) -> Diagram:
        """Conditioning: the assignments of the other variables that go with `evidence`."""
        kept = [i for i, variable in enumerate(self.variables) if variable not in evidence]
        stops = [*kept, len(self.variables)]

        def skip(start: int, stop: int, node: int | None) -> int | None:
            for level in range(start, stop):
                if node is None:
                    break
                node = self.layers[level][node].get(evidence[self.variables[level]])
            return node

        def expand(i: int, node: int) -> dict[int, int]:
            edges = self.layers[kept[i]][node]
            if kept[i] + 1 == stops[i + 1]:
                return edges
            ends = ((p, skip(kept[i] + 1, stops[i + 1], child)) for p, child in edges.items())
            return {p: end for p, end in ends if end is not None}

        root = None if self.empty else skip(0, stops[0], 0)
        if root is None:
            return self.nothing(kept)
        return self.build(*self._columns(kept), root, expand)

    def where(self, allowed: Mapping[int, Collection[int]]) -> Diagram:
        """The assignments in which each variable of `allowed` has one of its positions there."""

        def expand(level: int, node: int) -> dict[int, int]:
            edges = self.layers[level][node]
            keep = allowed.get(self.variables[level])
            return edges if keep is None else {p: c for p, c in edges.items() if p in keep}

        return self if self.empty else self.build(self.variables, self.sizes, 0, expand)

    def matching(self, positions: Mapping[int, int]) -> Diagram:
        """The assignments that agree with `positions`. Unlike `fix`, it keeps their variables."""
        allowed = {variable: {position} for variable, position in positions.items()}
        return self.where(allowed) if allowed else self

    def project(self, variables: Collection[int]) -> Diagram:
        """Existential quantification of all but `variables`, by subset construction."""
        kept = sorted(self.level_of[variable] for variable in variables)
        if self.empty:
            return self.nothing(kept)
        if len(kept) == len(self.variables):
            return self
        skipped: dict[tuple[int, frozenset[int]], frozenset[int]] = {}

        def skip(i: int, nodes: frozenset[int]) -> frozenset[int]:
            if i + 1 == len(kept):
                return frozenset()
            if (i, nodes) not in skipped:
                ends = nodes
                for layer in self.layers[kept[i] + 1 : kept[i + 1]]:
                    ends = frozenset([child for node in ends for child in layer[node].values()])
                skipped[i, nodes] = ends
            return skipped[i, nodes]

        def expand(i: int, nodes: frozenset[int]) -> dict[int, frozenset[int]]:
            return {p: skip(i, ends) for p, ends in self._children(kept[i], nodes).items()}

        root = frozenset(range(len(self.layers[kept[0]])) if kept else ())
        return self.build(*self._columns(kept), root, expand)

    def widened(self, like: Diagram) -> Diagram:
        """The same set over the variables of `like`, in its order. Added variables are free."""

        def expand(level: int, node: int) -> Node:
            if (own := self.level_of.get(like.variables[level])) is None:
                return dict.fromkeys(range(like.sizes[level]), node)
            return self.layers[own][node]

        return like.nothing() if self.empty else self.build(like.variables, like.sizes, 0, expand)

    def _children(self, level: int, nodes: frozenset[int]) -> dict[int, frozenset[int]]:
        children: dict[int, set[int]] = {}
        for node in nodes:
            for position, child in self.layers[level][node].items():
                children.setdefault(position, set()).add(child)
        return {position: frozenset(children[position]) for position in sorted(children)}

    def with_unknown(
        self, variables: Collection[int], *, limit: int = limits.COMPILE_STEPS
    ) -> Diagram:
        """The diagram in which `variables` may also be `UNKNOWN`, if any value of theirs fits."""

        def expand(level: int, nodes: frozenset[int]) -> dict[int, frozenset[int]]:
            children = self._children(level, nodes)
            if self.variables[level] in variables:
                children[UNKNOWN] = frozenset().union(*children.values())
            return children

        if self.empty or not variables:
            return self
        return self.build(self.variables, self.sizes, frozenset([0]), expand, limit=limit)

    def __and__(self, other: Diagram) -> Diagram:
        return self.intersection(other)

    def intersection(self, other: Diagram, *, limit: int = limits.COMPILE_STEPS) -> Diagram:
        def expand(level: int, pair: tuple[int, int]) -> dict[int, tuple[int, int]]:
            mine, theirs = self.layers[level][pair[0]], other.layers[level][pair[1]]
            return {p: (child, theirs[p]) for p, child in mine.items() if p in theirs}

        if self.empty or other.empty:
            return self.nothing()
        return self.build(self.variables, self.sizes, (0, 0), expand, limit=limit)

    def __sub__(self, other: Diagram) -> Diagram:
        def expand(level: int, pair: tuple[int, int]) -> dict[int, tuple[int, int]]:
            theirs = other.layers[level][pair[1]] if pair[1] >= 0 else {}
            last = level + 1 == len(self.layers)
            edges = self.layers[level][pair[0]].items()
            return {p: (c, theirs.get(p, -1)) for p, c in edges if not (last and p in theirs)}

        if self.empty or other.empty:
            return self
        if not self.layers:
            return self.nothing()
        return self.build(self.variables, self.sizes, (0, 0), expand)

    # Many rows at once

    @cached_property
    def arrays(self) -> list[NDArray[np.int64]]:
        """For each layer, the source node, the position and the target node of its edges."""
        return [
            np.array([(n, p, c) for n, node in enumerate(layer) for p, c in node.items()], np.int64)
            .reshape(-1, 3)
            .T.copy()
            for layer in self.layers
        ]

    def step(self, level: int, nodes: NDArray[np.int64], column: Rows) -> NDArray[np.int64]:
        """Where each of `nodes` goes with its position in `column`; -1 if nowhere."""
        source, position, target = self.arrays[level]
        stride = self.sizes[level] + 1
        keys, wanted = source * stride + position + 1, nodes * stride + column + 1
        cells = (len(self.layers[level]) + 1) * stride
        if cells <= min(_DENSE_CELLS, 64 * len(nodes)):
            table = np.full(cells, -1)  # node -1 wraps round to a last row with no edges
            table[keys] = target
            return table[wanted]
        found = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        return np.where(keys[found] == wanted, target[found], -1)

    def accepts(self, column: Callable[[int], Rows], rows: int) -> NDArray[np.bool_]:
        """Which of `rows` assignments are in the set. `column(variable)` gives their positions."""
        if self.empty:
            return np.zeros(rows, bool)
        nodes = np.zeros(rows, np.int64)
        for level, variable in enumerate(self.variables):
            nodes = self.step(level, nodes, column(variable))
        return nodes >= 0

    def completions(self, rows: Rows, free: Collection[int]) -> tuple[NDArray[np.int64], Rows]:
        """Every way to fill the `free` columns of `rows`: the index of the row, and the result.

        Here `rows` have a column for every variable of the task, not for every level.
        """
        origin, nodes = np.arange(len(rows)), np.zeros(len(rows), np.int64)
        trail = []
        for level, variable in enumerate(self.variables):
            if variable in free:
                source, position, target = self.arrays[level]
                starts = np.searchsorted(source, nodes)
                degrees = np.searchsorted(source, nodes, side="right") - starts
                if degrees.sum() > max(limits.COMPILE_STEPS, 16 * len(rows)):
                    raise LimitError("the rows admit too many labels to list. Add label columns.")
                parent = np.repeat(np.arange(len(nodes)), degrees)
                edge = np.arange(len(parent)) + (starts - np.cumsum(degrees) + degrees)[parent]
                origin, nodes = origin[parent], target[edge]
                trail.append((variable, parent.astype(np.int32), position[edge].astype(np.int32)))
            else:
                nodes = self.step(level, nodes, rows[origin, variable])
        alive = np.flatnonzero(nodes >= 0)
        origin = origin[alive]
        filled = rows[origin]
        for variable, parents, positions in reversed(trail):
            filled[:, variable] = positions[alive]
            alive = parents[alive]
        return origin, filled
