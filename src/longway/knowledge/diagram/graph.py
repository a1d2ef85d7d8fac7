"""AND/OR graphs: sets of assignments in which independent remainders are stored side by side.

This is decision-DNNF over variables with many values. It is smooth: every branch of a node gives a
value to the same variables.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from longway.knowledge.diagram.diagram import UNKNOWN, Diagram, Rows

Choice = tuple[int, int]
"""A variable, and its position."""


class Branch(NamedTuple):
    """An AND: some choices, and one assignment from each of some nodes."""

    choices: tuple[Choice, ...]
    children: tuple[int, ...] = ()
    divisor: int = 1
    """Within an assignment, the product of these is Z(c), the number of labels that c admits."""


@dataclass(frozen=True, eq=False)
class Graph:
    """Each node is an OR of disjoint branches. Children come first, and the last node is the root.

    Only the root can have no branch, and the set is then empty.
    """

    nodes: list[list[Branch]]

    @classmethod
    def of_diagram(cls, diagram: Diagram) -> Graph:
        if diagram.empty:
            return cls([[]])
        nodes, below = [[Branch(())]], 0
        for variable, layer in zip(diagram.variables[::-1], diagram.layers[::-1], strict=True):
            here = len(nodes)
            for node in layer:
                nodes.append([Branch(((variable, p),), (below + c,)) for p, c in node.items()])
            below = here
        return cls(nodes)

    @classmethod
    def of_rows(cls, rows: Rows, divisors: Collection[int]) -> Graph:
        """A branch for each of `rows`, which have a column for each variable from 0."""
        pairs = zip(rows.tolist(), divisors, strict=True)
        return cls([[Branch(tuple(enumerate(row)), (), divisor) for row, divisor in pairs]])

    @property
    def empty(self) -> bool:
        return not self.nodes[-1]

    @cached_property
    def edges(self) -> int:
        return sum(len(b.choices) + len(b.children) for node in self.nodes for b in node)

    @cached_property
    def count(self) -> int:
        """The number of assignments."""
        counts: list[int] = []
        for node in self.nodes:
            counts.append(sum(math.prod(counts[c] for c in branch.children) for branch in node))
        return counts[-1]

    @cached_property
    def vectors(self) -> int:
        """The number of assignments, each divided by its Z(c)."""

        counts: list[Fraction] = []
        for node in self.nodes:
            products = (
                math.prod(counts[c] for c in b.children) / Fraction(b.divisor) for b in node
            )
            counts.append(sum(products, Fraction()))
        return int(counts[-1])

    @property
    def description(self) -> str:
        return f"an AND/OR graph of {self.edges:,} edges"

    def positions(self, variable: int) -> set[int]:
        """The positions that `variable` takes in some assignment."""
        return {p for node in self.nodes for b in node for v, p in b.choices if v == variable}

    def __iter__(self) -> Iterator[dict[int, int]]:
        """The assignments, lazily, by variable."""
        stack: list[tuple[tuple[Choice, ...], tuple[int, ...]]] = [((), (len(self.nodes) - 1,))]
        while stack:
            choices, waiting = stack.pop()
            if not waiting:
                yield dict(choices)
                continue
            for branch in self.nodes[waiting[0]]:
                stack.append((choices + branch.choices, branch.children + waiting[1:]))

    def allows(self, rows: Rows) -> NDArray[np.bool_]:
        """Which `rows` agree with some assignment. An integer holds a bit for each row."""

        def bits(flags: NDArray[np.bool_]) -> int:
            return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")

        choices = set(itertools.chain.from_iterable(b.choices for n in self.nodes for b in n))
        agreeing = {(v, p): bits((rows[:, v] == p) | (rows[:, v] == UNKNOWN)) for v, p in choices}
        allowed: list[int] = []
        for node in self.nodes:
            allowed.append(0)
            for branch in node:
                own = (1 << len(rows)) - 1
                for choice in branch.choices:
                    own &= agreeing[choice]
                for child in branch.children:
                    own &= allowed[child]
                allowed[-1] |= own
        packed = np.frombuffer(allowed[-1].to_bytes(len(rows) // 8 + 1, "little"), np.uint8)
        return np.unpackbits(packed, count=len(rows), bitorder="little").astype(bool)
