"""Constraints on the variables of a map. A set of values is a bit mask."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from longway.knowledge.compiler.propagation import bits as bits
from longway.knowledge.diagram import Diagram


def has_both_or_neither(mask: int, one: int, other: int) -> bool:
    return (mask >> one ^ mask >> other) & 1 == 0


def mask_of(positions: Iterable[int]) -> int:
    return sum(1 << position for position in positions)


class Narrowed(NamedTuple):
    """The result of enforcing generalised arc consistency on one relation."""

    supported: tuple[int, ...]
    """For each column, the values that some tuple still has."""
    relation: Relation | None
    """What is left to check once the columns have those values, if anything."""
    columns: tuple[int, ...]
    """The columns that `relation` still constrains."""


class Relation:
    """A set of tuples. Many constraints share one, so every query on it is memoised."""

    def __init__(self, diagram: Diagram, table: Relations) -> None:
        self.diagram, self._table = diagram, table
        self._narrowed: dict[tuple[int, ...], Narrowed | None] = {}
        self._classes: dict[int, list[int]] = {}
        self._symmetric: dict[tuple[tuple[int, ...], int, int], bool] = {}

    def narrow(self, domains: tuple[int, ...]) -> Narrowed | None:
        """The tuples within `domains`, or None if there are none."""
        if domains not in self._narrowed:
            self._narrowed[domains] = self._narrow(domains)
        return self._narrowed[domains]

    def _narrow(self, domains: tuple[int, ...]) -> Narrowed | None:
        diagram = self.diagram
        smaller = {
            i: set(bits(m)) for i, m in enumerate(domains) if m.bit_count() < diagram.sizes[i]
        }
        diagram = diagram.where(smaller) if smaller else diagram
        if diagram.empty:
            return None
        supported = [diagram.positions(column) for column in diagram.variables]
        idle = {  # the columns in which the choice among the supported values does not matter
            column: min(values)
            for column, (values, layer) in enumerate(zip(supported, diagram.layers, strict=True))
            if all(len(node) == len(values) and len(set(node.values())) == 1 for node in layer)
        }
        columns = tuple(column for column in diagram.variables if column not in idle)
        rest = self._table.intern(diagram.fix(idle) if idle else diagram) if columns else None
        return Narrowed(tuple(map(mask_of, supported)), rest, columns)

    def classes(self, column: int) -> list[int]:
        """A number for each value of a column, equal for values that are interchangeable there."""
        if column not in self._classes:
            edges: list[list[tuple[int, int]]] = [[] for _ in range(self.diagram.sizes[column])]
            for index, node in enumerate(self.diagram.layers[column]):
                for value, child in node.items():
                    if value >= 0:
                        edges[value].append((index, child))
            numbers: dict[Hashable, int] = {}
            self._classes[column] = [numbers.setdefault(tuple(e), len(numbers)) for e in edges]
        return self._classes[column]

    def symmetric(self, columns: tuple[int, ...], one: int, other: int) -> bool:
        """Whether swapping two values in all of `columns` at once gives the same tuples."""
        key = columns, one, other
        if key not in self._symmetric:
            swap = {one: other, other: one}
            self._symmetric[key] = self.unchanged_by(dict.fromkeys(columns, swap))
        return self._symmetric[key]

    def unchanged_by(self, permutations: Mapping[int, Mapping[int, int]]) -> bool:
        """Whether permuting the values of some columns gives the same tuples."""
        if not permutations:
            return True
        layers, first, last = self.diagram.layers, min(permutations), max(permutations)
        seen = set()  # a column, and the nodes that a tuple and its copy reach there
        for start in range(len(layers[first])):
            stack = [(first, start, start)]
            while stack:  # depth first, so that a difference shows soon
                column, node, moved_node = stack.pop()
                layer, rename = layers[column], permutations.get(column, {})
                for value, child in layer[node].items():
                    moved_child = layer[moved_node].get(rename.get(value, value))
                    # The diagram is reduced, so the two must meet again after the last column.
                    if moved_child is None or (column == last and moved_child != child):
                        return False
                    if column < last and (state := (column + 1, child, moved_child)) not in seen:
                        seen.add(state)
                        stack.append(state)
        return True


Constraint = tuple[Relation, tuple[int, ...]]
"""A relation, and the variable in each of its columns."""


class Relations:
    """Hash-consing: keeps one `Relation` for each set of tuples."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Relation] = {}
        self._different: dict[tuple[int, ...], Relation] = {}

    def intern(self, diagram: Diagram) -> Relation:
        if (key := diagram.key) not in self._known:
            columns = tuple(range(len(diagram.variables)))
            self._known[key] = Relation(replace(diagram, variables=columns), self)
        return self._known[key]

    def some_differ(self, pairs: Sequence[tuple[int, int]], sizes: Sequence[int]) -> Constraint:
        """The two variables of at least one of `pairs` have different values."""
        scope = tuple(itertools.chain(*pairs))
        shape = tuple(sizes[variable] for variable in scope)
        all_equal, differed = -1, -2  # any other state is the first value of the current pair

        def expand(level: int, state: int) -> dict[int, int]:
            values = range(shape[level])
            if state == differed:
                return dict.fromkeys(values, differed)
            if level % 2 == 0:
                return {value: value for value in values}
            if level == len(shape) - 1:
                return {value: differed for value in values if value != state}
            return {value: all_equal if value == state else differed for value in values}

        if shape not in self._different:
            diagram = Diagram.build(range(len(shape)), shape, all_equal, expand)
            self._different[shape] = self.intern(diagram)
        return self._different[shape], scope
