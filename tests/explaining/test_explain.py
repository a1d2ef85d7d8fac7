"""`predict --intervene` and `explain`, on runs whose inputs are their concepts' logits."""

import csv
import itertools
import json
import math
from fractions import Fraction

import pytest
import tasks
import torch

import longway as lw
from longway import Knowledge
from longway.errors import DataError
from longway.explaining import Change, Reason
from longway.nn.reasoning.concepts import logit_width
from longway.training.scoring.rivals import Doubt, Rivals

PAIRS = list(itertools.product(range(4), repeat=2))
TRAINING = {"epochs": 10, "batch_size": 32, "learning_rate": 0.02, "guided": False}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A run of the sum of two digits, in which every concept is annotated."""
    folder = tmp_path_factory.mktemp("explained")
    data = tasks.write_numbers(folder / "train.csv", PAIRS, annotated=96)
    lw.train(tasks.on_numbers(), data, out=folder / "run", **TRAINING)
    return folder


def table(write, *cells):
    """Rows that all show a 1 and a 2, with these `cells` for a and b."""
    header = [f"{side}_{i}" for side in ("left", "right") for i in range(4)]
    features = ",".join(str(int(i == digit)) for digit in (1, 2) for i in range(4))
    return write(
        "new.csv", "\n".join([",".join([*header, "a,b"]), *(f"{features},{c}" for c in cells)])
    )


@pytest.fixture
def reading(folder):
    """Makes a run under any rules, whose encoders pass their inputs on as logits."""
    record = lw.Run.load(folder / "run").record.model_copy(update={"inputs": {}})

    def make(knowledge, predictor=lw.nn.DeepProbLog, **options):
        inputs = knowledge.declared.inputs
        shapes = {
            i.name: (sum(logit_width(knowledge.slots[s].domain) for s in i.slots),) for i in inputs
        }
        perception = lw.nn.Perception(knowledge, lambda *_: torch.nn.Identity(), shapes=shapes)
        model = lw.nn.Model(perception, predictor(knowledge, **options))
        return lw.Run(model, record, None, None, doubt=lambda: Doubt(Rivals(log10_readings=0)))

    return make


def logits(*chances):
    return torch.tensor(chances).log()


def test_predict_takes_filled_cells_as_true(folder, cli, write, tmp_path):
    data, out = table(write, ",", "3,", ",0", "0,0"), tmp_path / "out.csv"

    def predicted(*flags):
        assert cli("predict", folder / "run", "--data", data, "--out", out, *flags)[0] == 0
        return list(csv.DictReader(out.read_text("utf-8-sig").splitlines()))

    plain, rows = predicted("--probabilities"), predicted("--intervene", "--probabilities")
    assert [row["y"] for row in plain] == ["3"] * 4
    assert [row["a"] + row["b"] + row["y"] for row in rows] == ["123", "325", "101", "000"]
    assert [float(rows[1][name]) for name in ("a_confidence", "a=1")] == [1, 0]
    assert float(rows[1]["y=5"]) == pytest.approx(float(plain[1]["b=2"]), abs=1e-4)
    assert rows[0]["y_confidence"] == plain[0]["y_confidence"]

    tasks.on_numbers("y == a * b", 9).save(other := tmp_path / "product.toml")
    assert [row["y"] for row in predicted("--intervene", "--task", other)] == ["2", "6", "0", "0"]
    tasks.on_numbers("y == a + b and a != b").save(other)
    flags = "--data", data, "--intervene", "--task", other
    for command in (["predict", "--out", out], ["explain", "--row", 5]):
        status, _, err = cli(*command, folder / "run", *flags)
        assert status == 2 and "new.csv, row 5: a=0, b=0 contradicts rule 'sum'" in err

    status, _, err = cli(
        "predict", folder / "run", "--data", table(write, "7,"), "--out", out, "--intervene"
    )
    assert status == 2 and "row 2, column 'a'" in err
    text = cli("predict", folder / "run", "--data", table(write, ","), "--out", out, "--intervene")[
        1
    ]
    assert "no concept cell is filled in" in " ".join(text.split())


def test_explain_on_the_command_line(folder, cli, write, tmp_path):
    data = table(write, ",", "0,")
    data.write_text(
        data.read_text() + "\n" + "oops," * 9
    )  # a row that is not asked for is not read
    command = "explain", folder / "run", "--data", data, "--row"
    status, text, _ = cli(*command, 2)
    assert status == 0 and "a=1, b=2 together force y=3. No smaller set" in text
    assert "Notes" not in text and "Nearest change" in text

    tasks.on_numbers("y == a * b", 9).save(other := tmp_path / "product.toml")
    found = json.loads(cli(*command, 3, "--json", "--intervene", "--task", other)[1])
    assert (found["row"], found["filled"], found["labels"]) == (3, ["a"], {"y": 0})
    assert found["reason"] == {"concepts": {"a": 0}, "labels": {"y": 0}, "proved": "smallest"}
    assert list(found["change"]["concepts"]) == ["a"] and found["change"]["proved"] == "likeliest"
    assert [list(other["concepts"]) for other in found["alternatives"]] == [["b"]] * 3

    text = " ".join(cli(*command, 2, "--time-limit", 0)[1].split())
    assert "may not be needed" in text and text.count("cut short") == 3
    for row, cause in [(1, "the header is above row 2"), (5, "there is no row 5"), (4, "oops")]:
        status, _, err = cli(*command, row)
        assert status == 2 and cause in err


def test_a_filled_cell_tells_rival_readings_apart(write, tmp_path):
    data = tasks.write_numbers(tmp_path / "biased.csv", tasks.BIASED)
    run = lw.train(tasks.on_numbers(), data, **TRAINING)
    assert run.rivals.count == "3"
    data = table(write, ",", "1,", "2,", "3,", "0,")
    plain, found = run.predict(data), run.predict(data, intervene=True)
    assert plain["b_confidence"][0] == found["b_confidence"][0] == pytest.approx(1 / 3, abs=0.02)
    assert "Rival readings are not ruled out" in str(run.explain(data, 2))
    assert (found["b"][1:4], found["y"][1:4]) == ([2, 1, 0], [3, 3, 3])
    assert all(0.5 < chance < 1 for chance in found["b_confidence"][1:4])
    assert found["b"][4] == plain["b"][4]  # no reading has a=0, and so the model has misread it
    assert found["b_confidence"][4] < 0.5


@pytest.mark.parametrize("predictor", [lw.nn.ConceptBottleneck, lw.nn.SemanticLoss])
def test_a_head_follows_the_filled_cells(predictor, reading):
    knowledge = Knowledge(
        concepts={"a": "0..2", "p": "bool"},
        labels={"y": "0..2", "z": "bool"},
        rules={"r": "y == a and z == p"},
        inputs={"x": ["a", "p"]},
    )
    head = torch.nn.Linear(4, 5, bias=False)
    head.weight.data = torch.eye(4)[[0, 1, 2, 3, 3]] * torch.tensor([1, 1, 1, 0, 1])[:, None]
    run, x = reading(knowledge, predictor, head=head), torch.tensor([9.0, 1, 0, 0.5])
    items = [{"x": x}, {"x": x, "a": 2}, {"x": x, "p": False}]
    found = run.predict(items, intervene=True, probabilities=True)
    assert found["y"] == found["a"] == [0, 2, 0] and found["z"] == found["p"] == [True, True, False]
    assert found["y_confidence"][1] == pytest.approx(found["y_confidence"][0])
    assert found["z_confidence"][2] == pytest.approx(0.99) and found["a=2"][1] == 1
    assert "does not predict through the rules" in str(run.explain(items, 0))


def test_what_an_explanation_does_not_claim(reading):
    item = {"left": logits(0.4, 0.35, 0.25, 0), "right": logits(0.4, 0.35, 0.25, 0)}
    found = reading(tasks.adding()).explain([{}, item], 1)
    assert (found.row, found.labels, found.reason.labels) == (1, {"y": 2}, {"y": 0})
    assert "most likely concepts give y=0 instead" in found.notes[0]
    assert [other.probability for other in found.alternatives] == pytest.approx(
        [0.14, 0.14, 0.1225]
    )

    found = reading(tasks.adding(rule="y >= a + b")).explain([item], 0)
    assert (found.reason, found.change) == (None, None) and "several values of y" in found.notes[0]

    found = reading(tasks.adding(rule="y == 2")).explain([item], 0)
    assert (found.reason, found.change) == (
        Reason({}, {"y": 2}, "smallest"),
        Change({}, {}, "impossible"),
    )

    found = reading(tasks.adding(rule="a != b").revised(labels={})).explain([item], 0)
    assert found.reason is None and "no label to explain" in found.notes[0]

    found = reading(tasks.adding(rule="y == a and a != b"), lw.nn.ConceptBottleneck).explain(
        [item], 0
    )
    assert found.reason is None and "break the rules" in found.notes[0]

    tables = {"concepts": {"d": "0..9[6]"}, "labels": {"y": "0..54"}, "inputs": {"x": ["d"]}}
    run = reading(Knowledge.from_function(lambda d: sum(d), **tables), inference="sampled")
    found = run.explain([{"x": 9 * torch.eye(10)[:6].flatten()}], 0)
    assert (len(found.reason.concepts), found.reason.proved) == (6, "smallest")
    assert "black box" in str(found) and "Likelier alternatives may be missing" in str(found)


def test_a_contradiction_that_only_all_rules_together_show(reading, monkeypatch):
    rules = {"first": "a < b", "second": "b < c"}
    knowledge = Knowledge(
        concepts=dict.fromkeys("abc", "0..3"), rules=rules, inputs={"x": [*"abc"]}
    )
    items = [{"x": torch.zeros(12), "a": a} for a in (1, 2)]
    with pytest.raises(DataError, match="row 1: a=2 contradicts the rules taken together"):
        reading(knowledge).predict(items, intervene=True)
    monkeypatch.setattr("longway.training.scoring.interventions.sift", lambda *_, **__: None)
    with pytest.raises(DataError, match="row 1: no concepts were found that satisfy the rules"):
        reading(knowledge).predict(items, intervene=True)


def test_priors_fractions_and_varying_lengths(reading):
    knowledge = Knowledge(
        types={"digit": "0..2"},
        concepts={"d": "digit[1..3]", "halved": "bool"},
        labels={"y": "auto"},
        priors={"halved": {"learn": 0.5}},
        rules={"r": "y == sum(d) / (2 if halved else 1)"},
        inputs={"x": {"each": ["d"]}},
    )
    run = reading(knowledge)
    run.model.predictor.reasoner.priors.shift("halved").data = logits(0.8, 0.2)
    one, two = logits(0.1, 0.9, 0), logits(0, 0, 1)
    items = [{"x": [one, two]}, {"x": [one, two], "halved": True}, {"x": [one], "d[0]": 2}]
    for task in (None, knowledge.revised()):
        found = run.predict(items, intervene=True, probabilities=True, task=task)
        assert found["y"] == [3, Fraction(3, 2), 2]
        assert found["y_confidence"] == pytest.approx([0.72, 0.9, 0.8])
        assert found["d[1]"] == [2, 2, None] and found["d[1]_confidence"] == [1, 1, None]
        assert found["d[2]=0"] == [None] * 3

    warnings = [run.read([item], labelled=False, intervene=True).warnings for item in items[:2]]
    assert ["no concept cell is filled" in " ".join(own) for own in warnings] == [True, False]

    found = run.explain(items, 0)
    assert (found.given, list(found.confidence)) == ({"len(d)": 2}, ["d[0]", "d[1]", "halved", "y"])
    assert found.reason == Reason({"d[0]": 1, "d[1]": 2, "halved": False}, {"y": 3}, "smallest")
    assert found.change == Change({"halved": True}, {"y": Fraction(3, 2)}, "likeliest")
    assert "d[2]" not in str(found) and "y=1.5" in str(found)
    with pytest.raises(DataError, match=r"column 'd\[1\]': d ends after 1"):
        run.predict([{"x": [one], "d[1]": 2}], intervene=True)


RULES = {
    "y == max(d) / (1 + h)": lambda d, h: Fraction(max(d), 1 + h),
    "y == (sum(d) + h > 2) / 3": lambda d, h: Fraction(sum(d) + h > 2, 3),
    "y == sorted(v * h for v in d)": lambda d, h: sorted(v * h for v in d),
}


@pytest.mark.parametrize("rule", RULES)
def test_explanations_of_varying_arrays_against_every_vector(rule, reading):
    knowledge = Knowledge(
        types={"digit": "0..2"},
        concepts={"d": "digit[1..3]", "h": "bool"},
        labels={"y": "digit[1..3]" if "sorted" in rule else "auto"},
        priors={"h": 0.3},
        rules={"r": rule},
        inputs={"x": {"each": ["d"]}},
    )
    run, generator = reading(knowledge), torch.Generator().manual_seed(0)
    for length in (1, 2, 3, 3):
        x = 2 * torch.randn(length, 3, generator=generator)
        found = run.explain([{"x": list(x)}], 0)
        names = [*(f"d[{i}]" for i in range(length)), "h"]
        assert list(found.concepts) == names
        tables = [*x.softmax(1).tolist(), [0.7, 0.3]]
        vectors = itertools.product(*(range(len(own)) for own in tables))
        chances = {v: math.prod(map(list.__getitem__, tables, v)) for v in vectors}
        best, *others = sorted(chances, key=chances.get, reverse=True)

        def vector(cells, found=found):
            return tuple((found.concepts | cells).values())

        assert [vector(other.concepts) for other in found.alternatives] == others[:3]
        label = RULES[rule](best[:-1], best[-1])
        changes = {
            v: {name for name, p, q in zip(names, v, best, strict=True) if p != q}
            for v in others
            if RULES[rule](v[:-1], v[-1]) != label
        }
        assert vector(found.change.concepts) == min(
            changes, key=lambda v: len(changes[v]), default=best
        )
        sets = (set(own) for n in range(5) for own in itertools.combinations(names, n))
        forcing = [own for own in sets if all(own & changed for changed in changes.values())]
        assert set(found.reason.concepts) in forcing and len(found.reason.concepts) == len(
            forcing[0]
        )
        assert not any("several" in note for note in found.notes)
