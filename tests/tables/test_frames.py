import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import longway as lw
from longway.errors import DataError
from longway.shortcuts.diagnosing.columns import read_predictions
from longway.tables.opening import is_table, open_table
from longway.tables.rows import read_values

TASK = lw.Knowledge(
    concepts={"d": "0..2000[2]", "c": ["a", "b"]}, labels={"y": "bool"}, rules={"r": "y or not y"}
)
NUMBERED = lw.Knowledge(concepts={"c": ["1", "2", "3"]})
every_library = pytest.mark.parametrize(
    "frame", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table]
)


def read(task, source):
    return read_values(task, open_table(task, source)).tolist()


@every_library
def test_a_frame_keeps_all_its_columns_and_their_types(frame):
    day = datetime.datetime(2024, 1, 2)
    columns = {
        "d": [[1, 1000], None],
        "c": ["b", None],
        "y": [True, None],
        "x": [1000.0, float("nan")],
        "big": [2**60 + 1, 3],
        "day": [day, None],
        "raw": [b"\0", None],
    }
    assert is_table(frame(columns))
    table = open_table(TASK, frame(columns))
    assert read_values(TASK, table).tolist() == [[1, 1000, 1, 1], [-1] * 4]
    for name in ("c", "y", "big", "day", "raw"):
        assert list(table.values(name)) == columns[name]
    assert (table.values("x"), table.column("x")) == ([1000.0, None], ["1000", ""])
    assert table.rows([1]).values("big") == [3]
    assert (list(table.lines), table.folder.resolve()) == ([0, 1], Path.cwd())


def test_what_only_pandas_allows():
    images = [np.zeros((2, 2)), np.ones((2, 2))]
    frame = pd.DataFrame({"d[0]": [1, None], "d[1]": pd.array([None, 2]), 0: images, "c": "a"})
    table = open_table(TASK, frame.set_axis([9, 9]).set_index("c", append=True))
    assert read_values(TASK, table).tolist() == [[1, -1, 0, -1], [-1, 2, 0, -1]]
    assert table.values("0")[1] is images[1]
    mixed = pd.DataFrame({"y": [np.True_, 0, "yes", pd.NA, pd.NaT, np.float32("nan")]})
    assert [row[-1] for row in read(TASK, mixed)] == [1, 0, 1, -1, -1, -1]
    with pytest.raises(DataError, match="both called 'c'"):
        read(TASK, pd.DataFrame([["a", "b"]], columns=["c", "c"]))


@every_library
def test_bad_frames_are_named(frame):
    with pytest.raises(DataError, match=r"row 1, column 'd': 2 value\(s\) are needed, not 1"):
        read(TASK, frame({"d": [[1, 2], [3]]}))
    with pytest.raises(DataError, match="no rows"):
        read(TASK, frame({"c": []}))


def test_rows_and_data_sets_are_not_tables():
    assert not any(map(is_table, ([{"c": "a"}], {"c": ["a"]}, np.zeros((2, 2)), pd.Series([1]))))


@every_library
def test_an_integer_in_a_frame_is_a_name_where_names_are_numbers(frame):
    assert read(NUMBERED, frame({"c": [1, 3]})) == [[0], [2]]
    assert [row[2] for row in read(TASK, frame({"c": [1, 0]}))] == [1, 0]


@pytest.mark.slow
def test_an_integer_in_a_row_is_a_position_only_where_that_is_clear():
    import torch

    assert read(NUMBERED, [{"c": "1"}, {"c": 3}, {"c": torch.tensor(1)}]) == [[0], [2], [1]]
    assert read(NUMBERED, torch.tensor([[1], [2]])) == [[1], [2]]
    for rows in ([{"c": 1}], np.array([[1]])):
        with pytest.raises(DataError, match="the name '1' or the position of '2'"):
            read(NUMBERED, rows)


@every_library
def test_predictions_in_a_frame_have_their_truth_beside_them(frame):
    columns = {"d": [[1, 2]], "c": ["a"], "y": [True], "d_true": [[3, 4]], "true_c": [1]}
    found = read_predictions(TASK, frame(columns))
    assert (found.rows.tolist(), found.truth.tolist()) == ([[1, 2, 0, 1]], [[3, 4, 1, 1]])
