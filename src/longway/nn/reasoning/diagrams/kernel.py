"""A diagram's queries on the CPU, each in one compiled pass down and one pass up.

Sums multiply probabilities in float64, for a block of rows at a time, and rescale a layer whose
values drift. That can still underflow at extreme logits, so they bound what they may have lost, and
give NaN for a row whose bound is not negligible. The caller then uses log space.

Both queries take these, and fill their other arrays:

    taken        the number of rows that threads have taken on. It is empty if one works alone.
    portion      about how many rows there are for each thread.
    layers       for each: its variable's first column, its number of logits (0 if the column is one
                 of `evidence`), and the first of its potentials, values, edges and target nodes. A
                 last one holds the ends.
    terms        `(3, edges, 4)`: each edge in three products, which give its target's mass from
                 above, its source's from below, and its value's share. A term has three rows of
                 the scratch, for its result and its two factors, and the end of its result's terms.
    factors      `(3, edges)`: each term's constant.
    logits       `(rows, outputs)`.
    evidence     places. With -1, every value counts.

`launching.py` compiles them. All that they call stays in this file, since Numba's cache notices no
change in any other.
"""

from __future__ import annotations

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from longway.nn.reasoning.diagrams.launching import GRADIENT, MASSES, ROUGH_MASSES, TOTALS

Floats = NDArray[np.floating]
Integers = NDArray[np.integer]

_COLUMN, _OUTPUTS, _POTENTIAL, _VALUE, _EDGE, _NODE = range(6)
_SCALE, _RISK, _PEAK, _LEAST, _SUM, _NOTES = range(6)
_DOWN, _UP, _SHARE = range(3)
_RESULT, _LEFT, _RIGHT, _END = range(4)
_VECTOR, _LANES, _SCRATCH_CELLS = 16, 64, 2**23
#: A node and a probability above these multiply, with an edge's factor, to a normal float64.
_SMALL_NODE, _SMALL_GAP = 1e-130, -345.0
#: What underflows is below e^-708 of its layer's scale, and cannot show in a total above e^-575.
_HEADROOM = -575.0
_DRIFT = 1e20
#: A product of a node, a probability and a flow above this stays normal, however it is rescaled.
_SMALL_SHARE = 1e-250

_TAYLOR = tuple(1 / math.factorial(n) for n in range(12, -1, -1))
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52

# The innermost loops run over the rows of a block, its *lanes*, and become vector instructions.
OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
_inner = numba.njit(**OPTIONS, no_cpython_wrapper=True)
_inlined = numba.njit(inline="always")  # for what has one caller: it shortens the compiling


@_inner
def _scratch(layers: Integers, rows: int) -> Floats:
    """Room for the `_parts`, with a column for each lane."""
    height = 2 * (layers[-1, _VALUE] + layers[-1, _NODE]) + len(layers) + _NOTES
    vectors = max(1, min(_LANES, rows + _VECTOR - 1, _SCRATCH_CELLS // height) // _VECTOR)
    scratch = np.empty((height, vectors * _VECTOR))
    if rows % _VECTOR:  # `_dot` reads whole vectors, and junk in them could be slow
        _fill(scratch, 0.0, scratch.shape[1])
    return scratch


@_inner
def _exp(x: float) -> float:
    """e^x for x <= 0, as 2^n e^r. Unlike a call of `math.exp`, it vectorises."""
    shifted = x * (1 / math.log(2)) + _ROUNDER  # the lowest bits of this hold n
    n = shifted - _ROUNDER
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    series = 0.0
    for coefficient in _TAYLOR:
        series = series * r + coefficient
    power = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    return 0.0 if x < -708 else float(series * power)


@_inner
def _parts(layers: Integers, scratch: Floats) -> tuple[Floats, ...]:
    """Each value's probability and share, each node's two messages, stretches, and notes."""
    values, nodes = layers[-1, _VALUE], layers[-1, _NODE]
    down, up, stretch = 2 * values, 2 * values + nodes, 2 * (values + nodes)
    return (
        scratch[:values],
        scratch[values:down],
        scratch[down:up],
        scratch[up:stretch],
        scratch[stretch:-_NOTES],
        scratch[-_NOTES:],
    )


@_inner
def _fill(array: Floats, value: float, lanes: int) -> None:
    for row in range(len(array)):
        for i in range(lanes):
            array[row, i] = value


@intrinsic
def _dot(_: Any, scratch: Any, terms: Any, factors: Any, start: Any, stop: Any, lane: Any) -> Any:
    """One row's sum of terms, in `_VECTOR` lanes from `lane` on.

    It is written in LLVM's vectors, which keep the sum in registers. A loop in Numba would load and
    store it for every term.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = zip(signature.args[:3], arguments, strict=False)
        structs = [(kind, context.make_array(kind)(context, builder, own)) for kind, own in arrays]
        first, last, offset = arguments[3:]
        vector = ir.VectorType(ir.DoubleType(), _VECTOR)

        def address(array: int, *index: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, *structs[array], index)

        def row(term: Any, operand: int) -> Any:
            number = builder.zext(builder.load(address(1, term, first.type(operand))), first.type)
            return builder.bitcast(address(0, number, offset), vector.as_pointer())

        total, zeros = cgutils.alloca_once(builder, vector), [0] * _VECTOR
        builder.store(vector(None), total)
        with cgutils.for_range_slice(builder, first, last, first.type(1)) as (term, _):
            factor = builder.load(address(2, term))
            product = builder.insert_element(vector(None), factor, ir.IntType(32)(0))
            mask = ir.VectorType(ir.IntType(32), _VECTOR)(zeros)
            product = builder.shuffle_vector(product, product, mask)
            for operand in (_LEFT, _RIGHT):
                own = builder.load(row(term, operand), align=8)
                product = builder.fmul(product, own, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        builder.store(builder.load(total), row(first, _RESULT), align=8)

    return numba.void(scratch, terms, factors, numba.intp, numba.intp, numba.intp), generate


@_inner
def _multiply(
    scratch: Floats, terms: Integers, factors: Floats, start: int, stop: int, lanes: int
) -> None:
    """Fill the rows that the terms from `start` to `stop` add up to."""
    while start < stop:
        end: Any = np.int64(terms[start, _END])
        for lane in range(0, lanes, _VECTOR):
            _dot(scratch, terms, factors, start, end, lane)
        start = end


@intrinsic
def _fetch_and_add(_: Any, counter: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        return builder.atomic_rmw("add", array.data, arguments[1], "monotonic")

    return numba.int64(counter, numba.int64), generate


@_inner
def _gaps(logits: Floats, column: int, outputs: int, gaps: Floats, notes: Floats) -> None:
    """A concept's logits, less their highest. A boolean's false has no output, and the logit 0."""
    lanes, highest = len(logits), notes[_PEAK]
    for output in range(outputs):
        into, own = gaps[len(gaps) - outputs + output], logits[:, column + output]
        for i in range(lanes):
            into[i] = own[i]
    if outputs < len(gaps):
        for i in range(lanes):  # its logit may be +inf
            x = gaps[1, i]
            gaps[0, i], gaps[1, i] = (-x, 0.0) if x > 0 else (0.0, x)
        return
    for i in range(lanes):
        highest[i] = -math.inf
    for v in range(outputs):
        for i in range(lanes):
            highest[i] = gaps[v, i] if gaps[v, i] > highest[i] else highest[i]
    for v in range(outputs):
        for i in range(lanes):
            gaps[v, i] -= highest[i]


@_inner
def _softmax(p: Floats, notes: Floats, lanes: int) -> None:
    """From gaps to probabilities."""
    for i in range(lanes):
        notes[_SUM, i], notes[_LEAST, i] = 0.0, 0.0
    for v in range(len(p)):
        for i in range(lanes):
            gap, least = p[v, i], notes[_LEAST, i]
            notes[_LEAST, i] = gap if (gap < least) & (gap > -math.inf) else least
            p[v, i] = mass = _exp(gap)
            notes[_SUM, i] += mass
    for i in range(lanes):
        risk, scale = notes[_RISK, i], notes[_SCALE, i]
        risk = scale if (notes[_LEAST, i] < _SMALL_GAP) & (scale > risk) else risk
        # The sum is NaN if a logit is NaN or +inf, or if all are -inf.
        notes[_RISK, i] = risk if notes[_SUM, i] >= 1 else math.inf
        notes[_SUM, i] = 1 / notes[_SUM, i]
    for v in range(len(p)):
        for i in range(lanes):
            p[v, i] *= notes[_SUM, i]


@_inner
def _observe(
    evidence: Integers, column: int, lowest: Integers, values: Floats, notes: Floats, in_logs: bool
) -> None:
    """1 for what was seen, and 0 for the rest."""
    lanes, shift = len(evidence), lowest[column] if len(lowest) else 0
    for i in range(lanes):
        notes[_SUM, i] = place = evidence[i, column] - shift
        if len(lowest) and not 0 <= place < len(values):
            notes[_RISK, i] = math.inf
    one, zero = (0.0, -math.inf) if in_logs else (1.0, 0.0)
    for v in range(len(values)):
        for i in range(lanes):
            values[v, i] = one if (notes[_SUM, i] == v) | (notes[_SUM, i] < 0) else zero


@_inlined
def _extremes(array: Floats, notes: Floats, lanes: int) -> None:
    """Note each lane's highest value, and its least above 0."""
    for i in range(lanes):
        notes[_PEAK, i], notes[_LEAST, i] = 0.0, math.inf
    for row in range(len(array)):
        for i in range(lanes):
            x, peak, least = array[row, i], notes[_PEAK, i], notes[_LEAST, i]
            notes[_PEAK, i] = x if x > peak else peak
            notes[_LEAST, i] = x if (x > 0) & (x < least) else least


@_inner
def _rescale(layer: Floats, stretch: Floats, notes: Floats, lanes: int) -> None:
    """Bring a layer's values back near 1 if they have drifted, by the factor `stretch`."""
    _extremes(layer, notes, lanes)
    unusual = False
    for i in range(lanes):
        stretch[i] = 1.0
        unusual |= (notes[_PEAK, i] > _DRIFT) | (notes[_LEAST, i] < 1 / _DRIFT)
    if not unusual:
        return
    for i in range(lanes):
        if notes[_PEAK, i] > _DRIFT or 0 < notes[_PEAK, i] < 1 / _DRIFT:
            stretch[i] = 1 / notes[_PEAK, i]
            notes[_SCALE, i] += math.log(notes[_PEAK, i])
            for node in range(len(layer)):
                layer[node, i] *= stretch[i]
        if notes[_LEAST, i] * stretch[i] < _SMALL_NODE and notes[_SCALE, i] > notes[_RISK, i]:
            notes[_RISK, i] = notes[_SCALE, i]


@_inlined
def _descend(
    layers: Integers,
    terms: Integers,
    factors: Floats,
    logits: Floats,
    evidence: Integers,
    lowest: Integers,
    scratch: Floats,
) -> None:
    """Leaves each lane's log total as its scale, or NaN if underflow may show in it."""
    p, _, down, _, stretch, notes = _parts(layers, scratch)
    lanes = len(logits)
    for i in range(lanes):  # the risk is the highest scale at which something may have underflowed
        down[0, i], notes[_SCALE, i], notes[_RISK, i] = 1.0, 0.0, -math.inf
    for level in range(len(layers) - 1):
        own, after = layers[level], layers[level + 1]
        values, targets = p[own[_VALUE] : after[_VALUE]], down[own[_NODE] : after[_NODE]]
        if own[_OUTPUTS]:
            _gaps(logits, own[_COLUMN], own[_OUTPUTS], values, notes)
            _softmax(values, notes, lanes)
        else:
            _observe(evidence, own[_COLUMN], lowest, values, notes, np.False_)
        _multiply(scratch, terms[_DOWN], factors[_DOWN], own[_EDGE], after[_EDGE], lanes)
        _rescale(targets, stretch[level], notes, lanes)
    for i in range(lanes):
        total = math.log(down[-1, i]) + notes[_SCALE, i]
        notes[_SCALE, i] = total if notes[_RISK, i] + _HEADROOM <= total < math.inf else math.nan


@_inner
def _ascend(
    layers: Integers, terms: Integers, factors: Floats, scratch: Floats, lanes: int
) -> None:
    """Gives each value its share of the total: its posterior."""
    p, share, down, up, stretch, _ = _parts(layers, scratch)
    _fill(share, 0.0, lanes)
    for i in range(lanes):
        up[-1, i] = 1 / down[-1, i]
    for level in range(len(layers) - 2, -1, -1):
        own, after = layers[level], layers[level + 1]
        for node in range(own[_NODE], after[_NODE]):
            below, mass, stretched = up[node], down[node], stretch[level]
            for i in range(lanes):
                flow = below[i] * stretched[i]
                below[i] = flow if mass[i] > 0 else 0.0
        _multiply(scratch, terms[_UP], factors[_UP], own[_EDGE], after[_EDGE], lanes)
        _multiply(scratch, terms[_SHARE], factors[_SHARE], own[_EDGE], after[_EDGE], lanes)
    for v in range(len(p)):
        for i in range(lanes):
            share[v, i] = share[v, i] * p[v, i] if p[v, i] > 0 else 0.0


@_inner
def _write_gradient(
    layers: Integers, scratch: Floats, gradient: Floats, first: int, lanes: int
) -> None:
    """The posterior, less the prior."""
    p, share, _, _, _, notes = _parts(layers, scratch)
    for level in range(len(layers) - 1):
        outputs, column = layers[level, _OUTPUTS], layers[level, _COLUMN]
        for output in range(outputs):
            v = layers[level + 1, _VALUE] - outputs + output
            for i in range(lanes):
                prior = p[v, i] if notes[_SCALE, i] > -math.inf else 0.0
                gradient[column + output, np.uint64(first + i)] = share[v, i] - prior


@_inner
def _write_masses(
    layers: Integers, scratch: Floats, masses: Floats, first: int, lanes: int
) -> None:
    _, share, _, _, _, notes = _parts(layers, scratch)
    for i in range(lanes):
        for level in range(len(layers) - 1):
            shift = layers[level, _POTENTIAL] - layers[level, _VALUE]
            for v in range(layers[level, _VALUE], layers[level + 1, _VALUE]):
                log_share = math.log(share[v, i]) if share[v, i] > 0 else -math.inf
                masses[first + i, v + shift] = log_share + notes[_SCALE, i]


@_inner
def _doubt_tiny_shares(layers: Integers, scratch: Floats, lanes: int) -> None:
    """Make the total NaN wherever any share may have underflowed."""
    p, _, down, up, _, notes = _parts(layers, scratch)
    for i in range(lanes):
        bound = 1.0 if notes[_RISK, i] == -math.inf else 0.0
        for array in (p, down, up):
            least = 1.0
            for row in range(len(array)):
                least = array[row, i] if 0 < array[row, i] < least else least
            bound *= least
        if bound < _SMALL_SHARE:
            notes[_SCALE, i] = math.nan


def log_sums(
    taken: Integers,
    portion: int,
    layers: Integers,
    terms: Integers,
    factors: Floats,
    logits: Floats,
    evidence: Integers,
    lowest: Integers,
    totals: Floats,
    out: Floats,
    wanted: int,
) -> bool:
    """Each row's log total, and in `out` whatever else is `wanted`. Returns whether all are exact.

    Args:
        lowest: if it is not empty, `evidence` holds values, which start at these. None is unknown
            then, and one outside its domain gives NaN.
    """
    scratch, all_exact = _scratch(layers, portion), True
    for alone in range(0, len(logits), scratch.shape[1]):
        # Threads take blocks as they go, so that one on a slower core takes fewer.
        first = _fetch_and_add(taken, scratch.shape[1]) if len(taken) else alone
        if first >= len(logits):
            break
        lanes = min(scratch.shape[1], len(logits) - first)
        block = slice(first, first + lanes)
        _descend(layers, terms, factors, logits[block], evidence[block], lowest, scratch)
        if wanted != TOTALS:
            _ascend(layers, terms, factors, scratch, lanes)
        if wanted == GRADIENT:
            _write_gradient(layers, scratch, out, first, lanes)
        if wanted == MASSES:
            _doubt_tiny_shares(layers, scratch, lanes)
        if wanted in (MASSES, ROUGH_MASSES):
            _write_masses(layers, scratch, out, first, lanes)
        for i in range(lanes):
            totals[first + i] = total = scratch[_SCALE - _NOTES, i]
            all_exact &= not math.isnan(total)
    return all_exact


def best_paths(
    taken: Integers,
    portion: int,
    layers: Integers,
    terms: Integers,
    factors: Floats,
    logits: Floats,
    evidence: Integers,
    places: Integers,
) -> bool:
    """Viterbi, in log space: the place of each layer's value on the best path. Ties go first."""
    scratch, no_lowest = _scratch(layers, portion), layers[0, :0]
    scores, _, choice, up, _, notes = _parts(layers, scratch)
    edges, first_node = terms[_UP], 2 * len(scores) + len(choice)
    for alone in range(0, len(logits), scratch.shape[1]):
        # Threads take blocks as they go, so that one on a slower core takes fewer.
        first = _fetch_and_add(taken, scratch.shape[1]) if len(taken) else alone
        if first >= len(logits):
            break
        lanes = min(scratch.shape[1], len(logits) - first)
        block = slice(first, first + lanes)
        _fill(up[-1:], 0.0, lanes)
        for level in range(len(layers) - 2, -1, -1):
            own, after = layers[level], layers[level + 1]
            values = scores[own[_VALUE] : after[_VALUE]]
            if own[_OUTPUTS]:
                _gaps(logits[block], own[_COLUMN], own[_OUTPUTS], values, notes)
            else:
                _observe(evidence[block], own[_COLUMN], no_lowest, values, notes, np.True_)
            for e in range(own[_EDGE], after[_EDGE]):
                source, value, target = edges[e, _RESULT], edges[e, _LEFT], edges[e, _RIGHT]
                best, weight, below = scratch[source], scratch[value], scratch[target]
                chosen = choice[source - first_node]
                is_first = e == 0 or edges[e - 1, _END] == e
                for i in range(lanes):
                    score = below[i] + weight[i]
                    wins = is_first | (score > best[i])
                    best[i], chosen[i] = (score, float(e)) if wins else (best[i], chosen[i])
        for i in range(lanes):
            node = 0
            for level in range(len(layers) - 1):
                e = int(choice[node, i])
                node = edges[e, _RIGHT] - first_node
                places[first + i, level] = edges[e, _LEFT] - layers[level, _VALUE]
    return True
