"""A grid of settings and seeds on the user's own task, and the choice among them."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from longway import files
from longway.data.examples import Examples
from longway.data.inputs.reader import InputReader
from longway.data.loading import read_examples
from longway.errors import DataError, LongwayError
from longway.knowledge import Knowledge
from longway.knowledge.task import Task, as_knowledge
from longway.progress import Progress, silent
from longway.settings import Settings
from longway.tables.writer import write_table
from longway.training.fitting.objective import Networks, Objective
from longway.training.fitting.preparing import prepare
from longway.training.fitting.trainer import fit
from longway.training.scoring.predictions import predict, scores
from longway.training.sweeps.jobs import Job, Result, Runner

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


def measure(objective: Objective, examples: Examples) -> Result:
    """What `select` needs, and the test metrics."""
    val, test = examples.split("val"), examples.split("test")
    result: Result = scores(test, predict(objective.model, test)) if len(test) else {}
    if len(val):
        result["val_label_f1"] = scores(val, predict(objective.model, val)).get("label_f1", 0.0)
    return result | {"mitigation_loss": objective.mitigation_loss(examples.split("train"))}


def write_results(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """A row per run, with the columns that hold single values."""
    keys = (key for row in rows for key, value in row.items() if not isinstance(value, dict | list))
    header = list(dict.fromkeys(keys))
    write_table(path, header, ([row.get(key) for key in header] for row in rows))


@dataclass(frozen=True)
class Sweep:
    best: dict[str, Any] | None
    """The chosen value of each setting of the grid. None if every run failed."""
    runs: list[Result]
    """The settings, seed and metrics of each run, or its `error`."""


def sweep(
    knowledge: Task,
    data: files.StrPath,
    grid: Mapping[str, Sequence[Any]],
    *,
    out: files.StrPath,
    seeds: int = 1,
    jobs: int = 1,
    scheduler: str | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> Sweep:
    """Train with every combination in `grid`, for each seed, and write `results.csv` in `out`.

    Args:
        data: a data table with `val` rows. Workers must find it at the same path.
        jobs: how many local processes to use.
        scheduler: the address of a Dask scheduler to use instead.
        settings: those that do not vary.
    """
    task = as_knowledge(knowledge)
    if seeds < 1 or "seed" in {*grid, *settings} or not all(grid.values()):
        raise LongwayError(
            "a sweep needs a value for each setting, and takes its seeds from --seeds."
        )
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    checked = [Settings.checked(**settings | point) for point in points]
    points = [chosen.model_dump(mode="json", include=set(grid)) for chosen in checked]
    examples = _examples(task, data, checked[0])
    if not len(examples.split("val")):
        raise DataError(
            f"{data}: a sweep chooses by the validation rows, but no row has the split 'val'."
        )
    common = {
        "task": task.tables,
        "data": str(Path(data).resolve()),
        "fingerprint": examples.fingerprint(),
    }
    work = [
        common | {"settings": chosen.model_dump(mode="json") | {"seed": seed}}
        for chosen in checked
        for seed in range(seeds)
    ]
    results = Runner(Path(out) / "runs", jobs, scheduler, progress).run(_train, work)
    runs = [points[i // seeds] | {"seed": i % seeds} | result for i, result in enumerate(results)]
    write_results(Path(out) / "results.csv", runs)
    best = select([results[start : start + seeds] for start in range(0, len(results), seeds)])
    return Sweep(None if best is None else points[best], runs)


def _examples(knowledge: Knowledge, data: files.StrPath, settings: Settings) -> Examples:
    reader = InputReader({}, settings.image_size, settings.backbone, settings.device)
    return prepare(read_examples(knowledge, data, reader=reader), settings)[0]


def _train(job: Job) -> Result:
    settings = Settings.checked(**job["settings"])
    examples = _examples(Knowledge.from_tables(job["task"]), job["data"], settings)
    return measure(fit(examples, settings, Networks()), examples)
