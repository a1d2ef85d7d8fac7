"""Judging a model with no concept truth beyond the annotations."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longway.data.examples import Examples
from longway.nn import Model, Perception
from longway.nn.model import evaluating
from longway.nn.reasoning.codec import on_device
from longway.training.fitting.guidance.anchors import Anchors
from longway.training.fitting.guidance.expectations import FLOOR, Expectations
from longway.training.fitting.guidance.trials import Trial

_WORST_LOSS = 5.0
_CHECKED_INPUTS, _INPUTS_PER_BATCH = 2000, 256
_FOLLOWED, _GENERALISED = 0.9, 0.6
_EXPLAINED, _SHARE_OF_BLIND = 0.15, 1 / 16
"""The label loss of a conclusive trial: at most so much, and such a share of a blind guess's."""
IN_USE = 0.15
"""A value is in use if it is predicted at least this often, as a share of what is expected."""

Checked = tuple[NDArray[np.int64], NDArray[np.int64]]
"""For some inputs of one encoder, `(inputs, concepts)`: their targets, and the predictions."""


def examine(
    model: Model,
    probe: Examples,
    expectations: Expectations,
    anchors: Mapping[int, Anchors],
    *,
    may_conclude: bool = False,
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
        annotated = _checked(perception, anchors, neighbours=False)
        alike = _checked(perception, anchors, neighbours=True)
        trial = Trial(
            label_loss=float(label_loss),
            frequency_loss=float(expectations.frequency_loss(joined)),
            annotations=_agreement(annotated),
            neighbours=_agreement(alike),
        )
    predicted = [_likeliest(perception, index, own) for index, own in enumerate(joined)]
    trial.conclusive = (
        may_conclude
        and (trial.annotations or 0) >= _FOLLOWED
        and all(own.can_be_checked for own in anchors.values())
        and all(map(_generalises, [*annotated, *alike]))
        and _uses_all_values(predicted, expectations)
        and _explains_labels(model, trial, probe, expectations)
    )
    return trial, torch.cat([own.T.flatten() for own in predicted])


def _explains_labels(
    model: Model, trial: Trial, probe: Examples, expectations: Expectations
) -> bool:
    """A prior can excuse wrong concepts, and an approximate loss may hide them."""
    if model.knowledge.priors or not expectations.engine.exact or trial.label_loss > _EXPLAINED:
        return False
    return trial.label_loss < _SHARE_OF_BLIND * expectations.blind_loss(probe)


def _uses_all_values(predicted: list[Tensor], expectations: Expectations) -> bool:
    """Whether no value seems merged. One that the labels all but rule out need not occur."""
    for values, frequencies in zip(predicted, expectations.frequencies, strict=True):
        for own, expected in zip(values.T, frequencies, strict=True):
            shares = own.bincount(minlength=len(expected)) / len(own)
            if (shares < IN_USE * (expected.cpu() - FLOOR / len(expected))).any():
                return False
    return True


def _generalises(checked: Checked) -> bool:
    """Whether each annotated value is the commonest prediction for the inputs that should have it.

    A mean over all of them could hide the one annotation that rules out a shortcut.
    """
    return all(
        np.bincount(predicted[targets == value]).argmax() == value
        for targets, predicted in zip(checked[0].T, checked[1].T, strict=True)
        for value in np.unique(targets[targets >= 0])
    )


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


def _checked(
    perception: Perception, anchors: Mapping[int, Anchors], *, neighbours: bool
) -> list[Checked]:
    """The annotated inputs, or their untaught neighbours, of each encoder that has any."""
    found = []
    for index, own in anchors.items():
        items, targets = own.held_out() if neighbours else (own.items, own.targets)
        sample = np.arange(0, len(items), 1 + len(items) // _CHECKED_INPUTS)
        parts = []
        for start in range(0, len(sample), _INPUTS_PER_BATCH):
            chunk = sample[start : start + _INPUTS_PER_BATCH]
            outputs = _encode(perception, index, own.inputs(items[chunk]))
            parts.append(_likeliest(perception, index, outputs).numpy())
        if parts:
            found.append((targets[sample], np.concatenate(parts)))
    return found


def _agreement(checked: list[Checked]) -> float | None:
    """The share of the inputs that are predicted as annotated."""
    hits = [((predicted == targets) | (targets < 0)).all(axis=1) for targets, predicted in checked]
    return float(np.concatenate(hits).mean()) if hits else None


def _encode(perception: Perception, index: int, inputs: Tensor) -> Tensor:
    """These inputs have not been through the user's loop, which may move or cast its own."""
    dtype = perception.precision if inputs.is_floating_point() else inputs.dtype
    return perception.encode(index, inputs.to(perception.order.device, dtype))


def _likeliest(perception: Perception, index: int, outputs: Tensor) -> Tensor:
    """`(inputs, concepts)`, on the CPU."""
    log_probs = perception.log_probabilities(index, outputs)
    return torch.stack([concept.argmax(-1) for concept in log_probs], 1).cpu()
