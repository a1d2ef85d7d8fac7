"""AND/OR graphs as tensor operations, in log space.

Nodes of one height are evaluated together, so a pass takes as many rounds as the graph is deep.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from longway.knowledge.diagram import Graph
from longway.nn.reasoning.logspace import (
    FIXED_POINT,
    Reduction,
    divided,
    segment_logsumexp,
    segment_max,
    with_gumbel,
)

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Wiring:
    """Graphs as arrays.

    Attributes:
        heights: for each node, one more than that of its highest child.
        owners, weights: for each branch, its node and its log weight.
        leaves, links: two rows each: a branch, and one of its columns or one of its children.
    """

    heights: Indices
    owners: Indices
    weights: NDArray[np.float64]
    leaves: Indices
    links: Indices
    roots: Indices

    @classmethod
    def of(cls, graph: Graph, column: Callable[[int, int], int | None]) -> "Wiring":
        """`column(variable, position)` says where a choice finds its potential, if it has one."""
        heights: list[int] = []
        owners, weights, leaves, links = list[int](), [], [], []
        for index, node in enumerate(graph.nodes):
            heights.append(max((1 + heights[c] for b in node for c in b.children), default=0))
            for choices, children, divisor in node:
                columns = (column(*choice) for choice in choices)
                leaves += [(len(owners), own) for own in columns if own is not None]
                links += [(len(owners), child) for child in children]
                owners.append(index)
                weights.append(-math.log(divisor))
        of_leaves, of_links = (np.array(own, np.int64).reshape(-1, 2).T for own in (leaves, links))
        roots = np.array([len(heights) - 1])
        return cls(
            np.array(heights),
            np.array(owners, np.int64),
            np.array(weights),
            of_leaves,
            of_links,
            roots,
        )

    @classmethod
    def side_by_side(cls, wirings: Sequence["Wiring"], columns: int) -> "Wiring":
        """One root for each of `wirings`. Each has so many columns of its own."""
        nodes = np.cumsum([0, *(len(wiring.heights) for wiring in wirings)])
        branches = np.cumsum([0, *(len(wiring.owners) for wiring in wirings)])
        numbered = list(enumerate(wirings))
        return cls(
            np.concatenate([wiring.heights for wiring in wirings]),
            np.concatenate([wiring.owners + nodes[i] for i, wiring in numbered]),
            np.concatenate([wiring.weights for wiring in wirings]),
            np.hstack([w.leaves + np.array([[branches[i]], [i * columns]]) for i, w in numbered]),
            np.hstack([w.links + np.array([[branches[i]], [nodes[i]]]) for i, w in numbered]),
            np.concatenate([wiring.roots + nodes[i] for i, wiring in numbered]),
        )

    @property
    def size(self) -> int:
        return len(self.heights) + len(self.owners) + len(self.leaves.T) + len(self.links.T)


class GraphCircuit(nn.Module):
    """Queries over the assignments of graphs. Potentials have the shape `(columns, batch)`."""

    owners: Tensor
    weights: Tensor
    leaves: Tensor
    upward: Tensor
    downward: Tensor
    roots: Tensor

    def __init__(self, wiring: Wiring) -> None:
        """Nodes are numbered from the lowest up, and branches and links by their nodes."""
        super().__init__()
        self.size = wiring.size
        heights, rounds = np.sort(wiring.heights), int(wiring.heights.max()) + 1
        node_number = wiring.heights.argsort(kind="stable").argsort()
        order = node_number[wiring.owners].argsort(kind="stable")
        branch_number, owners = order.argsort(), node_number[wiring.owners][order]
        links = np.stack([branch_number[wiring.links[0]], node_number[wiring.links[1]]])

        def counts(of: Indices) -> list[int]:
            return list(map(int, np.bincount(of, minlength=rounds)))

        self._nodes, self._branches = counts(heights), counts(heights[owners])
        self._upward, self._downward = counts(heights[owners[links[0]]]), counts(heights[links[1]])
        arrays = {
            "owners": owners,
            "weights": (wiring.weights[order] * FIXED_POINT).round().astype(np.int64),
            "leaves": np.stack([branch_number[wiring.leaves[0]], wiring.leaves[1]]),
            "upward": links[:, links[0].argsort(kind="stable")],
            "downward": links[:, links[1].argsort(kind="stable")],
            "roots": node_number[wiring.roots],
        }
        for name, array in arrays.items():
            self.register_buffer(name, torch.from_numpy(array), persistent=False)

    def _up(
        self, potentials: Tensor, reduce: Reduction, *, weighted: bool, capped: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The value of each node and of each branch."""
        branch, column = self.leaves.to(potentials.device)
        own = potentials.new_zeros(len(self.owners), potentials.shape[1])
        own = own.index_add(0, branch, potentials.index_select(0, column))
        if weighted:
            own = own + (self.weights.to(potentials.device).to(potentials) / FIXED_POINT)[:, None]
        rounds = zip(
            own.split(self._branches),
            self.owners.to(own.device).split(self._branches),
            self.upward.to(own.device).split(self._upward, 1),
            self._nodes,
            strict=True,
        )
        nodes, branches, done = own[:0], [], 0
        for scores, owners, (parents, children), count in rounds:
            branches.append(scores.index_add(0, parents - done, nodes.index_select(0, children)))
            values = reduce(branches[-1], owners - len(nodes), count)
            nodes = torch.cat([nodes, values.clamp(max=0) if capped else values])
            done += len(scores)
        return nodes, torch.cat(branches)

    def _down(self, shares: Tensor, starts: Tensor, columns: int) -> Tensor:
        """The log mass on each column, where each branch gets its share of its node's mass."""
        device = shares.device
        from_roots = starts.new_full((sum(self._nodes), starts.shape[1]), -math.inf)
        from_roots = from_roots.index_copy(0, self.roots.to(device), starts)
        rounds = zip(
            shares.split(self._branches),
            self.owners.to(device).split(self._branches),
            self.downward.to(device).split(self._downward, 1),
            from_roots.split(self._nodes),
            strict=True,
        )
        masses, first_node = shares[:0], len(from_roots)
        for own, owners, (parents, children), from_root in reversed(list(rounds)):
            first_node -= len(from_root)
            incoming = masses.index_select(0, parents - (len(shares) - len(masses)))
            places = torch.cat([children - first_node, torch.arange(len(from_root), device=device)])
            nodes = segment_logsumexp(torch.cat([incoming, from_root]), places, len(from_root))
            masses = torch.cat([own + nodes.index_select(0, owners - first_node), masses])
        branch, column = self.leaves.to(device)
        return segment_logsumexp(masses.index_select(0, branch), column, columns)

    def forward(self, potentials: Tensor, *, weighted: bool, capped: bool = False) -> Tensor:
        """log Σ over assignments of exp(score): `(roots, batch)`.

        Args:
            capped: no node counts for more than 1, so that several labels count as one.
        """
        nodes, _ = self._up(potentials, segment_logsumexp, weighted=weighted, capped=capped)
        return nodes.index_select(0, self.roots.to(nodes.device))

    def log_marginals(self, potentials: Tensor, *, weighted: bool) -> tuple[Tensor, Tensor]:
        """The log sum over the assignments with each column, and over all."""
        nodes, branches = self._up(potentials, segment_logsumexp, weighted=weighted)
        totals = nodes.index_select(0, self.roots.to(nodes.device))
        shares = divided(branches, nodes.index_select(0, self.owners.to(nodes.device)))
        return self._down(shares, totals, len(potentials)), totals

    @torch.no_grad()
    def chosen(
        self, potentials: Tensor, *, sample: bool = False, generator: torch.Generator | None = None
    ) -> Tensor:
        """Which columns the best assignment has, or one that is drawn by weight."""
        reduce = segment_logsumexp if sample else segment_max
        nodes, scores = self._up(potentials, reduce, weighted=sample)
        scores = with_gumbel(scores, generator) if sample else scores
        owners = self.owners.to(scores.device)
        is_best = scores == segment_max(scores, owners, len(nodes))[owners]
        numbers = torch.arange(1, len(scores) + 1, device=scores.device)[:, None] * is_best
        last = torch.zeros_like(nodes, dtype=torch.long)
        last = last.scatter_reduce(0, owners[:, None].expand_as(numbers), numbers, "amax")
        shares = torch.zeros_like(scores).masked_fill(numbers != last[owners], -math.inf)
        starts = scores.new_zeros(len(self.roots), scores.shape[1])
        return self._down(shares, starts, len(potentials)) > -math.inf
