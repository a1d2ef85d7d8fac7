"""The scores of a stream: every task, after each task."""

from typing import Any

import numpy as np
from pydantic import BaseModel

from longway import metrics
from longway.data.examples import Examples
from longway.knowledge.diagram import UNKNOWN
from longway.nn.model import Model
from longway.training.scoring.predictions import accuracies, predict

_FINAL = ("class_il_y", "class_il_c", "task_il_y", "task_il_c")
Matrix = list[list[float | None]]


class StreamRecord(BaseModel):
    """The account of a stream of tasks."""

    tasks: list[str] = []
    """Those learnt so far, in order."""
    rules: list[dict[str, Any]] = []
    """The tables of each task's knowledge."""
    fingerprints: list[str] = []
    """A digest of each task's training rows."""
    scores: list[dict[str, dict[str, float]]] = []
    """Before training and after each task: by task, each metric on its held-out rows."""

    def spread_over(self, tasks: list[str]) -> None:
        """Account for one offline run as if it had been the result of each of `tasks`."""
        self.tasks = tasks
        self.scores = self.scores[:1] + self.scores[1:] * len(tasks)
        self.rules *= len(tasks)
        self.fingerprints *= len(tasks)

    def matrix(self, metric: str) -> Matrix:
        """A[t][s]: `metric` on task s after training on task t; None where it was not measured."""
        return [[row.get(task, {}).get(metric) for task in self.tasks] for row in self.scores[1:]]

    def summary(self) -> dict[str, float]:
        """Class-IL and Task-IL for labels (`_y`) and concepts (`_c`), and the labels' transfer."""
        measured = {metric for scores in self.scores[-1].values() for metric in scores}
        result = {
            name: metrics.final_accuracy(self.matrix(name)) for name in _FINAL if name in measured
        }
        labels = self.matrix("class_il_y")
        untrained = [self.scores[0].get(task, {}).get("class_il_y") for task in self.tasks]
        return result | {
            "bwt": metrics.backward_transfer(labels),
            "fwt": metrics.forward_transfer(labels, untrained),
            "forgetting": metrics.forgetting(labels),
        }


def task_scores(model: Model, rows: Examples) -> dict[str, float]:
    """Class-IL chooses among all values, and Task-IL among those that occur in the task."""
    found = predict(model, rows, among=_occurring(rows))
    return {
        f"{scenario}_il_{letter}": value
        for scenario, positions in (("class", found.positions), ("task", found.restricted))
        for letter, value in accuracies(rows, positions).items()
    }


def _occurring(rows: Examples) -> dict[str, list[int]]:
    """The positions that each variable, or its type, takes in `rows`."""
    variables = rows.knowledge.concepts | rows.knowledge.labels
    found = {}
    for name, variable in variables.items():
        alike = [
            v
            for v in variables.values()
            if v is variable or (v.type and (v.type, v.role) == (variable.type, variable.role))
        ]
        positions = np.unique(rows.values[:, [slot for v in alike for slot in v.slots]])
        found[name] = positions[positions != UNKNOWN].tolist() or list(range(len(variable.domain)))
    return found
