"""Between the tensors that hold a variable's values, and their positions in its domain."""

import math
from collections.abc import Collection, Mapping
from typing import Literal

import torch
from torch import Tensor

from longway.errors import DataError, suggest
from longway.knowledge import Knowledge
from longway.knowledge.variables import Domain, Variable
from longway.nn.reasoning.resident import resident, widest

Tensors = Mapping[str, Tensor]
Batch = dict[str, Tensor]
"""Inputs and variables by name. `NAME_known` marks the rows in which a variable has a value."""


def companion(knowledge: Knowledge, name: str, kind: Literal["known", "confidence"]) -> str:
    """The key of a variable's mask or confidence: `NAME_known`, or if taken, `NAME:known`."""
    key = f"{name}_{kind}"
    return f"{name}:{kind}" if key in knowledge.declared.names else key


def observed(knowledge: Knowledge, batch: Tensors, names: Collection[str]) -> tuple[Batch, Batch]:
    """The variables of `names` that are in `batch`, and their masks."""
    values = {name: batch[name] for name in names if name in batch}
    keys = {name: companion(knowledge, name, "known") for name in values}
    return values, {name: batch[key] for name, key in keys.items() if key in batch}


def on_device(batch: Mapping[str, object], device: str | torch.device) -> Batch:
    """The tensors of `batch`, on `device`."""
    tensors = {key: value for key, value in batch.items() if isinstance(value, Tensor)}
    return {
        key: value.to(device, widest(device) if value.dtype == torch.float64 else value.dtype)
        for key, value in tensors.items()
    }


def check_names(names: Collection[str], allowed: Collection[str], role: str) -> None:
    for name in names:
        if name not in allowed:
            raise DataError(f"{name!r} is not a {role} of the task. {suggest(name, allowed)}")


def givens(knowledge: Knowledge, logits: Tensors, given: Tensors | None = None) -> Batch:
    """The value of every `[given]` variable, from `given` or from among `logits`."""
    found = {}
    if isinstance(logits, Mapping):  # `ConceptDistribution` refuses anything else
        found = {name: logits[name] for name in knowledge.given if name in logits}
        check_names([name for name in logits if name not in found], knowledge.concepts, "concept")
    check_names(given or {}, knowledge.given, "given variable")
    found.update(given or {})
    for name in knowledge.given:
        if name not in found:
            raise DataError(f"the given variable {name!r} needs a value: pass given={{...}}.")
    return found


def evidence(
    knowledge: Knowledge, values: Tensors, mask: Tensors, batch: tuple[int, ...], like: Tensor
) -> Tensor:
    """The position of each given and label slot, with -1 where it is unknown: `(rows, slots)`."""
    rows = math.prod(batch)
    found = [
        positions(variable, values[name], batch, like, mask.get(name))
        if name in values
        else like.new_full((rows, len(variable.slots)), -1, dtype=torch.long)
        for name, variable in (*knowledge.given.items(), *knowledge.labels.items())
    ]
    found = found or [like.new_zeros(rows, 0, dtype=torch.long)]
    return found[0] if len(found) == 1 else torch.cat(found, 1)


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
    found, outside = _looked_up(domain, values)
    if mask is not None:
        mask = mask_for(variable, mask, batch, like)
        found, outside = found.masked_fill(~mask, -1), outside & mask
    if not values.is_cpu or torch.compiler.is_compiling():
        # Looking would stall the device, so a value outside the domain is merely impossible.
        found = found.masked_fill(outside, len(domain))
    elif outside.any():
        index = tuple(outside.nonzero()[0].tolist())
        hint = (
            " Pass fractions in float64, as knowledge.encode gives them."
            if domain.kind == "fraction"
            else ""
        )
        raise DataError(
            f"{variable.name} = {values[index].item()} in row {', '.join(map(str, index)) or 0} "
            f"is outside its domain ({domain}).{hint}"
        )
    return found.reshape(math.prod(batch), len(variable.slots))


def _looked_up(domain: Domain, values: Tensor) -> tuple[Tensor, Tensor]:
    """The position of each value, and whether it has none."""
    if domain.kind == "fraction":
        return _nearest(domain, values)
    if domain.kind == "int" and not isinstance(domain.values, range):
        table, order = _numbers(domain, values).sort()
        nearest = torch.searchsorted(table, values.long().contiguous()).clamp(max=len(table) - 1)
        return order[nearest], table[nearest] != values
    start = domain.values.start if isinstance(domain.values, range) else 0
    whole = values.long()
    return whole - start if start else whole, whole.clamp(start, start + len(domain) - 1) != values


def _numbers(domain: Domain, like: Tensor) -> Tensor:
    """The values of a numeric domain."""
    is_whole = domain.kind == "int"
    return resident(domain, "numbers", like, lambda: domain.values if is_whole else domain.floats)


def _nearest(domain: Domain, values: Tensor) -> tuple[Tensor, Tensor]:
    """The position of the fraction that each value stands for, and whether none or several fit."""
    table, order = _numbers(domain, values).sort()
    is_coarse = values.is_floating_point() and values.dtype != torch.float64
    rounding = torch.finfo(values.dtype).eps if is_coarse else 1e-13
    values = values.to(table.dtype).contiguous()
    same = torch.searchsorted(table, values).clamp(max=len(table) - 1)
    error = (values.abs() * rounding).masked_fill((table[same] == values) & (not is_coarse), 0)
    first = torch.searchsorted(table, values - error)
    count = torch.searchsorted(table, values + error, right=True) - first
    return order[first.clamp(max=len(table) - 1)], count != 1


def absent(
    knowledge: Knowledge, variable: Variable, values: Tensors, batch: tuple[int, ...], like: Tensor
) -> Tensor:
    """Which elements of an array lie past the length in `values`: `(rows, elements)`."""
    length = knowledge.declared.length_of(variable)
    found = positions(length, values[length.name], batch, like) + int(length.domain.values[0])
    elements = torch.arange(len(variable.slots), device=found.device)
    return elements >= found * math.prod(variable.shape[1:])


def values_at(variable: Variable, found: Tensor, batch: tuple[int, ...]) -> Tensor:
    """The inverse of `positions`."""
    domain, found = variable.domain, found.reshape((*batch, *variable.shape))
    if not domain.is_numeric:
        return found
    if isinstance(domain.values, range):
        return found + domain.values.start
    return _numbers(domain, found)[found]


def indicator(variable: Variable, found: Tensor, like: Tensor) -> Tensor:
    """Potentials `(rows, elements * n_values)`: 0 for the value found, or for all if it is -1."""
    found = found[..., None]
    excluded = (found != torch.arange(len(variable.domain), device=found.device)) & (found >= 0)
    return like.new_zeros(excluded.shape).masked_fill(excluded, -math.inf).flatten(1)


def picked(log_probs: Tensor, found: Tensor) -> Tensor:
    """The log-probability at each position of `found`, and 0 where that is -1."""
    log_probs = log_probs.reshape(*found.shape, log_probs.shape[-1])
    return log_probs.gather(-1, found.clamp(min=0)[..., None])[..., 0].masked_fill(found < 0, 0)
