"""The result of each run of many, and the choice among them."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from longway.data.examples import Examples
from longway.nn import Step
from longway.nn.reasoning.codec import on_device
from longway.tables.writer import write_table
from longway.training.fitting.preparing import prepare
from longway.training.fitting.schedule import seeded
from longway.training.fitting.terms import Mitigations
from longway.training.runs.run import Run
from longway.training.sweeps.jobs import Result

TIE = 0.01
"""Validation label F1s this near the best count as equal: two seeds differ by about as much."""


def select(candidates: Sequence[Sequence[Result]], by: str = "val_label_f1") -> int | None:
    """The index of the best candidate, each of which is some runs; None if all runs failed.

    As in the paper: the best validation label F1, then the lowest mitigation loss. Neither needs
    concept truth that the training was not given.
    """

    def mean(runs: Sequence[Result], key: str) -> float:
        return statistics.fmean(run.get(key, 0.0) for run in runs if "error" not in run)

    working = {i: runs for i, runs in enumerate(candidates) if any("error" not in r for r in runs)}
    best = max((mean(runs, by) for runs in working.values()), default=0.0)
    tied = [index for index, runs in working.items() if mean(runs, by) >= best - TIE]
    return min(
        tied,
        key=lambda i: (mean(working[i], "mitigation_loss"), -mean(working[i], by)),
        default=None,
    )


def measure(run: Run, examples: Examples) -> Result:
    """The test metrics of a run that was trained on `examples`, and what `select` needs."""
    val, test = examples.split("val"), examples.split("test")
    result: Result = run.score(test) if len(test) else {}
    if len(val):
        result["val_label_f1"] = run.score(val).get("label_f1", 0.0)
    return result | {"mitigation_loss": _mitigation_loss(run, examples)}


def _mitigation_loss(run: Run, examples: Examples) -> float:
    """The unweighted sum of the concept, entropy and reconstruction terms that were on."""
    rows = prepare(examples, run.settings).examples.split("train").spread(1000)
    step = Step(
        run.model, on_device(rows.batch(range(len(rows))), run.model.perception.order.device)
    )
    mitigations = Mitigations(float(run.settings.entropy > 0), 1.0, run.reconstruction)
    with torch.no_grad(), seeded(run.settings):
        step.run()
        step.add_terms({"concept": run.model.concept_loss(step.concepts, step.batch)})
        step.add_terms(mitigations.terms(step))
    return float(step.loss)


def write_results(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """A row per run, with the columns that hold single values."""
    keys = (key for row in rows for key, value in row.items() if not isinstance(value, dict | list))
    header = list(dict.fromkeys(keys))
    write_table(path, header, ([row.get(key) for key in header] for row in rows))
