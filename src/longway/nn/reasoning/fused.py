"""The CPU kernel as one differentiable step, from logits and evidence to a circuit's value."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from longway.knowledge.diagram import UNKNOWN
from longway.knowledge.diagram.weighting import Layer
from longway.nn.reasoning.concepts import logit_width
from longway.nn.reasoning.layout import Layout, offsets
from longway.nn.reasoning.logspace import is_eager

_LARGEST_DIVISOR = 10**20
"""The kernel's bound on underflow counts on this."""

Plain = Callable[[Tensor], Tensor]


class Fused:
    """The kernel's tables for a diagram over all of a task's slots."""

    def __init__(self, layout: Layout, layers: Sequence[Layer]) -> None:
        outputs = [logit_width(domain) for domain in layout.domains]
        columns = offsets(outputs)
        rows, edges = [], []
        value = edge = 0  # the first of this layer's
        above, node = 0, 1  # the first of its source nodes, and of its target nodes
        for layer in layers:
            slot, known = layer.variable, layout.widths[layer.variable]
            size = known + (UNKNOWN in layer.positions)
            positions = [known if p == UNKNOWN else layout.place(slot, p) for p in layer.positions]
            if slot < layout.concepts:
                rows.append([columns[slot], outputs[slot], value, edge, node])
            else:
                rows.append([slot - layout.concepts, 0, value, edge, node])
            local = np.array([layer.sources, layer.targets, positions]).T
            edges.append(local + np.array([above, node, value]))
            value += size
            edge += len(positions)
            above, node = node, node + layer.width
        self._layers = np.array([*rows, [0, 0, value, edge, node]], np.int64)
        self._edges = np.ascontiguousarray(np.concatenate(edges), np.uint32)
        divisors = [divisor for layer in layers for divisor in layer.divisors]
        self._usable = max(divisors) <= _LARGEST_DIVISOR
        self._factors = np.array([1 / divisor for divisor in divisors])

    def __call__(self, logits: Tensor, evidence: Tensor, plain: Plain) -> Tensor:
        """`plain(logits)`, which is left to do the work wherever the kernel cannot."""
        if not (is_eager(logits) and logits.is_cpu and self._usable):
            return plain(logits)
        from longway.nn.reasoning.kernel import evaluate  # importing Numba takes half a second

        array = logits.detach().contiguous().numpy()
        wanted = logits.requires_grad and torch.is_grad_enabled()
        totals = np.empty(len(array), array.dtype)
        gradient = np.empty_like(array) if wanted else None
        seen = evidence.contiguous().numpy()
        if not evaluate(self._layers, self._edges, self._factors, array, seen, totals, gradient):
            return plain(logits)
        result: Tensor = (
            _Known.apply(logits, totals, gradient, plain) if wanted else torch.from_numpy(totals)
        )
        return result


class _Known(torch.autograd.Function):
    """A function of each row whose values and gradient are known already."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, totals: Any, gradient: Any, plain: Plain) -> Tensor:
        ctx.save_for_backward(logits, torch.from_numpy(gradient))
        ctx.plain = plain
        return torch.from_numpy(totals)

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, None, None, None]:
        logits, gradient = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative is to follow
            (inner,) = torch.autograd.grad(ctx.plain(logits), logits, outer, create_graph=True)
            return inner, None, None, None
        return gradient * outer[:, None], None, None, None
