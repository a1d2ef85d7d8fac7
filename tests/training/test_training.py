import copy
import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tasks
import torch
from tasks import BIASED, QUICK
from torch import nn

import longway as lw
from longway.errors import DataError, LongwayError
from longway.training.runs.writing import locked

FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in QUICK.items()]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A task file, a table with one annotated image, and a finished run."""
    folder = tmp_path_factory.mktemp("project")
    tasks.adding().save(folder / "task.toml")
    lw.data.save_table(tasks.biased_examples().keep_one_each(["digit=0"]), folder / "data.csv")
    lw.train(folder / "task.toml", folder / "data.csv", out=folder / "run", support=BIASED, **QUICK)
    return folder


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def same_weights(one, other):
    return all(
        torch.equal(a, b)
        for a, b in zip(*(r.model.state_dict().values() for r in (one, other)), strict=True)
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_the_planned_annotation_gives_right_concepts(seed):
    plan = lw.plan(tasks.adding(), support=BIASED)
    examples = tasks.biased_examples(seed).keep_one_each(plan.annotate, seed=seed)
    run = lw.train(tasks.adding(), examples, support=BIASED, seed=seed, **QUICK)
    assert (len(plan.annotate), len(run.record.trials), run.warnings) == (1, 1, [])
    assert run.metrics["test"]["concept_accuracy"] > 0.95
    assert (run.evaluation.verdict.status, run.evaluation.learnt.status) == ("clean", "intended")


@pytest.mark.slow
def test_concepts_of_other_splits_never_reach_the_training():
    examples = tasks.biased_examples().keep_one_each(["digit=0"])
    blank = copy.copy(examples)
    object.__setattr__(
        blank,
        "values",
        np.where((examples.splits > 0)[:, None] & [True, True, False], -1, examples.values),
    )
    assert same_weights(*(lw.train(tasks.adding(), rows, **QUICK) for rows in (examples, blank)))


def shortcut_data():
    """Labels as usual, but the one annotation names a shortcut's value: 0 is called 2."""
    examples = tasks.biased_examples().keep_one_each(["digit=0"])
    cells = examples.values[:, :2]
    cells[(cells == 0) & (examples.splits == 0)[:, None]] = 2
    return examples


@pytest.mark.slow
def test_a_learnt_shortcut_is_named_as_one_and_init_recovers_from_it():
    wrong = lw.train(tasks.adding(), shortcut_data(), **QUICK)
    assert (
        wrong.metrics["test"]["label_accuracy"]
        > 0.95
        > 0.1
        > wrong.metrics["test"]["concept_accuracy"]
    )
    assert wrong.evaluation.learnt.status == "shortcut"
    assert wrong.evaluation.verdict.status != "clean"
    right = lw.train(
        tasks.adding(), tasks.biased_examples().keep_one_each(["digit=0"]), init=wrong, **QUICK
    )
    assert right.metrics["test"]["concept_accuracy"] > 0.95


@pytest.mark.slow
def test_a_result_that_disagrees_with_the_annotations_says_so():
    examples = tasks.patterns().examples(tasks.adding(), [(0, 0), (1, 2), (3, 3)], train=60)
    examples = examples.keep_annotations(rate=0)
    examples.values[[1, 4], :2] = [[0, 3], [3, 0]]
    assert "disagrees with" in lw.train(tasks.adding(), examples, **QUICK).warnings[0]


@pytest.mark.slow
def test_your_own_encoder_and_data_set_and_no_global_seed(tmp_path):
    examples, network = (
        tasks.biased_examples(),
        nn.Sequential(nn.Flatten(), nn.Dropout(0.1), nn.Linear(64, 4)),
    )
    items = [examples[row] for row in range(100)]
    state = torch.get_rng_state()
    run = lw.train(tasks.adding(), items, encoders=network, out=tmp_path / "run", **QUICK)
    assert torch.equal(torch.get_rng_state(), state)
    assert (network(items[0]["left"][None] / 255).argmax() == items[0]["a"]).item()
    with pytest.raises(DataError, match="never imports code"):
        lw.Run.load(tmp_path / "run")
    assert lw.Run.load(tmp_path / "run", encoders=copy.deepcopy(network)).predict(
        items
    ) == run.predict(items)
    with pytest.raises(DataError, match=r"gives \(\d+, 5\), not \(\d+, 4\)"):
        lw.train(tasks.adding(), items, encoders=nn.Sequential(nn.Flatten(), nn.Linear(64, 5)))


@pytest.mark.parametrize("stage", [("training", 1), ("training", 15)])
@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_result(project, tmp_path, stage):
    def stop(name, done, total):
        if (name, done) == stage:
            raise KeyboardInterrupt

    options = {"out": tmp_path / "run", "support": BIASED, **QUICK}
    arguments = project / "task.toml", project / "data.csv"
    with pytest.raises(KeyboardInterrupt):
        lw.train(*arguments, progress=stop, **options)
    with pytest.raises(DataError, match="did not finish"):
        lw.Run.load(tmp_path / "run")
    with pytest.raises(DataError, match="unfinished run with seed = 0"):
        lw.train(*arguments, seed=1, **options)
    stages = set()
    lw.train(*arguments, progress=lambda name, *_: stages.add(name), **options)
    assert "guided trial 1" not in stages
    for name in ("weights.safetensors", "run.json", "evaluation.json"):
        assert (tmp_path / "run" / name).read_bytes() == (project / "run" / name).read_bytes()


@pytest.mark.slow
def test_nothing_is_overwritten_silently(cli, project, tmp_path):
    shutil.copytree(project / "run", tmp_path / "run")
    train = ["train", project / "task.toml", "--data", project / "data.csv", *FLAGS, "--out"]
    assert "holds a finished run" in cli(*train, tmp_path / "run")[2]
    assert "is not a run folder" in cli(*train, project, "--overwrite")[2]
    with locked(tmp_path / "run"):
        other = subprocess.run(
            [sys.executable, "-m", "longway", *train, tmp_path / "run", "--overwrite"],
            capture_output=True,
            text=True,
        )
    assert (other.returncode, "another process" in other.stderr) == (2, True)
    assert cli(*train, tmp_path / "run", "--overwrite", "--no-guided")[0] == 0
    assert lw.Run.load(tmp_path / "run").record.trials == []
    assert (
        cli(
            "predict",
            project / "run",
            "--data",
            project / "data.csv",
            "--out",
            project / "data.csv",
        )[0]
        == 2
    )


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("run.json", '{"format": 99}', "Upgrade longway"),
        ("run.json", "{", "damaged"),
        ("weights.safetensors", "x", "damaged"),
    ],
)
def test_a_damaged_run_is_named(project, tmp_path, name, content, cause):
    (shutil.copytree(project / "run", tmp_path / "run") / name).write_text(content)
    with pytest.raises(DataError, match=f"{name}.*{cause}"):
        lw.Run.load(tmp_path / "run")


def test_a_moved_run_predicts_and_reuses_its_concepts_under_new_rules(cli, project, tmp_path):
    moved, out = shutil.copytree(project / "run", tmp_path / "moved"), tmp_path / "out.csv"
    truth = rows_of(project / "data.csv")
    assert cli("predict", moved, "--data", project / "data.csv", "--out", out)[0] == 0
    assert list(rows_of(out)[0]) == ["a", "a_confidence", "b", "b_confidence", "y", "y_confidence"]
    assert [row["y"] for row in rows_of(out)] == [row["y"] for row in truth]
    tasks.adding(rule="y == a * b", most=9).save(tmp_path / "product.toml")
    cli(
        "predict",
        moved,
        "--data",
        project / "data.csv",
        "--out",
        out,
        "--task",
        tmp_path / "product.toml",
    )
    pairs = [
        (row, true)
        for row, true in zip(rows_of(out), truth, strict=True)
        if true["split"] == "test"
    ]
    assert all(int(row["y"]) == int(true["a"]) * int(true["b"]) for row, true in pairs)


def test_the_plan_uses_a_run_to_pick_typical_inputs(cli, project, write):
    support = write("s.csv", "a,b\n" + "".join(f"{a},{b}\n" for a, b in BIASED))
    examples = tasks.biased_examples()
    lw.data.save_table(examples.keep_annotations(rate=0), support.parent / "bare.csv")
    options = [
        "--support",
        support,
        "--data",
        support.parent / "bare.csv",
        "--run",
        project / "run",
        "--json",
    ]
    plan = json.loads(cli("plan", project / "task.toml", *options)[1])
    shown = [examples.values[s["row"] - 2, "ab".index(s["concepts"][0])] for s in plan["rows"][0]]
    assert len(shown) == 5
    assert plan["annotate"][0]["digit"] in shown


@pytest.mark.parametrize("seed", range(5))
def test_no_model_makes_the_plan_suggest_less_likely_rows(seed, tmp_path):
    table = tasks.write_numbers(tmp_path / "data.csv", BIASED, 80)
    random = np.random.default_rng(seed)

    def nonsense(table):
        return random.integers(4, size=(80, 3)), random.random((80, 3))

    alone = lw.plan(tasks.on_numbers(), data=table, support=BIASED)
    helped = lw.plan(tasks.on_numbers(), data=table, support=BIASED, readings=nonsense)
    chances = [[[row.chance for row in rows] for rows in plan.rows] for plan in (alone, helped)]
    assert chances[0] == chances[1] != []
    assert alone.rows != helped.rows


@pytest.mark.slow
def test_rows_that_contradict_the_rules():
    examples = tasks.biased_examples()
    examples.values[:8, 2] = 6
    with pytest.raises(DataError, match=r"(?s)row 0: a=0, b=2, y=6 contradicts.*8 of 288"):
        lw.train(tasks.adding(), examples, **QUICK)
    for fate in ("drop", "noise"):
        run = lw.train(tasks.adding(), examples, contradictions=fate, **QUICK)
        assert run.warnings[0].startswith("8 training row(s) contradict")
        assert run.metrics["test"]["label_accuracy"] > 0.95


@pytest.mark.slow
def test_numeric_columns_givens_partial_labels_and_hostile_names(cli, write, tmp_path, monkeypatch):
    knowledge = lw.Knowledge(
        concepts={"fever": "bool", "rash": ["<b>", "=1+1", "$x^$"]},
        given={"child": "bool"},
        labels={"ill": "bool", "spots": "bool"},
        rules={
            "<script>": "ill == (fever or (child and rash == '<b>'))",
            "s": "spots == (rash != '=1+1')",
        },
        inputs={"chart": {"shows": ["fever", "rash"], "columns": "lab_*"}},
    )
    knowledge.save(tmp_path / "task.toml")
    random, lines = np.random.default_rng(0), ["lab_1;lab_2;child;ill;spots;fever;rash;split"]
    for row in range(300):
        fever, rash, child = random.integers([2, 3, 2])
        heat, count = 37 + 2 * fever + random.normal(0, 0.2), 900 * rash + random.normal(0, 90)
        labs = f"{heat:.2f};{count:.1f}".replace(".", ",")
        truth = f"{fever};{knowledge.decode('rash', rash)}" if row < 30 or row >= 250 else ";"
        labels = f"{fever or (child and rash == 0)};" if row % 2 else f";{rash != 1}"
        lines.append(f"{labs};{child};{labels};{truth};{'test' if row >= 250 else 'train'}")
    data, run = write("data.csv", "\n".join(lines)), tmp_path / "run"
    write(
        "mine.py",
        "import longway as lw\ndef build(shape, outputs):\n"
        "    return lw.nn.MLP(shape, outputs, width=32)\n",
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    status, out, err = cli(
        "train",
        "task.toml",
        "--data",
        data,
        "--out",
        run,
        "--encoder",
        "mine:build",
        *FLAGS,
        "--json",
    )
    assert status == 0, err
    assert json.loads(out)["metrics"]["test"]["concept_accuracy"] > 0.95
    assert (
        cli("predict", run, "--data", data, "--out", "out.csv", "--encoder", "mine:build")[0] == 0
    )
    assert {row["rash"] for row in rows_of(tmp_path / "out.csv")} == {"<b>", "'=1+1", "$x^$"}
    assert cli("report", run)[0] == 0
    page = (run / "report.html").read_text()
    assert "&lt;b&gt;" in page
    assert "<b>" not in page and "<script" not in page


def test_the_report_is_self_contained_and_never_clean_on_an_assumed_support(cli, project, tmp_path):
    everything = [(a, b) for a in range(4) for b in range(4)]
    examples = (
        tasks.patterns()
        .examples(tasks.adding(), everything, train=8, val=1)
        .keep_annotations(rate=0)
    )
    page = lw.report.write_report(
        lw.train(tasks.adding(), examples, epochs=2), tmp_path / "r.html"
    ).read_text()
    assert 'class="finding undecided"' in page
    assert page.count('src="') == page.count('src="data:image/png') > 10
    assert (
        cli(
            "report", project / "run", "--data", project / "data.csv", "--out", tmp_path / "s.html"
        )[0]
        == 0
    )
    assert 'class="finding clean"' in (tmp_path / "s.html").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"batch_size": 0}, "batch_size = 0"),
        ({"device": "gpu"}, "device 'gpu'"),
    ],
)
def test_bad_settings(options, cause):
    with pytest.raises(LongwayError, match=cause):
        lw.train(tasks.adding(), [], **options)


def test_training_needs_inputs():
    with pytest.raises(LongwayError, match=r"needs an \[inputs\] table"):
        lw.train(tasks.load("addition"), [])
