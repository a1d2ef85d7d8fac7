"""Between the tensors that users pass for a variable, and positions or log-probabilities."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Mapping

import torch
from torch import Tensor
from torch.nn import functional

from longway.errors import DataError, suggest
from longway.knowledge.variables import Variable

Tensors = Mapping[str, Tensor]
Batch = dict[str, Tensor]
"""Inputs and variables by name. `known(name)` marks the rows in which a variable has a value."""


def known(name: str) -> str:
    """The key of a variable's mask in a batch."""
    return f"{name}_known"


def observed(batch: Tensors, variables: Collection[str]) -> tuple[Batch, Batch]:
    """Those of `variables` that are in `batch`, and their masks."""
    values = {name: batch[name] for name in variables if name in batch}
    return values, {name: batch[known(name)] for name in values if known(name) in batch}


def check_names(given: Collection[str], allowed: Collection[str], role: str) -> None:
    for name in given:
        if name not in allowed:
            raise DataError(f"{name!r} is not a {role} of the task. {suggest(name, allowed)}")


def logit_shape(variable: Variable) -> tuple[int, ...]:
    """The shape of one example's logits. A boolean takes one logit."""
    return (
        variable.shape
        if variable.domain.kind == "bool"
        else (*variable.shape, len(variable.domain))
    )


def batch_shape(concepts: Mapping[str, Variable], logits: Tensors) -> tuple[int, ...]:
    """The batch shape that all of `logits` share."""
    shapes = {}
    for name, variable in concepts.items():
        if name not in logits:
            raise DataError(f"there are no logits for the concept {name!r}.")
        if not isinstance(logits[name], Tensor) or not logits[name].is_floating_point():
            raise DataError(f"the logits for {name!r} must be a floating-point tensor.")
        shape, tail = tuple(logits[name].shape), logit_shape(variable)
        if len(shape) < len(tail) or shape[len(shape) - len(tail) :] != tail:
            wanted = ", ".join(["*batch", *map(str, tail)])
            raise DataError(f"the logits for {name!r} have the shape {shape}, not ({wanted}).")
        shapes[name] = shape[: len(shape) - len(tail)]
    first, *others = shapes
    for name in others:
        if shapes[name] != shapes[first]:
            raise DataError(
                f"batch shapes must be equal, but {first!r} has {shapes[first]} and {name!r} has "
                f"{shapes[name]}. A boolean concept takes one logit, with no axis of its own."
            )
    return shapes[first]


def log_probabilities(variable: Variable, logits: Tensor) -> Tensor:
    """Log-probabilities of shape `(..., n_values)`, in at least float32."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    if variable.domain.kind == "bool":
        return functional.logsigmoid(torch.stack([-logits, logits], dim=-1))
    return logits.log_softmax(dim=-1)


def runs(concepts: Iterable[Variable]) -> list[tuple[Variable, int]]:
    """Neighbouring concepts with equal domains: the first of them, and their elements in all."""
    groups = [list(group) for _, group in itertools.groupby(concepts, lambda v: v.domain)]
    return [(group[0], sum(len(v.slots) for v in group)) for group in groups]


def mask_for(variable: Variable, mask: Tensor, batch: tuple[int, ...], like: Tensor) -> Tensor:
    """`mask`, which has a flag per row or per element, with a flag per element."""
    mask = torch.as_tensor(mask, device=like.device).bool()
    if tuple(mask.shape) == batch:
        mask = mask.reshape(batch + (1,) * len(variable.shape))
    elif tuple(mask.shape) != (*batch, *variable.shape):
        wanted = (*batch, *variable.shape)
        raise DataError(
            f"the mask of {variable.name!r} has the shape {tuple(mask.shape)}, not {wanted}."
        )
    return mask.expand((*batch, *variable.shape))


def positions(
    variable: Variable,
    values: Tensor,
    batch: tuple[int, ...],
    like: Tensor,
    mask: Tensor | None = None,
) -> Tensor:
    """The positions of `values`, with -1 where `mask` is false, as `(rows, elements)`."""
    values = torch.as_tensor(values, device=like.device)
    if tuple(values.shape) != (*batch, *variable.shape):
        raise DataError(
            f"{variable.name!r} has the shape {tuple(values.shape)}, but the logits call for "
            f"{(*batch, *variable.shape)}."
        )
    domain = variable.domain
    if domain.kind == "int" and not isinstance(domain.values, range):
        table, order = torch.tensor(domain.values, device=like.device).sort()
        nearest = torch.searchsorted(table, values.long().contiguous()).clamp(max=len(table) - 1)
        found, valid = order[nearest], table[nearest] == values
    else:
        start = domain.values.start if isinstance(domain.values, range) else 0
        found = values.long() - start if start else values.long()
        nearest = found.clamp(0, len(domain) - 1)
        valid = (nearest + start if start else nearest) == values
    if mask is not None:
        mask = mask_for(variable, mask, batch, like)
        found, valid = found.masked_fill(~mask, -1), valid | ~mask
    if values.device.type != "cpu" or torch.compiler.is_compiling():
        # Looking would stall the device, so a value outside the domain is merely impossible.
        found = found.masked_fill(~valid, len(domain))
    elif not valid.all():
        index = tuple((~valid).nonzero()[0].tolist())
        raise DataError(
            f"{variable.name} = {values[index].item()} in row {', '.join(map(str, index)) or 0} "
            f"is outside its domain ({domain})."
        )
    return found.reshape(math.prod(batch), len(variable.slots))


def values_at(variable: Variable, found: Tensor, batch: tuple[int, ...]) -> Tensor:
    """The inverse of `positions`."""
    domain, found = variable.domain, found.reshape((*batch, *variable.shape))
    if domain.kind != "int":
        return found
    if isinstance(domain.values, range):
        return found + domain.values.start
    return torch.tensor(domain.values, device=found.device)[found]


def indicator(variable: Variable, found: Tensor, like: Tensor) -> Tensor:
    """Potentials `(rows, elements * n_values)`: 0 for the value found, or for all if it is -1."""
    found = found[..., None]
    excluded = (found != torch.arange(len(variable.domain), device=found.device)) & (found >= 0)
    return like.new_zeros(excluded.shape).masked_fill(excluded, -math.inf).flatten(1)
