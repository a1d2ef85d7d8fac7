"""Guided training: making a few annotations decide among the optima.

Annotations that rule out every shortcut still leave gradient descent in a local optimum that
merges values. A *trial* is a short run that starts on the annotations alone, keeps them in every
batch, and holds the predicted frequencies near the expected ones. Towards its end it lets go of
both, so that an annotation which was only memorised is forgotten again. Trials are compared without
any concept truth beyond the annotations.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from longway.data.examples import Examples
from longway.data.inputs.stores import Indices
from longway.knowledge.diagram import UNKNOWN, Diagram, Rows
from longway.nn.encoders.perception import per_input
from longway.nn.model import evaluating
from longway.nn.predictors.losses import divergence
from longway.nn.reasoning import codec
from longway.nn.reasoning.circuit import Circuit
from longway.nn.reasoning.codec import Batch
from longway.nn.reasoning.reasoner import Reasoner
from longway.training.fitting import schedule
from longway.training.fitting.guidance.anchors import Anchors
from longway.training.fitting.objective import Objective, Pass
from longway.training.runs.record import Trial

LEAST_TRIALS = 3
_WARM_UP_STEPS = 40
_HELD = 0.7  # the share of a trial for which its guidance lasts
_PROBE_ROWS, _IMPLYING_ROWS = 800, 200
_WORST_LOSS = 5.0


@dataclass(frozen=True)
class Recipe:
    """What varies between trials, so that no one assumption sinks them all."""

    frequency_weight: float
    annotation_weight: float
    neighbours: bool
    within_support: bool
    covering: bool = False
    """Also press for values that are hardly predicted, which the plain divergence lets go."""
    omit: int | None = None
    """Later trials each leave out one annotation, in case an odd-looking input is misleading."""


RECIPES = (
    Recipe(10, 1.0, neighbours=True, within_support=True),
    Recipe(10, 0.3, neighbours=False, within_support=False, covering=True),
    Recipe(5, 0.5, neighbours=True, within_support=True, covering=True),
    Recipe(20, 0.5, neighbours=True, within_support=True, covering=True),
    Recipe(3, 1.0, neighbours=True, within_support=False),
    Recipe(10, 1.0, neighbours=False, within_support=True, covering=True),
    Recipe(1, 1.0, neighbours=True, within_support=True),
)


class Guide:
    """The extra loss terms of guided training, for one model and its training rows."""

    def __init__(
        self, objective: Objective, examples: Examples, probe: Examples, support: Rows | None
    ) -> None:
        self._objective, self._examples, self._settings = objective, examples, objective.settings
        self._perception = perception = objective.model.perception
        self._probe = probe.spread(_PROBE_ROWS)
        self._reasoner = Reasoner(examples.knowledge).to(self._settings.device)
        extended = examples if self._settings.contradictions == "noise" else self._with_implied()
        everyone = (Anchors(perception, i, extended) for i in range(len(perception.encoders)))
        self._anchors = {i: anchors for i, anchors in enumerate(everyone) if len(anchors.items)}
        self._within: Circuit | None = None
        self._frequencies = self._expected_frequencies(support)

    def _potentials(self, logits: Batch, batch: Batch) -> Tensor:
        labels, mask = codec.observed(batch, self._examples.knowledge.labels)
        potentials: Tensor = self._reasoner(
            self._objective.model.with_given(logits, batch)
        ).potentials(labels, mask)
        return potentials

    def _uninformed(self, examples: Examples) -> Tensor:
        """Potentials with the labels of `examples`, where all concept values are equally likely."""
        concepts, device = examples.knowledge.concepts, self._settings.device
        flat = {
            name: torch.zeros(len(examples), *codec.logit_shape(v)) for name, v in concepts.items()
        }
        batch = examples.observations(np.arange(len(examples)))
        return self._potentials(schedule.on_device(flat, device), schedule.on_device(batch, device))

    def _with_implied(self) -> Examples:
        """The examples, with what the annotations imply: if a + b = 10 and a is 4, then b is 6."""
        examples, starts = self._examples, self._reasoner.starts
        slots, values = examples.knowledge.concept_slots, examples.values.copy()
        known = values[:, slots] != UNKNOWN
        rows = np.flatnonzero(known.any(axis=1) & ~known.all(axis=1))[:_IMPLYING_ROWS]
        if not len(rows):
            return examples
        potentials = self._uninformed(examples.rows(rows))
        for slot in slots:
            found = torch.from_numpy(values[rows, slot : slot + 1]).to(potentials.device)
            variable = examples.knowledge.slots[slot].variable
            potentials[:, starts[slot] : starts[slot + 1]] += codec.indicator(
                variable, found, potentials
            )
        possible = (_log_shares(self._reasoner.models, potentials) > -math.inf).cpu().numpy()
        for slot in slots:
            options = possible[:, starts[slot] : starts[slot + 1]]
            values[rows, slot] = np.where(
                options.sum(axis=1) == 1, options.argmax(axis=1), values[rows, slot]
            )
        return replace(examples, values=values)

    def _expected_frequencies(self, support: Rows | None) -> list[list[Tensor]]:
        """For each output of each encoder, how often each value should be predicted.

        Each row's label is shared equally among the vectors that fit it: those of the support, if
        it accounts for nearly all labels. So rare and unseen values are not forced on the model.
        """
        knowledge, device = self._examples.knowledge, self._settings.device
        potentials = self._uninformed(self._examples.spread(2000))
        shares = _shares(self._reasoner.models, potentials)
        if support is not None:
            whole = knowledge.diagram
            rows = whole.completions(support, set(knowledge.label_slots))[1]
            seen = Diagram.of_rows(whole.variables, whole.sizes, rows[:, whole.variables])
            within = self._reasoner.circuit(seen).to(device)
            if (within(potentials) > -math.inf).float().mean() >= 0.95:
                self._within, shares = within, _shares(within, potentials)
        starts = self._reasoner.starts
        frequencies = []
        for encoder in self._perception.encoders:
            outputs = zip(*(item.slots for item in encoder.inputs), strict=True)
            sums = [
                torch.stack([shares[starts[s] : starts[s + 1]] for s in slots]).mean(0)
                for slots in outputs
            ]
            frequencies.append([functional.normalize(s + 0.01 / len(s), p=1, dim=0) for s in sums])
        return frequencies

    def _log_probabilities(self, index: int, outputs: Tensor) -> Iterator[Tensor]:
        """For each concept that an encoder predicts: `(inputs, n_values)`."""
        widths = self._perception.widths[index]
        slots = self._perception.encoders[index].inputs[0].slots
        for slot, logits in zip(slots, outputs[:, : sum(widths)].split(widths, 1), strict=True):
            variable = self._examples.knowledge.slots[slot].variable
            yield codec.log_probabilities(
                variable, logits[:, 0] if variable.domain.kind == "bool" else logits
            )

    def _forward(
        self, batch: Batch, random: np.random.Generator, recipe: Recipe | None, smoothing: float
    ) -> tuple[list[Tensor], list[Tensor], Tensor]:
        """The encoders' inputs and outputs for `batch`, and the loss on some annotations."""
        inputs, outputs = self._perception.gather(batch), []
        loss = inputs[0].new_zeros((), dtype=torch.float32)
        for index, stack in enumerate(inputs):
            if index not in self._anchors:
                outputs.append(self._perception.encode(index, stack))
                continue
            anchors = self._anchors[index]
            size, near, omit = (16, recipe.neighbours, recipe.omit) if recipe else (4, False, None)
            items, targets = anchors.draw(
                size, random, balanced=bool(recipe), neighbours=near, omit=omit
            )
            both = self._perception.encode(
                index, torch.cat([stack, anchors.inputs(items).to(stack)])
            )
            outputs.append(both[: len(stack)])
            columns = torch.from_numpy(targets).to(stack.device).T
            for log_probs, target in zip(
                self._log_probabilities(index, both[len(stack) :]), columns, strict=True
            ):
                errors = functional.cross_entropy(
                    log_probs, target, ignore_index=-1, reduction="sum", label_smoothing=smoothing
                )
                loss = loss + errors / size
        return inputs, outputs, self._settings.concept_weight * loss

    def _frequency_loss(self, outputs: Sequence[Tensor], *, covering: bool = False) -> Tensor:
        terms = []
        for index, output in enumerate(outputs):
            for log_probs, expected in zip(
                self._log_probabilities(index, output), self._frequencies[index], strict=True
            ):
                log_mean = log_probs.logsumexp(0) - math.log(len(log_probs))
                terms.append(divergence(log_mean, expected.log()))
                if covering:
                    terms.append(divergence(expected.log(), log_mean))
        return torch.stack(terms).mean()

    def _step(
        self, batch: Batch, random: np.random.Generator, recipe: Recipe | None
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """The objective's loss, the loss on some annotations, and the outputs for `batch`."""
        passes = []

        def encode(rows: Batch) -> Pass:
            passes.append(self._forward(rows, random, recipe, 0.1 if recipe else 0.0))
            return passes[-1][:2]

        loss, size = self._objective(batch, encode), len(next(iter(batch.values())))
        _, outputs, annotated = passes[0]
        pairs = zip(self._perception.encoders, outputs, strict=True)  # replayed rows come last
        return loss, annotated, [torch.cat([p[:size] for p in per_input(e, o)]) for e, o in pairs]

    def loss(self, batch: Batch, random: np.random.Generator) -> Tensor:
        """After the trials: the objective, with a few annotations still in every batch."""
        loss, annotated, _ = self._step(batch, random, None)
        return loss + annotated / 4

    def _into_support(self, within: Circuit, batch: Batch, outputs: Sequence[Tensor]) -> Tensor:
        """Added to the objective, it moves half of the label loss to the support's vectors."""
        logits = self._perception.assemble(outputs)
        inside: Tensor = within(self._potentials(logits, batch)).nan_to_num(neginf=0).mean()
        return (
            -self._settings.label_weight
            * (inside + self._objective.model.label_loss(logits, batch))
            / 2
        )

    def trial(self, number: int, random: np.random.Generator, tick: Callable[[int], None]) -> None:
        """Train the model from where it stands, by the `number`-th recipe."""
        objective, settings, examples = self._objective, self._settings, self._examples
        recipe, steps = RECIPES[number % len(RECIPES)], settings.trial_steps
        if number >= LEAST_TRIALS:
            recipe = replace(recipe, omit=number - LEAST_TRIALS)
        warm_up = min(_WARM_UP_STEPS, steps) if self._anchors else 0

        def loss(batch: Batch, step: int) -> Tensor:
            total: Tensor | float = 0.0
            if step >= _HELD * steps:
                plain: Tensor = objective(batch)
                return plain
            if step < 0:
                _, outputs, annotated = self._forward(batch, random, recipe, 0.3)
            else:
                total, annotated, outputs = self._step(batch, random, recipe)
                if self._within is not None and recipe.within_support:
                    total = total + self._into_support(self._within, batch, outputs)
            held = self._frequency_loss(outputs, covering=recipe.covering)
            return total + recipe.annotation_weight * annotated + recipe.frequency_weight * held

        epochs = (schedule.epoch_rows(examples, settings, random) for _ in itertools.count())
        rows = itertools.islice(itertools.chain.from_iterable(epochs), warm_up + steps)
        batches = (examples.batch(r[:16] if i < warm_up else r) for i, r in enumerate(rows))
        objective.train()
        objective.advance(0)
        schedule.descend(
            schedule.adam(objective),
            (schedule.on_device(batch, settings.device) for batch in batches),
            loss,
            lambda step: settings.learning_rate * min(1, 5 * (1 - step / steps)),
            first_step=-warm_up,
            tick=lambda step: tick(max(0, step)),
        )

    @torch.no_grad()
    def examine(self) -> tuple[Trial, Tensor]:
        """How well the model does as it stands, and the concepts that it predicts on some rows."""
        perception, losses, outputs = self._perception, [], []
        with evaluating(perception):
            for batch in self._probe.batches():
                batch = schedule.on_device(batch, self._settings.device)
                outputs.append(self._objective.encode(batch)[1])
                losses.append(
                    -self._reasoner.models(
                        self._potentials(perception.assemble(outputs[-1]), batch)
                    )
                )
        joined = [torch.cat(parts) for parts in zip(*outputs, strict=True)]
        concepts = [
            p.argmax(1)
            for i, output in enumerate(joined)
            for p in self._log_probabilities(i, output)
        ]
        worst = _WORST_LOSS * len(self._examples.knowledge.concept_slots)
        trial = Trial(
            label_loss=float(torch.cat(losses).clamp(max=worst).mean()),
            frequency_loss=float(self._frequency_loss(joined)),
            annotations=self._agreement(neighbours=False),
            neighbours=self._agreement(neighbours=True),
        )
        return trial, torch.cat(concepts).cpu()

    def _agreement(self, *, neighbours: bool) -> float | None:
        """How many annotated inputs, or untaught neighbours, are predicted as annotated."""
        hits = []
        for index, anchors in self._anchors.items():
            items, targets = anchors.witnesses() if neighbours else (anchors.items, anchors.targets)
            sample = np.arange(0, len(items), 1 + len(items) // 2000)
            for chunk in (
                np.array_split(sample, math.ceil(len(sample) / 256)) if len(sample) else ()
            ):
                hits.append(self._hits(index, items[chunk], targets[chunk]))
        return float(np.concatenate(hits).mean()) if hits else None

    @torch.no_grad()
    def _hits(self, index: int, items: Indices, targets: Indices) -> NDArray[np.bool_]:
        with evaluating(self._perception):
            inputs = self._anchors[index].inputs(items).to(self._settings.device)
            outputs = self._perception.encode(index, inputs)
        best = torch.stack([p.argmax(-1) for p in self._log_probabilities(index, outputs)], 1)
        return np.asarray(((best.cpu().numpy() == targets) | (targets < 0)).all(axis=1))


def _log_shares(circuit: Circuit, potentials: Tensor) -> Tensor:
    """Each column's log posterior, in each row."""
    chunks = map(circuit.log_marginals, potentials.split(1 + 2**24 // sum(circuit.sizes)))
    return torch.cat(
        [(part - total[:, None]).nan_to_num(-math.inf, neginf=-math.inf) for part, total in chunks]
    )


def _shares(circuit: Circuit, potentials: Tensor) -> Tensor:
    return _log_shares(circuit, potentials).exp().mean(0)
