"""Predictions in which the filled concept cells of a row are taken as true."""

import math

import numpy as np
import torch
from torch import Tensor

from longway.data.examples import Examples
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.knowledge.variables import Variable
from longway.nn.model import Model
from longway.nn.predictors.by_rules import ByRules
from longway.nn.reasoning import codec
from longway.nn.reasoning.codec import Batch
from longway.nn.reasoning.concepts import ConceptDistribution
from longway.nn.reasoning.evidence import conditioned
from longway.shortcuts import SLIP
from longway.tables.consistency import consistent, sift
from longway.tables.rows import named, spell
from longway.tables.table import refuse
from longway.training.scoring.rivals import Doubt

_LEAST_ODDS = math.log(99)
"""A head's logit for a filled cell leads the others by at least this."""
_BETTER_FIT = math.log(2)
"""Another reading names the concepts if it makes the filled cells so much likelier."""


class Intervention:
    """What a model makes of a batch, whose concepts are true where they are known.

    The filled cells also tell rival readings apart. Only a few readings have been drawn, and so
    their mean counts as one more that fits: a single lucky draw cannot make a concept certain.

    Attributes:
        logits: the model's own, before the intervention.
        chosen: all concepts after it, under the model's own reading or one that fits much better.
    """

    def __init__(self, model: Model, batch: Batch, doubt: Doubt | None) -> None:
        self._model, self._batch = model, batch
        knowledge, perception = model.knowledge, model.perception
        self._values, self._mask = codec.observed(knowledge, batch, knowledge.concepts)
        if doubt is None or not doubt.mean:
            self.logits = model(batch)
            self.chosen = self._spread = self._conditioned(self._completed(self.logits))
            return
        outputs = [perception.tell_apart(i, x) for i, x in enumerate(perception.gather(batch))]
        self.logits = perception.named(outputs)
        rivals = (doubt.logits(n, perception, outputs) for n in range(1 + len(doubt.samples)))
        readings = [self._completed(logits) for logits in (self.logits, *rivals)]
        fits = torch.stack([self._log_fit(reading) for reading in readings])
        own, mean, *drawn = (self._conditioned(r).components[0] for r in readings)

        weights = torch.cat([fits.amax(0, keepdim=True), fits[2:]]).softmax(0)
        self._spread = ConceptDistribution(knowledge, [mean, *drawn], weights=weights)
        best = torch.cat([fits[:1] + _BETTER_FIT, fits[2:]]).argmax(0)
        rows = torch.arange(len(best), device=best.device)
        self.chosen = ConceptDistribution(
            knowledge, {n: torch.stack([r[n] for r in (own, *drawn)])[best, rows] for n in own}
        )

    def _completed(self, logits: Batch) -> ConceptDistribution:
        return self._model.predictor.completed(self._model.with_given(logits, self._batch))

    def _conditioned(self, concepts: ConceptDistribution) -> ConceptDistribution:
        return conditioned(concepts, self._values, self._mask)

    def _positions(self, variable: Variable) -> Tensor:
        """Of the filled cells, and -1 elsewhere: `(rows, elements)`."""
        values, mask = self._values[variable.name], self._mask[variable.name]
        return codec.positions(variable, values, (len(values),), values, mask)

    def _log_fit(self, reading: ConceptDistribution) -> Tensor:
        """The chance of the filled cells, where the model may also have misread an input."""
        cells = [
            codec.picked(reading.log_marginal(name), self._positions(variable))
            for name, variable in reading.variables.items()
        ]
        return (SLIP + (1 - SLIP) * torch.cat(cells, 1).exp()).log().sum(1)

    def _for_a_head(self) -> Batch:
        """Finite logits of the size that a head was trained on: the filled value takes the lead."""
        found = dict(self.logits)
        for name, variable in self._model.knowledge.shown.items():
            positions, before = self._positions(variable), self.logits[name]
            if variable.domain.kind == "bool":
                own = before.reshape(positions.shape)
                after = (2 * positions - 1) * own.abs().clamp(min=_LEAST_ODDS)
                found[name] = after.where(positions >= 0, own).reshape(before.shape)
            else:
                own = before.reshape(*positions.shape, -1)
                after = _leading(own, positions.clamp(min=0)[..., None])
                found[name] = after.where(positions[..., None] >= 0, own).reshape(before.shape)
        return found

    def predict(self) -> Batch:
        """As `Predictor.predict`."""
        model, batch = self._model, self._batch
        if isinstance(model.predictor, ByRules):
            return model.predictor.predict(model.with_given(self.chosen, batch))
        return model.predictor.predict(model.with_given(self._for_a_head(), batch)) | {
            name: codec.values_at(model.knowledge.concepts[name], own.argmax(-1), (len(own),))
            for name, own in self.chosen.log_marginals().items()
        }

    def log_marginals(self, values: Batch | None) -> Batch:
        """As `Model.log_marginals`. A head knows only the model's own reading."""
        if isinstance(self._model.predictor, ByRules):
            return self._model.log_marginals(self._spread, self._batch, values)
        labels = self._model.log_marginals(self._for_a_head(), self._batch, values)
        return labels | self._spread.log_marginals()


def _leading(logits: Tensor, positions: Tensor) -> Tensor:
    """`logits`, where the one at `positions` has swapped with the highest, and leads clearly."""
    highest, leader = logits.max(-1, keepdim=True)
    swapped = logits.scatter(-1, leader, logits.gather(-1, positions))
    others = swapped.scatter(-1, positions, -math.inf).logsumexp(-1, keepdim=True)
    return swapped.scatter(-1, positions, highest.maximum(others + _LEAST_ODDS))


def filled_cells(examples: Examples) -> Rows:
    """The rows' givens and filled concepts. Raises `DataError` if some contradict the rules."""
    knowledge, rows = examples.knowledge, examples.values.copy()
    rows[:, knowledge.label_slots] = UNKNOWN
    if (filled := (rows[:, knowledge.concept_slots] != UNKNOWN).any(axis=1)).any():
        lines = examples.lines[filled].tolist()
        sift(knowledge, rows[filled], examples.source, lines, strict=True)
    return rows


def require_kept(model: Model, examples: Examples, cells: Rows, positions: Rows) -> None:
    """Name the rows whose `cells` cannot be completed, where large rules hid that until now.

    Under approximate inference a prediction that keeps them may break the rules, and is marked.
    """
    knowledge, predictor = examples.knowledge, model.predictor
    wrong = ((cells != UNKNOWN) & (cells != positions)).any(axis=1)
    if isinstance(predictor, ByRules) and predictor.approximation is None:
        vectors = positions.copy()
        vectors[:, knowledge.label_slots] = UNKNOWN
        wrong |= ~consistent(knowledge, vectors)
    wrong &= (cells[:, knowledge.concept_slots] != UNKNOWN).any(axis=1)
    problems = [
        f"{examples.place(row)}: no concepts were found that satisfy the rules and have "
        f"{spell(named(knowledge, cells[row].tolist()))}."
        for row in np.flatnonzero(wrong).tolist()
    ]
    refuse(problems, advice="Correct these cells, or empty some of them.")
