"""Exported files against `predict`. Tracing is slow, so most of it is in the long tests."""

import contextlib
import csv
import io
import json
import logging
import math
import re
import subprocess
import sys
import zipfile

import exportable
import numpy as np
import pytest
import simulated
import tasks
import torch
from exportable import BRIEF, RUNS, assert_as_predict, serve

import longway as lw
from longway.data.inputs.modalities.embedded import Embedded
from longway.errors import LongwayError
from longway.training.exporting import checking, exporter
from longway.training.exporting.serving import Serving

SUFFIXES = [".pt2", ".onnx"]
BRIEFLY = ["taught", "sl", "lengths and fractions", "photos", "odd cells", "format 2"]
WITHOUT_LONGWAY = (
    "import runpy, sys; sys.modules['longway'] = None; del sys.argv[0];"
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


@pytest.fixture(autouse=True)
def no_trace_log(monkeypatch):
    """Pytest listens to each logger that does not propagate, and torch then logs every step."""
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "propagate", True)


def serving_of(run, **options):
    return Serving(run.model, run.record.inputs, run.doubt, **{"probabilities": False} | options)


def untraced(run):
    """What `serve.load` would give."""
    serving = serving_of(run)
    signature = {
        side: [port.model_dump(exclude_none=True) for port in getattr(serving, side)]
        for side in ("inputs", "outputs")
    }

    @torch.no_grad()
    def predict(inputs):
        outputs = serving({name: torch.from_numpy(own) for name, own in inputs.items()})
        return {name: own.numpy() for name, own in outputs.items()}

    return signature, predict


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A folder with a table and a run whose graph is as small as any that reasons."""
    folder = tmp_path_factory.mktemp("tiny")
    task = exportable.task(["y == (not a)"], concepts={"a": "bool"}, labels={"y": "bool"})
    exportable.trained(folder, task, out=folder / "run", epochs=30)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("kind", BRIEFLY)
def test_the_module_that_is_traced_predicts_as_the_run_does(kind, tmp_path):
    run, table = RUNS[kind](tmp_path)
    assert_as_predict(run, table, untraced(run), sizes=[100])


@pytest.mark.long
@pytest.mark.parametrize("kind", RUNS)
def test_both_files_predict_as_the_run_does(kind, tmp_path, monkeypatch):
    run, table = RUNS[kind](tmp_path)
    programs, traced = [], exporter.traced

    def traced_once(serving):
        programs.append(programs[0] if programs else traced(serving))
        return programs[0]

    monkeypatch.setattr(exporter, "traced", traced_once)
    for suffix in SUFFIXES:
        assert_as_predict(run, table, serve["load"](run.export(tmp_path / f"model{suffix}").path))


def assert_names_no_path(path, *folders):
    content = path.read_bytes()
    if path.suffix == ".pt2":
        with zipfile.ZipFile(path) as archive:
            content = b"".join(name.encode() + archive.read(name) for name in archive.namelist())
    for private in (*folders, lw.__path__[0], torch.__path__[0], ".partial"):
        assert str(private).encode() not in content


def assert_loads_as_the_manual_says(path, run, table):
    page = (tasks.EXAMPLES.parent / "docs" / "serving.md").read_text("utf-8")
    (code,) = (own for own in re.findall(r"```py\n(.*?)```", page, re.DOTALL) if path.name in own)
    names = {"inputs": {"x": np.loadtxt(table, delimiter=",", skiprows=1, usecols=(1, 2))}}
    with contextlib.chdir(path.parent):
        exec(code, names)
    assert names["y"].tolist() == run.predict(table)["y"]


@pytest.mark.slow
def test_the_command(tiny, cli, tmp_path):
    (path := tmp_path / "model.pt2").write_text("old")
    status, out, err = cli("export", tiny / "run", "--out", path, "--overwrite", "--json")
    assert status == 0 and [line.split()[0] for line in err.splitlines()] == ["exporting"]
    assert [file.name for file in tmp_path.iterdir()] == [path.name]

    run, table, model = lw.Run.load(tiny / "run"), tiny / "data.csv", serve["load"](path)
    assert_as_predict(run, table, model)
    assert model[0].items() <= json.loads(out).items()
    assert [column["name"] for column in model[0]["inputs"][0]["columns"]] == ["x_0", "x_1"]
    assert_names_no_path(path, tiny, tmp_path)
    assert_loads_as_the_manual_says(path, run, table)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [pytest.param(".pt2", marks=pytest.mark.long), ".onnx"])
def test_a_file_serves_where_longway_cannot_be_imported(tiny, suffix):
    path, table = tiny / f"model{suffix}", tiny / "data.csv"
    run = lw.Run.load(tiny / "run")
    assert_names_no_path(run.export(path).path, tiny)
    assert_as_predict(run, table, serve["load"](path))
    assert_loads_as_the_manual_says(path, run, table)
    command = [sys.executable, "-c", WITHOUT_LONGWAY, tasks.EXAMPLES / "serve.py", path, table]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    found = [float(row["y_confidence"]) for row in csv.DictReader(io.StringIO(done.stdout))]
    assert found == pytest.approx(run.predict(table)["y_confidence"], abs=1e-5)


@pytest.mark.long
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_other_rules_and_probabilities(suffix, tmp_path):
    run, table = RUNS["untaught"](tmp_path)
    options = {"task": tasks.on_numbers("y == a * b", most=9), "probabilities": True}
    exported = run.export(tmp_path / f"model{suffix}", **options)
    assert "y_probabilities: float32 (batch, 10)" in str(exported)
    (signature, predict), rows = serve["load"](exported.path), simulated.read(table)
    found = predict({p["name"]: serve["tensor"](rows, p, tmp_path) for p in signature["inputs"]})
    wanted = run.predict(table, **options)
    assert found["y"].tolist() == wanted["y"]
    for name, value in [("a", 2), ("y", 0), ("y", 6)]:
        chances = found[f"{name}_probabilities"][:, value]
        assert chances == pytest.approx(wanted[f"{name}={value}"], abs=1e-5)


@pytest.mark.long
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_rows_that_predict_refuses_get_no_confidence(suffix, tmp_path):
    run, _ = RUNS["lengths and fractions"](tmp_path)
    _, predict = serve["load"](run.export(tmp_path / f"model{suffix}").path)
    inputs = {"x": np.ones((5, 3, 2), np.float32), "len(d)": np.array([3, 4, 2, 2, 0])}
    inputs["x"][2, 1, 0], inputs["x"][3, 2, 0] = math.inf, math.nan  # the second is past the end
    assert np.isnan(predict(inputs)["y_confidence"]).tolist() == [False, True, True, False, True]


@pytest.mark.long
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_value_that_the_network_rules_out_is_still_possible(suffix, tmp_path):
    """The rules force a boolean whose logit is far below where a sigmoid is 0."""
    tables = {"concepts": {"a": "bool", "b": "bool"}, "labels": {"y": "bool"}}
    task = exportable.task(["a or b", "y == a"], **tables)
    run, table = exportable.trained(tmp_path, task, encoders=tasks.linear)
    run.model.perception.networks[0][1].bias.data -= 150
    assert_as_predict(run, table, serve["load"](run.export(tmp_path / f"m{suffix}").path), 2e-4)


def embedding(shape, outputs):
    return torch.nn.Sequential(torch.nn.Embedding(9, 4), tasks.linear((*shape, 4), outputs))


@pytest.mark.parametrize(
    "suffix", [None, *(pytest.param(s, marks=pytest.mark.long) for s in SUFFIXES)]
)
def test_an_encoder_of_token_ids_gets_integers(suffix, tmp_path):
    ids = torch.randint(9, (2, 20, 3), generator=torch.Generator().manual_seed(0))
    rows = [{"left": a, "right": b, "y": int(a[0] + b[0]) % 7} for a, b in zip(*ids, strict=True)]
    run = lw.train(tasks.adding(), rows, encoders=embedding, **BRIEF)
    model = serve["load"](run.export(tmp_path / f"m{suffix}").path) if suffix else untraced(run)
    assert model[0]["inputs"][0]["dtype"] == "int64"
    found = model[1]({"left": ids[0].numpy(), "right": ids[1].numpy()})
    assert found["y_confidence"] == pytest.approx(run.predict(rows)["y_confidence"], abs=1e-5)


# Refusals


@pytest.fixture
def no_tracing(monkeypatch):
    monkeypatch.setattr(exporter, "traced", lambda _: pytest.fail("this is refused too late"))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("model.pt", "must end in .pt2"),
        ("there.onnx", "exists. Choose another name, or pass --overwrite"),
        ("folder.pt2", "it is a folder"),
        ("there.onnx/model.pt2", "cannot be written"),
    ],
)
def test_a_bad_place_is_refused(tiny, name, message, cli, write, tmp_path, no_tracing):
    there = write("there.onnx", "old")
    (tmp_path / "folder.pt2").mkdir()
    status, out, err = cli("export", tiny / "run", "--out", tmp_path / name)
    assert (status, out) == (2, "") and message in err
    assert there.read_text() == "old" and len(list(tmp_path.iterdir())) == 2


def test_no_file_of_a_run_is_replaced(tiny, cli, no_tracing):
    status, _, err = cli("export", tiny / "run", "--out", tiny / "run" / "run.json", "--overwrite")
    assert status == 2 and "would replace a file of a run" in err


def test_onnx_names_its_extra(tiny, tmp_path, monkeypatch, no_tracing):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(LongwayError, match=r'needs onnxruntime: pip install "longway\[onnx\]"'):
        lw.Run.load(tiny / "run").export(tmp_path / "model.onnx")


@pytest.mark.parametrize("inference", ["sampled", "factored"])
def test_approximate_inference_is_refused(inference, tmp_path, no_tracing, monkeypatch):
    rules = [f"d[{i}] != d[{j}]" for i in range(3) for j in range(i)]
    task = exportable.task([*rules, "y == d[0]"], concepts={"d": "0..2[3]"}, labels={"y": "0..2"})
    run, _ = exportable.trained(tmp_path, task, rows=8, inference=inference)
    with pytest.raises(LongwayError, match=f"cannot be exported: its inference is {inference}"):
        run.export(tmp_path / "model.pt2")


def test_a_very_long_sum_is_refused_only_if_the_rules_bound_it(tmp_path, monkeypatch, no_tracing):
    monkeypatch.setattr("longway.training.exporting.engines._LONGEST_SUM", 5)
    with pytest.raises(LongwayError, match="it has a sum of 13 values"):
        RUNS["bounded sum"](tmp_path)[0].export(tmp_path / "model.pt2")
    exporter.require_plain_tensors(RUNS["long sum"](tmp_path)[0].model)


def test_inputs_that_only_longway_can_make_are_refused(tiny, tmp_path, no_tracing):
    run = lw.Run.load(tiny / "run")
    run.record.inputs["x"] = Embedded(shape=(2,), reads="text", backbone="some/model")
    with pytest.raises(LongwayError, match="'x' goes through the backbone 'some/model'"):
        run.export(tmp_path / "model.pt2")

    class Lengths(torch.nn.Linear):
        def forward(self, texts):
            return super().forward(torch.tensor([[float(len(text))] for text in texts]))

    own = {"raw": ["text"], "encoders": lambda _, outputs: Lengths(1, outputs)}
    run, _ = exportable.of_modalities("text", **own)(tmp_path)
    with pytest.raises(LongwayError, match="'left' takes Python strings"):
        run.export(tmp_path / "model.pt2")


class Branching(torch.nn.Module):
    def forward(self, logits):
        return logits if logits.sum() > 0 else -logits


class Counting(torch.nn.Module):
    def forward(self, logits):
        return logits.reshape(len(logits), -1)


class Chunking(torch.nn.Module):
    def forward(self, logits):
        return torch.cat([2 * chunk for chunk in logits.split(64)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (Branching, r"cannot trace Branching \(test_export.py, line \d+\)"),
        pytest.param(Counting, r"write x.shape\[0\] for len\(x\)", marks=pytest.mark.long),
        pytest.param(Chunking, "do not loop over rows", marks=pytest.mark.long),
    ],
)
def test_a_module_that_does_not_trace_is_named(tiny, layer, message, write, tmp_path, capfd):
    run, old = lw.Run.load(tiny / "run"), write("model.pt2", "old")
    run.model.perception.networks[0].append(layer())
    before = run.predict(tiny / "data.csv")
    with pytest.raises(LongwayError, match=message):
        run.export(old, overwrite=True)
    assert capfd.readouterr() == ("", "")
    assert old.read_text() == "old" and list(tmp_path.iterdir()) == [old]
    assert run.predict(tiny / "data.csv") == before


# The check of the file


def changed(serving, name, change, rows=1):
    def predict(inputs):
        found = serving(inputs)
        return found | {name: change(found[name])} if len(found[name]) == rows else found

    return predict


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("y_confidence", lambda own: own - 0.01, "by 0.01 in 'y_confidence'"),
        ("a_confidence", lambda own: own * math.nan, "by .* in 'a_confidence'"),
        ("a", torch.logical_not, "in the values"),
        ("y", torch.logical_not, "in the values"),
        ("y", torch.Tensor.long, "in the shape or the type of 'y'"),
    ],
)
def test_a_file_that_differs_is_not_kept(tiny, name, change, message, tmp_path, monkeypatch):
    monkeypatch.setattr(exporter, "traced", lambda serving: serving)
    monkeypatch.setattr(exporter, "write_pt2", lambda serving, *_: changed(serving, name, change))
    with pytest.raises(LongwayError, match=f"on a batch of 1, .* differ {message}"):
        lw.Run.load(tiny / "run").export(tmp_path / "model.pt2")
    assert not list(tmp_path.iterdir())


def test_a_tie_may_fall_either_way(tmp_path):
    tables = {"concepts": {"a": "bool"}, "labels": {"y": "bool", "free": "bool"}}
    run, _ = exportable.trained(tmp_path, exportable.task(["y == a"], **tables), rows=8)
    serving = serving_of(run)
    with torch.no_grad():
        assert (
            checking.largest_difference(serving, changed(serving, "free", torch.logical_not)) == 0
        )
