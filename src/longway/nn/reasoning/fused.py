"""The CPU kernel's queries on tensors. Its sum is one differentiable step from the logits."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from longway.knowledge.diagram import UNKNOWN
from longway.knowledge.diagram.weighting import Layer
from longway.nn.reasoning import launching
from longway.nn.reasoning.concepts import logit_width
from longway.nn.reasoning.layout import Layout, offsets
from longway.nn.reasoning.logspace import is_eager

_LARGEST_DIVISOR = 10**20
"""The kernel's bound on underflow counts on this."""

Plain = Callable[[Tensor], Tensor]
PlainMarginals = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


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
                source = columns[slot], outputs[slot]
            else:
                source = slot - layout.concepts, 0
            rows.append([*source, value, edge, node, layout.starts[slot]])
            local = np.array([layer.sources, layer.targets, positions]).T
            edges.append(local + np.array([above, node, value]))
            value += size
            edge += len(positions)
            above, node = node, node + layer.width
        divisors = [divisor for layer in layers for divisor in layer.divisors]
        self._usable = max(divisors) <= _LARGEST_DIVISOR
        self._tables = (
            np.array([*rows, [0, 0, value, edge, node, 0]], np.int64),
            np.ascontiguousarray(np.concatenate(edges), np.uint32),
            np.array([1 / divisor for divisor in divisors]),
        )
        self._layout, self._columns = layout, layout.starts[-1]
        self._levels = np.argsort([layer.variable for layer in layers])

    def serves(self, logits: Tensor) -> bool:
        return is_eager(logits) and logits.is_cpu and self._usable and launching.is_available()

    def __call__(self, logits: Tensor, placed: Tensor, plain: Plain) -> Tensor:
        """`plain(logits)`, which is left to do the work wherever the kernel cannot."""
        if not self.serves(logits):
            return plain(logits)
        array, seen = _arrays(logits, placed)
        wanted = logits.requires_grad and torch.is_grad_enabled()
        totals = np.empty(len(array), array.dtype)
        gradient = np.empty((len(array), array.shape[1] if wanted else 0), array.dtype)
        if not launching.launch("log_sums", self._tables, (array, seen, totals, gradient)):
            return plain(logits)
        result: Tensor = (
            _Known.apply(logits, (totals, gradient, plain)) if wanted else torch.from_numpy(totals)
        )
        return result

    def log_marginals(
        self, logits: Tensor, placed: Tensor, plain: PlainMarginals, *, rough: bool
    ) -> tuple[Tensor, Tensor]:
        """`plain(logits, placed)`, which is left with gradients and the rows that underflow."""
        if not self.serves(logits) or (logits.requires_grad and torch.is_grad_enabled()):
            return plain(logits, placed)
        array, seen = _arrays(logits, placed)
        totals, masses = logits.new_empty(len(array)), logits.new_empty(len(array), self._columns)
        arrays = array, seen, totals.numpy(), masses.numpy()
        if not launching.launch("log_marginals", self._tables, arrays, rough):
            rows = totals.isnan()
            masses[rows], totals[rows] = plain(logits[rows], placed[rows])
        return masses, totals

    def best(self, logits: Tensor, placed: Tensor) -> Tensor:
        """As `Circuit.path`, for logits that it `serves`."""
        places = np.empty((len(logits), len(self._levels)), np.int64)
        launching.launch("best_paths", self._tables, (*_arrays(logits, placed), places))
        found = torch.from_numpy(places.take(self._levels, axis=1))
        for slot, kept in self._layout.kept.items():
            found[:, slot] = kept[found[:, slot]]
        return found


def _arrays(logits: Tensor, placed: Tensor) -> tuple[launching.Array, launching.Array]:
    return np.ascontiguousarray(logits.detach().numpy()), np.ascontiguousarray(placed.numpy())


class _Known(torch.autograd.Function):
    """A function of each row whose values and gradient are known already."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, known: tuple[Any, Any, Plain]) -> Tensor:
        totals, gradient, ctx.plain = known
        ctx.save_for_backward(logits, torch.from_numpy(gradient))
        return torch.from_numpy(totals)

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, None]:
        logits, gradient = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative is to follow
            return torch.autograd.grad(ctx.plain(logits), logits, outer, create_graph=True)[0], None
        return gradient * outer.unsqueeze(1), None
