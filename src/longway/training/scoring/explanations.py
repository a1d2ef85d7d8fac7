"""The explanation of one row: a model's prediction, put to the rules."""

from collections.abc import Iterable

import numpy as np
import torch

from longway.data.examples import Examples
from longway.errors import LimitError, listing
from longway.explaining import Alternative, Change, Explanation, Reason
from longway.explaining.case import Case
from longway.explaining.result import Values
from longway.explaining.searches import Searches
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.nn.model import Model, evaluating
from longway.nn.predictors.by_rules import ByRules
from longway.nn.reasoning import codec
from longway.nn.reasoning.concepts import ConceptDistribution
from longway.nn.reasoning.diagrams.launching import without_kernel
from longway.nn.reasoning.engines.decoding import likeliest
from longway.nn.reasoning.layout import Layout
from longway.shortcuts import Clock, OutOfTimeError
from longway.tables.rows import spell
from longway.training.scoring.interventions import Intervention
from longway.training.scoring.predictions import predict
from longway.training.scoring.rivals import Doubt


class Explainer:
    """Of the one row of `examples`. To compile the kernel for it would use up the time limit."""

    @without_kernel()
    def __init__(self, model: Model, examples: Examples, doubt: Doubt, *, intervene: bool) -> None:
        self._model, self._examples, self._doubt = model, examples, doubt
        self._knowledge = knowledge = model.knowledge
        found = predict(model, examples, doubt=doubt, intervene=intervene)
        self._row, self._confidence = found.positions[0], found.confidence[0].tolist()
        self._concepts = self._present(self._row, knowledge.concept_slots)
        known = examples.values[0] != UNKNOWN
        self._filled = [slot for slot in self._concepts if intervene and known[slot]]
        self._batch = codec.on_device(examples.batch([0]), model.perception.order.device)
        self._distribution = self._predicted_distribution(doubt)
        self._notes: list[str] = []

    @torch.no_grad()
    def _predicted_distribution(self, doubt: Doubt) -> ConceptDistribution:
        model, batch = self._model, self._batch
        with evaluating(model):
            if self._filled:
                return Intervention(model, batch, doubt).chosen
            return model.predictor.completed(model.with_given(model(batch), batch))

    def _present(self, row: Rows, slots: Iterable[int]) -> list[int]:
        absent = self._knowledge.declared.absent(row[None])[0]
        return [slot for slot in slots if not absent[slot]]

    def _named(self, row: Rows, slots: Iterable[int]) -> Values:
        own = self._knowledge.slots
        return {own[s].name: own[s].domain.values[row[s]] for s in self._present(row, slots)}

    @without_kernel()
    def explanation(self, alternatives: int, clock: Clock) -> Explanation:
        """Its searches share the `clock`."""
        knowledge, row = self._knowledge, self._row
        reason, change = (
            (None, None) if (case := self._case()) is None else self._search(case, clock)
        )
        others = self._alternatives(alternatives, clock) if alternatives else []
        shown = self._concepts + self._present(row, knowledge.label_slots)
        return Explanation(
            source=self._examples.source,
            row=int(self._examples.lines[0]),
            concepts=self._named(row, knowledge.concept_slots),
            labels=self._named(row, knowledge.label_slots),
            given=self._named(row, knowledge.given_slots),
            confidence={knowledge.slots[slot].name: self._confidence[slot] for slot in shown},
            filled=[knowledge.slots[slot].name for slot in self._filled],
            alternatives=others,
            reason=reason,
            change=change,
            notes=[*self._notes, *_caveats(self._model, self._doubt), *self._examples.warnings],
        )

    # The alternatives

    def _alternatives(self, count: int, clock: Clock) -> list[Alternative]:
        try:
            with clock.watching():
                ranking = self._ranking(count + 1)
        except LimitError as error:
            self._notes.append(f"There are no alternatives to show: {error}")
            return []
        except OutOfTimeError:
            self._notes.append("The search for alternatives was cut short by the time limit.")
            return []
        found = []
        for vector, chance in ranking:
            row = np.concatenate([vector, self._row[len(vector) :]], dtype=np.int32)
            if changed := [slot for slot in self._concepts if row[slot] != self._row[slot]]:
                found.append(Alternative(self._named(row, changed), self._a_label(row), chance))
        return found[:count]

    @torch.no_grad()
    def _ranking(self, k: int) -> list[tuple[Rows, float]]:
        """The likeliest vectors, with their probabilities. For a head they may break the rules."""
        model, knowledge = self._model, self._knowledge
        if isinstance(model.predictor, ByRules):
            result = model.predictor.reasoner(model.with_given(self._distribution, self._batch))
            concepts, log_probs, exact = result.top_k(k)
            pairs = ((v, concepts[name][0]) for name, v in knowledge.concepts.items())
            vectors = torch.cat([codec.positions(v, own, (k,), own) for v, own in pairs], 1)
            if not exact:
                self._notes.append(
                    "Likelier alternatives may be missing, and their probabilities are approximate."
                )
        else:
            layout = Layout.of(knowledge)
            by_slot = layout.by_slot(layout.log_probabilities(self._distribution.flat()))
            best = likeliest(by_slot, k)
            vectors, log_probs = best[0].T, by_slot.gather(2, best).sum(1)
        chances = log_probs[0].cpu().double().exp().clamp(max=1).tolist()
        ranked = zip(vectors.int().cpu().numpy(), chances, log_probs[0].isfinite(), strict=True)
        return [(vector, chance) for vector, chance, possible in ranked if possible]

    def _models(self, row: Rows) -> Rows:
        """Those with the concepts and givens of `row`."""
        forms = self._knowledge.forms
        return forms.completions(row[None], forms.labels)[1]

    def _a_label(self, row: Rows) -> Values | None:
        try:
            models = self._models(row)
        except LimitError:  # too many to list
            return {}
        return self._named(models[0], self._knowledge.label_slots) if len(models) else None

    # The reason and the change

    def _case(self) -> Case | None:
        """The predicted concepts, with as much of a label as they determine."""
        knowledge, notes = self._knowledge, self._notes
        try:
            models = self._models(self._row)
        except LimitError:
            notes.append("The rules admit too many labels for these concepts to explain one.")
            return None
        if not len(models):
            notes.append("These concepts break the rules, and so the rules explain nothing here.")
            return None
        if not knowledge.labels:
            notes.append("The task has no label to explain. These concepts satisfy its rules.")
            return None
        predicted = self._present(self._row, knowledge.label_slots)
        agreeing = models[(models[:, predicted] == self._row[predicted]).all(axis=1)]
        model = agreeing[0] if len(agreeing) else models[0]
        if not len(agreeing):
            notes.append(self._mismatch(model))
        labels = self._present(model, knowledge.label_slots)
        determined = [slot for slot in labels if (models[:, slot] == model[slot]).all()]
        if free := [knowledge.slots[slot].name for slot in labels if slot not in determined]:
            notes.append(
                f"The rules admit several values of {listing(free)} for these concepts, and so no "
                "set of them forces one."
            )
        if not determined:
            return None
        log_probs = [
            own
            for marginal in self._distribution.log_marginals().values()
            for own in marginal.reshape(-1, marginal.shape[-1]).cpu().double().numpy()
        ]
        return Case(knowledge.forms, model, self._concepts, determined, log_probs)

    def _mismatch(self, model: Rows) -> str:
        predicted, own = (
            spell(self._named(row, self._knowledge.label_slots)) for row in (self._row, model)
        )
        by_rules = isinstance(self._model.predictor, ByRules)
        origin = "the most likely label over all vectors" if by_rules else "the head's"
        return (
            f"The predicted {predicted} is {origin}. The most likely concepts give {own} instead, "
            "and that is what the rules explain."
        )

    def _search(self, case: Case, clock: Clock) -> tuple[Reason, Change | None]:
        searches = Searches(case, clock)
        with clock.share(0.75):
            forcing = searches.forcing()
        with clock.share(0.6):
            nearest = searches.nearest()
        for goal, outcome in (("a smallest set", forcing), ("the nearest change", nearest)):
            if outcome.stopped:
                self._notes.append(f"The search for {goal} was cut short: {outcome.stopped}.")
        assert forcing.best is not None
        slots, proved = forcing.best
        reason = Reason(
            self._named(case.model, slots), self._named(case.model, case.labels), proved
        )
        if nearest.best is None:
            return reason, None if nearest.stopped else Change({}, {}, "impossible")
        other = nearest.best.model
        labels = self._named(other, self._knowledge.label_slots)
        return reason, Change(self._named(other, case.changed(other)), labels, nearest.best.proved)


def _caveats(model: Model, doubt: Doubt) -> list[str]:
    """What holds for every explanation by this model."""
    notes, rivals = [], doubt.rivals
    if not isinstance(model.predictor, ByRules):
        notes.append(
            "This run does not predict through the rules. What they say of its concepts need not "
            "be its own reason, and a change need not alter its prediction."
        )
    if not model.knowledge.forms.readable:
        notes.append("The function is a black box: all that is known of it comes from calling it.")
    if model.predictor.approximation:
        notes.append(model.predictor.approximation)
    if rivals.count != "1" or rivals.misnamed or rivals.untaught or rivals.cautions:
        notes.append(
            "Rival readings are not ruled out, and so the names of the concepts' values may be "
            "wrong. The confidences allow for the readings that were found, and the rest is under "
            "one of them. To settle what the values mean: longway teach, or longway ask."
        )
    return notes
