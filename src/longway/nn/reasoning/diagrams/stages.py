"""A circuit's value and gradient in few tensor operations, with the backward pass written out.

Cells hold logarithms to base 2, since `exp2` has no slow path for -inf on a CPU, and `exp` has.
A cell with no mass holds the lowest finite number, which spares each stage its tests for -inf.
Only a total whose logarithm is itself about to overflow, below -1e38, is lost by that.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from longway.knowledge.diagram.weighting import Layer
from longway.nn.reasoning.diagrams.merging import ONE, Matrix, merge
from longway.nn.reasoning.logspace import FIXED_POINT

Differentiable = Callable[[Tensor], Tensor]


class Stages(nn.Module):
    """The product of `layers`. Cells are the constants, the potentials, and each stage's own.

    Args:
        columns: for each layer, where its edges find their potentials.
    """

    constants: Tensor
    factors: Tensor
    owners: Tensor

    def __init__(self, layers: Sequence[Layer], columns: Sequence[Sequence[int]]) -> None:
        super().__init__()
        divisors = sorted({1}.union(*(layer.divisors for layer in layers)))
        cell_of = {divisor: ONE + index for index, divisor in enumerate(divisors)}
        matrices = []
        for layer, own in zip(layers, columns, strict=True):
            cells = [np.array(own) + len(divisors)]
            if max(layer.divisors) > 1:
                cells.append(np.array([cell_of[divisor] for divisor in layer.divisors]))
            ends = np.array(layer.sources), np.array(layer.targets)
            matrices.append(Matrix(*ends, np.stack(cells, axis=1)))
        self._columns = 1 + max(map(max, columns))
        stages = merge(matrices, len(divisors) + self._columns)
        factors = np.concatenate([stage.factors.T.ravel() for stage in stages])
        if len(divisors) == 1 and (factors != ONE).all():
            divisors, factors = [], factors - 1
        self._constants, self._is_weighted = len(divisors), len(divisors) > 1
        self._shapes = [stage.factors.T.shape for stage in stages]
        self._sizes = [stage.size for stage in stages[:-1]]
        """Of the inner stages. The last has one cell, the root, and so needs no scatter."""
        arrays = {
            "constants": np.array([round(-math.log2(d) * FIXED_POINT) for d in divisors], np.int64),
            "factors": factors,
            "owners": np.concatenate([factors[:0], *(stage.owners for stage in stages[:-1])]),
        }
        for name, array in arrays.items():
            self.register_buffer(name, torch.from_numpy(array), persistent=False)

    def __len__(self) -> int:
        return len(self._shapes)

    def forward(self, potentials: Tensor, differentiable: Differentiable) -> Tensor:
        """From `(batch, columns)` to `(batch,)`. `differentiable` gives second derivatives."""
        if potentials.requires_grad and torch.is_grad_enabled():
            total: Tensor = _Product.apply(potentials, self, differentiable)
            return total
        return self.evaluate(potentials, None)

    @torch.no_grad()
    def log_marginals(self, potentials: Tensor) -> tuple[Tensor, Tensor]:
        """As `Circuit.log_marginals`, from the gradient. A share that underflows is lost."""
        kept: list[Tensor] = []
        total = self.evaluate(potentials, kept)
        shares = self.gradient(torch.ones_like(total), kept, potentials.shape[1])
        return shares.log() + total[:, None], total

    def _wiring(self, device: torch.device) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        """The factors of each stage, and the owners of each inner one."""
        factors = self.factors.to(device)
        if not self._sizes:
            return [factors], []
        return (
            factors.split_with_sizes([count * terms for count, terms in self._shapes]),
            self.owners.to(device).split_with_sizes([terms for _, terms in self._shapes[:-1]]),
        )

    def _first_cells(self, potentials: Tensor) -> Tensor:
        """All cells, of which those of the inner stages have no mass yet."""
        rows, columns = potentials.shape
        used = potentials if columns == self._columns else potentials[:, : self._columns]
        parts = [used.t() * math.log2(math.e)]
        if self._is_weighted:
            constants = self.constants.to(potentials) / FIXED_POINT
            parts.insert(0, constants[:, None].expand(-1, rows))
        elif self._constants:
            parts.insert(0, potentials.new_zeros(1, rows))
        if self._sizes:
            lowest = torch.finfo(potentials.dtype).min
            parts.append(potentials.new_full((sum(self._sizes), rows), lowest))
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def evaluate(self, potentials: Tensor, kept: list[Tensor] | None) -> Tensor:
        """The forward pass. It adds to `kept` each stage's terms and sums, both over their peak."""
        rows, limits = potentials.shape[0], torch.finfo(potentials.dtype)
        cells, first = self._first_cells(potentials), self._constants + self._columns
        factors, owners = self._wiring(cells.device)
        for stage, size in enumerate(self._sizes):
            terms = cells.index_select(0, factors[stage]).view(*self._shapes[stage], rows).sum(0)
            peaks, own = cells.narrow(0, first, size), owners[stage]
            peaks.scatter_reduce_(0, own.unsqueeze(1).expand_as(terms), terms, "amax")
            terms.sub_(peaks.index_select(0, own)).exp2_()
            sums = terms.new_full((size, rows), limits.tiny).index_add_(0, own, terms)
            peaks.add_(sums.log2())
            first += size
            if kept is not None:
                kept += [terms, sums]
        terms = cells.index_select(0, factors[-1]).view(*self._shapes[-1], rows).sum(0)
        peak = terms.amax(0).clamp_(min=limits.min / 2)  # so that terms with no mass become 0
        sums = terms.sub_(peak).exp2_().sum(0)
        if kept is not None:
            kept += [terms, sums]
        return sums.log2().add_(peak).mul_(math.log(2))

    def gradient(self, outer: Tensor, kept: Sequence[Tensor], columns: int) -> Tensor:
        """The backward pass: each cell hands its flow to its terms' factors, by their shares."""
        all_terms, all_sums = kept[::2], kept[1::2]
        factors, owners = self._wiring(outer.device)
        first = self._constants + self._columns + sum(self._sizes)
        flows = outer.new_zeros(first, outer.shape[0])
        shares = all_terms[-1] * (outer / all_sums[-1].clamp(min=1))
        _hand_on(shares, factors[-1], self._shapes[-1][0], flows)
        for stage, size in reversed(list(enumerate(self._sizes))):
            first -= size
            own = flows.narrow(0, first, size) / all_sums[stage]
            shares = own.index_select(0, owners[stage]).mul_(all_terms[stage])
            _hand_on(shares, factors[stage], self._shapes[stage][0], flows)
        if self._constants or self._sizes:
            flows = flows.narrow(0, self._constants, self._columns)
        unused = columns - self._columns
        return (functional.pad(flows, (0, 0, 0, unused)) if unused else flows).t()


def _hand_on(shares: Tensor, factors: Tensor, count: int, flows: Tensor) -> None:
    """Add each term's share to the flows of its `count` factors, in at most two operations."""
    if count > 2:
        flows.index_add_(0, factors, torch.cat([shares] * count))
        return
    for own in factors.chunk(count):
        flows.index_add_(0, own, shares)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, potentials: Tensor, stages: Stages, differentiable: Differentiable
    ) -> Tensor:
        kept: list[Tensor] = []
        total = stages.evaluate(potentials, kept)
        ctx.save_for_backward(potentials, *kept)
        ctx.stages, ctx.differentiable = stages, differentiable
        return total

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, None, None]:
        potentials, *kept = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative is to follow
            total = ctx.differentiable(potentials)
            return torch.autograd.grad(total, potentials, outer, create_graph=True)[0], None, None
        return ctx.stages.gradient(outer, kept, potentials.shape[1]), None, None
