import copy
import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import tasks
import torch
from torch import nn

import longway as lw
from longway import continual, metrics
from longway.data import Examples
from longway.data.datasets import cle4evr
from longway.errors import DataError
from longway.experiments import catalogue
from longway.shortcuts import audit_stream
from longway.training import train_stream

LOW, HIGH = [(0, 0), (0, 1), (1, 1)], [(2, 2), (2, 3), (3, 3)]
FAST = {"epochs": 6, "batch_size": 16, "learning_rate": 0.01, "memory": 40}


def two_tasks():
    parts = [
        tasks.patterns().examples(tasks.adding(), pairs, train=30, test=10) for pairs in (LOW, HIGH)
    ]
    stream = Examples.joined(
        [
            replace(p, tasks=np.full(len(p), name))
            for p, name in zip(parts, ["low", "high"], strict=True)
        ]
    )
    return stream.keep_annotations(rate=0)


def new_model(knowledge=None):
    torch.manual_seed(0)
    knowledge = knowledge or tasks.adding()
    return lw.nn.Model(
        lw.nn.Perception(knowledge, shapes=two_tasks().shapes), lw.nn.DeepProbLog(knowledge)
    )


def after_one_task(strategy, model):
    batch = two_tasks().batch(range(20))
    strategy.begin_task(model)
    strategy.end_task(model, [batch])
    strategy.begin_task(model)
    return batch


@pytest.fixture(scope="module")
def naive_score():
    return train_stream(
        tasks.adding(), two_tasks(), strategy="naive", **FAST
    ).record.stream.summary()["class_il_y"]


@pytest.mark.parametrize("strategy", ["er", "der", "der++", "cool", "offline"])
@pytest.mark.slow
def test_replay_beats_fine_tuning(strategy, naive_score):
    run = train_stream(tasks.adding(), two_tasks(), strategy=strategy, **FAST)
    assert run.record.stream.summary()["class_il_y"] >= naive_score + 0.25


@pytest.mark.parametrize("method", ["dpl", "cbm"])
@pytest.mark.parametrize("strategy", ["restart", "lwf", "ewc", "er", "der++", "cool"])
@pytest.mark.slow
def test_a_later_task_without_the_old_data_equals_an_unbroken_run(strategy, method, tmp_path):
    stream, options = two_tasks(), {**FAST, "epochs": 1, "strategy": strategy, "method": method}
    whole = train_stream(tasks.adding(), stream, out=tmp_path / "whole", **options)
    train_stream(
        tasks.adding(), stream.rows(stream.tasks == "low"), out=tmp_path / "parts", **options
    )
    parts = train_stream(
        tasks.adding(), stream.rows(stream.tasks == "high"), out=tmp_path / "parts"
    )
    assert (tmp_path / "whole/weights.safetensors").read_bytes() == (
        tmp_path / "parts/weights.safetensors"
    ).read_bytes()
    assert (
        parts.record.stream.matrix("class_il_y")[-1] == whole.record.stream.matrix("class_il_y")[-1]
    )


def test_a_stopped_stream_resumes_and_a_finished_one_is_kept(tmp_path):
    def stop(stage, done, total):
        if stage.startswith("task high"):
            raise KeyboardInterrupt

    options = {**FAST, "epochs": 1, "out": tmp_path / "run"}
    with pytest.raises(KeyboardInterrupt):
        train_stream(tasks.adding(), two_tasks(), progress=stop, **options)
    with pytest.raises(DataError, match="memory = 40"):
        train_stream(tasks.adding(), two_tasks(), **options | {"memory": 5})
    resumed, whole = (
        train_stream(tasks.adding(), two_tasks(), **options | extra)
        for extra in ({}, {"out": None})
    )
    assert resumed.record.stream == whole.record.stream
    with pytest.raises(DataError, match="learnt every task"):
        train_stream(tasks.adding(), two_tasks(), **options)
    with pytest.raises(DataError, match="finished run"):
        lw.train(tasks.adding(), two_tasks(), out=tmp_path / "run")


@pytest.mark.slow
def test_the_command_line_with_rules_that_change_and_annotations(cli, tmp_path):
    product = tasks.adding(rule="y == a * b", most=9)
    tasks.adding().save(tmp_path / "sum.toml")
    product.save(tmp_path / "product.toml")
    rows = []
    for name, knowledge, pairs in (("1", tasks.adding(), tasks.BIASED), ("2", product, HIGH)):
        examples = tasks.patterns().examples(knowledge, pairs, train=20, test=5)
        lw.data.save_table(
            examples.keep_one_each(["digit=0"] * (name == "1")), tmp_path / "part.csv"
        )
        rows += [
            row | {"task": name}
            for row in csv.DictReader((tmp_path / "part.csv").read_text().splitlines())
        ]
    (tmp_path / "data.csv").write_text(
        "\n".join(",".join(row) for row in [rows[0], *(r.values() for r in rows)])
    )
    common = [
        tmp_path / "sum.toml",
        "--data",
        tmp_path / "data.csv",
        "--rules",
        f"2={tmp_path / 'product.toml'}",
    ]
    flags = [
        "--epochs=3",
        "--trial-steps=40",
        "--restarts=3",
        "--batch-size=32",
        "--learning-rate=0.01",
    ]
    status, out, err = cli("continual", *common, "--out", tmp_path / "run", *flags, "--json")
    assert status == 0, err
    assert json.loads(out)["stream"]["class_il_c"] > 0.95
    assert (
        cli(
            "predict",
            tmp_path / "run",
            "--data",
            tmp_path / "data.csv",
            "--out",
            tmp_path / "out.csv",
        )[0]
        == 0
    )
    assert (tmp_path / "out.csv").read_text().splitlines()[-1].split(",")[::2] == ["3", "3", "9"]
    assert cli("report", tmp_path / "run")[0] == 0
    assert "concept drift" in (tmp_path / "run" / "report.html").read_text()
    assert json.loads(cli("audit", *common, "--stream", "--json")[1])["support"] == "assumed"


def test_a_replayed_row_is_scored_under_its_own_rules():
    first, strategy = new_model().eval(), continual.COOL(100, alpha=0, replay_size=100)
    second = lw.nn.Model(
        first.perception, lw.nn.DeepProbLog(tasks.adding(rule="y == a * b", most=9))
    )
    old = two_tasks().batch(range(20))
    strategy.begin_task(first)
    strategy.end_task(first, [old])
    strategy.begin_task(second)
    expected = second.label_loss(second(old), old) + first.label_loss(first(old), old)
    torch.testing.assert_close(strategy.loss(second, old), expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda alpha: continual.EWC(alpha=alpha),
        lambda alpha: continual.LwF(alpha=alpha),
        lambda alpha: continual.DER(alpha=alpha),
        lambda alpha: continual.COOL(alpha=alpha),
        lambda alpha: continual.COOL(alpha=alpha, direction="stored-current"),
    ],
)
def test_a_penalty_is_zero_until_a_weight_moves(make):
    model, on, off = new_model().eval(), make(1), make(0)
    batch, _ = (after_one_task(strategy, model) for strategy in (on, off))
    assert (on.loss(model, batch) - off.loss(model, batch)).item() == pytest.approx(0, abs=1e-5)
    with torch.no_grad():
        model.perception.networks[0][-1].bias[0] += 1
    assert on.loss(model, batch) - off.loss(model, batch) > 1e-3


@pytest.mark.parametrize("kind", [continual.EWC, continual.COOL, continual.DER])
def test_ending_a_task_and_predicting_leave_batch_norm_alone(kind):
    model = new_model().train()
    before = copy.deepcopy(model.state_dict())
    model.predict(after_one_task(kind(), model))
    assert all(module.training for module in model.modules())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("size", [1, 2, 4])
def test_fisher_is_the_mean_of_squared_gradients(size):
    knowledge = lw.Knowledge(
        concepts={"c": "bool"}, labels={"y": "bool"}, rules={"r": "y == c"}, inputs={"x": ["c"]}
    )
    network = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(network.weight)
    model, strategy = (
        lw.nn.Model(lw.nn.Perception(knowledge, network), lw.nn.DeepProbLog(knowledge)),
        continual.EWC(),
    )
    inputs, labels = torch.full((4, 1), 2.0), torch.tensor([0, 1, 0, 1])  # gradients of +1 and -1
    strategy.begin_task(model)
    strategy.end_task(
        model,
        [{"x": x, "y": y} for x, y in zip(inputs.split(size), labels.split(size), strict=True)],
    )
    assert strategy.state_dict()["fisher.perception.networks.0.weight"].item() == pytest.approx(1)


@pytest.mark.parametrize("capacity", [0, 1, 7, 10**12])
def test_memory_keeps_rows_whole_and_bytes_identical(capacity):
    images, memory = (
        torch.randint(256, (30, 1, 4, 4), dtype=torch.uint8),
        continual.Memory(capacity),
    )
    for rows in torch.arange(30).split(8):
        memory.add({"row": rows, "image": images[rows]})
    twin = continual.Memory(capacity)
    twin.load_state_dict(memory.state_dict())
    for each in (memory, twin):
        each.add({"row": torch.arange(30), "image": images})
    assert len(memory) == min(capacity, 60)
    torch.testing.assert_close(memory.state_dict(), twin.state_dict())
    if capacity:
        drawn = memory.sample(100)
        assert drawn["image"].dtype == torch.uint8
        assert torch.equal(drawn["image"], images[drawn["row"]])


def test_inclusion_in_the_memory_is_uniform():
    counts = torch.zeros(20)
    for seed in range(1000):
        memory = continual.Memory(5, seed=seed)
        for rows in torch.arange(20).split(7):
            memory.add({"row": rows})
        counts[memory.sample(5)["row"]] += 1
    assert (counts / 1000 - 0.25).abs().max() < 0.05


@pytest.mark.parametrize("memory", [0, 1, 10_000])
def test_an_epoch_does_not_depend_on_the_memory(memory):
    totals = set()
    train_stream(
        tasks.adding(),
        two_tasks(),
        **FAST | {"memory": memory, "epochs": 1},
        progress=lambda *step: totals.add(step[2]),
    )
    assert totals == {6}


def test_every_row_is_scored_whatever_the_batch(monkeypatch):
    monkeypatch.setattr("longway.training.scoring.predictions.batch_rows", lambda rows: 7)
    run = lw.train(tasks.adding(), two_tasks(), epochs=1)
    assert np.sum(run.evaluation.confusions[1].counts) == len(two_tasks().split("test")) == 60


def test_metrics_of_an_accuracy_matrix():
    matrix = [(0.6, 0.3, 0), (0.9, 0.8, 0.2), (0.5, 0.7, 0.9)]
    assert metrics.backward_transfer(matrix) == pytest.approx(-0.10)
    assert metrics.forgetting(matrix) == pytest.approx(0.25)
    assert metrics.final_accuracy(matrix) == pytest.approx(0.7)
    assert metrics.forward_transfer(matrix, [0.5, 0.1, 0.1]) == pytest.approx(0.15)
    assert (
        metrics.backward_transfer([[0.6]])
        == metrics.forgetting([[0.6]])
        == metrics.forward_transfer([[0.6]], [0])
        == 0
    )


def test_the_audit_of_a_stream():
    odds = [(a, b) for a in (1, 3, 5, 7, 9) for b in (1, 3, 5, 7, 9)]
    pairs = {"evens": catalogue.EVENS, "odds": odds, "mixed": [(0, 1)]}
    rows = [{"a": a, "b": b, "task": name} for name, own in pairs.items() for a, b in own]
    result = audit_stream(tasks.load("addition"), support=rows)
    assert [(s.alone.optima, s.so_far.optima, s.plan.cost) for s in result.stages] == [
        (6, 6, 1),
        (1, 6, 0),
        (2, 1, 0),
    ]
    assert result.annotate["evens"][0]["digit"] % 2 == 0
    again = [{"a": a, "b": b, "task": task} for task in "12" for a, b in [(0, 1), (0, 2), (1, 3)]]
    changed = audit_stream(tasks.load("sum5"), support=again, rules={"2": tasks.load("product5")})
    assert [(s.alone.optima, s.so_far.optima) for s in changed.stages] == [(2, 2), (10, 1)]


@pytest.mark.slow
def test_rendering_is_seeded_cached_and_resumable(cli, monkeypatch):
    monkeypatch.setattr(cle4evr, "SCENES", dict.fromkeys(cle4evr.SCENES, 1))
    monkeypatch.setattr(cle4evr, "OUT_OF_DISTRIBUTION", {"mixed": 2, "novel": 2})
    monkeypatch.setattr(cle4evr, "CHUNK", 1)
    knowledge = catalogue.task("cle4evr")
    with pytest.raises(DataError, match="longway data render cle4evr"):
        cle4evr.load_cle4evr(knowledge)
    assert cli("data", "render", "cle4evr")[0] == 0
    learnt, others = cle4evr.load_cle4evr(knowledge)
    assert [set((rows.values[:, :4] // 2).flat) for rows in learnt.values()] == [
        {k} for k in range(5)
    ]
    assert not others["mixed"].values[:, 4].any()
    assert (others["novel"].values[:, 0] // 2 != others["novel"].values[:, 1] // 2).all()
    next(cle4evr.render_cle4evr().glob("novel-1*")).unlink()
    rendered = []
    cle4evr.render_cle4evr(progress=lambda *step: rendered.append(step))
    assert len(rendered) == 1
    assert torch.equal(
        cle4evr.load_cle4evr(knowledge)[1]["novel"][1]["left"], others["novel"][1]["left"]
    )


@pytest.mark.parametrize("kind", [continual.ER, continual.DERPlusPlus, continual.COOL])
def test_the_model_may_change_its_precision_between_tasks(kind):
    model, strategy = new_model(), kind(100)
    batch = after_one_task(strategy, model)
    strategy.loss(model.double(), batch).backward()
    strategy.end_task(model, [batch])
    assert (len(strategy.memory), strategy.loss(model, batch).dtype) == (40, torch.float64)
