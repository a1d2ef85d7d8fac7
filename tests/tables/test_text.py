import csv
import gzip
import io
import random

import numpy as np
import pytest

from longway import Knowledge, files
from longway.errors import DataError
from longway.tables import cells
from longway.tables.opening import open_table
from longway.tables.reader import read_table
from longway.tables.rows import read_splits, read_values
from longway.tables.table import Table

WESTERN = [
    "café",
    "château",
    "groß",
    "año",
    "è",
    "ää",
    "þýðing",
    "20°",
    "€5",
    "“a”",
    "a\xa0b",
    "\x1b[0m",
]
SENTENCES = [
    'She said "no", twice; really',
    "two\nlines\n\nand more",
    "#blessed",
    "  indented",
    '"Quoted" at first',
    "food, service",
    "a|b\tc",
    "long " * 40_000,
]


@pytest.mark.parametrize(
    "encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]
)
def test_a_single_accent_survives(encoding):
    for word in WESTERN:
        for text in (f"n,colour\n1,{word}\n", f'# {word}\n[concepts]\na = "bool"\n'):
            assert files.decode(text.encode(encoding), "t") == text
            assert files.decode(f"{text}\x1a".encode(encoding), "t") == text
    late = "n,colour\n" + "1,red\n" * 50_000 + "2,café\n"
    assert files.decode(late.encode(encoding), "t") == late


def test_cyrillic_is_read_and_what_is_no_text_is_refused():
    text = "n;цвет\n1;красный\n2;зелёный\n3;синий\n"
    assert files.decode(text.encode("cp1251"), "t") == text
    with pytest.raises(DataError, match="t: this is not text"):
        files.decode(random.Random(0).randbytes(2000), "t")


def test_a_gzipped_formula(write):
    task = Knowledge.load(write("f.cnf.gz", gzip.compress(b"p cnf 2 1\n1 -2 0\n")), labels="holds")
    assert len(task.concept_slots) == 2


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("header", [["review"], ["review", "food"], ["food", "review"]])
def test_sentences_are_read_whole_with_a_spreadsheets_row_numbers(write, delimiter, header):
    stream = io.StringIO()
    writer = csv.DictWriter(stream, header, delimiter=delimiter, extrasaction="ignore")
    writer.writeheader()
    writer.writerows({"review": sentence, "food": 1} for sentence in SENTENCES)
    limit = csv.field_size_limit()
    table = read_table(write("t.csv", stream.getvalue()), ["review", "food"], texts=["review"])
    assert list(table.column("review")) == SENTENCES
    assert list(table.lines) == list(range(2, 10))
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize("ending", ["", "\t1"])
def test_sentences_that_were_written_with_no_quoting(write, ending):
    sentences = ['"Great, he said', "#1, or not", "review!", 'a 12" pizza', '"So" good']
    text = "".join(f"{line}{ending}\n" for line in ["review", *sentences])
    table = read_table(write("t.tsv", text), ["review"], texts=["review"])
    assert list(table.column("review")) == sentences


def test_two_stray_quotes_do_not_swallow_the_rows_between_them(write):
    table = read_table(write("t.tsv", 's\ty\n"a\t1\nb\t0\nc"\t1\n'), ["s", "y"], texts=["s"])
    assert list(table.column("s")) == ['"a', "b", 'c"']


@pytest.mark.parametrize("pattern", ["*", "f*"])
@pytest.mark.parametrize(
    "text",
    [
        ",f1,f2\n0,0.5,1.5\n1,2.5,3.5\n",
        "f1;f2\n0,5;1,5\n2,5;3,5\n",
        ";f1;f2\n0;0,5;1,5\n1;2,5;3,5\n",
        "Features\n\nf1;f2\n0,5;1,5\n2,5;3,5\n",
        ",f1,f2,kind\nfirst,0.5,1.5,y\nsecond,2.5,3.5,y\n",
        "f1,f2,kind\n0.5,1.5,y\n2.5,3.5,n\n",
        "features,,,label\nf1,f2,f3,y\n0.5,1.5,0,1\n2.5,3.5,0,0\n",
    ],
    ids=range(7),
)
def test_the_header_of_features_is_found(write, text, pattern):
    table = read_table(write("t.csv", text), ["x", "y"], patterns=[pattern])
    assert cells.numbers(table, ["f1", "f2"])[0].tolist() == [[0.5, 1.5], [2.5, 3.5]]


@pytest.mark.parametrize(
    "text", [",0,1\n0,0.5,a\n1,2.5,b\n", ";0;1\n0;0,5;1\n1;2,5;1\n", "0\n.5\n2.5"]
)
def test_features_may_be_named_by_number(write, text):
    table = read_table(write("t.csv", text), ["x", "y"], patterns=["*"])
    assert cells.numbers(table, ["0"])[0].tolist() == [[0.5], [2.5]]


def numbers(*columns):
    header = [str(index) for index in range(len(columns))]
    matrix, words = cells.numbers(Table("t", header, list(columns), range(len(columns[0]))), header)
    return matrix, {
        (row, column): own.causes[index]
        for column, own in words.items()
        for row, index in enumerate(own.which.tolist())
        if index in own.causes
    }


def test_cells_that_are_no_numbers_are_told_from_blanks():
    column = ["1700000001", "", "NA", "?", None, "t", "inf", "1e999", "1_0", [1], True]
    matrix, causes = numbers(column)
    np.testing.assert_array_equal(matrix[:, 0], [1700000001, *[np.nan] * 9, 1])
    assert sorted(causes) == [(row, 0) for row in range(5, 10)]
    assert [cells.truth(cell) for cell in (" Yes", "f", True, "1", 1, None)] == [
        1,
        0,
        1,
        *[None] * 3,
    ]


def test_numbers_as_accountants_and_japanese_keyboards_write_them():
    matrix, causes = numbers(["(3.25)", "3.25-", "\uff0d\uff13\uff0e\uff12\uff15", "2²", "(-1)"])
    assert (matrix[:3, 0].tolist(), sorted(causes)) == ([-3.25] * 3, [(3, 0), (4, 0)])


def test_words_have_no_say_in_the_decimal_mark():
    matrix, causes = numbers(["1.234", "2.345", "7"], ["a,b", "1,2", "c"])
    assert matrix[:, 0].tolist() == [1.234, 2.345, 7]
    assert sorted(causes) == [(0, 1), (2, 1)]


def test_whole_columns_read_as_their_cells_do():
    forms = ["1", "-2.5", "1,5", "1,234", "1.234", " 3 ", "", "NaN", "1e3", "1.234,5", ",5", "a"]
    chance = random.Random(0)

    def outcome(columns):
        try:
            matrix, causes = numbers(*columns)
        except DataError as error:
            return str(error)
        return np.nan_to_num(matrix[:3], nan=-7).tolist(), causes

    for _ in range(500):
        columns = [chance.choices(forms, k=3) for _ in range(2)]
        assert outcome(columns) == outcome([[*column, None] for column in columns]), columns


def test_codes_that_could_mean_two_things_say_what_to_write(write):
    task = Knowledge(concepts={"on": "bool"})
    table = open_table(task, write("t.csv", "on,split\n-1,0\n1,1\n1,2\n"))
    with pytest.raises(DataError, match=r"row 2.*If -1 means false, write 0"):
        read_values(task, table)
    with pytest.raises(DataError, match="train for 0, val for 1 and test for 2"):
        read_splits(table)


@pytest.mark.slow
def test_a_file_id_needs_no_extension_if_one_file_has_it(tmp_path):
    from longway.data.inputs.paths import Locator

    (tmp_path / "in").mkdir()
    for name in ("7.JPG", "7.txt", "8.png", "8.wav", "9.png.bak"):
        (tmp_path / "in" / name).touch()
    locate = Locator(tmp_path)
    for cell in ("in/7", "IN\\7", "C:\\data\\in\\7.jpg", f"{tmp_path}/in/7"):
        assert locate(cell) == str(tmp_path / "in" / "7.JPG")
    for cell, cause in (("in/8", "'8.png' or '8.wav'"), ("in/9.png", "not found"), ("7", "folder")):
        with pytest.raises(DataError, match=cause):
            locate(cell)
