"""A circuit's value and gradient on the CPU, in one compiled pass down and one pass up.

It multiplies probabilities in float64, for a block of rows at a time, and rescales a layer whose
values drift. That can still underflow at extreme logits, so it bounds what it may have lost, and
says when the bound is not negligible. The caller then uses log space.
"""

from __future__ import annotations

import contextlib
import math

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Integers = NDArray[np.integer]

_COLUMN, _OUTPUTS, _VALUE, _EDGE, _NODE = range(5)
_LANES = 64
_BLOCK_CELLS = 2**22
#: A node and a probability above these multiply, with an edge's factor, to a normal float64.
_SMALL_NODE, _SMALL_GAP = 1e-130, -345.0
#: What underflows is below e^-708 of its layer's scale, and cannot show in a total above e^-575.
_HEADROOM = -575.0
_DRIFT = 1e20


# Scratch arrays have a column for each row of the block, and `lanes` of them are in use. The
# innermost loops run over those, so that they become vector instructions.
_inner = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


@_inner
def _clear(array: Floats, lanes: int) -> None:
    for row in range(len(array)):
        for i in range(lanes):
            array[row, i] = 0.0


@_inner
def _softmax(logits: Floats, column: int, outputs: int, p: Floats, notes: Floats) -> None:
    """Fill `p` with a concept's probabilities. A boolean's false has no output, and the logit 0."""
    lanes, skipped = len(logits), len(p) - outputs
    scale, risk, highest, total, least = notes[0], notes[1], notes[2], notes[3], notes[4]
    for i in range(lanes):
        p[0, i], total[i], least[i], highest[i] = 0.0, 0.0, 0.0, 0.0 if skipped else -math.inf
    for v in range(outputs):
        for i in range(lanes):
            p[skipped + v, i] = x = logits[i, column + v]
            highest[i] = x if x > highest[i] else highest[i]
    for v in range(len(p)):
        for i in range(lanes):
            certain = (skipped > 0) & (p[v, i] == highest[i])  # a boolean's logit may be +inf
            gap = 0.0 if certain else p[v, i] - highest[i]
            least[i] = gap if (gap < least[i]) & (gap > -math.inf) else least[i]
            p[v, i] = math.exp(gap)
            total[i] += p[v, i]
    for v in range(len(p)):
        for i in range(lanes):
            p[v, i] /= total[i]
    for i in range(lanes):
        if not total[i] >= 1:  # a logit is NaN or +inf, or all are -inf
            risk[i] = math.inf
        elif least[i] < _SMALL_GAP and scale[i] > risk[i]:
            risk[i] = scale[i]


@_inner
def _rescale(layer: Floats, stretch: Floats, notes: Floats, lanes: int) -> None:
    """Bring a layer's values back near 1 if they have drifted, by the factor `stretch`."""
    scale, risk, peak, least = notes[0], notes[1], notes[2], notes[3]
    for i in range(lanes):
        peak[i], least[i], stretch[i] = 0.0, math.inf, 1.0
    for node in range(len(layer)):
        for i in range(lanes):
            x = layer[node, i]
            peak[i] = x if x > peak[i] else peak[i]
            least[i] = x if (x > 0) & (x < least[i]) else least[i]
    for i in range(lanes):
        if peak[i] > _DRIFT or 0 < peak[i] < 1 / _DRIFT:
            stretch[i] = 1 / peak[i]
            scale[i] += math.log(peak[i])
            for node in range(len(layer)):
                layer[node, i] *= stretch[i]
        if least[i] * stretch[i] < _SMALL_NODE and scale[i] > risk[i]:
            risk[i] = scale[i]


@numba.njit(nogil=True, error_model="numpy")
def _descend(
    layers: Integers,
    edges: Integers,
    factors: Floats,
    logits: Floats,
    evidence: Integers,
    scratch: tuple[Floats, ...],
    totals: Floats,
) -> bool:
    p, down, stretch, notes = scratch[0], scratch[1], scratch[2], scratch[3]
    lanes, scale, risk = len(logits), notes[0], notes[1]
    for i in range(lanes):  # `risk` is the highest scale at which something may have underflowed
        down[0, i], scale[i], risk[i] = 1.0, 0.0, -math.inf
    for level in range(len(layers) - 1):
        own, after = layers[level], layers[level + 1]
        values, targets = p[own[_VALUE] : after[_VALUE]], down[own[_NODE] : after[_NODE]]
        if own[_OUTPUTS]:
            _softmax(logits, own[_COLUMN], own[_OUTPUTS], values, notes)
        else:
            for v in range(len(values)):
                for i in range(lanes):
                    seen = evidence[i, own[_COLUMN]]
                    values[v, i] = (seen == v) | (seen < 0)
        _clear(targets, lanes)
        for e in range(own[_EDGE], after[_EDGE]):
            source, target, value, factor = edges[e, 0], edges[e, 1], edges[e, 2], factors[e]
            for i in range(lanes):
                down[target, i] += down[source, i] * p[value, i] * factor
        _rescale(targets, stretch[level], notes, lanes)
    for i in range(lanes):
        totals[i] = total = math.log(down[-1, i]) + scale[i]
        if not risk[i] + _HEADROOM <= total < math.inf:
            return False
    return True


@numba.njit(nogil=True, error_model="numpy")
def _ascend(
    layers: Integers,
    edges: Integers,
    factors: Floats,
    scratch: tuple[Floats, ...],
    gradient: Floats,
) -> None:
    p, down, stretch, up, share = scratch[0], scratch[1], scratch[2], scratch[4], scratch[5]
    lanes = len(gradient)
    _clear(up, lanes)
    _clear(share, lanes)
    for i in range(lanes):
        up[-1, i] = 1 / down[-1, i]
    for level in range(len(layers) - 2, -1, -1):
        own, after = layers[level], layers[level + 1]
        for node in range(own[_NODE], after[_NODE]):
            for i in range(lanes):
                up[node, i] = up[node, i] * stretch[level, i] if down[node, i] > 0 else 0.0
        for e in range(own[_EDGE], after[_EDGE]):
            source, target, value, factor = edges[e, 0], edges[e, 1], edges[e, 2], factors[e]
            for i in range(lanes):
                flow = up[target, i] * p[value, i] * factor
                up[source, i] += flow
                share[value, i] += down[source, i] * flow
        for output in range(own[_OUTPUTS]):
            v, column = after[_VALUE] - own[_OUTPUTS] + output, own[_COLUMN] + output
            for i in range(lanes):  # the posterior, less the prior
                gradient[i, column] = share[v, i] - p[v, i] * (down[-1, i] > 0)


def evaluate(
    layers: Integers,
    edges: Integers,
    factors: Floats,
    logits: Floats,
    evidence: Integers,
    totals: Floats,
    gradient: Floats | None,
) -> bool:
    """Fill `totals` and any `gradient`. Returns whether they are exact.

    Args:
        layers: for each layer, its variable's first column, its number of logits (0 if the column
            is one of `evidence`), and the first of its values, edges and target nodes. A last row
            holds the ends.
        edges: the source, target and value of each edge.
        evidence: positions. With -1, every value counts.
    """
    values, _, nodes = layers[-1, _VALUE:].tolist()
    width = max(1, min(_LANES, len(logits), _BLOCK_CELLS // (nodes + values)))
    heights = (values, nodes, len(layers), 5, nodes, values)
    scratch = tuple(np.empty((height, width)) for height in heights)
    for first in range(0, len(logits), width):
        block = slice(first, first + width)
        if not _descend(
            layers, edges, factors, logits[block], evidence[block], scratch, totals[block]
        ):
            return False
        if gradient is not None:
            _ascend(layers, edges, factors, scratch, gradient[block])
    return True


with contextlib.suppress(RuntimeError):  # with no folder to write to, each process compiles it
    _descend.enable_caching()
    _ascend.enable_caching()
