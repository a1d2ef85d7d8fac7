"""A circuit's value and gradient in few tensor operations, with the backward pass written out.

Cells hold logarithms to base 2, since `exp2` has no slow path for -inf on a CPU, and `exp` has.
A cell with no mass holds the lowest finite number, which spares each stage its tests for -inf.
Nothing is lost by that: a logarithm below it would have overflowed to -inf anyway.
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
            factors = [np.array(own) + len(divisors)]
            if max(layer.divisors) > 1:
                factors.append(np.array([cell_of[divisor] for divisor in layer.divisors]))
            ends = np.array(layer.sources), np.array(layer.targets)
            matrices.append(Matrix(*ends, np.stack(factors, axis=1)))
        self._columns = 1 + max(map(max, columns))
        stages = merge(matrices, len(divisors) + self._columns)
        self._shapes = [stage.factors.T.shape for stage in stages]
        self._sizes = [stage.size for stage in stages]
        arrays = {
            "constants": np.array([[round(-math.log2(d) * FIXED_POINT)] for d in divisors]),
            "factors": np.concatenate([stage.factors.T.ravel() for stage in stages]),
            "owners": np.concatenate([stage.owners for stage in stages]),
        }
        for name, array in arrays.items():
            self.register_buffer(name, torch.from_numpy(array), persistent=False)

    def __len__(self) -> int:
        return len(self._sizes)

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
        shares = self.gradient((total > -math.inf).to(total), kept, potentials.shape[1])
        return shares.log() + total[:, None], total

    def _wiring(self, device: torch.device) -> list[tuple[Tensor, Tensor]]:
        factors = self.factors.to(device).split_with_sizes([n * terms for n, terms in self._shapes])
        owners = self.owners.to(device).split_with_sizes([terms for _, terms in self._shapes])
        return list(zip(factors, owners, strict=True))

    def evaluate(self, potentials: Tensor, kept: list[Tensor] | None) -> Tensor:
        """The forward pass. It adds to `kept` each stage's terms and sums, both over their peak."""
        rows, limits = potentials.shape[0], torch.finfo(potentials.dtype)
        first = len(self.constants) + self._columns
        cells = potentials.new_full((first + sum(self._sizes), rows), limits.min)
        if len(self.constants) == 1:
            cells[ONE].zero_()
        else:
            cells[: len(self.constants)].copy_(self.constants.to(cells.device)).div_(FIXED_POINT)
        cells[len(self.constants) : first] = potentials.T[: self._columns] * math.log2(math.e)
        all_sums = cells.new_full((sum(self._sizes), rows), limits.tiny)
        done = 0
        for (factors, owners), shape, size in zip(
            self._wiring(cells.device), self._shapes, self._sizes, strict=True
        ):
            peaks, sums = cells.narrow(0, first + done, size), all_sums.narrow(0, done, size)
            terms = cells.index_select(0, factors).view(*shape, rows).sum(0)
            peaks.scatter_reduce_(0, owners[:, None].expand_as(terms), terms, "amax")
            terms.sub_(peaks.index_select(0, owners)).exp2_()
            peaks.add_(sums.index_add_(0, owners, terms).log2())
            done += size
            if kept is not None:
                kept.append(terms)
        if kept is not None:
            kept.append(all_sums)
        return functional.threshold(cells[-1], limits.min, -math.inf) * math.log(2)

    def gradient(self, outer: Tensor, kept: Sequence[Tensor], columns: int) -> Tensor:
        """The backward pass: each cell hands its flow to its terms' factors, by their shares."""
        *all_terms, all_sums = kept
        first, done = len(self.constants) + self._columns, sum(self._sizes)
        flows = outer.new_zeros(first + done, outer.shape[0])
        flows[-1] = outer
        for (factors, owners), (count, _), size, terms in reversed(
            list(zip(self._wiring(flows.device), self._shapes, self._sizes, all_terms, strict=True))
        ):
            done -= size
            own = flows.narrow(0, first + done, size) / all_sums.narrow(0, done, size)
            own = own.index_select(0, owners).mul_(terms)
            flows.index_add_(0, factors, torch.cat([own] * count))
        found = flows[len(self.constants) : first]
        unused = columns - self._columns
        return (functional.pad(found, (0, 0, 0, unused)) if unused else found).T


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, potentials: Tensor, stages: Stages, differentiable: Differentiable
    ) -> Tensor:
        kept: list[Tensor] = []
        total = stages.evaluate(potentials, kept)
        ctx.save_for_backward(potentials, total == -math.inf, *kept)
        ctx.stages, ctx.differentiable = stages, differentiable
        return total

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, None, None]:
        potentials, impossible, *kept = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative is to follow
            total = ctx.differentiable(potentials)
            return torch.autograd.grad(total, potentials, outer, create_graph=True)[0], None, None
        outer = outer.masked_fill(impossible, 0)
        return ctx.stages.gradient(outer, kept, potentials.shape[1]), None, None
