"""A diagram as tensor operations, in log space.

A *potential* is a log weight for one value of one variable. A path's score is the sum of the
potentials of its edges, and every query here is one recursion over the layers. It runs on any
device, and under any of torch's tracers and transforms.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn

from longway.knowledge.diagram.weighting import Layer
from longway.nn.reasoning.diagrams.stages import Stages
from longway.nn.reasoning.logspace import (
    FIXED_POINT,
    Reduction,
    is_transformed,
    segment_logsumexp,
    segment_max,
    with_gumbel,
)


class Circuit(nn.Module):
    """Queries over the paths of a diagram. Potentials have the shape `(batch, columns)`."""

    edges: Tensor
    weights: Tensor

    def __init__(self, layers: Sequence[Layer], column: Callable[[int, int], int]) -> None:
        """`column(variable, position)` says where an edge finds its potential."""
        super().__init__()
        self.variables = [layer.variable for layer in layers]
        self.sizes = [len(layer.sources) for layer in layers]
        self.widths = [1, *(layer.width for layer in layers)]
        columns = [[column(layer.variable, p) for p in layer.positions] for layer in layers]
        rows = [
            [node for layer in layers for node in layer.sources],
            [node for layer in layers for node in layer.targets],
            [own for of_layer in columns for own in of_layer],
            [position for layer in layers for position in layer.positions],
        ]
        logs = [-math.log(divisor) * FIXED_POINT for layer in layers for divisor in layer.divisors]
        self.weighted = any(logs)
        self.register_buffer("edges", torch.tensor(rows), persistent=False)
        self.register_buffer("weights", torch.tensor([round(x) for x in logs]), persistent=False)
        self.stages = Stages(layers, columns)

    def _scores(self, potentials: Tensor) -> Tensor:
        """The score of each edge: `(edges, batch)`."""
        scores = potentials.T.contiguous().index_select(0, self.edges[2].to(potentials.device))
        if self.weighted:
            scores = scores + (self.weights.to(potentials) / FIXED_POINT)[:, None]
        return scores

    def _layers(self, potentials: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        """For each layer: its edges' sources, targets and scores."""
        parts = *self.edges[:2].to(potentials.device), self._scores(potentials)
        return list(zip(*(part.split(self.sizes) for part in parts), strict=True))

    def _messages(
        self, layers: Sequence[tuple[Tensor, Tensor, Tensor]], reduce: Reduction, *, upward: bool
    ) -> Iterator[Tensor]:
        """The value of each node, from the first layer down or from the last layer up."""
        message = layers[0][2].new_zeros(1, layers[0][2].shape[1])
        yield message
        for level in reversed(range(len(layers))) if upward else range(len(layers)):
            start, end, scores = layers[level]
            if upward:
                start, end = end, start
            width = self.widths[level if upward else level + 1]
            message = reduce(message.index_select(0, start) + scores, end, width)
            yield message

    def forward(self, potentials: Tensor) -> Tensor:
        """log Σ over paths of exp(score), with the shape `(batch,)`."""
        if is_transformed():
            return self._layer_by_layer(potentials)
        return self.stages.forward(potentials, self._layer_by_layer)

    def _layer_by_layer(self, potentials: Tensor) -> Tensor:
        """`forward`, in operations that autograd can differentiate any number of times."""
        *_, last = self._messages(self._layers(potentials), segment_logsumexp, upward=False)
        return last[0]

    def log_marginals(self, potentials: Tensor) -> tuple[Tensor, Tensor]:
        """The log sum over the paths through each column, and over all paths."""
        layers = self._layers(potentials)
        down = list(self._messages(layers, segment_logsumexp, upward=False))
        up = list(self._messages(layers, segment_logsumexp, upward=True))[::-1]
        through = [
            above.index_select(0, sources) + scores + below.index_select(0, targets)
            for (sources, targets, scores), above, below in zip(layers, down, up[1:], strict=False)
        ]
        columns = self.edges[2].to(potentials.device)
        return segment_logsumexp(torch.cat(through), columns, potentials.shape[1]).T, down[-1][0]

    @torch.no_grad()
    def path(
        self, potentials: Tensor, *, sample: bool = False, generator: torch.Generator | None = None
    ) -> Tensor:
        """The best path, or one drawn by weight: positions of shape `(batch, slots)`."""
        layers = self._layers(potentials)
        reduce = segment_logsumexp if sample else segment_max
        up = list(self._messages(layers, reduce, upward=True))[::-1]
        positions = self.edges[3].to(potentials.device).split(self.sizes)
        node = positions[0].new_zeros(potentials.shape[0])
        chosen = {}
        for level, (sources, targets, scores) in enumerate(layers):
            scores = scores + up[level + 1][targets]
            if sample:
                scores = with_gumbel(scores, generator)
            scores = scores.clamp(min=torch.finfo(scores.dtype).min)
            edge = scores.masked_fill(sources[:, None] != node, -math.inf).argmax(0)
            node, chosen[self.variables[level]] = targets[edge], positions[level][edge]
        return torch.stack([chosen[variable] for variable in sorted(chosen)], dim=1)
