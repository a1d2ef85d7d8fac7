"""Fractions, "auto" labels, `sorted`, definitions, tables and arrays whose length varies."""

import copy
import json
import math
import pickle
import random
from fractions import Fraction

import pytest
import richer
import tasks

import longway as lw
from longway.errors import LimitError, LongwayError, TaskError
from longway.knowledge.compiler import compiling, images
from longway.knowledge.rules import outcomes
from longway.tables.rows import named


def models(knowledge):
    diagram = knowledge.padded.diagram
    order = [diagram.level_of[slot] for slot in range(len(knowledge.slots))]
    return {tuple(path[level] for level in order) for path in diagram}


def too_many(*arguments):
    raise LimitError("too many")


@pytest.mark.parametrize("seed", range(40))
def test_models_and_domains_are_those_that_python_finds(seed, any_order, monkeypatch):
    if seed % 4 == 1:
        monkeypatch.setattr(images, "_listed", too_many)
        monkeypatch.setattr(compiling, "_LEAST_TRY", math.inf)  # a random order may start slowly
    knowledge, cases = richer.task(seed)
    assert list(knowledge.labels["y"].domain.values) == sorted({case["y"] for case in cases})
    assert models(knowledge) == {richer.row_of(knowledge, case) for case in cases}
    assert knowledge.models == len(cases)


@pytest.mark.parametrize("seed", [1, 5, 21])
def test_values_that_never_occur_add_no_models(seed, monkeypatch):
    monkeypatch.setattr(images, "_listed", too_many)
    monkeypatch.setattr(outcomes, "compile_if_small", lambda *_: None)
    knowledge, cases = richer.task(seed)
    assert set(knowledge.labels["y"].domain.values) >= {case["y"] for case in cases}
    assert models(knowledge) == {richer.row_of(knowledge, case) for case in cases}


def task(rule, label="auto", **tables):
    concepts = tables.pop("concepts", {"a": "0..3", "b": "0..3"})
    return lw.Knowledge(concepts=concepts, labels={"y": label}, rules={"r": rule}, **tables)


def values(knowledge, name="y"):
    return list(knowledge.variable(name).domain.values)


def test_decimals_are_exact():
    assert values(task("y == (0.1 + 0.2 == 0.3) + a * 1e-1")) == [
        1,
        *(Fraction(n, 10) for n in (11, 12, 13)),
    ]
    assert values(task("y == 0.10000000000000000001 * 10**20 // 10**19 + a % 1")) == [1]
    assert task("y == 2 * a", [0.5, 2, 4.0]).models == 8


def test_auto_labels():
    assert values(task("y == ('big' if a > b else 'small')")) == ["big", "small"]
    assert values(task("implies(a < b, y == a + b) and implies(a >= b, y == -1)")) == [
        -1,
        1,
        2,
        3,
        4,
        5,
    ]
    assert task("y in (a, a + 10)").deterministic is False
    long = task("y == sum(d)", concepts={"d": "0..9[300]"})
    assert long.labels["y"].domain.values == range(2701)
    chained = lw.Knowledge(
        concepts={"a": "1..3"},
        labels={"z": "auto", "y": "auto"},
        rules={"r": "z == 6 / y", "s": "y == a + 1"},
    )
    assert values(chained, "z") == [Fraction(3, 2), 2, 3]


def test_formulas_are_short_and_complete():
    path = tasks.EXAMPLES / "formulas.toml"
    assert len(path.read_text().splitlines()) < 25
    tables = lw.Knowledge.load(path).tables
    tables["types"]["digit"] = [2, 3, 7]
    knowledge = lw.Knowledge.from_tables(tables)
    signs = dict(zip(values(knowledge, "op"), "+-*/", strict=True))
    assert knowledge.models == sum(3**n * 4 ** (n - 1) for n in range(1, 5))
    for row in models(knowledge):
        cells = named(knowledge, row)
        symbols = (
            f"{signs.get(cells.get(f'op[{i - 1}]'), '')} Fraction({cells[f'd[{i}]']})"
            for i in range(cells["len(d)"])
        )
        assert eval(" ".join(symbols)) == cells["y"]


def test_arrays_of_any_number_of_axes_are_summed_whole():
    grid = {"g": "bool[2][3]"}
    counts = [
        lw.Knowledge(concepts=grid, rules={"r": r}).models
        for r in ("any(g)", "all(g)", "sum(g) == 2")
    ]
    assert counts == [63, 1, 15]


def test_recursion_goes_deeper_than_pythons_stack():
    define = {"total(i)": "0 if i == 900 else d[i] + total(i + 1)"}
    assert task("y == total(0)", "0..900", concepts={"d": "bool[900]"}, define=define).exact.defined
    chain = {"v0": "a"} | {f"v{i}": f"v{i - 1} + 1" for i in range(1, 500)}
    assert values(task("y == v499", define=chain)) == [499, 500, 501, 502]


@pytest.mark.parametrize(
    ("define", "rule", "kind", "cause"),
    [
        ({"f(n)": "f(n + 1)"}, "y == f(0)", LimitError, r"\[define\] f\(n\).*1,000 calls"),
        ({"f(n)": "1 if n == 0 else n * f(n - 1)"}, "y == f(a)", LimitError, "end on constants"),
        ({"p": "q", "q": "p + 1"}, "y == p", TaskError, "defined by itself"),
        ({"f(x)": "f(x + x)"}, "y == f([a])", LimitError, "1,000,000 steps"),
        ({"f(x)": "f(x * x)"}, "y == f(3)", LimitError, "bits"),
        (
            {"f(n, x)": "x if n == 0 else f(n - 1, (x * a + b) % 7)"},
            "y == f(300, a)",
            LimitError,
            "nested",
        ),
        (
            {"f(x)": "x + c"},
            "y == f(a)",
            TaskError,
            r"\[define\] f\(x\), column 5: unknown name 'c'",
        ),
        ({"f(x)": "x + v"}, "y == sum(f(a) for v in [1])", TaskError, "unknown name 'v'"),
        ({"f(x)": "x"}, "y == f(a, b)", TaskError, "takes 1"),
        ({"f(x)": "x"}, "y == f", TaskError, r"call it, as in f\(x\)"),
        ({"f(x, x)": "x"}, "y == a", TaskError, "listed twice"),
        ({"sum(x)": "x"}, "y == a", TaskError, "built in"),
        ({"a": "1"}, "y == a", TaskError, "already used"),
        ({"f(": "1"}, "y == a", TaskError, "expected a name"),
        ({}, "y >= a", TaskError, r"\[labels\] y: \"auto\" needs a rule"),
        ({}, "y == y + a", TaskError, "depend on themselves"),
        ({}, "y == a / 0", TaskError, "never hold"),
        ({}, "y == 1e99999", LimitError, "1,000 digits"),
        ({}, "y == Or(a, b)", TaskError, "Write a or b"),
        ({}, "y == a and a == 0.5", TaskError, "0.5 is outside the domain of a"),
        ({}, "y == sorted([a, b], key=1)[0]", TaskError, "but reverse"),
    ],
)
def test_what_cannot_be_unrolled_gets_its_place_and_cause(define, rule, kind, cause):
    with pytest.raises(kind, match=cause):
        task(rule, define=define)


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"concepts": {"a": "auto"}}, "only a label"),
        ({"concepts": {"a": "bool[2][1..3]"}}, "only the first axis"),
        ({"concepts": {"a": "bool[3..1]"}}, "least length first"),
        ({"concepts": {"a": "bool[1..3]"}, "inputs": {"x": ["a"]}}, "an input for each element"),
        ({"concepts": {"a": "bool[1..3]"}, "priors": {"a": 0.5}}, "fixed length"),
        ({"priors": {"aa": 0.5}}, "Did you mean 'a'"),
        ({"priors": {"a": 0.5}}, "expected 3 probabilities"),
        ({"priors": {"a": [0.5, 0.2, 0.1]}}, "add up to 0.8"),
        ({"priors": {"a": [2, -1, 0]}}, "from 0 to 1"),
        ({"priors": {"a": "lean"}}, '"learn"'),
        ({"priors": {"a": {"learn": [1, 0, 0]}}}, "starts at 0"),
        ({"priors": {"a": "learn"}, "inputs": {"x": ["a"]}}, "has a prior"),
        ({"concepts": {"a": "bool", "b": "bool"}, "inputs": {"x": ["a"]}}, r"under \[priors\]"),
        ({"tables": {"t": [[1, 2], [3]]}}, "same number of cells"),
        ({"tables": {"t": "missing.csv"}}, r"\[tables\] t: missing.csv: cannot be read"),
    ],
)
def test_bad_declarations(tables, cause):
    with pytest.raises(LongwayError, match=cause):
        lw.Knowledge(**{"concepts": {"a": "0..2"}} | tables)


@pytest.mark.parametrize("name", ["task.pl", "task.yml", "task.sdd"])
def test_other_formats_are_named(write, name):
    with pytest.raises(TaskError, match=r"TOML file, or a DIMACS.*longway import"):
        lw.Knowledge.load(write(name, "0.5 :: coin.\nrules: 1"))


CLASSES = """
[concepts]
legs = "0..4"
swims = "bool"
[labels]
y = ["cat", "duck"]
[tables]
t = "sub/t.csv"
[rules]
r = "{}"
"""


@pytest.mark.parametrize(
    ("content", "rule"),
    [
        ("name,legs,swims\nduck,2,yes\ncat,4,no\n", "[legs, swims] == t[y]"),
        (",legs,swims\nDuck ,2,1\ncat,4,0\n", "legs == t[y]['legs'] and swims == t[y][1]"),
        ("\ufeffy;legs;swims\r\ncat;1,0;FALSE\r\nduck;0,5;TRUE\r\n", "[legs / 4, swims] == t[y]"),
        ("Animals\n\nname\tlegs\tswims\nduck\t2\t1\ncat\t4\t0\n", "[legs, swims] == t[y]"),
        ("4,0\n4,0\n2,1\n", "[legs, swims] == t[1 + (y == 'duck')] == t[2 * (y == 'duck')]"),
        (
            "legs,y\n4,cat\n2,duck\n",
            "legs in (2, 4) and y == t[4 if legs == 4 else 2] and swims == (legs < 3)",
        ),
        ("name,legs\ncat,1/1\nduck,1/2\n", "legs == 4 * t[y] and swims == (y == 'duck')"),
    ],
)
def test_tables_as_people_save_them(write, tmp_path, content, rule):
    write("sub/t.csv", content)
    knowledge = lw.Knowledge.load(write("task.toml", CLASSES.format(rule)))
    assert models(knowledge) == {(4, 0, 0), (2, 1, 1)}
    knowledge.save(tmp_path / "copy.toml")
    (tmp_path / "sub/t.csv").unlink()
    copies = lw.Knowledge.load(tmp_path / "copy.toml"), pickle.loads(pickle.dumps(knowledge))
    assert all(
        models(own) == models(knowledge) and own.tables == knowledge.tables for own in copies
    )
    assert json.loads(json.dumps(knowledge.tables)) == knowledge.tables


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("name,legs,swims\ncat,4,no\n", "t has no row 'duck'"),
        ("name,legs,swims\ncat,4,no\nduck,,yes\n", r"t.csv, row 3, column 2: a value is needed"),
        (
            "name,legs,swims\ncat,4,no\nduck,two,yes\n",
            "row 3, column 2: 'two' is in a column of numbers",
        ),
        (",legs,swims\ncat,4,no\ncat,2,yes\n", "two rows are called 'cat'"),
        ("", "empty"),
    ],
)
def test_bad_tables(write, content, cause):
    write("sub/t.csv", content)
    with pytest.raises(LongwayError, match=cause):
        lw.Knowledge.load(write("task.toml", CLASSES.format("[legs, swims] == t[y]")))


NAMES = "a d c y z h k w price total half horner ratio v sorted len sum max range number all"
SIGNS = "+ - * / // % ** == < != , : . ( ) [ ] ( ) [ ] = if else for in not and or"
LITERALS = "0 1 -1 2 99 0.5 1e400 1e-400 1_0.0 True 'red' 'low' 'x' '' reverse é \n \\ #"
WORDS = [word for words in (NAMES, SIGNS, LITERALS) for word in words.split(" ")]
JUNK = [
    *(
        "auto",
        "auto[0..2]",
        "t[0..0]",
        "t[2..1]",
        "t[1..2][2]",
        "bool[1..3]",
        "learn",
        "uniform",
        "",
    ),
    *(
        0,
        1,
        0.5,
        -1,
        True,
        float("nan"),
        float("inf"),
        10**400,
        [],
        [[]],
        [[1], [2, 3]],
        [0.1, "a"],
    ),
    *(
        [0.5, 0.5],
        [1e308, 1e-308],
        {},
        {"learn": []},
        {"learn": 0.5, "shared": 1},
        {"cells": [["a"]]},
    ),
    *({"cells": [[{}]]}, {"cells": [[1]], "rows": [1]}, {"each": ["d"]}, ["a"], ["d[1]"], "a\0"),
]


def mutated(source):
    """A generated task in which a few tokens or entries are replaced."""
    tables = copy.deepcopy(richer.random_tables(source, small=source.random() < 0.5))
    tables["inputs"] = {}
    for _ in range(source.choice([1, 1, 2])):
        table = tables[source.choice([*tables, "rules", "rules", "rules", "define"])]
        key = source.choice([*table, *table, *table, source.choice(WORDS)])
        text = table.get(key)
        if isinstance(text, str) and " " in text and source.random() < 0.9:
            tokens = (
                text.replace("(", " ( ")
                .replace("[", " [ ")
                .replace(")", " ) ")
                .replace("]", " ] ")
                .split()
            )
            place = source.randrange(len(tokens))
            is_name = tokens[place][0].isalnum()
            tokens[place] = source.choice(
                [*WORDS[:10], "d[1:]", "price[c]"] if is_name and source.random() < 0.7 else WORDS
            )
            table[key] = " ".join(tokens)
        else:
            table[key] = source.choice(JUNK)
    return tables


def read_or_refused(tables):
    try:
        knowledge = lw.Knowledge.from_tables(tables, "fuzz.toml")
        return knowledge.models >= 0
    except LongwayError as error:
        assert str(error).startswith("fuzz.toml"), (tables, error)
        return False


def test_a_fuzzer_gets_only_clear_errors():
    source = random.Random(0)
    outcomes = [read_or_refused(mutated(source)) for _ in range(400)]
    assert 20 < sum(outcomes) < 380


def test_check_gives_auto_values_and_classes_that_a_slip_made_impossible(cli, tmp_path):
    (tmp_path / "kinds.csv").write_text("kind,legs,coat\ncat,4,furr\nbat,3,fur\nfox,4,fur\n")
    (tmp_path / "task.toml").write_text("""
        concepts = { legs = [2, 4], coat = ["fur", "scales"] }
        labels = { kind = ["cat", "bat", "fox"], share = "auto" }
        tables = { profile = "kinds.csv" }
        rules = { looks = "[legs, coat] == profile[kind]", part = "share == 1 / (legs - 1)" }
    """)
    remarks = ["No concepts give kind these values: 'cat', 'bat'.", "The values of share: 1/3."]
    assert cli("check", tmp_path / "task.toml")[1].splitlines()[-2:] == remarks
    assert json.loads(cli("check", tmp_path / "task.toml", "--json")[1])["remarks"] == remarks
