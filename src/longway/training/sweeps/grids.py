"""A grid of settings and seeds on the user's own task, and the choice among them."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from longway import files
from longway.data.examples import Examples
from longway.data.inputs.reader import InputReader
from longway.data.loading import read_examples
from longway.errors import DataError, LongwayError
from longway.knowledge import Knowledge
from longway.knowledge.task import Task, as_knowledge
from longway.progress import Progress, silent
from longway.settings import Settings
from longway.training.fitting.components import wishes_of
from longway.training.fitting.preparing import prepare
from longway.training.options import Options, asked_for, spelt_out
from longway.training.runs.train import train
from longway.training.sweeps.jobs import Job, Result, Runner
from longway.training.sweeps.results import measure, select, write_results


@dataclass(frozen=True)
class Sweep:
    """What `sweep` returns."""

    best: dict[str, Any] | None
    """The chosen value of each setting of the grid. None if every run failed."""
    runs: list[Result]
    """The settings, seed and metrics of each run, or its `error`."""


@spelt_out(Settings, but=["seed"])
def sweep(
    knowledge: Task,
    data: files.StrPath,
    grid: Mapping[str, Sequence[Any]],
    *,
    out: files.StrPath,
    seeds: int = 1,
    jobs: int = 1,
    scheduler: str | None = None,
    settings: Settings | None = None,
    progress: Progress = silent,
    **options: Unpack[Options],
) -> Sweep:
    """Train with every combination in `grid`, for each seed, and write `results.csv` in `out`.

    Args:
        data: a data table with `val` rows. Workers must find it at the same path.
        jobs: how many local processes to use.
        scheduler: the address of a Dask scheduler to use instead.
        settings: those that do not vary, in one object. A keyword overrides it.
    """
    task, fixed = as_knowledge(knowledge), asked_for(settings, options)
    if task.function is not None:
        raise LongwayError("a sweep sends its tasks to other processes, and so takes no black box.")
    files.keep_apart([Path(out) / "results.csv"], [data, task.source])
    if seeds < 1 or "seed" in {*grid, *fixed} or not all(grid.values()):
        raise LongwayError(
            "a sweep needs a value for each setting, and takes its seeds from --seeds."
        )
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    checked = [Settings.checked(**fixed | point) for point in points]
    points = [chosen.model_dump(mode="json", include=set(grid)) for chosen in checked]
    examples = _examples(task, data, checked[0])
    prepare(examples, checked[0])  # what would fail every run fails here, with its message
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
        common | {"settings": _described(chosen) | {"seed": seed}}
        for chosen in checked
        for seed in range(seeds)
    ]
    results = Runner(Path(out) / "runs", jobs, scheduler, progress).run(_train, work)
    runs = [points[i // seeds] | {"seed": i % seeds} | result for i, result in enumerate(results)]
    write_results(Path(out) / "results.csv", runs)
    best = select([results[start : start + seeds] for start in range(0, len(results), seeds)])
    return Sweep(None if best is None else points[best], runs)


def _described(settings: Settings) -> dict[str, Any]:
    """A job is known by this. Settings that stored results lack are left out where unused."""
    exact = settings.inference == "exact"
    return settings.model_dump(
        mode="json", exclude={"raw", *(("inference", "samples") if exact else ())}
    )


def _examples(knowledge: Knowledge, data: files.StrPath, settings: Settings) -> Examples:
    reader = InputReader({}, wishes_of(knowledge, settings), settings.device)
    return read_examples(knowledge, data, reader=reader)


def _train(job: Job) -> Result:
    knowledge, settings = Knowledge.from_tables(job["task"]), Settings.checked(**job["settings"])
    examples = _examples(knowledge, job["data"], settings)
    return measure(train(knowledge, examples, settings=settings), examples)
