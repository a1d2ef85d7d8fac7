"""What the rules, the labels and the support say about the concepts before any training."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from longway.data.examples import Examples
from longway.knowledge.diagram import UNKNOWN, Diagram, Rows
from longway.knowledge.inference import needed
from longway.nn import Model, Reasoner
from longway.nn.predictors.by_rules import without_misses
from longway.nn.predictors.losses import batch_mean, divergence
from longway.nn.reasoning import codec
from longway.nn.reasoning.concepts import uniform_logits
from longway.nn.reasoning.engines.base import CHUNK_CELLS, Engine
from longway.nn.reasoning.engines.compiled import Layered
from longway.nn.reasoning.logspace import divided

_IMPLYING_ROWS, _COUNTED_ROWS = 200, 2000
_LEAST_ROWS, _COUNTED_CELLS = 8, 2**28
_EXPLAINED = 0.95
FLOOR = 0.01
"""This much of each concept's expected frequencies is spread evenly, so that none is 0."""


class Expectations:
    """How often each value should be predicted, and what the annotations imply.

    Each row's label is shared equally among the vectors that fit it: those of the support, if it
    accounts for nearly all labels. So rare and unseen values are not forced on the model.
    """

    def __init__(self, model: Model, examples: Examples, support: Rows | None) -> None:
        self._model, self._knowledge = model, examples.knowledge
        self._device = model.perception.order.device
        self._reasoner = _reasoner_of(model)
        self.engine = self._reasoner.engine
        self.within_support: Engine | None = None
        """The rules, restricted to the vectors of the support."""
        rows = max(_LEAST_ROWS, min(_COUNTED_ROWS, _COUNTED_CELLS // self.engine.cells))
        sample = examples.spread(rows)
        uninformed = self._uninformed(sample)
        if support is not None and not self._knowledge.priors:
            engine = self._restricted(support)
            if (engine.log_prob(*uninformed, None) > -math.inf).float().mean() >= _EXPLAINED:
                self.within_support = engine
        posteriors = _log_posteriors(self.within_support or self.engine, *uninformed)
        present = torch.from_numpy(~self._knowledge.declared.absent(sample.values)).to(self._device)
        layout = self._reasoner.layout
        counted = present[:, layout.slot_of_columns(layout.concepts, self._device)]
        self.frequencies = self._by_output((posteriors.detach().exp() * counted).mean(0))
        """For each output of each encoder, the expected share of each value."""

    def _restricted(self, support: Rows) -> Engine:
        """Its `log_prob` has no 1 / Z(c)."""
        knowledge, layout = self._knowledge, self._reasoner.layout
        whole = knowledge.forms.at_hand
        order = list(range(len(knowledge.slots)) if whole is None else whole.variables)
        rows = knowledge.forms.completions(support, set(knowledge.label_slots))[1]
        seen = Diagram.of_rows(order, [layout.sizes[slot] for slot in order], rows[:, order])
        layout = layout.narrowed({slot: seen.positions(slot) for slot in layout.wide_slots})
        engine = Layered(layout, seen, knowledge.source, deterministic=True, kernel=False)
        return engine.to(self._device)

    def arguments(self, logits: codec.Tensors, batch: codec.Tensors) -> tuple[Tensor, Tensor]:
        """What an engine takes: the logits side by side, and the givens and labels of `batch`."""
        knowledge = self._knowledge
        values, mask = codec.observed(knowledge, batch, knowledge.given | knowledge.labels)
        concepts = self._reasoner.priors.completed(logits, values)
        flat = concepts.flat()
        return flat, codec.evidence(knowledge, values, mask, concepts.batch_shape, flat)

    def losses(self, logits: codec.Tensors, batch: codec.Tensors) -> Tensor:
        """-log Σ p(c) over the models with the labels of `batch`, whatever the run's own method."""
        arguments = self.arguments(logits, batch)
        log_probs = self.engine.log_satisfied(*arguments, None, partial=False)
        return -without_misses(self._reasoner, log_probs)

    @torch.no_grad()
    def blind_loss(self, examples: Examples) -> float:
        """The mean of `losses` for a model that takes all concept values for equally likely."""
        found = []
        for rows in np.array_split(np.arange(len(examples)), 1 + len(examples) // 256):
            batch = codec.on_device(examples.observations(rows), self._device)
            logits = uniform_logits(self._knowledge, len(rows), self._device)
            found.append(self.losses(logits, batch))
        return float(torch.cat(found).nan_to_num(posinf=0).mean())

    def _uninformed(self, examples: Examples) -> tuple[Tensor, Tensor]:
        """`arguments` with the labels of `examples`, and all concept values equally likely."""
        batch = codec.on_device(examples.observations(np.arange(len(examples))), self._device)
        return self.arguments(uniform_logits(self._knowledge, len(examples), self._device), batch)

    def _columns(self, slot: int) -> slice:
        return slice(self._reasoner.starts[slot], self._reasoner.starts[slot + 1])

    def _by_output(self, shares: Tensor) -> list[list[Tensor]]:
        """For each concept that each encoder predicts, the mean of `shares` over its inputs."""
        frequencies = []
        for encoder in self._model.perception.encoders:
            outputs = zip(*(item.slots for item in encoder.inputs), strict=True)
            means = [
                torch.stack([shares[self._columns(slot)] for slot in slots]).mean(0)
                for slots in outputs
            ]
            floored = (mean + FLOOR / len(mean) for mean in means)
            frequencies.append([functional.normalize(mean, p=1, dim=0) for mean in floored])
        return frequencies

    def frequency_loss(self, outputs: Sequence[Tensor], *, covering: bool = False) -> Tensor:
        """KL(predicted frequencies ‖ expected ones). `covering` adds the reverse KL."""
        terms = []
        for index, output in enumerate(outputs):
            predicted = self._model.perception.log_probabilities(index, output)
            for log_probs, expected in zip(predicted, self.frequencies[index], strict=True):
                log_mean = batch_mean(log_probs)
                terms.append(divergence(log_mean, expected.log()))
                if covering:
                    terms.append(divergence(expected.log(), log_mean))
        return torch.stack(terms).mean()

    def with_implied(self, examples: Examples) -> Examples:
        """The examples, with what the annotations imply: if a + b = 10 and a is 4, then b is 6."""
        slots, values = self._knowledge.shown_slots, examples.values.copy()
        absent = self._knowledge.declared.absent(values)
        known = values[:, slots] != UNKNOWN
        rows = np.flatnonzero(known.any(axis=1) & ~(known | absent[:, slots]).all(axis=1))[
            :_IMPLYING_ROWS
        ]
        if not len(rows) or self.engine.approximation:  # an estimate cannot rule a value out
            return examples
        knowledge = self._knowledge
        rows = rows[: max(_LEAST_ROWS, _COUNTED_CELLS // self.engine.cells)]
        batch = codec.on_device(examples.observations(rows), self._device)
        uniform = self._reasoner.priors.completed(
            uniform_logits(knowledge, len(rows), self._device), batch
        )
        logits = uniform.clamped(*codec.observed(knowledge, batch, knowledge.concepts))
        evidence = self.arguments(uniform, batch)[1]
        possible = (_log_posteriors(self.engine, logits, evidence) > -math.inf).cpu().numpy()
        for slot in slots:
            options = possible[:, self._columns(slot)]
            forced = (options.sum(axis=1) == 1) & ~absent[rows, slot]
            values[rows[forced], slot] = options[forced].argmax(axis=1)
        return replace(examples, values=values)


def _reasoner_of(model: Model) -> Reasoner:
    """The predictor's own, if it has one."""
    if isinstance(own := getattr(model.predictor, "reasoner", None), Reasoner):
        return own
    reasoner = Reasoner(model.knowledge, inference=needed(model.knowledge).inference)
    return reasoner.to(model.perception.order.device)


def _log_posteriors(engine: Engine, logits: Tensor, evidence: Tensor) -> Tensor:
    """Each concept column's log posterior, in each row."""
    size, parts = 1 + CHUNK_CELLS // engine.cells, []
    for own in zip(logits.split(size), evidence.split(size), strict=True):
        found = engine.marginals(*own, weighted=False, rough=True)
        parts.append(divided(found.concepts, found.total[:, None]))
    return torch.cat(parts)
