"""No file is lost, no stale result is reused, and damage gets one message."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
import tasks
import torch
from release import stop_at
from tasks import BIASED

import longway as lw
from longway.errors import DataError, LongwayError
from longway.training import train_stream
from longway.training.runs import writing

TASK = tasks.on_numbers()
BRIEF = {"epochs": 3, "batch_size": 32}
TRAIN = ["train", "task.toml", "--data", "data.csv", "--epochs", "1"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TASK.save("task.toml")
    tasks.write_numbers("data.csv", BIASED, task=lambda row: "12"[row // 48])


def contents(folder):
    return {p.name: p.read_bytes() for p in Path(folder).iterdir() if not p.name.startswith(".")}


def hidden(folder):
    return [path.name for path in Path(folder).glob(".*") if path.name != ".lock"]


def test_no_output_replaces_an_input_or_a_file_of_a_run(cli):
    lw.train(TASK, "data.csv", out="run", **BRIEF)
    train_stream(TASK, "data.csv", out="stream", **BRIEF)
    shutil.copy("data.csv", "results.csv")
    Path("link.csv").hardlink_to("results.csv")
    before = contents("run"), contents("stream"), Path("data.csv").read_bytes()
    assert cli("sweep", "task.toml", "--data", "results.csv", "--out", ".")[0] == 2
    targets = [
        "data.csv",
        "link.csv",
        "run/support.csv",
        "run/run.json",
        "stream/state.safetensors",
    ]
    for command in ("predict", "report"):
        for target in targets:
            status, _, error = cli(command, "run", "--data", "results.csv", "--out", target)
            assert (status, "would replace" in error) == (2, True), (command, target)
    assert before == (contents("run"), contents("stream"), Path("results.csv").read_bytes())


def test_predictions_do_not_replace_an_image(cli):
    lw.data.save_table(tasks.biased_examples().keep_annotations(rate=0), "photos.csv")
    lw.train(tasks.adding(), "photos.csv", out="run", epochs=1)
    for command in ("predict", "report"):
        image = next(Path("images").iterdir())
        assert "would replace" in cli(command, "run", "--data", "photos.csv", "--out", image)[2]


@pytest.mark.parametrize(
    "record", ['{"tool": "other"}', '{"settings": {}, "inputs": {}}', "[]", ""]
)
@pytest.mark.parametrize("command", ["train", "continual"])
def test_overwrite_refuses_the_folder_of_another_tool(cli, write, record, command):
    write("theirs/run.json", record)
    write("theirs/support.csv", "a,b\n0,2\n")
    before = contents("theirs")
    status, _, error = cli(command, *TRAIN[1:], "--out", "theirs", "--overwrite")
    assert (status, "Nothing was replaced" in error, contents("theirs")) == (2, True, before)


def test_overwrite_keeps_files_that_the_run_did_not_write(cli, write):
    lw.train(TASK, "data.csv", out="run", **BRIEF)
    write("run/notes.txt", "mine")
    support = write("run/support.csv", "a,b\n0,2\n")
    assert "was not written by the run" in cli(*TRAIN, "--out", "run", "--overwrite")[2]
    support.rename("support.csv")
    assert cli(*TRAIN, "--out", "run", "--overwrite", "--support", "support.csv")[0] == 0
    assert contents("run")["notes.txt"] == b"mine"
    # The run's own files may be its successor's inputs, as long as they would not change.
    again = [
        "train",
        "run/task.toml",
        *TRAIN[2:],
        "--support",
        support,
        "--out",
        "run",
        "--overwrite",
    ]
    assert cli(*again)[0] == 0
    write("run/task.toml", "# my comment\n" + Path("task.toml").read_text())
    assert "would replace an input" in cli(*again)[2]


@pytest.mark.parametrize(
    ("function", "stage", "left"),
    [(lw.train, "training", 6), (train_stream, "task 2: training", 4)],
)
def test_the_old_run_stays_until_the_new_one_is_whole(function, stage, left):
    lw.train(TASK, "data.csv", support=BIASED, out="run", **BRIEF)
    old, new = contents("run"), {"seed": 1, **BRIEF}
    with pytest.raises(KeyboardInterrupt):
        function(TASK, "data.csv", out="run", overwrite=True, progress=stop_at(stage, 4), **new)
    assert contents("run") == old
    steps = []
    function(TASK, "data.csv", out="run", overwrite=True, callback=steps.append, **new)
    function(TASK, "data.csv", out="unbroken", **new)
    assert (len(steps), hidden("run")) == (left, [])
    assert contents("run") == contents("unbroken")


@pytest.mark.parametrize("copies", range(5))
@pytest.mark.slow
def test_a_crash_while_the_files_are_replaced_leaves_the_new_run(copies, monkeypatch):
    lw.train(TASK, "data.csv", support=BIASED, out="run", **BRIEF)
    new = lw.train(TASK, "data.csv", seed=1, **BRIEF)
    allowed, copy = iter(range(copies)), shutil.copyfile

    def fails(source, target):
        if next(allowed, None) is None:
            raise OSError(28, "No space left on device")
        copy(source, target)

    with monkeypatch.context() as patch, pytest.raises(DataError, match="No space left"):
        patch.setattr(writing.shutil, "copyfile", fails)
        new.save("run", overwrite=True)
    assert lw.Run.load("run").predict("data.csv") == new.predict("data.csv")
    with writing.locked("run"):
        new.save("expected")
    assert (contents("run"), hidden("run")) == (contents("expected"), [])


@pytest.mark.parametrize("row", range(1, 400, 57))
def test_a_change_to_any_row_is_noticed(row):
    tasks.write_numbers("data.csv", BIASED, rows=400)
    with pytest.raises(KeyboardInterrupt):
        lw.train(TASK, "data.csv", out="run", progress=stop_at("training", 15), **BRIEF)
    lines = Path("data.csv").read_text().splitlines()
    lines[row] = "9," + lines[row].partition(",")[2]
    Path("data.csv").write_text("\n".join(lines))
    with pytest.raises(DataError, match="other data"):
        lw.train(TASK, "data.csv", out="run", **BRIEF)


def test_a_sweep_runs_again_on_changed_data():
    tasks.write_numbers("data.csv", BIASED, 400, split=lambda row: "val" if row < 40 else "train")
    for kept in (1, 1, 2):
        if kept == 2:
            text = Path("data.csv").read_text()
            Path("data.csv").write_text(text + text.splitlines()[-1])
        lw.training.sweep(TASK, "data.csv", {}, out="sweep", epochs=1)
        assert len(contents("sweep/runs")) == kept


def test_a_stream_resumes_within_a_task_unless_its_rows_have_changed():
    for name in ("run", "other"):
        with pytest.raises(KeyboardInterrupt):
            train_stream(
                TASK, "data.csv", out=name, progress=stop_at("task 2: training", 5), **BRIEF
            )
    steps = []
    train_stream(TASK, "data.csv", out="run", callback=steps.append)
    train_stream(TASK, "data.csv", out="unbroken", **BRIEF)
    assert [step.step for step in steps] == [5, 6]
    assert contents("run") == contents("unbroken")
    tasks.write_numbers("new.csv", BIASED, 48, seed=1, task=lambda row: "2")
    train_stream(TASK, "new.csv", out="other", callback=steps.append)
    assert len(steps) == 2 + 6


@pytest.mark.parametrize("rate", [1e30, float("nan")])
def test_divergence_on_the_last_step_is_an_error(rate):
    def optimizer(parameters):
        found = torch.optim.SGD(parameters)
        found.param_groups[0]["lr"] = rate
        return found

    with pytest.raises(DataError, match="lower the learning rate"):
        lw.train(TASK, "data.csv", out="run", optimizer=optimizer, epochs=1, batch_size=96)
    with pytest.raises(DataError, match="did not finish"):
        lw.Run.load("run")


def test_a_stored_run_that_diverged_does_not_predict(cli):
    run = lw.train(TASK, "data.csv", **BRIEF)
    assert run.metrics
    run.model.perception.networks[0][-1].bias.data[0] = torch.nan
    run.save("run")
    status, _, error = cli("predict", "run", "--data", "data.csv", "--out", "out.csv")
    assert (status, "row 2: the model gives NaN" in error) == (2, True)
    assert not Path("out.csv").exists()


@pytest.mark.parametrize("target", ["state", "checkpoint", "seen"])
def test_another_file_in_the_place_of_one_gets_one_message(cli, target):
    with pytest.raises(KeyboardInterrupt):
        train_stream(TASK, "data.csv", out="run", progress=stop_at("task 2: training", 5), **BRIEF)
    shutil.copy("run/weights.safetensors", f"run/{target}.safetensors")
    status, _, error = cli("continual", *TRAIN[1:4], "--out", "run")
    assert (status, f"{target}.safetensors is damaged" in error) == (2, True)


@pytest.mark.parametrize(
    "change", [{"stream": {}}, {"history": [{}]}, {"inputs": {}}, {"settings": {"seed": "x"}}]
)
@pytest.mark.parametrize("function", [lw.train, train_stream])
def test_a_record_that_does_not_hang_together_gets_one_message(cli, change, function):
    function(TASK, "data.csv", out="run", epochs=1)
    Path("run/run.json").write_text(
        json.dumps(json.loads(Path("run/run.json").read_text()) | change)
    )
    for command in (["report", "run"], ["predict", "run", "--data", "data.csv", "--out", "o.csv"]):
        status, _, error = cli(*command)
        assert (status, "run.json is damaged" in error) == (2, True)


@pytest.mark.parametrize("function", [lw.train, train_stream])
def test_a_run_pickles(function):
    run = function(TASK, "data.csv", out="run", **BRIEF)
    for each in (run, function(TASK, "data.csv", **BRIEF), lw.Run.load("run")):
        twin = pickle.loads(pickle.dumps(each))
        assert (twin.predict("data.csv"), twin.metrics) == (run.predict("data.csv"), run.metrics)


def test_evaluate_knows_the_rows_that_it_was_trained_on():
    tasks.write_numbers("data.csv", BIASED, annotated=96)
    tasks.write_numbers("more.csv", BIASED, rows=120, annotated=120)
    run = lw.train(TASK, "data.csv", out="run", supervision=0.5, guided=False, **BRIEF)
    for each in (run, lw.Run.load("run")):
        assert each.evaluate("data.csv").rows == {"train": 96}
        assert each.evaluate("more.csv").rows == {"train": 96, "test": 24}


def test_label_noise_is_modelled_or_refused():
    with pytest.raises(LongwayError, match="does not model label noise"):
        lw.train(TASK, "data.csv", method="ltn", contradictions="noise")
    with pytest.raises(LongwayError, match="does not model label noise"):
        train_stream(TASK, "data.csv", method="ltn", contradictions="noise")
    predictor = lw.train(
        TASK, "data.csv", method="cbm", contradictions="noise", **BRIEF
    ).model.predictor
    sure = {"a": 1e3 * torch.eye(4)[:1].expand(7, 4), "b": 1e3 * torch.eye(4)[:1].expand(7, 4)}
    worst = predictor(sure, {"y": torch.arange(7)}, reduction="none").max()
    assert worst.item() == pytest.approx(-torch.tensor(0.05 / 7).log().item())


def test_a_stream_that_is_saved_can_still_take_tasks():
    tasks.write_numbers("new.csv", BIASED, 48, seed=1, task=lambda row: "3")
    train_stream(TASK, "data.csv", out="run", **BRIEF)
    pickle.loads(pickle.dumps(train_stream(TASK, "data.csv", **BRIEF))).save("saved")
    loaded = lw.Run.load("run")
    loaded.save("run", overwrite=True)
    for folder in ("run", "saved"):
        assert train_stream(TASK, "new.csv", out=folder).record.stream.tasks == ["1", "2", "3"]
    assert contents("run")["weights.safetensors"] == contents("saved")["weights.safetensors"]
    with pytest.raises(DataError, match="has changed since"):
        loaded.save("stale")
