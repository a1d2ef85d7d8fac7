"""Z(c), the number of labels that a concept vector admits, as factors on a diagram's edges."""

import math
from dataclasses import dataclass

from longway.errors import LimitError
from longway.knowledge import limits
from longway.knowledge.diagram import Diagram

Paths = tuple[tuple[int, int], ...]
"""The nodes that a concept prefix reaches, each with its count of labels, divided by the gcd."""


@dataclass(frozen=True)
class Layer:
    """The edges of one variable. Along a path, the product of `divisors` is Z(c)."""

    variable: int
    sources: list[int]
    positions: list[int]
    targets: list[int]
    divisors: list[int]
    width: int
    """The number of target nodes."""


def unweighted(diagram: Diagram) -> list[Layer]:
    return [
        Layer(variable, *edges.tolist(), [1] * edges.shape[1], int(edges[2].max()) + 1)  # type: ignore[call-arg]
        for variable, edges in zip(diagram.variables, diagram.arrays, strict=True)
    ]


def weighted(diagram: Diagram, labels: frozenset[int]) -> list[Layer]:
    """The product of `diagram` with an automaton that counts the labels of the concepts read."""
    layers: list[Layer] = []
    states: list[tuple[int, Paths]] = [(0, ((0, 1),))]
    work = 0
    for variable, nodes in zip(diagram.variables, diagram.layers, strict=True):
        following: dict[tuple[int, Paths], int] = {}
        advanced: dict[tuple[Paths, int | None], tuple[Paths, int]] = {}
        edges = []
        for source, (node, paths) in enumerate(states):
            for position, child in nodes[node].items():
                key = paths, None if variable in labels else position
                if key not in advanced:
                    advanced[key] = _advance(nodes, *key)
                reached, divisor = advanced[key]
                target = following.setdefault((child, reached), len(following))
                edges.append((source, position, target, divisor))
            work += len(nodes[node]) * (1 + len(paths) // 4)
            if work > limits.COMPILE_STEPS:
                raise LimitError(
                    f"counting the labels that each concept vector admits is past the limit of "
                    f"{limits.COMPILE_STEPS:,} steps. Add rules that decide the labels, or train "
                    "with log_satisfied, which needs no such count."
                )
        sources, positions, targets, divisors = map(list, zip(*edges, strict=True))
        layers.append(Layer(variable, sources, positions, targets, divisors, len(following)))
        states = list(following)
    return layers


def _advance(nodes: list[dict[int, int]], paths: Paths, position: int | None) -> tuple[Paths, int]:
    counts: dict[int, int] = {}
    for node, count in paths:
        edges = nodes[node]
        children = edges.values() if position is None else [edges.get(position)]
        for child in children:
            if child is not None:
                counts[child] = counts.get(child, 0) + count
    common = math.gcd(*counts.values())
    return tuple((node, counts[node] // common) for node in sorted(counts)), common
