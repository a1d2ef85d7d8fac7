"""What a model's networks tell apart in some rows, before any renaming."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from longway.data.examples import Examples
from longway.data.inputs.modalities.columns import Features
from longway.knowledge.diagram import Rows
from longway.nn import Perception
from longway.nn.encoders.perception import per_input
from longway.nn.model import evaluating
from longway.nn.reasoning.codec import on_device

_INPUTS_PER_BATCH, _CELLS_PER_BATCH, _ENOUGH_ROWS = 512, 2**21, 64
_FEATURES_PER_BATCH, _FEATURE_CELLS = 8192, 2**19
"""Rows of a table cost so little that a batch of 512 is mostly overhead."""


def batch_rows(rows: Examples) -> int:
    """For a pass with no gradient. Small inputs may be more, as each batch has a cost per input."""
    cells = sum(math.prod(shape) for shape in rows.shapes.values())
    size = max(
        1 + _INPUTS_PER_BATCH // len(rows.inputs), min(_ENOUGH_ROWS, _CELLS_PER_BATCH // cells)
    )
    if not all(isinstance(own, Features) for own in rows.modalities.values()):
        return size
    cells += sum(len(rows.knowledge.slots[slot].domain) for slot in rows.knowledge.concept_slots)
    return max(size, min(_FEATURES_PER_BATCH // len(rows.inputs), _FEATURE_CELLS // cells))


@dataclass(frozen=True)
class Survey:
    """Arrays are `(rows, slots)`. Labels and givens are as they were observed."""

    values: Rows
    """Each concept slot holds the position that its network gives it."""
    named: Rows
    """The same, as the model names them."""
    sureness: NDArray[np.float32]
    """The network's own probability for each of `values`."""


def survey(perception: Perception, rows: Examples) -> Survey:
    found = Survey(rows.values.copy(), rows.values.copy(), np.ones(rows.values.shape, np.float32))
    size = batch_rows(rows)
    for start, batch in zip(range(0, len(rows), size), rows.batches(size), strict=True):
        stacks = perception.gather(on_device(batch, perception.order.device))
        own = slice(start, start + size)
        for index, (encoder, inputs) in enumerate(zip(perception.encoders, stacks, strict=True)):
            with evaluating(perception), torch.no_grad():
                outputs = perception.tell_apart(index, inputs)
                raw = [p.max(1) for p in perception.log_probabilities(index, outputs)]
                renamed = perception.log_probabilities(index, perception.renamings[index](outputs))
            columns = (
                (found.values, [best.indices for best in raw]),
                (found.named, [log_probs.argmax(1) for log_probs in renamed]),
                (found.sureness, [best.values.exp() for best in raw]),
            )
            for array, by_output in columns:
                by_input = per_input(encoder, torch.stack(by_output, 1).cpu())
                for item, cells in zip(encoder.inputs, by_input, strict=True):
                    array[own, item.slots] = cells.numpy()
    return found
