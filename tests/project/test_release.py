"""What earlier releases promised. `tests/release.py` wrote `tests/stored`, under their code."""

import ast
import importlib
import json
import re
import shutil
from importlib import metadata
from pathlib import Path

import pytest
import release
import tasks
from release import STORED, TRAINING

import longway as lw
from longway.errors import DataError
from longway.training.runs.folder import read_tensors

SOURCE = Path(lw.__file__).parent
FORMATS = sorted(STORED.glob("format-*"))


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))


def test_every_released_name_is_still_there():
    now = set(release.public_names())
    gone = {name for name in (STORED / "names.txt").read_text().splitlines() if name not in now}
    # Spelling out what **options took is no loss, and **options takes any keyword.
    gone = {name for name in gone if not name.endswith("(**)")}
    assert not {n for n in gone if not (n.endswith("=)") and f"{n.split('(')[0]}(**)" in now)}


@pytest.mark.parametrize("stored", FORMATS[:1], indirect=True)
def test_a_finished_run_opens(stored):
    run = lw.Run.load("finished", encoders=tasks.linear)
    scores = run.score(tasks.biased_examples().split("test"))
    assert scores.pop("concept_log_loss") > 0 and scores.pop("concept_brier") > 0  # not stored
    assert scores == pytest.approx(run.metrics["test"], abs=1e-4)
    assert "Shortcut-free" in lw.report.write_report("finished").read_text()


@pytest.mark.parametrize(
    ("name", "first"), [("in-a-trial", "guided trial 3"), ("in-an-epoch", "training")]
)
def test_an_interrupted_run_resumes(stored, name, first):
    before = json.loads(read_tensors(Path(name, "checkpoint.safetensors"))[1])
    options = {"support": tasks.BIASED, "out": name, **TRAINING}
    with pytest.raises(DataError, match="other data"):
        lw.train(tasks.on_numbers(), "later.csv", **options)
    steps = []
    lw.train(tasks.on_numbers(), "first.csv", callback=steps.append, **options)
    run = lw.Run.load(name, encoders=tasks.linear)
    assert (steps[0].stage, steps[0].step) == (first, 1 + 3 * len(before["history"]))
    assert run.record.history[: len(before["history"])] == before["history"]
    for trial, kept in zip(run.record.trials[:2], before["trials"][:2], strict=True):
        assert trial.model_dump(include=set(kept)) == kept
        assert not trial.model_dump(exclude=set(kept), exclude_defaults=True)
    assert run.predict("first.csv")["a"][:8] == [a for a, _ in tasks.BIASED]
    assert run.evaluation.verdict.status == "clean"


def test_a_stream_predicts_as_it_did_and_takes_a_task(stored):
    run = lw.Run.load("stream", encoders=tasks.linear)
    found = run.predict("later.csv")
    for name, column in json.loads(Path("stream-predictions.json").read_text()).items():
        assert found[name] == pytest.approx(column, abs=1e-5)
    assert (run.evaluate("first.csv").split, run.evaluate("later.csv").split) == ("train", "test")
    assert "Stream" in str(run)
    go_on = {"out": "stream", "encoders": tasks.linear}
    with pytest.raises(DataError, match="learnt every task"):
        lw.training.train_stream(tasks.on_numbers(), "first.csv", **go_on)
    run = lw.training.train_stream(tasks.on_numbers(), "later.csv", **go_on)
    assert run.record.stream.tasks == ["first", "later"]
    assert run.record.stream.matrix("class_il_y")[-1] == [1, 1]
    assert {run.evaluate(name).split for name in ("first.csv", "later.csv")} == {"train"}


@pytest.mark.parametrize("stored", FORMATS[1:], indirect=True)
def test_each_modality_is_read_as_it_was(stored):
    found = lw.Run.load("modalities", encoders=tasks.linear).predict("modalities.csv")
    for name, column in json.loads(Path("modalities-predictions.json").read_text()).items():
        assert found[name] == pytest.approx(column, abs=2e-4)
    assert "<audio" in lw.report.write_report("modalities").read_text("utf-8")


def test_the_version():
    assert lw.__version__ == metadata.version("longway")


@pytest.mark.parametrize("path", sorted(SOURCE.glob("experiments/*.py")), ids=lambda p: p.name)
def test_experiments_use_the_public_api_alone(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_")
        elif isinstance(node, ast.Import):
            assert not any(alias.name.startswith("longway.") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and re.match(r"longway(?!\.exp)", node.module):
            assert node.module in release.MODULES
            exported = importlib.import_module(node.module).__all__
            assert {alias.name for alias in node.names} <= set(exported)
