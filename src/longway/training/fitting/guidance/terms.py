"""The loss terms of guided training.

Annotations that rule out every shortcut still leave gradient descent in a local optimum that
merges values. A *trial* is a short run that starts on the annotations alone, keeps them in every
batch, and holds the predicted frequencies near the expected ones. Towards its end it lets go of
both, so that an annotation which was only memorised is forgotten again. After the trials, a few
annotated inputs stay in every batch.
"""

from collections.abc import Generator, Iterable
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from longway.nn import LossPart, Model, Step
from longway.settings import Settings
from longway.training.fitting.guidance import examining
from longway.training.fitting.guidance.anchors import Anchors
from longway.training.fitting.guidance.expectations import Expectations
from longway.training.fitting.guidance.focus import Focus
from longway.training.fitting.guidance.swapping import swap_values
from longway.training.fitting.guidance.trials import Recipe, Trial, recipe_for
from longway.training.fitting.preparing import Lesson

AnyBatch = TypeVar("AnyBatch")

_WARM_UP_STEPS, _WARM_UP_ROWS = 40, 16
_HELD = 0.7  # the share of a trial for which its guidance lasts
_DRAWN_IN_TRIALS, _DRAWN_AFTERWARDS = 16, 4
_PROBE_ROWS, _LEAST_VALIDATION_ROWS = 800, 100


class Guidance(LossPart):
    """Adds annotated inputs to a step, and the terms `annotations`, `frequencies` and `support`."""

    def __init__(self, model: Model, lesson: Lesson, settings: Settings) -> None:
        self._model, self._settings = model, settings
        train, val = map(lesson.examples.split, ("train", "val"))
        self._train = train
        self._probe = (val if len(val) >= _LEAST_VALIDATION_ROWS else train).spread(_PROBE_ROWS)
        support = None if lesson.support is None else lesson.support.rows
        self._expectations = Expectations(model, train, support)
        if settings.contradictions != "noise":  # a wrong label would imply wrong concepts
            train = self._expectations.with_implied(train)
        encoders = range(len(model.perception.encoders))
        everyone = {index: Anchors(model.perception, index, train) for index in encoders}
        self._anchors = {index: own for index, own in everyone.items() if len(own.items)}
        # Annotations name the values, and so do the earlier tasks of a stream.
        self._swaps = bool(model.knowledge.priors) and not self._anchors and lesson.task is None
        self.random = np.random.default_rng(settings.seed)
        """Draws the annotated inputs."""
        self.warm_up_steps = min(_WARM_UP_STEPS, settings.trial_steps) if self._anchors else 0
        self.warming_up = False
        self._let_go = False
        self._recipe: Recipe | None = None

    def trial(self, number: int, batches: Iterable[AnyBatch]) -> Generator[AnyBatch, None, None]:
        """As many of `batches` as a trial takes. The terms change as it goes through them."""
        steps = self._settings.trial_steps
        self._recipe = recipe_for(number)
        try:
            for step, batch in zip(range(-self.warm_up_steps, steps), batches, strict=False):
                self.warming_up = step < 0
                self._let_go = step >= _HELD * steps
                yield batch
        finally:
            self._recipe = None
            self.warming_up = self._let_go = False

    def add_rows(self, step: Step) -> None:
        if self._let_go:
            return
        if self.warming_up:  # the batch serves only to measure frequencies
            step.batch = {name: value[:_WARM_UP_ROWS] for name, value in step.batch.items()}
        recipe = self._recipe
        for index, anchors in self._anchors.items():
            items, targets = anchors.draw(
                _DRAWN_IN_TRIALS if recipe else _DRAWN_AFTERWARDS,
                self.random,
                balanced=recipe is not None,
                neighbours=recipe is not None and recipe.neighbours,
                omit=recipe.omit if recipe else None,
            )
            step.add_annotated(index, anchors.inputs(items), torch.from_numpy(targets))

    def terms(self, step: Step) -> dict[str, Tensor]:
        recipe = self._recipe
        if self._let_go:
            return {}
        if recipe is None:
            return {"annotations": self._annotation_loss(step, smoothing=0) / 4}
        annotations = self._annotation_loss(step, smoothing=0.3 if self.warming_up else 0.1)
        frequencies = self._expectations.frequency_loss(step.outputs, covering=recipe.covering)
        terms = {
            "annotations": recipe.annotation_weight * annotations,
            "frequencies": recipe.frequency_weight * frequencies,
        }
        engine = self._expectations.within_support
        if engine is not None and recipe.within_support and not self.warming_up:
            # This swaps half of the label loss for the same loss over the support's vectors alone.
            log_probs = engine.log_prob(
                *self._expectations.arguments(step.concepts, step.batch), None
            )
            within = -log_probs.nan_to_num(neginf=0).mean()
            plain = step.model.label_loss(step.concepts, step.batch)
            terms["support"] = self._settings.label_weight * (within - plain) / 2
        return terms

    def _annotation_loss(self, step: Step, smoothing: float) -> Tensor:
        perception = step.model.perception
        loss = torch.zeros((), device=perception.order.device)
        for index, (outputs, targets) in step.annotated.items():
            concepts = perception.log_probabilities(index, outputs)
            for log_probs, target in zip(concepts, targets.T, strict=True):
                errors = functional.cross_entropy(
                    log_probs, target, ignore_index=-1, reduction="sum", label_smoothing=smoothing
                )
                loss = loss + errors / len(target)
        return self._settings.concept_weight * loss

    def swap_values(self) -> None:
        """Under priors, leave an optimum in which values have changed places."""
        if self._swaps:
            swap_values(self._model, self._train, self._expectations)

    def examine(self, *, may_conclude: bool = False) -> tuple[Trial, Tensor]:
        """How well the model does as it stands, and the concepts that it predicts on some rows."""
        return examining.examine(
            self._model, self._probe, self._expectations, self._anchors, may_conclude=may_conclude
        )

    def focus(self) -> Focus:
        return Focus(len(self._train), self._expectations.losses)

    def doubt(self) -> str | None:
        return examining.doubt(self.examine()[0])
