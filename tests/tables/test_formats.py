import datetime
import gzip
import io
import json
import sys
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from longway import Knowledge
from longway.errors import DataError, LimitError
from longway.tables import cells
from longway.tables.formats import limits
from longway.tables.opening import open_table
from longway.tables.reader import read_table
from longway.tables.rows import read_values
from longway.tables.writer import check_name, write_table

TASK = Knowledge(concepts={"n": "-5..2000", "on": "bool", "colour": ["red", "café", "=1+1"]})
HEADER = ["n", "on", "colour"]
ROWS = [[4, True, "red"], [1000.0, False, "café"], [None, None, "red"]]
POSITIONS = [[9, 1, 0], [1005, 0, 1], [-1, -1, 0]]
NAMES = ["t.csv", "t.tsv", "t.csv.gz", "t.jsonl", "t.jsonl.gz", "T.XLSX", "t.parquet"]


def read(path):
    return read_values(TASK, open_table(TASK, path)).tolist()


def workbook(change=lambda book: None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    change(book)
    stream = io.BytesIO()
    book.save(stream)
    return stream.getvalue()


def patched(content, *changes):
    """A workbook with its markup changed, to be as other programs write it."""
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(stream, "w") as new:
        parts = {name: old.read(name) for name in old.namelist()}
        for before, after in changes:
            assert any(before in part for part in parts.values())
            parts = {name: part.replace(before, after) for name, part in parts.items()}
        for name, part in parts.items():
            new.writestr(name, part)
    return stream.getvalue()


@pytest.mark.parametrize("name", NAMES)
def test_what_is_written_reads_back_under_any_name(tmp_path, name):
    write_table(tmp_path / name, HEADER, [*ROWS, [-3, True, "=1+1"]])
    assert read(tmp_path / name) == [*POSITIONS, [2, 1, 2]]
    assert read((tmp_path / name).rename(tmp_path / "download")) == [*POSITIONS, [2, 1, 2]]


@pytest.mark.parametrize("name", NAMES)
def test_other_programs_read_what_is_written(tmp_path, name):
    write_table(tmp_path / name, ["big", "text"], [[2**60 + 1, 'a, "b"\nc']])
    reader = {
        "tsv": lambda path: pd.read_csv(path, sep="\t"),
        "csv": pd.read_csv,
        "jsonl": lambda path: pd.read_json(path, lines=True),
        "XLSX": lambda path: pd.read_excel(path, engine="openpyxl"),
        "parquet": pd.read_parquet,
    }[name.split(".")[1]]
    assert reader(tmp_path / name).to_numpy().tolist() == [[2**60 + 1, 'a, "b"\nc']]


def test_text_is_never_a_formula_or_an_error_in_a_workbook(tmp_path):
    write_table(tmp_path / "t.xlsx", ["=a"], [["=1+1"], ["#REF!"], ["007"], ["a\x07b"]])
    column = openpyxl.load_workbook(tmp_path / "t.xlsx").active["A"]
    assert [cell.value for cell in column] == ["=a", "=1+1", "#REF!", "007", "a b"]
    assert {cell.data_type for cell in column} == {"s"}
    with pytest.raises(LimitError, match="32,767 characters"):
        write_table(tmp_path / "t.xlsx", ["a"], [["a" * 40_000]])


@pytest.mark.parametrize("name", ["t.xls", "t.ods", "t.json", "t.csv.zip", "t.pkl.gz"])
def test_no_table_is_written_under_a_wrong_name(tmp_path, name):
    with pytest.raises(DataError, match="End its name in"):
        write_table(tmp_path / name, HEADER, ROWS)
    assert not list(tmp_path.iterdir())


def test_parquet_says_what_to_install(tmp_path, monkeypatch):
    write_table(tmp_path / "t.parquet", HEADER, ROWS)
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    for action in (check_name, read):
        with pytest.raises(DataError, match=r"longway\[parquet\]"):
            action(tmp_path / "t.parquet")


@pytest.mark.parametrize("name", ["t.jsonl", "t.xlsx", "t.parquet"])
def test_typed_numbers_are_never_ambiguous(tmp_path, name):
    write_table(tmp_path / name, ["n", "x"], [[1.234, "0,5"], [1.0, "1,5"]])
    table = open_table(TASK, tmp_path / name)
    assert cells.numbers(table, ["n", "x"])[0].tolist() == [[1.234, 0.5], [1, 1.5]]
    with pytest.raises(DataError, match=r"'1\.234' is outside"):
        read_values(TASK, table)


@pytest.mark.parametrize("name", ["t.csv.gz", "t.xlsx", "t.parquet"])
def test_a_file_that_is_cut_short_is_named(tmp_path, write, name):
    write_table(tmp_path / name, HEADER, ROWS)
    with pytest.raises(DataError, match=f"{name}: .*(damaged|cannot be read)"):
        read(write(name, (tmp_path / name).read_bytes()[:-20]))


def test_the_sheet_with_the_columns_is_read_with_its_own_row_numbers(write):
    rows = [["A title"], [], [None, *HEADER], *([None, *row] for row in ROWS), [], [None] * 6 + [1]]
    content = workbook(notes=[["n", "a count"], ["on", "a switch"]], data=rows, empty=[])
    table = open_table(TASK, write("t.xlsx", content))
    assert read_values(TASK, table).tolist() == POSITIONS
    assert table.place(1, "n").endswith("t.xlsx, sheet 'data', row 5, column 'n'")


def test_two_sheets_with_the_columns_are_refused_unless_one_is_hidden(write):
    sheets = {"old": [HEADER, ROWS[0]], "new": [HEADER, *ROWS]}
    with pytest.raises(DataError, match=r"'old'.*'new'.*Hide or delete"):
        read(write("t.xlsx", workbook(**sheets)))
    hidden = workbook(lambda book: setattr(book["old"], "sheet_state", "hidden"), **sheets)
    assert read(write("t.xlsx", hidden)) == POSITIONS


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("#DIV/0!", "shows the error #DIV/0!"),
        ("=1+1", "never calculated"),
        (datetime.date(2024, 1, 2), "outside the domain"),
    ],
)
def test_a_cell_with_no_value_matters_only_in_a_column_that_is_used(write, cell, cause):
    with pytest.raises(DataError, match=f"row 3, column 'n': .*{cause}"):
        read(write("t.xlsx", workbook(s=[HEADER, ROWS[0], [cell]])))
    assert read(write("t.xlsx", workbook(s=[["n", "notes"], [4, cell]]))) == [[9, -1, -1]]


def test_a_formula_counts_as_its_result_unless_that_is_a_placeholder(write):
    content = workbook(s=[["n", "on"], ["=1-1", "#N/A"]])
    empty = next(v for v in (b"<v />", b"<v/>", b"<v></v>") if v in patched(content))
    zero = empty, b"<v>0</v>"
    calculated = patched(content, zero, (b'fullCalcOnLoad="1"', b""))
    assert read(write("t.xlsx", calculated)) == [[5, -1, -1]]
    with pytest.raises(DataError, match="never calculated"):
        read(write("t.xlsx", patched(content, zero)))


def test_merged_cells_and_wrong_dimensions(write):
    def merge(book):
        book["s"].merge_cells("A1:C1")
        book["s"].merge_cells("C3:C4")

    content = workbook(merge, s=[["Title"], HEADER, [1, True, "café"], [2, True]])
    content = patched(content, (b'dimension ref="A1:C4"', b'dimension ref="A1:A1"'))
    assert read(write("t.xlsx", content)) == [[6, 1, 1], [7, 1, 1]]


def test_parquet_leaves_out_an_index_and_spreads_lists(tmp_path):
    task = Knowledge(concepts={"d": "0..9[2]", "c": ["a", "b"]})
    frame = pd.DataFrame({"d": [[1, 2], None, [3, 4]], "c": pd.Categorical(["b", None, "a"])})
    frame.set_axis([7, 3, 5]).to_parquet(tmp_path / "t.parquet")
    table = open_table(task, tmp_path / "t.parquet")
    assert (table.header, table.folder) == (["d[0]", "d[1]", "c"], tmp_path)
    assert read_values(task, table).tolist() == [[1, 2, 1], [-1, -1, -1], [3, 4, 0]]


def test_json_lines_keep_their_digits_and_line_numbers(write):
    text = json.dumps({"n": 10**30 + 1}) + '\n\n{"n": NaN, "t": "a\u2028b"}\n'
    table = read_table(write("t.jsonl", text), ["n"])
    assert (table.lines, table.values("n")) == ([1, 3], [10**30 + 1, None])
    assert table.column("t") == ["", "a\u2028b"]


def test_an_array_of_objects_is_read_too(write):
    records = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
    assert read(write("t.json", json.dumps(records, indent=2))) == POSITIONS


@pytest.mark.parametrize(
    "line", ['{"n": 1', "[1, 2]", '{"n": 1, "n": 2}', "[" * 100_000, "9" * 5000], ids=range(5)
)
def test_a_bad_json_line_is_named(write, line):
    with pytest.raises(DataError, match=r"t\.jsonl, row 2: .*one object"):
        read(write("t.jsonl", f'{{"n": 1}}\n{line}\n'))


def test_the_limit_holds_for_what_a_small_file_unpacks_to(tmp_path, write, monkeypatch):
    monkeypatch.setattr(limits, "MEGABYTES", 1)
    monkeypatch.setattr(limits, "CELLS", 10**5)
    word = "a" * 30_000
    pq.write_table(pa.table({"n": [word] * 100}), tmp_path / "words.parquet")
    pq.write_table(pa.table({"n": [[{"a": word}]] * 100}), tmp_path / "nested.parquet")
    pq.write_table(pa.table({"n": [0] * 200_000}), tmp_path / "zeros.parquet")
    write("t.csv.gz", gzip.compress(b"n\n" + b"1\n" * 2**20))
    write("words.xlsx", workbook(s=[["n"], *([f"{word}{i}"] for i in range(40))]))
    write("sparse.xlsx", workbook(s=[["n"], *[{"XFD": 1}] * 10]))
    write("sparse.jsonl", "".join(f'{{"k{i}": 1}}\n' for i in range(400)))
    write("sparse.csv", "n," * 400 + "\n" + "1\n" * 400)
    for path in tmp_path.iterdir():
        assert path.stat().st_size < 2**17
        with pytest.raises(LimitError, match=f"{path.name}: .*the limit of"):
            read(path)
