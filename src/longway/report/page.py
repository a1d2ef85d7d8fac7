"""The report: one HTML page that needs no other file and no network."""

import itertools
from pathlib import Path

import jinja2

from longway import files
from longway.data.loading import Data
from longway.knowledge import Knowledge
from longway.report import plots
from longway.training.runs.folder import RunFolder, read_json
from longway.training.runs.record import Record
from longway.training.runs.run import Run
from longway.training.runs.writing import check_output
from longway.training.scoring.evaluation import Confusion, Evaluation
from longway.training.scoring.priors import PriorValues
from longway.training.scoring.streams import Matrix, StreamRecord

_PRIOR_ELEMENTS, _PRIOR_VALUES = 1000, 14
_METRICS = {
    "label_accuracy": "Label accuracy",
    "label_f1": "Label F1",
    "label_ece": "Label calibration error",
    "concept_accuracy": "Concept accuracy",
    "concept_f1": "Concept F1",
    "concept_collapse": "Concept collapse",
    "concept_ece": "Concept calibration error",
    "concept_log_loss": "Concept log loss",
    "concept_brier": "Concept Brier score",
}


def write_report(
    run: Run | files.StrPath, path: files.StrPath | None = None, *, data: Data | None = None
) -> Path:
    """Write a run's report, by default as `report.html` in its folder, and return its path.

    Args:
        data: evaluate on this, in place of the data that the run was trained with.
    """
    target = Path(path or ("report.html" if isinstance(run, Run) else Path(run) / "report.html"))
    inputs = [data]
    if isinstance(run, Run) or data is not None:
        run = run if isinstance(run, Run) else Run.load(run)
        knowledge, record = run.knowledge, run.record
        if data is None:
            evaluation = run.evaluation
        else:
            examples = run.read(data)
            inputs += examples.files
            evaluation = run.evaluate(examples)
            warnings = list(dict.fromkeys([*record.warnings, *examples.warnings]))
            record = record.model_copy(update={"warnings": warnings})
    else:  # the networks are not needed
        folder = RunFolder(run)
        record, knowledge = folder.read_record(), Knowledge.load(folder.task)
        evaluation = read_json(folder.evaluation, Evaluation)
    check_output(target, [*inputs, record.data, knowledge.source], report=True)
    files.write_text(target, render(knowledge, record, evaluation))
    return target


def _curves(record: Record) -> str | None:
    def series(names: dict[str, str]) -> dict[str, list[tuple[float, float]]]:
        points = {
            t: [(e["epoch"], e[key]) for e in record.history if key in e]
            for key, t in names.items()
        }
        return {title: found for title, found in points.items() if found}

    panels = {
        "Loss": series({"loss": "training"}),
        "Validation accuracy": series(
            {"val_label_accuracy": "labels", "val_concept_accuracy": "concepts"}
        ),
    }
    panels = {title: lines for title, lines in panels.items() if lines}
    return plots.embedded(plots.line_figure(panels, "epoch")) if panels else None


def _stream_matrices(stream: StreamRecord) -> dict[str, Matrix]:
    titles = {
        "class_il_y": "Label accuracy",
        "class_il_c": "Concept accuracy",
        "stability": "Concepts as first learnt",
    }
    matrices = {title: stream.matrix(metric) for metric, title in titles.items()}
    return {t: m for t, m in matrices.items() if any(cell is not None for cell in m[-1])}


def _shares(confusion: Confusion) -> Matrix:
    return [[count / max(1, sum(row)) for count in row] for row in confusion.counts]


def _prior_table(prior: PriorValues) -> list[tuple[str, list[tuple[str, float]]]]:
    """For each element, its values with their chances: of many, only the likeliest."""
    rows = []
    for name, chances in itertools.islice(prior.elements.items(), _PRIOR_ELEMENTS):
        pairs = list(zip(prior.values, chances, strict=True))
        if len(pairs) > _PRIOR_VALUES:
            pairs = sorted(pairs, key=lambda pair: -pair[1])[:_PRIOR_VALUES]
        rows.append((name, pairs))
    return rows


def _definitions(knowledge: Knowledge) -> list[tuple[str, str]]:
    return [(f"{key} =", str(text)) for key, text in knowledge.tables.get("define", {}).items()]


def _function(knowledge: Knowledge) -> list[tuple[str, str]]:
    name = knowledge.tables.get("function")
    return [] if name is None else [("a Python function", name)]


def render(knowledge: Knowledge, record: Record, evaluation: Evaluation) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("longway.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = lambda share: "-" if share is None else f"{share:.1%}"
    shelves = itertools.groupby(evaluation.gallery, lambda shelf: shelf.concept)
    return environment.get_template("page.html").render(
        rules=[*knowledge.rules.items(), *_definitions(knowledge), *_function(knowledge)],
        priors={name: _prior_table(own) for name, own in evaluation.priors.items()},
        record=record,
        evaluation=evaluation,
        metrics={
            k: t
            for k, t in _METRICS.items()
            if any(k in found for found in evaluation.metrics.values())
        },
        curves=_curves(record),
        stream_matrices=record.stream and _stream_matrices(record.stream),
        confusions=[(confusion, _shares(confusion)) for confusion in evaluation.confusions],
        gallery=[(concept, list(group)) for concept, group in shelves],
        best=min(record.trials, key=lambda trial: trial.score, default=None),
    )
