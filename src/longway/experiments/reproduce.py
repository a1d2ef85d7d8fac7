"""Running a published experiment: choose each cell's settings, run the seeds, write the tables."""

import re
import statistics
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from longway import LongwayError
from longway.experiments import bdd_oia, continual, mitigations, multi_digit
from longway.experiments.benchmark import Benchmark, Cell, Job, Preset, Result
from longway.report import save_confusions
from longway.training import Runner, select, write_results

BENCHMARKS: dict[str, Benchmark] = (
    mitigations.BENCHMARKS | bdd_oia.BENCHMARKS | continual.BENCHMARKS | multi_digit.BENCHMARKS
)
_TRIES_PER_RUN = 20


@dataclass(frozen=True)
class Reproduction:
    table: str
    """Markdown."""
    failures: list[str]


def reproduce(
    name: str,
    runner: Runner,
    out: Path,
    *,
    seeds: int | None = None,
    preset: Preset = "fast",
    only: Mapping[str, Collection[str]] | None = None,
    backbone: str | None = None,
) -> Reproduction:
    """Write `results.csv`, `tuning.csv`, `table.md` and `confusions/` in `out`.

    Settings are chosen on the validation rows of seed 0. `only` keeps the cells whose keys match.
    """
    benchmark = BENCHMARKS[name]
    cells, wanted = _filtered(benchmark.cells(preset), only or {}), seeds or benchmark.seeds
    common = {
        "benchmark": name,
        "preset": preset,
        "data": benchmark.source(backbone),
        "backbone": backbone,
    }

    def run(batch: Sequence[tuple[Cell, Mapping[str, Any], int]], stage: str) -> list[Result]:
        jobs: list[Job] = [
            {**common, **c.keys, "settings": s, "seed": seed} for c, s, seed in batch
        ]
        pairs = zip(batch, runner.run(benchmark.work, jobs, stage), strict=True)
        return [
            {**c.keys, **s, "seed": seed, **found, "data": common["data"]}
            for (c, s, seed), found in pairs
        ]

    tuning = run([(c, s, 0) for c in cells for s in c.candidates if c.candidates[1:]], "tuning")
    chosen = {}
    for cell in cells:
        tried = [[row] for row in tuning if _belongs(row, cell)]
        chosen[cell.name] = cell.candidates[select(tried, benchmark.select_by) or 0]
    runs: dict[str, list[Result]] = {cell.name: [] for cell in cells}
    while batch := [
        (cell, chosen[cell.name], seed)
        for cell in cells
        for seed in _next_seeds(benchmark, runs[cell.name], wanted)
    ]:
        batch.sort(key=lambda entry: entry[2])  # an interrupted table has every cell
        for (cell, _, _), row in zip(batch, run(batch, "runs"), strict=True):
            runs[cell.name].append(row)
    rows = [row for found in runs.values() for row in found]
    write_results(out / "results.csv", rows)
    if tuning:
        write_results(out / "tuning.csv", tuning)
    _draw(out / "confusions", runs)
    if benchmark.figures is not None:
        benchmark.figures(rows, out)
    table = _markdown(name, cells, runs, f"Data: {common['data']}. Preset: {preset}.")
    (out / "table.md").write_text(table, "utf-8")
    failures = [
        f"{cell}, seed {r['seed']}: {r['error']}"
        for cell in runs
        for r in runs[cell]
        if "error" in r
    ]
    return Reproduction(table, failures)


def _belongs(row: Result, cell: Cell) -> bool:
    return all(row[key] == value for key, value in cell.keys.items())


def _filtered(cells: Sequence[Cell], only: Mapping[str, Collection[str]]) -> Sequence[Cell]:
    for key, wanted in only.items():
        if key not in cells[0].keys:
            raise LongwayError(f"this experiment has no {key!r}. It has {list(cells[0].keys)}.")
        known = dict.fromkeys(str(cell.keys[key]) for cell in cells)
        for value in wanted:
            if value not in known:
                raise LongwayError(f"this experiment has no {key} {value!r}. It has {list(known)}.")
        cells = [cell for cell in cells if str(cell.keys[key]) in wanted]
    return cells


def _counted(benchmark: Benchmark, runs: Sequence[Result]) -> list[Result]:
    return [
        r for r in runs if "error" not in r and (not benchmark.until_converged or r["converged"])
    ]


def _next_seeds(benchmark: Benchmark, runs: Sequence[Result], wanted: int) -> range:
    if not benchmark.until_converged or (runs and all("error" in run for run in runs)):
        return range(len(runs), wanted)
    missing = wanted - len(_counted(benchmark, runs))
    return range(len(runs), min(len(runs) + missing, _TRIES_PER_RUN * wanted))


def _draw(folder: Path, runs: Mapping[str, Sequence[Result]]) -> None:
    """The confusion matrices of each cell's first run. Seeds learn different maps, so no sum."""
    for name, found in runs.items():
        usable = [run for run in found if "confusions" in run]
        first = min(usable, key=lambda run: not run.get("converged"), default={})
        for title, (values, counts) in first.get("confusions", {}).items():
            stem = re.sub(r"[^\w+.]+", "-", f"{name} {title}")
            save_confusions({f"{name}: {title}": counts}, values, folder / f"{stem}.png")


def _summary(values: Sequence[float]) -> str:
    if not values:
        return "-"
    if all(type(value) is int for value in values):  # a share of runs
        return f"{100 * statistics.fmean(values):.0f} ({sum(values)} of {len(values)})"
    spread = f" ± {100 * statistics.stdev(values):.1f}" if values[1:] else ""
    return f"{100 * statistics.fmean(values):.1f}{spread}"


def _markdown(
    name: str, cells: Sequence[Cell], runs: Mapping[str, Sequence[Result]], setting: str
) -> str:
    benchmark = BENCHMARKS[name]
    papers = tomllib.loads((Path(__file__).parent / "published.toml").read_text("utf-8"))
    published = papers.get(name, {})
    compared = published.get("columns", [])
    header = [*cells[0].keys, "runs"]
    for key, title in benchmark.columns.items():
        header += [title, "published"] if key in compared else [title]
    lines = [header, ["---"] * len(header)]
    for cell in cells:
        counted = _counted(benchmark, runs[cell.name])
        theirs = dict(zip(compared, published.get(cell.name, ()), strict=False))
        tried = "" if len(counted) == len(runs[cell.name]) else f" of {len(runs[cell.name])}"
        line = [*map(str, cell.keys.values()), f"{len(counted)}{tried}"]
        for key in benchmark.columns:
            line.append(_summary([run[key] for run in counted if run.get(key) is not None]))
            if key in compared:
                line.append(theirs.get(key, "-"))
        lines.append(line)
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    legend = f"{setting} Per cent, as mean ± standard deviation over the runs. {benchmark.notes}"
    return f"# {benchmark.title}\n\n{legend.strip()}\n\n{table}\n"
