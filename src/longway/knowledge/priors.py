"""Reading `[priors]`: the distributions of concepts that no input shows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from longway.errors import LimitError, TaskError, suggest
from longway.knowledge import limits
from longway.knowledge.variables import Variable

_ROUNDING = 0.011  # of a sum, as in [0.33, 0.33, 0.33]
_FORMS = 'a probability of true, a list in domain order, "uniform", "learn" or { learn = ... }'


@dataclass(frozen=True, eq=False)
class Prior:
    """Every element of the concept is drawn by itself, anew in each row."""

    probabilities: NDArray[np.float64]
    """`(*array_shape, n_values)`. Of a learnt prior, they are where training starts."""
    learnt: bool = False
    shared: bool = False
    """Whether all elements learn one distribution."""


def parse_prior(spec: object, variable: Variable) -> Prior:
    if len(variable.slots) * len(variable.domain) > limits.PRIOR_VALUES:
        raise LimitError(f"past the limit of {limits.PRIOR_VALUES:,} probabilities.")
    if spec == "learn":
        spec = {"learn": "uniform"}
    if not isinstance(spec, Mapping):
        return Prior(_probabilities(spec, variable))
    for key in spec:
        if key not in ("learn", "shared"):
            raise TaskError(f"unknown key {key!r}. {suggest(key, ['learn', 'shared'])}")
    if "learn" not in spec or not isinstance(shared := spec.get("shared", False), bool):
        raise TaskError('write { learn = START }, or { learn = "uniform", shared = true }.')
    start = _probabilities("uniform" if spec["learn"] is True else spec["learn"], variable)
    if not start.all():
        raise TaskError("a probability that starts at 0 can never be learnt. Start above 0.")
    if shared and (start != start.reshape(-1, start.shape[-1])[0]).any():
        raise TaskError("the elements of a shared prior need one start.")
    return Prior(start, learnt=True, shared=shared)


def _probabilities(spec: object, variable: Variable) -> NDArray[np.float64]:
    size = len(variable.domain)
    shape = (*variable.shape, size)
    if spec == "uniform":
        return np.full(shape, 1 / size)
    cells = np.array(spec, dtype=object)
    if cells.ndim > len(shape) or not all(type(cell) in (int, float) for cell in cells.flat):
        raise TaskError(f"{str(spec)[:80]!r} is not {_FORMS}.")
    if not all(0 <= cell <= 1 for cell in cells.flat):
        raise TaskError("a probability must be from 0 to 1.")
    found = cells.astype(np.float64)
    # A list of two for "bool[2]" is a probability of true for each element.
    if variable.domain.kind == "bool" and found.shape in ((), variable.shape):
        found = np.stack([1 - found, found], axis=-1)
    if found.shape not in ((size,), shape):
        each = ", or such a list for each element" if variable.shape else ""
        raise TaskError(f"expected {size} probabilities, for {variable.domain}{each}.")
    totals = found.sum(axis=-1, keepdims=True)
    if len(wrong := totals[abs(totals - 1) > _ROUNDING]):
        raise TaskError(f"the probabilities add up to {wrong[0]:g}, not to 1.")
    return np.broadcast_to(found / totals, shape).copy()
