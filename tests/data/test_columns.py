"""Feature columns as people have them. All tables are simulated."""

import logging

import numpy as np
import pandas as pd
import pytest

import longway as lw
from longway.data import read_examples
from longway.errors import DataError, LimitError

QUICK = {"epochs": 12, "batch_size": 32, "learning_rate": 0.01}


def task(values=4, **options):
    domain = f"0..{values - 1}"
    inputs = {"x": {"shows": ["c"], "columns": "f*", **options}}
    return lw.Knowledge(
        concepts={"c": domain}, labels={"y": domain}, rules={"r": "y == c"}, inputs=inputs
    )


def vectors(cells, **options):
    examples = read_examples(task(**options), pd.DataFrame({"f": cells, "y": 0}))
    return examples.batch(range(len(cells)))["x"]


def accuracy(run, frame):
    return np.mean(run.predict(frame)["c"] == frame["y"])


def test_an_outlier_is_named_and_harmless(tmp_path):
    random = np.random.default_rng(0)
    y = random.integers(4, size=1000)
    frame = pd.DataFrame(
        {"f0": y + random.normal(0, 0.05, 1000), "f1": random.random(1000), "y": y}
    )
    frame.loc[7, "f0"] = -9999
    frame.to_csv(tmp_path / "t.csv", index=False)
    run = lw.train(task(), tmp_path / "t.csv", **QUICK)
    assert accuracy(run, frame) > 0.99
    assert "row 9, column 'f0': '-9999.0' is an outlier" in str(run.record.warnings)


@pytest.mark.parametrize("form", ["columns", "npy", "data set"])
def test_a_large_offset_loses_no_digit(tmp_path, form):
    y = np.arange(400) % 4
    data, knowledge = pd.DataFrame({"f": 1_700_000_000 + y, "y": y}), task()
    if form != "columns":
        knowledge = lw.Knowledge(**knowledge.tables | {"inputs": {"x": ["c"]}})
        data = [{"x": np.array([1_700_000_000.0 + n, 1]), "y": n} for n in y]
    if form == "npy":
        for n in range(4):
            np.save(tmp_path / f"{n}.npy", data[n]["x"])
        data = pd.DataFrame({"x": [str(tmp_path / f"{n}.npy") for n in y], "y": y})
    assert lw.train(knowledge, data, **QUICK).predict(data)["c"] == y.tolist()


def test_letters_are_categories_unless_they_are_only_true_and_false():
    assert vectors(list("tfynx")).unique(dim=0).shape == (5, 5)
    assert vectors(list("tfyn")).unique(dim=0).shape == (4, 4)
    assert vectors(list("tfTF")).ravel().tolist() == [1, 0, 1, 0]


def test_numbers_are_categories_only_if_the_task_says_so():
    assert vectors([10, 20, 30]).shape == (3, 1)
    assert vectors([10, 20, 30], categorical=["f"]).tolist() == np.eye(3).tolist()


def test_a_gap_gets_the_median_and_a_mark():
    assert vectors([1.0, None, 2.0, 6.0]).tolist() == [[1, 0], [2, 1], [2, 0], [6, 0]]


def test_test_rows_have_no_say():
    frame = pd.DataFrame({"f0": [1, 3, None, 90], "f1": list("abaz"), "y": 0})
    examples = read_examples(task(), frame.assign(split=["train"] * 3 + ["test"]))
    assert examples.batch([2, 3])["x"][:, 1:].tolist() == [[1, 1, 0], [0, 0, 0]]
    assert examples[2]["x"][0] == 2


def test_what_is_new_at_prediction_is_read_with_a_warning(caplog):
    y = np.arange(200) % 4
    frame = pd.DataFrame({"f0": np.array(list("pqrs"))[y], "f1": y * 1.5, "f2": y / 2, "y": y})
    run = lw.train(task(), frame, **QUICK)
    with caplog.at_level(logging.WARNING, "longway"):
        found = run.predict(pd.DataFrame({"f2": [1.5, 0], "f1": [4.5, None], "f0": ["new", "p"]}))
    assert found["c"] == [3, 0]
    assert "'new' is a category that training never met" in caplog.text
    assert "was taken for the median" in caplog.text


def test_a_slip_among_numbers_and_free_text_are_refused():
    with pytest.raises(DataError, match=r"(?s)row 50, column 'f'.*'1O'.*categorical"):
        vectors([*map(str, range(50)), "1O"])
    with pytest.raises(DataError, match="hardly repeat"):
        vectors([f"id-{n}" for n in range(50)])
    with pytest.raises(LimitError, match="1,001 categories"):
        vectors(list(range(1001)), categorical=["f"])
