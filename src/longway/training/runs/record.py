"""What a run folder's `run.json` holds."""

from __future__ import annotations

import platform
from importlib import metadata
from typing import Any

from pydantic import BaseModel, Field

from longway import metrics
from longway.data.examples import InputFormat

FORMAT_VERSION = 1
_FINAL = ("class_il_y", "class_il_c", "task_il_y", "task_il_c")


class Trial(BaseModel):
    """One restart of guided training."""

    label_loss: float
    frequency_loss: float
    """How far the predicted frequencies are from the expected ones. Merged values raise it."""
    annotations: float | None
    """The share of annotated inputs that it predicts as annotated."""
    neighbours: float | None
    """The same for the inputs that look most like them."""

    @property
    def agreement(self) -> float:
        shares = [share for share in (self.annotations, self.neighbours) if share is not None]
        return sum(shares) / len(shares) if shares else 1.0

    @property
    def score(self) -> float:
        """Lower is better."""
        return self.label_loss + self.frequency_loss + 1 - self.agreement


def _versions() -> dict[str, str]:
    packages = {name: metadata.version(name) for name in ("longway", "torch", "numpy")}
    return {"python": platform.python_version(), **packages}


Matrix = list[list[float | None]]


class StreamRecord(BaseModel):
    """The account of a stream of tasks."""

    tasks: list[str] = []
    """Those learnt so far, in order."""
    rules: list[dict[str, Any]] = []
    fingerprints: list[str] = []
    """The tables of each task's knowledge, and a digest of its training rows."""
    scores: list[dict[str, dict[str, float]]] = []
    """Before training and after each task: by task, each metric on its held-out rows."""

    def spread_over(self, tasks: list[str]) -> None:
        """Account for one offline run as if it had been the result of each of `tasks`."""
        self.tasks, self.scores = tasks, self.scores[:1] + self.scores[1:] * len(tasks)
        self.rules, self.fingerprints = self.rules * len(tasks), self.fingerprints * len(tasks)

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


class Record(BaseModel):
    """Everything about a run but its task, weights and evaluation."""

    format: int = FORMAT_VERSION
    finished: bool = False
    versions: dict[str, str] = Field(default_factory=_versions)
    settings: dict[str, Any]
    inputs: dict[str, InputFormat]
    encoder: str | None = None
    """A description of the user's own networks, if the run has any. It is never imported."""
    data: str = ""
    fingerprint: str = ""
    trials: list[Trial] = []
    history: list[dict[str, float]] = []
    metrics: dict[str, dict[str, float]] = {}
    warnings: list[str] = []
    stream: StreamRecord | None = None
