import csv

import brute
import numpy as np
import pytest

from longway import Knowledge, metrics
from longway.errors import DataError, LimitError
from longway.tables import cells
from longway.tables.consistency import consistent, implied
from longway.tables.opening import open_table
from longway.tables.reader import read_table
from longway.tables.rows import read_values
from longway.tables.writer import write_table

TASK = Knowledge(
    concepts={"n": "-5..2000", "on": "bool", "colour": ["red", "café", "=1+1", "None"]}
)
CLEAN = "n,on,colour\n4,true,red\n-3,false,café\n"


def read(path):
    return read_values(TASK, open_table(TASK, path)).tolist()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("cp1252"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "My table, version 2\n\n" + CLEAN,
        CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.upper(),
        CLEAN.replace(",", " ,\xa0"),
        CLEAN + "n,on,colour\n",
        'colour,notes,On,n\n"red","a, b\nc",YES,4.0\ncafe\u0301,,no,\u22123\n',
        "n;on;colour\n4,0;1,0;red\n-3,00;0;café",
    ],
    ids=range(15),
)
def test_tables_as_people_save_them_read_as_the_clean_one(write, content):
    assert read(write("t.csv", content)) == [[9, 1, 0], [2, 0, 1]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("n,on,colour\n", "no rows"),
        ("n,on,colour\n4,true,red,7\n", "row 2: 4 cells under a header of 3"),
        ("n,on,N ,colour,n\n1,1,1,red,1\n", "columns 1 and 5 are both called 'n'"),
        ("title\n\nn,on,colour\n4.5,true,red\n", "row 4, column 'n': '4.5' is outside"),
        ("n,on,colour\n1.000,true,red\n", "could be 1 or 1000"),
        ("n,on,colour\n1,maybe,rde\n", "(?s)'maybe' is outside.*Did you mean 'red'"),
        ('n,on,colour\n1,1,"red\n2,1\n', "row 2: a quote is opened"),
        (b"PK\x03\x04 a workbook", "Save it as CSV"),
    ],
)
def test_what_cannot_be_read_is_named(write, content, cause):
    with pytest.raises(DataError, match=cause) as raised:
        read(write("t.csv", content))
    assert "t.csv" in str(raised.value)


def test_a_blank_is_unknown_unless_it_is_a_value(write):
    assert read(write("t.csv", "n,on,colour\nNA,,None\n")) == [[-1, -1, 3]]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (["1.5", "1.234", "-2e3"], [1.5, 1.234, -2000]),
        (["1,5", "1,234", "1.234,5"], [1.5, 1.234, 1234.5]),
        (["0.5", "1,234"], [0.5, 1234]),
        (["0,25", "1.234"], [0.25, 1234]),
        (["1,234", "7"], "could be 1.234 or 1234"),
        (["1", "inf"], [1, np.nan]),
        (["1", ""], [1, np.nan]),
    ],
)
def test_decimal_marks(write, column, expected):
    table = read_table(write("t.csv", "x;id\n" + "".join(f"{cell};1\n" for cell in column)), ["x"])
    if isinstance(expected, str):
        with pytest.raises(DataError, match=expected):
            cells.numbers(table, ["x"])
    else:
        np.testing.assert_allclose(cells.numbers(table, ["x"])[0][:, 0], expected, rtol=1e-6)


def test_text_stays_text_in_a_spreadsheet_and_reads_back(tmp_path):
    write_table(tmp_path / "t.csv", ["n", "on", "colour"], [[-3, True, "=1+1"]])
    assert list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))[1] == [
        "-3",
        "true",
        "'=1+1",
    ]
    assert read(tmp_path / "t.csv") == [[2, 1, 2]]


def test_all_ways_to_check_and_fill_partial_rows_agree(monkeypatch):
    task = Knowledge(concepts={"d": "0..2[3]"}, labels={"y": "0..6"}, rules={"r": "y == sum(d)"})
    rows = np.random.default_rng(0).integers(-1, [3, 3, 3, 7], (300, 4)).astype(np.int32)
    expected = [
        not task.diagram.fix({s: p for s, p in enumerate(r) if p >= 0}).empty for r in rows.tolist()
    ]
    assert consistent(task, rows).tolist() == task.forms.admits(rows).tolist() == expected
    models = np.array(brute.models(task))
    for row, filled in zip(rows, np.concatenate(list(implied(task, rows))), strict=True):
        fitting = models[((models == row) | (row < 0)).all(axis=1)]
        assert filled.tolist() == (fitting[0] if len(fitting) == 1 else row).tolist()

    def too_large(*arguments, **options):
        raise LimitError("too large")

    monkeypatch.setattr(type(task.diagram), "with_unknown", too_large)
    assert consistent(task, rows).tolist() == expected


@pytest.mark.slow
def test_metrics_match_their_formulas_and_scikit_learn():
    from sklearn.metrics import confusion_matrix, f1_score

    assert metrics.ece([0.95, 1.0], [1, 0]) == pytest.approx(0.475)
    assert metrics.collapse([0, 1, 2, 3], [0, 0, 2, 2]) == 0.5
    assert metrics.collapse([0, 1, 2, 3], [3, 2, 1, 0]) == 0
    assert metrics.accuracy(["a", "b"], ["a", "a"]) == 0.5
    true, guess = np.random.default_rng(0).integers([[4], [6]], size=(2, 200))
    assert metrics.confusion(true, guess).tolist() == confusion_matrix(true, guess).tolist()
    for ours, average in ((metrics.macro_f1, "macro"), (metrics.weighted_f1, "weighted")):
        assert ours(true, guess) == pytest.approx(
            f1_score(true, guess, labels=range(4), average=average)
        )
    with pytest.raises(DataError, match="differ in shape"):
        metrics.accuracy([[1], [2]], [1, 2])
