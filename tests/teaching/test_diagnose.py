import json

import numpy as np
import pytest
import tasks

import longway as lw
from longway.experiments.catalogue import EVEN_ODD

TASK = tasks.path("addition")
SHIFTED = [5, 6, 7, 8, 9, 0, 1, 2, 3, 4]


def predictions(names, errors=0.02, each=120, seed=0, known=0, pairs=EVEN_ODD):
    """Of a simulated model that calls each digit by `names`, and errs on some images."""
    random = np.random.default_rng(seed)
    true = random.permutation(np.array(list(pairs) * each))
    read = np.array(names)[true]
    read = (read + (random.random(true.shape) < errors) * random.integers(1, 10, true.shape)) % 10
    rows = [{"a": a, "b": b} for a, b in read.tolist()]
    for number, (row, (a, b)) in enumerate(zip(rows, true.tolist(), strict=True)):
        row["y"] = a + b
        row |= {"true_a": a, "true_b": b} if number < known else {}
    return rows


def as_csv(rows):
    header = list(rows[0])
    lines = [header, *([row.get(name, "") for name in header] for row in rows)]
    return "".join(",".join(map(str, line)) + "\n" for line in lines)


@pytest.mark.parametrize("each", [20, 120, 2000])
@pytest.mark.parametrize("seed", range(3))
def test_a_shift_by_five_with_mistakes_has_36_optima(each, seed):
    found = lw.diagnose(TASK, predictions(SHIFTED, each=each, seed=seed))
    assert (found.optima, found.unseen) == (36, ())
    assert 0 < found.contradicting < 0.08 * found.rows


def test_the_command_names_concepts_and_rows(cli, write):
    rows = predictions(SHIFTED)
    status, out, _ = cli("diagnose", TASK, "--predictions", write("p.csv", as_csv(rows)), "--json")
    found = json.loads(out)
    assert (status, found["optima"], found["unseen"]) == (0, "36", [])
    assert [value["status"] for value in found["values"]] == ["confusable"] * 10
    assert list(found["distrust"]) == ["a", "b"]
    assert found["taken"]["status"] == "unknown"
    deciding = [lead for lead in found["look_at"] if lead["why"] == "decides"]
    assert sorted(v % 2 for lead in deciding for v in lead["predicted"].values()) == [0, 1]
    for lead in found["look_at"]:
        row = rows[lead["row"] - 2]
        assert lead["predicted"].items() <= row.items()
        assert (row["a"] + row["b"] == row["y"]) == (lead["why"] == "decides")


@pytest.mark.parametrize("as_file", [False, True])
def test_a_few_true_rows_give_the_whole_shortcut(as_file, write):
    rows = predictions(SHIFTED, known=4)
    found = lw.diagnose(TASK, write("p.csv", as_csv(rows)) if as_file else rows)
    assert found.taken.status == "shortcut"
    assert found.taken.shortcut.maps == {"digit": dict(enumerate(SHIFTED))}
    assert "read as  5  6  7" in str(found)


@pytest.mark.parametrize(
    ("names", "status"), [(range(10), "intended"), ([1, 0, *range(2, 10)], "other")]
)
def test_truth_tells_a_right_model_from_a_wrong_one(names, status):
    assert lw.diagnose(TASK, predictions(names, known=100)).taken.status == status


def test_a_model_that_merges_values_is_never_called_clean():
    found = lw.diagnose(TASK, predictions([4, 6, 6, 8, 8, 0, 2, 2, 4, 4], known=60))
    assert [unit["digit"] for unit in found.unseen] == [1, 3, 5, 7, 9]
    assert "never predicted" in found.distrust["a"]
    assert found.taken.status == "shortcut"
    assert found.taken.shortcut.maps["digit"][2] == found.taken.shortcut.maps["digit"][1] == 6


def test_one_optimum_is_no_proof():
    found = lw.diagnose(TASK, predictions(range(10), each=10, pairs=np.ndindex(10, 10)))
    assert (found.optima, found.distrust) == (1, {})
    assert "no proof" in str(found)


def test_no_row_fits():
    found = lw.diagnose(TASK, [{"a": 1, "b": 1, "y": 5}])
    assert (found.optima, list(found.distrust)) == (None, ["a", "b"])
    assert json.dumps(found.to_json())


def test_predicted_labels_are_noticed_and_observed_ones_take_their_place():
    rows = [{"a": 1, "b": 2, "y": 3, "y_confidence": 0.9}] * 2
    assert "true_y" in lw.diagnose(TASK, rows).warnings[0]
    found = lw.diagnose(TASK, [rows[0] | {"true_y": y} for y in (3, 3, 3, 7)])
    assert (found.contradicting, found.warnings) == (1, [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,y\n1,2\n", "no column 'b'"),
        ("a,b\n1,2\n", "no column 'y'"),
        ("a,b,y\n1,,2\n", "row 2, column 'b': a value is needed"),
        ("a,b,y,a_true\n1,1,2,12\n", "row 2, column 'a_true': '12' is outside"),
        ("a,b,y,a_true,true_a\n1,1,2,1,1\n", "Keep one"),
    ],
)
def test_bad_tables(cli, write, content, message):
    status, _, err = cli("diagnose", TASK, "--predictions", write("p.csv", content))
    assert status == 2
    assert message in err
