"""Fractions, arrays whose length varies and priors, from the data table to the report."""

import csv
import json
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import tasks
import torch

import longway as lw
from longway.errors import DataError
from longway.tables.cells import position

MEAN = """
[types]
digit = "1..3"
[concepts]
d = "digit[1..3]"
[labels]
y = "auto"
[rules]
mean = "y == sum(d) / len(d)"
[inputs]
x = { each = ["d"] }
"""
QUICK = {"encoders": tasks.linear, "learning_rate": 0.05, "epochs": 8, "augment": False}


def point(digit, random):
    return (np.eye(4)[digit] + random.normal(0, 0.05, 4)).astype(np.float32)


def save(path, rows):
    with open(path, "w", newline="") as stream:
        writer = csv.DictWriter(stream, list(dict.fromkeys(k for row in rows for k in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path


def read(path):
    with open(path, newline="") as stream:
        return list(csv.DictReader(stream))


@pytest.fixture(scope="module")
def means(tmp_path_factory):
    """A folder with a task, a table of rounded means, and a run. Test rows have their digits."""
    folder, random, rows = tmp_path_factory.mktemp("means"), np.random.default_rng(0), []
    for number in range(150):
        digits = random.integers(1, 4, 1 + number % 3).tolist()
        row = {"y": round(np.mean(digits), 4), "split": "train" if number < 120 else "test"}
        for index, digit in enumerate(digits):
            np.save(folder / f"{number}-{index}.npy", point(digit, random))
            row[f"x[{index}]"] = f"{number}-{index}.npy"
            row |= {f"d[{index}]": digit} if number >= 120 else {}
        rows.append(row | {"task": 1 + number % 2})
    (folder / "task.toml").write_text(MEAN)
    options = {"epochs": 30, "learning_rate": 0.02, "out": folder / "run"}
    lw.train(folder / "task.toml", save(folder / "data.csv", rows), **options)
    return folder


def test_lengths_vary_from_the_table_to_the_report(means, cli, tmp_path):
    run = lw.Run.load(means / "run")
    assert run.metrics["test"]["concept_accuracy"] == run.metrics["test"]["label_accuracy"] == 1
    assert run.evaluation.learnt.status == "intended"
    assert sum(shelf.inputs for shelf in run.evaluation.gallery) == 60
    assert cli("report", means / "run", "--out", tmp_path / "report.html")[0] == 0
    assert "5/3" in (tmp_path / "report.html").read_text()

    out = tmp_path / "out.csv"
    assert cli("predict", means / "run", "--data", means / "data.csv", "--out", out)[0] == 0
    for row, found in zip(read(means / "data.csv"), read(out), strict=True):
        assert float(Fraction(found["y"])) == pytest.approx(float(row["y"]), abs=1e-4)
        assert [bool(found[f"d[{i}]"]) for i in range(3)] == [
            bool(row[f"x[{i}]"]) for i in range(3)
        ]
    status, text, _ = cli("diagnose", means / "task.toml", "--predictions", out, "--json")
    assert (status, json.loads(text)["optima"]) == (0, "1")
    short = [{"x": [np.load(means / "0-0.npy")]}]
    assert run.predict(short)["y"] == [Fraction(read(means / "data.csv")[0]["y"])]
    for command in ("audit", "plan"):
        assert cli(command, means / "task.toml", "--data", means / "data.csv")[::2] == (0, "")


def test_no_question_is_about_an_input_that_is_not_there(means, tmp_path):
    run, data = lw.Run.load(means / "run"), means / "data.csv"
    run.path = None
    questions = run.ask(data, check=40)
    assert len(questions) == 40 and all(question["file"] for question in questions)
    run.answer(data, [question | {"answer": question["guess"]} for question in questions])
    assert run.rivals.verified
    with pytest.raises(DataError, match=r"row 2 of .* has no d\[2\]"):
        run.answer(data, [{"row": 2, "concept": "d[2]", "answer": 1}])


@pytest.mark.parametrize(
    "options",
    [
        {"method": "ltn"},
        {"method": "sl", "entropy": 0.1},
        {"extractor": "entangled", "encoders": None},
        {"extractor": "disentangled", "inference": "sampled", "samples": 8},
        {"guided": True, "restarts": 1, "trial_steps": 10},
        {"guided": True, "restarts": 1, "trial_steps": 10, "support": [{"d": [1]}, {"d": [2, 3]}]},
    ],
    ids=lambda options: next(iter(options)),
)
def test_other_ways_to_train_take_varying_lengths(means, tmp_path, options):
    options = QUICK | {"epochs": 1} | options
    run = lw.train(means / "task.toml", means / "data.csv", out=tmp_path / "run", **options)
    again = lw.Run.load(tmp_path / "run", encoders=options["encoders"])
    examples = again.read(means / "data.csv")
    alone, together = again.predict(examples.rows([0])), run.predict(examples)
    assert alone["d[0]_confidence"][0] == pytest.approx(
        together["d[0]_confidence"][0], abs=0.2 if "samples" in options else 1e-5
    )


def test_a_stream_and_a_frame_of_lists(means):
    frame = pd.DataFrame(read(means / "data.csv"))
    files = frame[["x[0]", "x[1]", "x[2]"]].to_numpy().tolist()
    frame = frame[["y", "split", "task"]].assign(
        x=[[str(means / f) for f in own if f] for own in files]
    )
    run = lw.training.train_stream(
        means / "task.toml", frame, strategy="cool", **QUICK | {"epochs": 30}
    )
    assert run.metrics["test"]["label_accuracy"] == 1


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (
            "0-0.npy,,0-0.npy,,1",
            r"row 2, column 'x\[1\]': it is empty, and that ends d, but a later",
        ),
        (",,,,1", r"row 2, column 'x\[0\]': it is empty, and d needs at least 1"),
        ("0-0.npy,,,2,1", r"row 2, column 'd\[1\]': d ends after 1 element"),
        ("0-0.npy,,,,1.5", r"row 2: len\(d\)=1, y=1.5 contradicts rule 'mean'"),
    ],
)
def test_bad_rows(means, row, cause):
    (means / "bad.csv").write_text(f"x[0],x[1],x[2],d[1],y\n{row}\n")
    with pytest.raises(DataError, match=cause):
        lw.train(means / "task.toml", means / "bad.csv")


def test_a_rounded_decimal_finds_its_fraction():
    domain = (
        lw.Knowledge(
            concepts={"a": "-9..9", "b": "1..9"}, labels={"y": "auto"}, rules={"r": "y == a / b"}
        )
        .labels["y"]
        .domain
    )
    cells = {
        Fraction(1, 3): [
            "0.3333",
            "0,3333",
            "1/3",
            "2 / 6",
            ".33",
            1 / 3,
            float(np.float32(1 / 3)),
            "3.333E-01",
        ],
        Fraction(-8, 3): ["-2.6667", "-2.6666", "-2 2/3", "'-8/3", "\u22122.67"],
        Fraction(1, 2): ["0.5", 0.1 + 0.2 + 0.2],
        3: ["3", "3.0", 3, "6/2"],
    }
    for value, written in cells.items():
        assert [domain.values[position(cell, domain)] for cell in written] == [value] * len(written)
    with pytest.raises(DataError, match=r"'0.1' could be rounded from any of 1/9, 0.125, 1/7"):
        position("0.1", domain)
    for cell in ("0.3456", "10", "1/0", "3-Jan"):
        with pytest.raises(DataError, match="outside the domain"):
            position(cell, domain)


def sums_with_exceptions(rows=600):
    tables = tasks.adding().tables
    tables["concepts"] |= {"broken": "bool", "other": "0..6"}
    tables["rules"] = {"sum": "y == (other if broken else a + b)"}
    knowledge = lw.Knowledge.from_tables(
        tables | {"priors": {"broken": "learn", "other": "uniform"}}
    )
    random, items = np.random.default_rng(0), []
    for row in range(rows):
        a, b = random.integers(4, size=2).tolist()
        item = {"left": point(a, random), "right": point(b, random), "task": 1 + row % 2}
        item["y"] = (row // 5) % 7 if row % 5 == 0 else a + b
        items.append(
            item | ({"split": "test", "a": a, "b": b} if row >= rows - 50 else {"split": "train"})
        )
    return knowledge, items


def test_an_exception_rate_is_learnt_stored_and_reported(tmp_path):
    knowledge, items = sums_with_exceptions()
    options = QUICK | {"epochs": 25, "learning_rate": 0.1, "restarts": 2, "trial_steps": 50}
    lw.train(knowledge, items, out=tmp_path / "run", **options)
    run = lw.Run.load(tmp_path / "run", encoders=tasks.linear)
    rate = run.priors["broken"].elements["broken"][1]
    assert rate == pytest.approx(0.2, abs=0.05)
    assert run.metrics["test"]["concept_accuracy"] == 1
    assert (run.evaluation.verdict.status, run.evaluation.learnt.status) == (
        "undecided",
        "intended",
    )
    assert f"broken (learnt): false {1 - rate:.1%}" in str(run)
    page = lw.report.write_report(tmp_path / "run").read_text()
    assert "broken (learnt)" in page and f"true {rate:.1%}" in page and "other (fixed)" in page
    same = run.predict(items[:3], task=knowledge.revised(rules={"same": knowledge.rules["sum"]}))
    assert same["y_confidence"] == pytest.approx(run.predict(items[:3])["y_confidence"], abs=1e-5)
    assert all(question["concept"] in "ab" for question in run.ask(items))


@pytest.mark.parametrize(
    ("options", "state"),
    [
        ({"method": "cbm"}, "untrained"),
        ({"method": "sl"}, "learnt"),
        ({"method": "ltn", "extractor": "entangled"}, "learnt"),
        ({"method": "spl", "support": [{"a": 0, "b": 1}]}, "learnt"),
        ({"guided": True}, "learnt"),
        ({"strategy": "der++"}, "learnt"),
    ],
    ids=str,
)
def test_other_ways_to_train_take_priors(tmp_path, options, state):
    knowledge, items = sums_with_exceptions(120)
    train = lw.training.train_stream if "strategy" in options else lw.train
    brief = {"epochs": 1, "restarts": 2, "trial_steps": 5}
    run = train(knowledge, items, out=tmp_path / "run", **QUICK | brief | options)
    again = lw.Run.load(tmp_path / "run", encoders=tasks.linear)
    assert run.priors["broken"].state == state
    assert again.evaluate(items).priors == run.priors


def test_annotations_teach_a_prior_and_guide_the_rest():
    knowledge, items = sums_with_exceptions(200)
    items = [item | {"broken": row % 5 == 0} for row, item in enumerate(items)]
    items[1]["a"] = int(items[1]["left"].argmax())
    run = lw.train(knowledge, items, restarts=1, trial_steps=20, **QUICK | {"epochs": 20})
    assert run.record.trials
    assert run.priors["broken"].elements["broken"][1] == pytest.approx(0.2, abs=0.03)


def test_a_rule_table_is_learnt():
    knowledge = lw.Knowledge(
        concepts={"a": "0..2", "b": "0..2", "t": "0..2[3][3]"},
        priors={"t": "learn"},
        labels={"y": "0..2"},
        rules={"table": "y == t[a][b]"},
    )
    reasoner = lw.nn.Reasoner(knowledge)
    a, b = torch.cartesian_prod(torch.arange(3), torch.arange(3)).T
    optimizer = torch.optim.Adam(reasoner.parameters(), 0.3)
    for _ in range(20):
        optimizer.zero_grad()
        result = reasoner({"a": 9 * torch.eye(3)[a], "b": 9 * torch.eye(3)[b]})
        (-result.log_prob({"y": (a - b) % 3}).mean()).backward()
        optimizer.step()
    assert reasoner.priors.probabilities()["t"].argmax(-1).flatten().equal((a - b) % 3)


@pytest.mark.parametrize("guided", [None, True])
def test_values_that_have_changed_places_are_swapped_back(guided):
    """The network starts sure of the wrong names for 1 and 2, and does not learn."""
    knowledge, items = sums_with_exceptions(200)

    def swapped(shape, outputs):
        layer = torch.nn.Linear(4, 4, bias=False)
        layer.weight.data = 9 * torch.eye(4)[[0, 2, 1, 3]]
        return layer

    options = {"encoders": swapped, "learning_rate": 1e-6, "restarts": 1, "trial_steps": 1}
    options = QUICK | options | {"epochs": 1}
    plain = lw.train(knowledge, items, guided=False, **options)
    assert plain.metrics["test"]["concept_accuracy"] < 0.7
    run = lw.train(knowledge, items, guided=guided, **options)
    assert run.metrics["test"]["concept_accuracy"] == 1
