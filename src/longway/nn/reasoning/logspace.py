"""Sums of log weights. Where all are -inf the sum is -inf, and its gradient is 0, not NaN."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.autograd import forward_ad

FIXED_POINT = 2.0**46
"""A circuit keeps its log weights as integers, which `.half()` and `.to(dtype)` leave alone."""

Reduction = Callable[[Tensor, Tensor, int], Tensor]
"""As `segment_max`."""


def logsumexp(scores: Tensor, axis: int) -> Tensor:
    peak = scores.detach().amax(axis, keepdim=True)
    dead = peak == -math.inf
    total = (scores - peak.masked_fill(dead, 0)).exp().sum(axis, keepdim=True)
    return ((total + dead).log() + peak).squeeze(axis)


def segment_max(scores: Tensor, segments: Tensor, size: int) -> Tensor:
    """The largest of the rows of `scores` in each segment."""
    lowest = scores.new_full((size, scores.shape[1]), -math.inf)
    return lowest.scatter_reduce(0, segments[:, None].expand_as(scores), scores, "amax")


def segment_logsumexp(scores: Tensor, segments: Tensor, size: int) -> Tensor:
    """log Σ exp over the rows in each segment."""
    peak = segment_max(scores.detach(), segments, size)
    dead = peak == -math.inf
    shifted = (scores - peak.masked_fill(dead, 0).index_select(0, segments)).exp()
    return dead.to(scores.dtype).index_add(0, segments, shifted).log() + peak


def scatter_logsumexp(scores: Tensor, places: Tensor, size: int) -> Tensor:
    """From `(rows, n)` to `(rows, size)`: each score is added at its place."""
    places = places.expand_as(scores)
    lowest = scores.new_full((scores.shape[0], size), -math.inf)
    peak = lowest.scatter_reduce(1, places, scores.detach(), "amax")
    dead = peak == -math.inf
    shifted = (scores - peak.masked_fill(dead, 0).gather(1, places)).exp()
    return dead.to(scores.dtype).scatter_add(1, places, shifted).log() + peak


def divided(scores: Tensor, total: Tensor) -> Tensor:
    """`scores - total`, in which 0 / 0 is 0."""
    return scores - total.masked_fill(total == -math.inf, 0)


def with_gumbel(scores: Tensor, generator: torch.Generator | None) -> Tensor:
    """The Gumbel-max trick: the argmax of the result is a sample from softmax(scores)."""
    device = generator.device if generator else scores.device
    noise = torch.empty_like(scores, device=device).exponential_(generator=generator)
    return scores - noise.to(scores.device).log()


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode autodiff watches, which need built-in derivatives."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def has_open_batch(tensor: Tensor) -> bool:
    """Whether it is being exported for any number of rows, which no loop or `len` can count."""
    return isinstance(tensor.shape[0], torch.SymInt)


def is_traced() -> bool:
    """Whether any tracer or transform is watching."""
    return bool(
        torch.compiler.is_dynamo_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or is_transformed()
    )


def is_eager(tensor: Tensor) -> bool:
    """Whether this is real data, with no tracer or transform watching."""
    if torch.compiler.is_compiling() or is_traced():
        return False
    return type(tensor) in (Tensor, torch.nn.Parameter) and not tensor.is_meta
