"""The distribution of a sum of independent terms, as a tree of convolutions.

`terms` are log weights with the shape `(rows, terms, width)`, for the values 0 to width - 1.

An FFT is right to about 1e-16 of the whole mass, which says nothing of a far tail. So the terms are
first *tilted*: multiplied by exp(θ value), with the θ that moves their mean to the sum that is
asked for. A row whose result could still be rounding noise is convolved directly, in log space.
"""

import math
from collections.abc import Callable

import scipy
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from longway.nn.reasoning.logspace import has_open_batch, is_eager, logsumexp, with_gumbel

_TRUSTED = 1e-7
"""A share of the tilted mass that is at least 10^7 times the FFT's rounding error."""
_NOISE = 1e-12
_NEWTON_STEPS = 60
_BLOCK = 64
_KEPT_CELLS = 2**24

Reduce = Callable[[Tensor, int], Tensor]


def log_expectation(terms: Tensor, weights: Tensor) -> Tensor:
    """log Σ_s P(the sum is s) exp(weights[s]), with the shape `(rows,)`."""
    if not (_suits_fft(terms) and len(terms)):
        return _direct_expectation(terms, weights)
    theta = _tilt(terms.detach(), weights.detach())
    values = torch.arange(max(terms.shape[2], weights.shape[1]), device=terms.device).to(terms)
    tilted = terms + theta[:, None, None] * values[: terms.shape[2]]
    norms = logsumexp(tilted, 2)
    chances = _by_fft((tilted - norms.nan_to_num(neginf=0)[..., None]).exp(), weights.shape[1])

    weights_back = weights - theta[:, None] * values[: weights.shape[1]]
    peak = weights_back.detach().amax(1).nan_to_num(neginf=0)
    factors = (weights_back - peak[:, None]).exp()
    share = (chances * factors).sum(1)
    trusted = share > _TRUSTED * factors.sum(1)
    total = share.masked_fill(~trusted, 1).log() + peak + norms.sum(1)

    impossible = (weights == -math.inf).all(1)
    if len(doubtful := (~trusted & ~impossible).nonzero()[:, 0]):
        total = total.index_copy(
            0, doubtful, _direct_expectation(terms[doubtful], weights[doubtful])
        )
    return total.masked_fill(impossible, -math.inf)


def rough_log_distribution(terms: Tensor, length: int) -> Tensor:
    """log P(each sum), for terms that add up to 1. A probability below 1e-12 may come out as 0."""
    if not (has_open_batch(terms) or (_suits_fft(terms) and len(terms))):
        return tree(terms)[-1][:, 0, :length]
    chances = _by_fft(terms.exp(), length)
    noise = chances < _NOISE
    return chances.masked_fill(noise, 1).log().masked_fill(noise, -math.inf)


def _suits_fft(terms: Tensor) -> bool:
    return terms.dtype == torch.float64 and is_eager(terms)


@torch.no_grad()
def _tilt(terms: Tensor, weights: Tensor) -> Tensor:
    """By Newton's method within a bracket. It need not converge: any θ gives the same result."""
    scores = (terms - terms.amax(2, keepdim=True)).float().transpose(1, 2).contiguous()
    values = torch.arange(terms.shape[2], device=scores.device).to(scores)
    high = 10 + math.log(scores[0].numel()) - scores.nan_to_num(0, neginf=0).amin((1, 2))
    low, theta, target = -high, torch.zeros_like(high), None
    for _ in range(_NEWTON_STEPS):
        chances = (scores + theta[:, None, None] * values[:, None]).softmax(1)
        means = values @ chances
        mean = means.sum(1)
        variance = (values.square() @ chances - means.square()).sum(1).clamp(min=1e-9)
        if target is None:  # the nearest sum that has any weight
            distance = (torch.arange(weights.shape[1], device=mean.device) - mean[:, None]).abs()
            target = distance.masked_fill(weights == -math.inf, math.inf).argmin(1)
            near = ((target - mean).abs() <= 0.5) | (weights == -math.inf).all(1)
        gap = target - mean
        near = near | (gap.abs() <= 0.1 + 0.5 * variance.sqrt().minimum(variance))
        if near.all():
            break
        low, high = torch.where(gap > 0, theta, low), torch.where(gap > 0, high, theta)
        newton = theta + gap / variance
        step = torch.where((low < newton) & (newton < high), newton, (low + high) / 2)
        theta = torch.where(near, theta, step)
    return theta.to(terms)


def _by_fft(chances: Tensor, length: int) -> Tensor:
    while chances.shape[1] > 1:
        if chances.shape[1] % 2:
            certain_zero = functional.pad(
                torch.ones_like(chances[:, :1, :1]), (0, chances.shape[2] - 1)
            )
            chances = torch.cat([chances, certain_zero], 1)
        width = 2 * chances.shape[2] - 1
        size = scipy.fft.next_fast_len(width, real=True)
        if has_open_batch(chances):  # ONNX slices no complex tensor, and is slow at other sizes
            size = 1 << (width - 1).bit_length()
            padded = functional.pad(chances, (0, size - chances.shape[2]))
            left, right = (torch.fft.rfft(padded[:, start::2]) for start in (0, 1))
        else:
            left, right = torch.fft.rfft(chances, size).unflatten(1, (-1, 2)).unbind(2)
        chances = torch.fft.irfft(left * right, size)[..., : min(width, length)]
    return chances[:, 0, :length]


# In log space


def _direct_expectation(terms: Tensor, weights: Tensor) -> Tensor:
    return logsumexp(tree(terms)[-1][:, 0, : weights.shape[1]] + weights, 1)


def tree(terms: Tensor, reduce: Reduce = logsumexp) -> list[Tensor]:
    """The partial sums, from the terms up to the total. Each level has an even number of them."""
    levels = []
    while terms.shape[1] > 1:
        if terms.shape[1] % 2:
            zero = torch.zeros_like(terms[:, :1, :1])
            terms = torch.cat([terms, _padded(zero, 0, terms.shape[2] - 1)], 1)
        levels.append(terms)
        terms = _convolve(terms[:, 0::2], terms[:, 1::2], reduce)
    return [*levels, terms]


def log_marginals(levels: list[Tensor], weights: Tensor, count: int) -> Tensor:
    """For each value of the first `count` terms, the log weight of all the other terms."""
    message = _padded(weights, 0, levels[-1].shape[2] - weights.shape[1])[:, None]
    for level in reversed(levels[:-1]):
        pairs, width = level.shape[1] // 2, level.shape[2]
        siblings = level.unflatten(1, (pairs, 2)).flip(2, 3).flatten(1, 2)
        above = message[:, :pairs].repeat_interleave(2, 1)
        message = _convolve(siblings, above, logsumexp)[..., width - 1 : 2 * width - 1]
    return message[:, :count]


def split(
    levels: list[Tensor], total: Tensor, *, sample: bool, generator: torch.Generator | None
) -> Tensor:
    """The best values of the terms that add up to `total`, or ones drawn by weight."""
    sums = total[:, None]
    for level in reversed(levels[:-1]):
        left, right = level[:, 0::2], level[:, 1::2]
        sums = sums[:, : left.shape[1]]
        rest = sums[..., None] - torch.arange(level.shape[2], device=level.device)
        inside = rest.clamp(0, level.shape[2] - 1)
        scores = (left + right.gather(2, inside)).masked_fill(inside != rest, -math.inf)
        own = (with_gumbel(scores, generator) if sample else scores).argmax(2)
        sums = torch.stack([own, (sums - own).clamp(0, level.shape[2] - 1)], 2).flatten(1)
    return sums


def _convolve(left: Tensor, right: Tensor, reduce: Reduce) -> Tensor:
    """Along the last axis. It works through `left` in blocks, so that memory stays bounded."""

    def with_block(block: Tensor, right: Tensor) -> Tensor:
        width = block.shape[-1]
        padded = _padded(right, width - 1, width - 1)
        if is_eager(padded):
            windows = padded.unfold(-1, width, 1)
        else:  # vmap has no rule for the gradient of that view
            starts = torch.arange(padded.shape[-1] - width + 1)
            windows = padded[..., starts[:, None] + torch.arange(width)]
        return reduce(windows + block.flip(-1)[..., None, :], -1)

    tracked = torch.is_grad_enabled() and (left.requires_grad or right.requires_grad)
    recomputed = tracked and is_eager(left) and left.shape[-1] * right.numel() > _KEPT_CELLS
    size = _BLOCK
    if not has_open_batch(right):
        size = max(1, min(size, _KEPT_CELLS // max(1, 2 * right.numel())))
    total: Tensor | None = None
    for block in left.split(size, -1):
        if recomputed:
            part = checkpoint(with_block, block, right, use_reentrant=False)
        else:
            part = with_block(block, right)
        if total is None:
            total = part
        else:  # the block overlaps the end of the total
            overlap = right.shape[-1] - 1
            start = total.shape[-1] - overlap
            both = reduce(torch.stack([total[..., start:], part[..., :overlap]]), 0)
            total = torch.cat([total[..., :start], both, part[..., overlap:]], -1)
    assert total is not None
    return total


def _padded(scores: Tensor, before: int, after: int) -> Tensor:
    return functional.pad(scores, (before, after), value=-math.inf)
