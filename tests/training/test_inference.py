"""Training, teaching, predicting and reporting under each inference. The images are simulated."""

import json
import pickle
import sys
from functools import partial

import numpy as np
import pytest
import simulated
import tasks
import torch

import longway as lw
from longway.errors import DataError, LimitError, LongwayError
from longway.knowledge.compiler.forms import Forms

QUICK = tasks.QUICK | {"encoders": tasks.linear, "augment": False, "learning_rate": 0.05}


def shown(knowledge, vectors, test=10):
    """A row of pattern images for each vector. The last rows are for testing."""
    vectors, pool = np.asarray(vectors, np.int32), tasks.patterns(len(knowledge.slots[0].domain))
    items = 60 * vectors + np.random.default_rng(0).integers(60, size=vectors.shape)
    splits = np.array([0, 2], np.int8).repeat([len(vectors) - test, test])
    return pool.arrange(knowledge, items, vectors, splits)


def teach(run, data, truth):
    looked_at = 0
    while looked_at < 40 and (questions := run.ask(data)):
        for question in questions:
            slot = run.knowledge.declared.slot_index[question["concept"]]
            position = truth[list(data.lines).index(question["row"]), slot]
            question["answer"] = run.knowledge.slots[slot].domain.values[position]
        run.answer(data, questions)
        looked_at += len(questions)
    return looked_at


def summing(count, top=3, most=None):
    return lw.Knowledge(
        types={"digit": f"0..{top}"},
        concepts={"d": f"digit[{count}]"},
        labels={"y": f"0..{most or top * count}"},
        rules={"sum": "y == sum(d)"},
        inputs={"image": {"each": ["d"]}},
    )


@pytest.mark.slow
def test_a_sudoku_is_learnt_from_its_rules_and_named_by_a_few_answers(tmp_path, monkeypatch):
    monkeypatch.setattr("longway.training.scoring.verdicts._SECONDS", 0.5)
    knowledge, random = lw.Knowledge.load(tasks.EXAMPLES / "sudoku.toml"), np.random.default_rng(0)

    def grid():
        rows, columns = (np.hstack([3 * b + random.permutation(3) for b in range(3)]) for _ in "rc")
        return random.permutation(9)[(3 * (rows[:, None] % 3) + rows[:, None] // 3 + columns) % 9]

    truth = shown(knowledge, [grid().ravel() for _ in range(30)])
    data = truth.keep_annotations(rate=0)
    settings = QUICK | {"batch_size": 4, "restarts": 1, "trial_steps": 15}
    run = lw.train(knowledge, data, inference="factored", guided=True, **settings)
    assert run.rivals.log10_readings == pytest.approx(np.log10(362_880), abs=0.3)
    assert not run.rivals.cautions
    assert teach(run, data, truth.values) <= 20
    assert run.metrics["test"]["concept_accuracy"] == 1
    assert all(run.predict(data.split("test"))["rules_hold"])
    assert "27 parts of the rules" in run.approximation()
    assert run.approximation() in run.warnings
    assert run.approximation() in lw.report.write_report(run, tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_a_black_box_on_the_command_line(cli, write, tmp_path, monkeypatch):
    monkeypatch.setattr("longway.knowledge.limits.TABULATED_VECTORS", 10)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    write("my_adder.py", "def add(a, b):\n    return None if a == b == 3 else a + b\n")
    tasks.on_numbers().revised(rules={}).save("task.toml")
    pairs = [(a, b) for a in range(4) for b in range(4)][:-1]
    tasks.write_numbers("data.csv", pairs, rows=150)
    function, data = ("--function", "my_adder:add"), ("--data", "data.csv")
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in tasks.QUICK.items()]
    train = "train", "task.toml", *data, "--out", "run", *function, *flags, "--guided", "--json"

    assert json.loads(cli("check", "task.toml", *function, "--json")[1])["inference"] == "sampled"
    status, _, error = cli(*train)
    assert (status, "--inference sampled" in error) == (2, True)
    found = json.loads(cli(*train, "--inference", "sampled", "--samples", 32)[1])
    assert "32 samples" in found["approximation"]
    assert found["verdict"]["doubts"] == ["a black-box function cannot be audited"]
    assert found["metrics"]["train"]["label_accuracy"] > 0.95

    del sys.modules["my_adder"]
    status, _, error = cli("predict", "run", *data, "--out", "out.csv")
    assert (status, "needs the Python function my_adder:add" in error) == (2, True)
    assert "cannot be audited" in cli("audit", "run/task.toml")[2]
    assert cli("report", "run")[0] == 0
    assert "my_adder" not in sys.modules
    page = (tmp_path / "run/report.html").read_text()
    assert "32 samples" in page
    assert "my_adder:add" in page

    assert cli("predict", "run", *data, "--out", "my_adder.py", *function)[0] == 2
    assert "approximate" in cli("predict", "run", *data, "--out", "out.csv", *function)[1]
    rows = simulated.read("out.csv")
    assert all(int(row["a"]) + int(row["b"]) == int(row["y"]) for row in rows)
    assert {row["rules_hold"] for row in rows} == {"true"}
    assert cli("ask", "run", *data, "--out", "asked.csv", "--check", 5, *function)[0] == 0
    asked = simulated.read("asked.csv")
    for line in asked:
        line["answer"] = pairs[(int(line["row"]) - 2) % 15]["ab".index(line["concept"])]
    simulated.write("asked.csv", asked)
    answered = cli("answer", "run", *data, "--answers", "asked.csv", *function, "--json")
    assert json.loads(answered[1])["check"]["accuracy"] == 1


def test_a_small_function_becomes_rules_and_is_not_needed_again(tmp_path):
    knowledge = tasks.on_numbers().revised(rules={}).with_function(lambda a, b: a + b)
    data = tasks.write_numbers(tmp_path / "data.csv", tasks.BIASED, rows=16)
    lw.train(knowledge, data, epochs=1, out=tmp_path / "run")
    run = lw.Run.load(tmp_path / "run")
    assert (run.knowledge.function, run.approximation()) == (None, None)
    assert "rules_hold" not in run.predict(data)


@pytest.mark.parametrize("method", ["dpl", "sl"])
def test_sampled_training_learns_and_is_never_called_clean(method):
    knowledge = tasks.adding()
    truth = shown(knowledge, [(a, b) for a in range(4) for b in range(4)] * 8)
    data, settings = truth.keep_annotations(rate=0), QUICK | {"epochs": 12, "method": method}
    support = [{"a": a, "b": b} for a in range(4) for b in range(4)]
    run = lw.train(knowledge, data, support=support, inference="sampled", samples=64, **settings)
    assert run.metrics["test"]["concept_accuracy"] == 1
    assert run.evaluation.verdict.doubts == ["this run was trained with approximate inference"]
    assert pickle.loads(pickle.dumps(run)).predict(data) == run.predict(data)


@pytest.mark.parametrize("method", ["cbm", "ltn"])
def test_methods_that_need_no_circuit_do_not_compile_the_task(method, monkeypatch):
    def only_parts(self, whole=Forms.whole):
        assert len(self.sizes) < 49, "the whole task was compiled"
        return whole(self)

    lines = "all_different(d[i::7]) and all_different(d[7 * i : 7 * i + 7])"
    rules = {"lines": f"all({lines} for i in range(7))"}
    knowledge = summing(49, top=6).revised(rules=rules, labels={})
    square = [(r + c) % 7 for r in range(7) for c in range(7)]
    monkeypatch.setattr(Forms, "whole", only_parts)
    monkeypatch.setattr("longway.knowledge.exact.choosing.ExactForms._graph", lambda *_: None)
    data = shown(knowledge, [square] * 3, test=1)
    settings = QUICK | {
        "epochs": 1,
        "guided": False,
        "inference": "exact" if method == "cbm" else "factored",
    }
    assert np.isfinite(
        lw.train(knowledge, data, method=method, **settings).record.history[0]["loss"]
    )


def test_a_constrained_output_layer_keeps_a_hierarchy():
    links = [(child, (child - 1) // 2) for child in range(1, 7)]
    knowledge = lw.Knowledge(
        concepts={"c": "bool[7]"},
        rules={"is_a": f"all(implies(c[i], c[p]) for i, p in {links})"},
        inputs={"x": ["c"]},
    )
    generator = torch.Generator().manual_seed(0)
    paths = [[i in (0, (leaf - 1) // 2, leaf) for i in range(7)] for leaf in range(3, 7)]
    rows = [
        {"x": torch.eye(4)[i % 4] + 0.1 * torch.randn(4, generator=generator), "c": paths[i % 4]}
        for i in range(64)
    ]
    run = lw.train(knowledge, rows, method="spl", **QUICK | {"epochs": 30, "learning_rate": 0.2})
    assert not run.record.trials
    assert run.metrics["train"]["concept_accuracy"] == 1
    assert run.evaluation.verdict.status == "undecided"
    found = run.model.predict({"x": 5 * torch.randn(200, 4, generator=generator)})["c"]
    assert all((found[:, child] <= found[:, parent]).all() for child, parent in links)
    with pytest.raises(LongwayError, match="needs exact inference"):
        lw.nn.ConstrainedOutput(knowledge, inference="sampled")


def test_a_label_with_a_million_values_costs_what_its_19_do(monkeypatch):
    sizes = []

    def watched(function, *arguments, **options):
        sizes.append((result := function(*arguments, **options)).numel())
        return result

    for name in ("cat", "arange"):
        monkeypatch.setattr(torch, name, partial(watched, getattr(torch, name)))
    knowledge = summing(2, most=999_999)
    data = shown(knowledge, [(a, b) for a in range(4) for b in range(4)] * 8).keep_annotations(
        rate=0
    )
    run = lw.train(knowledge, data, guided=True, **QUICK | {"restarts": 1})
    assert run.metrics["test"]["label_accuracy"] == 1
    assert min(run.predict(data)["y_confidence"]) > 0.5
    assert max(sizes) < 100_000


@pytest.mark.slow
def test_a_long_sum_trains_and_predicts(monkeypatch):
    monkeypatch.setattr("longway.training.scoring.verdicts._SECONDS_TO_POSE", 0)
    monkeypatch.setattr("longway.shortcuts.readings.rivals._STEPS", 10**6)
    knowledge = summing(60, top=9)
    data = shown(knowledge, np.random.default_rng(0).integers(10, size=(30, 60)))
    run = lw.train(knowledge, data, **QUICK | {"restarts": 1, "trial_steps": 20})
    assert "convolution" in repr(run.model.predictor.reasoner)
    assert run.metrics["test"]["label_accuracy"] == 1
    assert "too large for a quick audit" in run.evaluation.verdict.text
    found = run.predict(data.split("test"), probabilities=True)
    of_label = [found[f"y={y}"][row] for row, y in enumerate(found["y"])]
    assert of_label == pytest.approx(run.predict(data.split("test"))["y_confidence"])


def test_an_impossible_row_that_reading_missed_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(Forms, "small", None)
    monkeypatch.setattr("longway.knowledge.limits.LISTED_VECTORS", 0)
    monkeypatch.setattr("longway.knowledge.exact.choosing._WORTH_A_DIAGRAM", 0)
    knowledge = tasks.on_numbers("y == a * b + 2", most=11)
    data = tasks.write_numbers(tmp_path / "data.csv", [(1, 2), (2, 1), (0, 1), (1, 1)], rows=8)
    with pytest.raises(DataError, match=r"data.csv, row 4.*no concepts give"):
        lw.train(knowledge, data, epochs=1)


def test_check_says_which_inference_a_task_needs(cli, monkeypatch):
    monkeypatch.setattr("longway.knowledge.limits.COMPILE_STEPS", 40_000)
    found = json.loads(cli("check", tasks.path("sudoku9"), "--json")[1])
    assert (found["inference"], found["models"], found["satisfiable"]) == ("factored", None, True)
    assert found["edges"] == 27 * 9 * 2**8
    assert "a diagram of 129 edges" in cli("check", tasks.path("addition"))[1]
    with pytest.raises(LimitError, match="--inference factored"):
        lw.train(tasks.path("sudoku9"), "no such table.csv")
