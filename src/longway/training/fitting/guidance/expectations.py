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
from longway.nn import Model, Reasoner
from longway.nn.predictors.losses import batch_mean, divergence
from longway.nn.reasoning import codec
from longway.nn.reasoning.circuit import Circuit
from longway.nn.reasoning.concepts import logit_shape

_IMPLYING_ROWS, _COUNTED_ROWS = 200, 2000
_EXPLAINED = 0.95


class Expectations:
    """How often each value should be predicted, and what the annotations imply.

    Each row's label is shared equally among the vectors that fit it: those of the support, if it
    accounts for nearly all labels. So rare and unseen values are not forced on the model.
    """

    def __init__(self, model: Model, examples: Examples, support: Rows | None) -> None:
        self._model, self._knowledge = model, examples.knowledge
        self._device = model.perception.order.device
        self.reasoner = Reasoner(examples.knowledge).to(self._device)
        self.within_support: Circuit | None = None
        """The rules, restricted to the vectors of the support."""
        potentials = self._uninformed(examples.spread(_COUNTED_ROWS))
        if support is not None:
            whole = self._knowledge.diagram
            rows = whole.completions(support, set(self._knowledge.label_slots))[1]
            seen = Diagram.of_rows(whole.variables, whole.sizes, rows[:, whole.variables])
            circuit = self.reasoner.circuit(seen).to(self._device)
            if (circuit(potentials) > -math.inf).float().mean() >= _EXPLAINED:
                self.within_support = circuit
        posteriors = _log_posteriors(self.within_support or self.reasoner.models, potentials)
        self.frequencies = self._by_output(posteriors.exp().mean(0))
        """For each output of each encoder, the expected share of each value."""

    def potentials(self, logits: codec.Tensors, batch: codec.Tensors) -> Tensor:
        """What a circuit takes: the concepts' log-probabilities, and the labels of `batch`."""
        labels, mask = codec.observed(self._knowledge, batch, self._knowledge.labels)
        distribution = self.reasoner(self._model.with_given(logits, batch))
        potentials: Tensor = distribution.potentials(labels, mask)
        return potentials

    def _uninformed(self, examples: Examples) -> Tensor:
        """Potentials with the labels of `examples`, where all concept values are equally likely."""
        uniform = {
            name: torch.zeros(len(examples), *logit_shape(variable), device=self._device)
            for name, variable in self._knowledge.concepts.items()
        }
        batch = examples.observations(np.arange(len(examples)))
        return self.potentials(uniform, codec.on_device(batch, self._device))

    def _columns(self, slot: int) -> slice:
        return slice(self.reasoner.starts[slot], self.reasoner.starts[slot + 1])

    def _by_output(self, shares: Tensor) -> list[list[Tensor]]:
        """For each concept that each encoder predicts, the mean of `shares` over its inputs."""
        frequencies = []
        for encoder in self._model.perception.encoders:
            outputs = zip(*(item.slots for item in encoder.inputs), strict=True)
            means = [
                torch.stack([shares[self._columns(slot)] for slot in slots]).mean(0)
                for slots in outputs
            ]
            frequencies.append([functional.normalize(m + 0.01 / len(m), p=1, dim=0) for m in means])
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
        slots, values = self._knowledge.concept_slots, examples.values.copy()
        known = values[:, slots] != UNKNOWN
        rows = np.flatnonzero(known.any(axis=1) & ~known.all(axis=1))[:_IMPLYING_ROWS]
        if not len(rows):
            return examples
        potentials = self._uninformed(examples.rows(rows))
        for slot in slots:
            found = torch.from_numpy(values[rows, slot : slot + 1]).to(self._device)
            variable = self._knowledge.slots[slot].variable
            potentials[:, self._columns(slot)] += codec.indicator(variable, found, potentials)
        possible = (_log_posteriors(self.reasoner.models, potentials) > -math.inf).cpu().numpy()
        for slot in slots:
            options = possible[:, self._columns(slot)]
            forced = options.sum(axis=1) == 1
            values[rows[forced], slot] = options[forced].argmax(axis=1)
        return replace(examples, values=values)


def _log_posteriors(circuit: Circuit, potentials: Tensor) -> Tensor:
    """Each column's log posterior, in each row."""
    chunks = map(circuit.log_marginals, potentials.split(1 + 2**24 // sum(circuit.sizes)))
    return torch.cat(
        [(part - total[:, None]).nan_to_num(-math.inf, neginf=-math.inf) for part, total in chunks]
    )
