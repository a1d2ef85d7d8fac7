"""Everything that the report shows about a model on some data."""

from collections.abc import Callable

import numpy as np
from pydantic import BaseModel

from longway import metrics
from longway.data.examples import SPLITS, Examples
from longway.knowledge.variables import show
from longway.nn.model import Model
from longway.shortcuts import Problem, Support
from longway.training.scoring.findings import LearntMap, learnt_map
from longway.training.scoring.gallery import Shelf, gallery
from longway.training.scoring.predictions import Predictions, kinds, known_cells, predict, scores
from longway.training.scoring.priors import PriorValues, prior_values
from longway.training.scoring.rivals import NOT_SEARCHED, Doubt, Rivals
from longway.training.scoring.verdicts import (
    LEARNT_ONE,
    Method,
    Verdict,
    audited,
)

_FOLLOWED = 0.9  # the share of its annotations that a model must get right for them to count
_TRAINING_ROWS, _TRAINING_INPUTS = 5000, 200_000
_MOST_MATRICES, _MOST_VALUES = 24, 40


class Confusion(BaseModel):
    name: str
    role: str
    values: list[str]
    counts: list[list[int]]
    """A row per true value."""


class Evaluation(BaseModel):
    """What a report shows of a model on some data."""

    source: str
    split: str
    """Where the matrices, the map and the gallery come from."""
    rows: dict[str, int]
    metrics: dict[str, dict[str, float]]
    confusions: list[Confusion]
    gallery: list[Shelf]
    learnt: LearntMap
    verdict: Verdict
    rivals: Rivals = Rivals(cautions=[NOT_SEARCHED])
    priors: dict[str, PriorValues] = {}

    def priors_in_words(self) -> list[str]:
        return [line for prior in self.priors.values() for line in prior.in_words()]


def scored_splits(examples: Examples) -> dict[str, Examples]:
    """All validation and test rows. Of many training rows, a sample with some annotated ones."""
    splits = {name: examples.split(name) for name in SPLITS}
    train = splits["train"]
    most = min(_TRAINING_ROWS, max(200, _TRAINING_INPUTS // len(examples.inputs)))
    if len(train) > most:
        annotated = np.flatnonzero((train.values[:, train.knowledge.shown_slots] >= 0).any(axis=1))
        sample = np.random.default_rng(0).choice(len(train), most, replace=False)
        splits["train"] = train.rows(np.union1d(sample, annotated[:200]))
    return {name: rows for name, rows in splits.items() if len(rows)}


def confusions(examples: Examples, predictions: Predictions) -> list[Confusion]:
    knowledge, found = examples.knowledge, []
    for name, slots in kinds(knowledge, knowledge.shown_slots + knowledge.label_slots).items():
        true, predicted = known_cells(examples, slots, predictions.positions)
        variable = knowledge.slots[slots[0]].variable
        occurring = np.union1d(true, predicted).tolist()
        positions = (
            range(len(variable.domain)) if len(variable.domain) <= _MOST_VALUES else occurring
        )
        if len(true) and len(positions) <= _MOST_VALUES:
            counts = metrics.confusion(true, predicted, values=positions).tolist()
            values = [show(variable.domain.values[position]) for position in positions]
            found.append(Confusion(name=name, role=variable.role, values=values, counts=counts))
    return found[:_MOST_MATRICES]


def evaluate(
    model: Model, examples: Examples, problem: Problem, verdict: Verdict, doubt: Doubt
) -> Evaluation:
    """The details are of the test rows, or else the validation rows, or else the training rows."""
    splits = scored_splits(examples)
    predicted = {name: predict(model, rows, doubt=doubt) for name, rows in splits.items()}
    last = list(splits)[-1]
    learnt = learnt_map(problem, splits[last], predicted[last], verdict)
    if learnt.status == "shortcut":
        verdict = verdict.doubted(LEARNT_ONE)
    return Evaluation(
        source=examples.source,
        split=last,
        rows={name: len(rows) for name, rows in splits.items()},
        metrics={name: scores(splits[name], predicted[name]) for name in splits},
        confusions=confusions(splits[last], predicted[last]),
        gallery=gallery(splits[last], predicted[last]),
        learnt=learnt,
        verdict=verdict,
        rivals=doubt.rivals,
        priors=prior_values(model),
    )


def audit_training(
    model: Model, examples: Examples, support: Support | None, method: Method
) -> tuple[Problem, Verdict]:
    """The audit counts on the annotations, so it holds only for a model that follows them."""
    problem, verdict = audited(examples, support, method)
    slots = examples.knowledge.shown_slots
    train = examples.split("train")
    annotated = train.rows((train.values[:, slots] >= 0).any(axis=1))
    if verdict.status == "clean" and len(annotated):
        sample = annotated.spread(_TRAINING_ROWS)
        true, read = known_cells(sample, slots, predict(model, sample).positions)
        if (followed := float((true == read).mean())) < _FOLLOWED:
            doubt = f"this model goes against {1 - followed:.0%} of the annotations"
            verdict = verdict.doubted(doubt)
    return problem, verdict


def evaluate_training(
    model: Model,
    examples: Examples,
    support: Support | None,
    method: Method,
    doubt: Callable[[], Doubt],
) -> Evaluation:
    """On the data that the model was trained with, and with the audit of that data."""
    return evaluate(model, examples, *audit_training(model, examples, support, method), doubt())
