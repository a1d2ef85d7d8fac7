"""The fast paths for long tables, each against the path that short ones take."""

import csv
import io
import math
import pickle
import random
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from longway.errors import DataError
from longway.tables import cells, decimals, spans, writer
from longway.tables.formats import regular
from longway.tables.formats.delimited import read_delimited
from longway.tables.formats.frames import plain
from longway.tables.formats.header import Wanted
from longway.tables.spans import Spans
from longway.tables.table import distinct

ODD_CELLS = [
    *("", " ", "\xa0", "NA", "nan", "-", "?", "inf", "1e3", "1E-400", "1e999", "+1", " 2 ", "1_0"),
    *("-0", "-.5", "5.", ".", "1.2.3", "1-2", "--1", "(3)", "1 234", "1,234", "1.234", "0,5"),
    *("\uff11\uff12", "−3", "café", "#note", "```", "yes", "a", "b", "x y", "1;2", "1|2", "1\t2"),
]
ODD_QUOTES = ['"', '""', '"a""b"', 'a"b', '"a" ', ' "a"', '"a"b', '"two\nlines"', '"a', 'b"']


def spans_of(texts):
    ends = np.cumsum([len(text.encode()) + 1 for text in texts], dtype=np.int32) - 1
    starts = np.array([0, *(ends[:-1] + 1)], np.int32)
    return Spans("\n".join(texts).encode(), starts, ends)


def random_file(chance):
    delimiter, mark = chance.choice([",.", ",.", ";,", ";.", "\t.", "\t,", "|."])
    header = ["a", "b", "café", "7"][: chance.randint(2, 4)]
    oddness, quoting = chance.choice([0, 0.03, 0.3]), chance.choice([0, 0, 0.3, 1])

    def cell():
        if chance.random() < oddness:
            return chance.choice(ODD_CELLS)
        return f"{chance.gauss(0, 100):.{chance.randint(0, 4)}f}".replace(".", mark)

    def line(row):
        quoted = (f'"{c}"' if delimiter in c or chance.random() < quoting else c for c in row)
        return delimiter.join(quoted)

    lines = [line(header), *(line(cell() for _ in header) for _ in range(chance.randint(1, 9)))]
    flaws = [
        *("", "# a comment", "A title", '"A, title"', line(header), delimiter * (len(header) - 1)),
        line(chance.choice([" ", "\xa0", ""]) for _ in header),
        *(line(cell() for _ in range(len(header) + more)) for more in (-1, 1)),
        *[delimiter.join(chance.choice([*ODD_QUOTES, "1", "1"]) for _ in header)] * 3,
    ]
    for _ in range(chance.choice([0, 0, 1, 2])):
        lines.insert(chance.randint(0, len(lines)), chance.choice(flaws))
    ending = chance.choice(["\n"] * 9 + [f"{delimiter}\n"])
    return ending.join(lines) + chance.choice(["", ending, ending * 3])


def outcome(read, *arguments):
    try:
        return read(*arguments)
    except DataError as error:
        return str(error)


def problems(table, names, words):
    return [cells.problems_in(table, names[c], own.which, own.causes) for c, own in words.items()]


def everything(table):
    def numbers(names):
        matrix, words = cells.numbers(table, names)
        return matrix.tobytes(), problems(table, names, words)

    if isinstance(table, str):
        return table
    names = [name for name in table.header if table.header.count(name) == 1]
    backwards = table.rows(range(len(table))[::-1])
    return [
        table.header,
        [(list(own.lines), list(map(list, own.columns))) for own in (table, backwards)],
        [(found, which.tolist()) for found, which in map(distinct, table.columns)],
        [outcome(table.values, name) for name in names],
        [outcome(numbers, some) for some in (names, names[:1])],
    ]


def test_a_long_file_gives_the_same_cells_numbers_and_errors(monkeypatch):
    chance, wanted, fast = random.Random(0), Wanted(["a", "b"]), 0
    for _ in range(600):
        text = random_file(chance)
        monkeypatch.setattr(spans, "LEAST_ROWS", math.inf)
        expected = outcome(read_delimited, text, "t", wanted)
        monkeypatch.setattr(spans, "LEAST_ROWS", 1)
        monkeypatch.setattr(regular, "_BLOCK", chance.choice([1, 30, 1000]))
        monkeypatch.setattr(decimals, "_BLOCK", chance.choice([8, 1000]))
        found = outcome(read_delimited, text, "t", wanted)
        assert everything(found) == everything(expected), text
        fast += not isinstance(found, str) and isinstance(found.lines, range)
    assert 200 < fast < 500


def test_a_long_file_is_regular_and_names_the_row_of_a_bad_cell():
    rows = "".join(f'"r, {row}",{"x" if row == 1500 else row / 8}\n' for row in range(2000))
    table = read_delimited(f'A title\n\n"a","b"\n{rows}', "t", Wanted(["a", "b"]))
    table = pickle.loads(pickle.dumps(table))
    assert isinstance(table.stored("b"), Spans) and table.lines == range(4, 2004)
    assert table.cell(1999, "a") == "r, 1999"
    matrix, words = cells.numbers(table, ["b"])
    assert matrix[1999, 0] == 1999 / 8
    message = "t, row 1504, column 'b': 'x' is not a finite number."
    assert problems(table, ["b"], words) == [[message]]


@pytest.mark.parametrize("wide", [False, decimals._HAS_WIDE_FLOATS])
def test_decimals_are_exactly_what_float_gives(monkeypatch, wide):
    monkeypatch.setattr(decimals, "_HAS_WIDE_FLOATS", wide)
    chance, texts = random.Random(0), [str(2**53 + 1), str(2**64 + 1), "0." + "0" * 21 + "1"]
    for _ in range(5000):
        value = chance.gauss(0, 1) * 10 ** chance.randint(-4, 18)
        halfway = (Decimal(value) + Decimal(math.nextafter(value, 0))) / 2
        texts += [repr(value), f"{value:.{chance.randint(0, 24)}f}", f"{halfway:.19g}"]
        texts.append("".join(chance.choices("0019.-", k=chance.randint(0, 7))))
    for longest in (1, 2, 7, 16, 20, 99):
        some = [text for text in texts if len(text) <= longest]
        values, converted, _ = decimals.decimals([spans_of(some)])[0]
        expected = [float(text) for text, done in zip(some, converted, strict=True) if done]
        assert values[converted].tobytes() == np.array(expected).tobytes()
        assert converted.mean() > 0.25


def test_columns_are_written_as_their_cells_would_be(monkeypatch):
    monkeypatch.setattr(writer, "_BLOCK_ROWS", 2)
    chance = random.Random(0)
    pools = [
        [0.5, 1e-9, -0.0, 0.0, 1234567.0],
        [0.25, math.nan],
        [1, -3, 2**70, None],
        [True, False, None],
        [1, True, 1.0, Fraction(1), "1"],
        [Fraction(1, 3), Fraction(-5, 4)],
        [np.float32(0.1), np.int8(3), np.str_("=a")],
        ["=1+1", " -x", "@", "red", "nan", "", "é", "a\0b"],
        ["a,b", "a\tb", 'a"b', "a\nb", "a\r\nb", "red"],
    ]
    for _ in range(150):
        delimiter, count = chance.choice(",\t"), chance.randint(0, 3)
        columns = [chance.choices(pool, k=count) for pool in chance.choices(pools, k=3)]
        columns = columns[: chance.randint(1, 3)]
        header = chance.choices(["a", "a", "=b", "c,d", ""], k=len(columns))
        rows = [header, *zip(*columns, strict=True)]
        expected = io.StringIO()
        csv.writer(expected, delimiter=delimiter, lineterminator="\n").writerows(
            [writer._delimited_cell(plain(cell)) for cell in row] for row in rows
        )
        found = writer._delimited(header, columns, delimiter)
        assert found.decode("utf-8-sig") == expected.getvalue()
