"""Judging a model with no concept truth beyond the annotations."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from longway.data.examples import Examples
from longway.nn import Model, Perception
from longway.nn.model import evaluating
from longway.nn.reasoning.codec import on_device
from longway.training.fitting.guidance.anchors import Anchors
from longway.training.fitting.guidance.expectations import Expectations
from longway.training.fitting.guidance.trials import Trial

_WORST_LOSS = 5.0
_CHECKED_INPUTS, _INPUTS_PER_BATCH = 2000, 256
_FOLLOWED, _GENERALISED = 0.9, 0.6


def examine(
    model: Model, probe: Examples, expectations: Expectations, anchors: Mapping[int, Anchors]
) -> tuple[Trial, Tensor]:
    """How well the model does as it stands, and the concepts that it predicts on `probe`."""
    perception = model.perception
    losses, outputs = [], []
    with evaluating(perception), torch.no_grad():
        for batch in probe.batches():
            stacks = enumerate(perception.gather(batch))
            outputs.append([_encode(perception, index, inputs) for index, inputs in stacks])
            logits = perception.assemble(outputs[-1])
            losses.append(expectations.losses(logits, on_device(batch, perception.order.device)))
        joined = [torch.cat(parts) for parts in zip(*outputs, strict=True)]
        worst = _WORST_LOSS * len(model.knowledge.shown_slots)
        by_row, parts = torch.cat(losses).clamp(max=worst), expectations.engine.overlapping_parts
        # One unreadable grid breaks all of its parts, and would outweigh many that are read well.
        label_loss = by_row.median() / parts if parts else by_row.mean()
        trial = Trial(
            label_loss=float(label_loss),
            frequency_loss=float(expectations.frequency_loss(joined)),
            annotations=_agreement(perception, anchors, neighbours=False),
            neighbours=_agreement(perception, anchors, neighbours=True),
        )
    concepts = [_likeliest(perception, index, own).T.flatten() for index, own in enumerate(joined)]
    return trial, torch.cat(concepts)


def doubt(trial: Trial) -> str | None:
    """A warning, if a model that did as `trial` says does not follow its annotations."""
    advice = (
        "Its concepts may be wrong: look at the report. "
        "If annotations are few, add some on typical inputs."
    )
    if trial.annotations is not None and trial.annotations < _FOLLOWED:
        share = f"{1 - trial.annotations:.0%} of the annotations, or of what they imply"
        return f"The model disagrees with {share}. {advice}"
    if trial.neighbours is not None and trial.neighbours < _GENERALISED:
        share = f"{1 - trial.neighbours:.0%} of the inputs that look most like them"
        return f"The model fits the annotated inputs, but disagrees with {share}. {advice}"
    return None


def _agreement(
    perception: Perception, anchors: Mapping[int, Anchors], *, neighbours: bool
) -> float | None:
    """The share of annotated inputs, or of their untaught neighbours, predicted as annotated."""
    hits = []
    for index, own in anchors.items():
        items, targets = own.held_out() if neighbours else (own.items, own.targets)
        sample = np.arange(0, len(items), 1 + len(items) // _CHECKED_INPUTS)
        for start in range(0, len(sample), _INPUTS_PER_BATCH):
            chunk = sample[start : start + _INPUTS_PER_BATCH]
            outputs = _encode(perception, index, own.inputs(items[chunk]))
            right = _likeliest(perception, index, outputs).numpy() == targets[chunk]
            hits.append((right | (targets[chunk] < 0)).all(axis=1))
    return float(np.concatenate(hits).mean()) if hits else None


def _encode(perception: Perception, index: int, inputs: Tensor) -> Tensor:
    """These inputs have not been through the user's loop, which may move or cast its own."""
    dtype = perception.precision if inputs.is_floating_point() else inputs.dtype
    return perception.encode(index, inputs.to(perception.order.device, dtype))


def _likeliest(perception: Perception, index: int, outputs: Tensor) -> Tensor:
    """`(inputs, concepts)`, on the CPU."""
    log_probs = perception.log_probabilities(index, outputs)
    return torch.stack([concept.argmax(-1) for concept in log_probs], 1).cpu()
