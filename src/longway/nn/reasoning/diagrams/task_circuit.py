"""A task's circuit, from logits to answers: by the CPU kernel, or else by plain torch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longway.knowledge.diagram import UNKNOWN
from longway.knowledge.diagram.weighting import Layer
from longway.nn.reasoning.blocks import Blocks
from longway.nn.reasoning.concepts import logit_width
from longway.nn.reasoning.diagrams.circuit import Circuit
from longway.nn.reasoning.diagrams.launching import (
    GRADIENT,
    MASSES,
    ROUGH_MASSES,
    TOTALS,
    is_available,
    launch,
)
from longway.nn.reasoning.layout import Layout, offsets
from longway.nn.reasoning.logspace import is_eager
from longway.nn.reasoning.resident import widest

Integers = NDArray[np.int64]

_LARGEST_DIVISOR = 10**20
"""The kernel's bound on underflow counts on this."""
_NOTHING = np.zeros(0, np.int64)


class TaskCircuit(Circuit):
    """A circuit over all of a task's slots. Its queries take logits and `Layout.placed` evidence.

    Args:
        partial: as for `Layout.potentials`.
    """

    def __init__(
        self, layout: Layout, layers: Sequence[Layer], *, kernel: bool, partial: bool = False
    ) -> None:
        super().__init__(layers, layout.column)
        self._layout, self._partial = layout, partial
        largest = max(max(layer.divisors) for layer in layers)
        self.tables = _tables(layout, layers) if kernel and largest <= _LARGEST_DIVISOR else ()
        self._whole = Blocks([(sum(map(logit_width, layout.domains)),)])

    def serves(self, logits: Tensor) -> bool:
        """Whether the kernel can take these."""
        return len(self.tables) > 0 and is_eager(logits) and logits.is_cpu and is_available()

    def plain_sum(self, logits: Tensor, placed: Tensor) -> Tensor:
        return self.forward(self._layout.potentials(logits, placed, partial=self._partial))

    def log_sum(self, logits: Tensor, placed: Tensor) -> Tensor:
        total = None
        if self.serves(logits):
            total = self.kernel_sum(self._whole, [logits], placed.numpy(), _NOTHING)
        return self.plain_sum(logits, placed) if total is None else total

    def kernel_sum(
        self, blocks: Blocks, logits: Sequence[Tensor], evidence: Integers, lowest: Integers
    ) -> Tensor | None:
        """None if underflow may show. The kernel says what `evidence` and `lowest` are."""
        call = self, blocks, evidence, lowest, torch.is_grad_enabled()
        total: Tensor | None = _apply_sum(call, *logits)
        return total

    def marginals(self, logits: Tensor, placed: Tensor, *, rough: bool) -> tuple[Tensor, Tensor]:
        """As `log_marginals`. With `rough`, a share below 1e-50 may be lost."""
        if not (logits.requires_grad and torch.is_grad_enabled()):
            if self.serves(logits):
                return self._kernel_marginals(logits, placed, rough)
            # Stages do more work in fewer operations. On many rows, that would slow a CPU down.
            is_accelerated = is_eager(logits) and not logits.is_cpu
            if rough and is_accelerated and widest(logits.device) == torch.float64:
                potentials = self._layout.potentials(logits.double(), placed)
                masses, totals = self.stages.log_marginals(potentials)
                return masses.to(logits.dtype), totals.to(logits.dtype)
        return self.log_marginals(self._layout.potentials(logits, placed))

    def _kernel_marginals(
        self, logits: Tensor, placed: Tensor, rough: bool
    ) -> tuple[Tensor, Tensor]:
        """Plain torch redoes the rows in which underflow may show."""
        totals = logits.new_empty(len(logits))
        masses = logits.new_empty(len(logits), self._layout.starts[-1])
        inputs = logits.detach().numpy(), placed.numpy(), _NOTHING
        wanted = ROUGH_MASSES if rough else MASSES
        if not launch("log_sums", *self.tables, *inputs, totals.numpy(), masses.numpy(), wanted):
            rows = totals.isnan()
            potentials = self._layout.potentials(logits[rows], placed[rows])
            masses[rows], totals[rows] = self.log_marginals(potentials)
        return masses, totals

    def best(self, logits: Tensor, placed: Tensor) -> Tensor:
        """As `path`."""
        if not self.serves(logits):
            return self.path(self._layout.potentials(logits, placed))
        places = np.empty((len(logits), len(self.variables)), np.int64)
        launch("best_paths", *self.tables, logits.detach().numpy(), placed.numpy(), places)
        found = torch.from_numpy(places.take(np.argsort(self.variables), axis=1))
        for slot, kept in self._layout.kept.items():
            found[:, slot] = kept[found[:, slot]]
        return found


def _tables(layout: Layout, layers: Sequence[Layer]) -> tuple[NDArray[Any], ...]:
    """The kernel's layers, terms and factors."""
    outputs = [logit_width(domain) for domain in layout.domains]
    columns = offsets(outputs)
    rows, edges = [], []
    value = edge = 0  # the first of this layer's
    above, node = 0, 1  # the first of its source nodes, and of its target nodes
    for layer in layers:
        slot, known = layer.variable, layout.widths[layer.variable]
        places = [known if p == UNKNOWN else layout.place(slot, p) for p in layer.positions]
        if slot < layout.concepts:
            rows.append([columns[slot], outputs[slot], layout.starts[slot], value, edge, node])
        else:
            rows.append([slot - layout.concepts, 0, layout.starts[slot], value, edge, node])
        local = np.array([layer.sources, layer.targets, places]).T
        edges.append(local + np.array([above, node, value]))
        value += known + (UNKNOWN in layer.positions)
        edge += len(places)
        above, node = node, node + layer.width
    sources, targets, values = np.concatenate(edges).T
    factors = np.array([1 / divisor for layer in layers for divisor in layer.divisors])
    share, down, up = value, 2 * value, 2 * value + node  # where the scratch has them
    products = [
        _by_result(down + targets, values, down + sources, factors),
        _by_result(up + sources, values, up + targets, factors),
        _by_result(share + values, down + sources, up + targets, factors),
    ]
    ends = [0, 0, 0, value, edge, node]
    return np.array([*rows, ends], np.int64), *map(np.stack, zip(*products, strict=True))


def _by_result(
    results: Integers, left: Integers, right: Integers, factors: NDArray[np.float64]
) -> tuple[NDArray[Any], ...]:
    """Terms and their factors. Results rise from layer to layer, so each layer's stay together."""
    order = results.argsort(kind="stable")
    ends = np.searchsorted(results[order], results[order], side="right")
    terms = np.stack([results[order], left[order], right[order], ends], axis=1)
    return terms.astype(np.uint32), factors[order]


class _Sum(torch.autograd.Function):
    """The kernel finds the gradient along with the value."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *inputs: Tensor) -> Tensor | None:
        circuit, blocks, evidence, lowest, is_tracked = ctx.call = call
        logits = blocks.join(inputs).numpy()
        rows, outputs = logits.shape
        wanted = GRADIENT if is_tracked and True in ctx.needs_input_grad else TOTALS
        totals, ctx.gradient = np.empty(rows, logits.dtype), np.empty((outputs, rows), logits.dtype)
        arrays = logits, evidence, lowest, totals, ctx.gradient
        if not launch("log_sums", *circuit.tables, *arrays, wanted):
            return None
        ctx.save_for_backward(*inputs)
        return torch.from_numpy(totals)

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        circuit, blocks, evidence, lowest, _ = ctx.call
        if not torch.is_grad_enabled():
            return None, *blocks.split(torch.from_numpy(ctx.gradient) * outer)
        # A second derivative is to follow.
        logits = blocks.join(ctx.saved_tensors)
        placed = torch.from_numpy(evidence - lowest if len(lowest) else evidence)
        total = circuit.plain_sum(logits, placed)
        (gradient,) = torch.autograd.grad(total, logits, outer, create_graph=True)
        return None, *blocks.split(gradient.t())


_apply_sum = super(torch.autograd.Function, _Sum).apply
"""`_Sum.apply`, less its handling of `torch.func`, which never comes here."""
