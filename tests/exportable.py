"""Small runs on simulated data, of each kind that can be exported, and how to compare them."""

import runpy
import shutil
from functools import partial

import numpy as np
import pytest
import simulated
import tasks
import torch
from PIL import Image
from release import STORED

import longway as lw
from longway.knowledge.compiler import sums
from longway.knowledge.variables import show
from longway.nn.reasoning import codec
from longway.nn.reasoning.concepts import uniform_logits

serve = runpy.run_path(str(tasks.EXAMPLES / "serve.py"))
BRIEF = {"epochs": 2, "learning_rate": 0.02, "guided": False}


def assert_as_predict(run, table, model, tolerance=2e-5, sizes=(1, 100)):
    """`model` is as `serve.load` gives it."""
    wanted = run.predict(table)
    for size in sizes:
        rows = list(serve["predictions"](model, table, size))
        assert rows[0].keys() == wanted.keys()
        for name, column in wanted.items():
            column = [own if isinstance(own, str | None) else float(own) for own in column]
            assert [row[name] for row in rows] == pytest.approx(column, abs=tolerance), (name, size)


def trained(folder, knowledge, rows=100, engine=None, **settings):
    """On models of the rules, where an input is two noisy numbers for each concept it shows."""
    random, table = np.random.default_rng(0), []
    logits = uniform_logits(knowledge, rows, "cpu")
    given = {
        name: codec.values_at(
            v, torch.from_numpy(random.integers(len(v.domain), size=(rows, len(v.slots)))), (rows,)
        )
        for name, v in knowledge.given.items()
    }
    drawn = (
        lw.nn.Reasoner(knowledge)(logits, given).sample(generator=torch.Generator().manual_seed(0))
        | given
    )
    positions = torch.cat(
        [
            codec.positions(v, drawn[name], (rows,), torch.zeros(0))
            for name, v in knowledge.declared.variables.items()
        ],
        1,
    ).numpy()
    for number, (row, absent) in enumerate(
        zip(positions, knowledge.declared.absent(positions), strict=True)
    ):
        cells = {
            slot.name: "" if absent[index] else show(slot.domain.values[row[index]])
            for index, slot in enumerate(knowledge.slots)
            if slot.variable.role != "concept" and not slot.name.startswith("len(d")
        }
        for index, item in enumerate(knowledge.declared.inputs):
            numbers = np.repeat(row[list(item.slots)], 2) + random.normal(
                0, 0.3, 2 * len(item.slots)
            )
            if item.columns:
                cells |= {item.columns.replace("*", str(i)): n for i, n in enumerate(numbers)}
            elif absent[item.slots[0]]:
                cells[item.name] = ""
            else:
                np.save(folder / f"{number}-{index}.npy", numbers)
                cells[item.name] = f"{number}-{index}.npy"
        table.append(cells)
    path = simulated.write(folder / "data.csv", table)
    run = lw.train(knowledge, path, **BRIEF | settings)
    assert engine is None or type(run.model.predictor.reasoner.engine).__name__ == engine
    return run, path


def task(rules, **tables):
    """With one input of columns, for all concepts but those with a prior."""
    shown = [name for name in tables["concepts"] if name not in tables.get("priors", ())]
    inputs = {"x": {"shows": shown, "columns": "x_*"}}
    named = {f"r{index}": rule for index, rule in enumerate(rules)}
    return lw.Knowledge(**{"inputs": inputs} | tables, rules=named)


def of_rules(rules, settings=None, **tables):
    return lambda folder: trained(folder, task(rules, **tables), **settings or {})


def of_method(method):
    tables = {"concepts": {"a": "0..2", "b": "bool"}, "given": {"g": ["low", "high"]}}
    rules = ["y == a + b + (g == 'high')", "not (a == 2 and b)"]
    return of_rules(rules, {"method": method}, **tables, labels={"y": "0..3"})


def untaught(folder):
    table = tasks.write_numbers(folder / "data.csv", tasks.BIASED, rows=100)
    run = lw.train(tasks.on_numbers(), table, **BRIEF | {"epochs": 20})
    assert run.doubt.samples
    return run, table


def taught(folder):
    """The answers go against the model's first reading, and so it is renamed."""
    run, table = untaught(folder)
    names = [2, 3, 0, 1] if run.predict(table)["a"][0] == 0 else [0, 1, 2, 3]
    while questions := run.ask(table):
        for own in questions:
            own["answer"] = names[tasks.BIASED[(own["row"] - 2) % 8]["ab".index(own["concept"])]]
        run.answer(table, questions)
    assert run.model.perception.renamed
    return run, table


def long_sum(folder, rules=("y == sum(d) + 2 * s - g",), engine="Convolved", **labels):
    knowledge = task(
        rules,
        concepts={"d": "0..2[5]", "s": "bool", **({"e": "0..1[4]"} if labels else {})},
        given={"g": "0..1"},
        labels={"y": "-1..12", **labels},
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sums, "_LEAST_ADDENDS", 3)
        patch.setattr("longway.knowledge.compiler.forms._LONG_SUM_EDGES", 0)
        patch.setattr("longway.knowledge.compiler.forms.Forms.small", None)
        if labels:
            knowledge.exact.quick = knowledge.exact._independent(knowledge.exact._components())
        return trained(folder, knowledge, engine=engine)


def graph(folder):
    rules = [
        "implies(f[0], f[1])",
        "implies(f[2], f[1])",
        "implies(f[3], f[4])",
        "y == f[4] + f[0]",
    ]
    knowledge = task(rules, concepts={"f": "bool[5]"}, labels={"y": "0..2"})
    knowledge.exact.quick = knowledge.exact._graph(10**6)
    return trained(folder, knowledge, engine="AndOr")


def of_modalities(left, right=None, **settings):
    def build(folder):
        rows = simulated.rows(folder, left, right, count=100)
        table = simulated.write(folder / "data.csv", rows)
        return lw.train(simulated.task(left, right), table, **BRIEF | settings), table

    return build


def photos(folder, **settings):
    """Of several sizes and modes, and not square."""
    random, rows = np.random.default_rng(0), []
    for number in range(20):
        pixels = random.integers(256, size=(12 + number, 20 + number, 4), dtype=np.uint8)
        picture = Image.fromarray(pixels).convert(["RGB", "RGBA", "L"][number % 3])
        picture.save(folder / f"{number}.png")
    for a, b in random.integers(20, size=(100, 2)):
        rows.append({"left": f"{a}.png", "right": f"{b}.png", "y": a % 4 + b % 4})
    table = simulated.write(folder / "data.csv", rows)
    return lw.train(tasks.adding(), table, **BRIEF | settings), table


def odd_cells(folder):
    """The table that is predicted has gaps, outliers and categories that training never met."""
    run, table = of_modalities("columns")(folder)
    rows = simulated.read(table)
    odd = {"left_size": "1e12", "right_size": "-3", "left_colour": "TWO", "right_colour": "new"}
    for row, (name, cell) in zip(rows, odd.items(), strict=False):
        row[name] = cell
    return run, simulated.write(table, rows)


def stream(folder):
    """It keeps room for categories that later tasks may bring."""
    rows = simulated.rows(folder, "columns", count=100)
    rows = [row | {"task": int(row["a"]) % 2} for row in rows]
    table = simulated.write(folder / "data.csv", rows)
    return lw.training.train_stream(simulated.task("columns"), table, memory=8, **BRIEF), table


def stored(folder, release, name, table):
    folder = shutil.copytree(STORED / release, folder / "stored")
    return lw.Run.load(folder / name, encoders=tasks.linear), folder / table


RUNS = {
    "untaught": untaught,
    "taught": taught,
    **{method: of_method(method) for method in ("dpl", "sl", "ltn", "cbm", "spl")},
    "several labels": of_rules(
        ["y == a + b", "z == (a < b)", "implies(w == 'none', a == 0)"],
        concepts={"a": "0..2", "b": "0..2"},
        labels={"y": "0..4", "z": "bool", "w": ["none", "some"]},
    ),
    "no labels": of_rules(
        ["a[0] != a[1]"], {"method": "cbm"}, concepts={"a": "0..2[2]"}, labels={}
    ),
    "wide label": of_rules(
        ["y == 1000 * a * g"],
        concepts={"a": [1, 5, 2]},
        given={"g": [3, 1]},
        labels={"y": "0..99999"},
    ),
    "priors": of_rules(
        ["y == (other if broken else a)"],
        concepts={"a": "0..2", "broken": "bool", "other": "0..2"},
        priors={"broken": "learn", "other": [0.5, 0.3, 0.2]},
        labels={"y": "0..2"},
    ),
    "lengths and fractions": of_rules(
        ["y == sum(d) / len(d)"],
        types={"digit": "1..3"},
        concepts={"d": "digit[1..3]"},
        labels={"y": "auto"},
        inputs={"x": {"each": ["d"]}},
    ),
    "a label that varies": of_rules(
        ["len(out) == a + 1", "all(v == a for v in out)"],
        concepts={"a": "0..2"},
        labels={"out": "0..2[1..3]"},
    ),
    "names of the exporter": of_rules(
        ["add == view + cat"],
        concepts={"view": "0..1", "cat": "0..1"},
        labels={"add": "0..2"},
        inputs={"linear": {"shows": ["view", "cat"], "columns": "x_*"}},
    ),
    "long sum": long_sum,
    "bounded sum": partial(long_sum, rules=["y == sum(d) + 2 * s - g", "y != 4"]),
    "two long sums": partial(
        long_sum, rules=["y == sum(d) + 2 * s - g", "z == sum(e)"], engine="Factored", z="0..4"
    ),
    "graph": graph,
    "photos": photos,
    "entangled": partial(photos, extractor="entangled", reconstruction=1),
    "deep images and text": of_modalities("deep", "text"),
    "audio": of_modalities("audio"),
    "waveforms": of_modalities("audio", raw=["audio"], encoders=tasks.linear),
    "odd cells": odd_cells,
    "stream": stream,
    "format 1": partial(stored, release="format-1", name="stream", table="later.csv"),
    "format 2": partial(stored, release="format-2", name="modalities", table="modalities.csv"),
}
