import itertools
import json
import pickle
import random
import subprocess
import sys

import brute
import pytest
import tasks

from longway import Knowledge, LongwayError
from longway.errors import DataError, LimitError, TaskError
from longway.integers import digits


@pytest.mark.parametrize(
    ("name", "models", "most_edges"),
    [
        ("addition15", 10**30, 2231),
        ("addition100", 10**200, 14981),
        ("xor100", 2**100, 400),
        ("sum-of-10", 10**10, 5000),
        ("sudoku4", 4**16, 2500),
    ],
    ids=lambda value: str(value)[:12],
)
def test_textbook_rules_compile_to_small_diagrams(name, models, most_edges):
    knowledge = tasks.load(name)
    assert knowledge.models == models
    assert knowledge.diagram.edges <= most_edges


@pytest.mark.parametrize(
    ("labels", "rule"),
    [
        ({"y": "bool"}, "y == (number(a) < number(b))"),
        ({"y": "0..96"}, "y == (number(a) + number(b)) % 97"),
        ({"y": "0..9[12]"}, "number(y) == abs(number(a) - number(b))"),
        ({"y": "0..12"}, "y == sum(a[i] == b[i] for i in range(12))"),
    ],
)
@pytest.mark.slow
def test_other_long_arithmetic_finds_a_good_order(labels, rule):
    knowledge = Knowledge(
        concepts={"a": "0..9[12]", "b": "0..9[12]"}, labels=labels, rules={"r": rule}
    )
    assert knowledge.models == 10**24
    assert knowledge.diagram.edges < 25_000


def test_a_label_that_indexes_the_concepts_comes_first(monkeypatch):
    monkeypatch.setattr("longway.knowledge.compiler.compiling._HEAD_START", 0)
    rules = {"argmax": "d[y] == max(d) and all(implies(i < y, d[i] < d[y]) for i in range(8))"}
    knowledge = Knowledge(concepts={"d": "0..9[8]"}, labels={"y": "0..7"}, rules=rules)
    assert (knowledge.models, knowledge.deterministic) == (10**8, True)


def test_knowledge_too_large_is_refused_with_its_size_and_a_remedy(monkeypatch):
    monkeypatch.setattr("longway.knowledge.limits.COMPILE_STEPS", 50_000)
    rules = {"product": "number(y) == number(a) * number(b)"}
    knowledge = Knowledge(
        concepts={"a": "0..9[8]", "b": "0..9[8]"}, labels={"y": "0..9[16]"}, rules=rules
    )
    with pytest.raises(LimitError, match=r"edges, at variable \d+ of 32.*smaller domains"):
        knowledge.require_models()


def test_real_cnf_files(outside):
    assert Knowledge.load(outside("knowledge/road-r.cnf")).models == 4_985_868
    assert Knowledge.load(outside("knowledge/sudoku_4.cnf")).models == 288
    with pytest.raises(LimitError, match="too large to compile"):
        Knowledge.load(outside("knowledge/sudoku_9.cnf")).require_models()


def test_contradictory_rules_are_an_answer_for_check_and_an_error_elsewhere(cli, write):
    rules = {"p": "a != b", "q": "b != c", "r": "a != c", "s": "d", "t": "a or b", "u": "not d"}
    text = "[concepts]\n" + "".join(f'{name} = "bool"\n' for name in "abcd")
    path = write("t.toml", text + "[rules]\n" + "".join(f'{k} = "{v}"\n' for k, v in rules.items()))
    status, out, _ = cli("check", path, "--json")
    assert (status, json.loads(out)["models"]) == (0, "0")
    for command in ("audit", "plan"):
        status, _, err = cli(command, path)
        assert status == 2
        assert "rules 's', 'u' contradict each other" in err


@pytest.mark.parametrize(
    ("text", "models"),
    [
        ("c hello\n\np cnf 2 1\n1\nc between\n\n2\n0\n", 3),
        ("p cnf 12 1\n-12 10 0\n", 3072),
        ("p cnf 2 1\n1 2 0\n%\n0\n", 3),
        ("p cnf 2 1\n1 2 0\n0\n", 0),
        ("p cnf 3 1\n1 0\n", 4),
        ("p cnf 100 1\n1 -7 0\n", 3 * 2**98),
        ("\ufeffp  cnf 2 2\r\n1\t2 0 -1\r\n-2", 2),
        ("p cnf 15000 1\n1 0\n", 2**14999),
        ("p cnf 3 1\nc p show 1 0\n1 2 3 0\n", 2),
        ("c ind 1 0\nc ind 2 0\np cnf 3 2\n1 3 0\n2 -3 0\n", 3),
        ("c ind is no list here\nc weights follow\np cnf 3 1\n1 2 3 0\n", 7),
    ],
    ids=range(11),
)
def test_dimacs(cli, write, text, models):
    status, out, _ = cli("check", write("f.cnf", text), "--json")
    assert (status, json.loads(out)["models"]) == (0, digits(models))


@pytest.mark.parametrize("seed", range(40))
def test_a_projected_cnf_has_the_models_that_extend(seed, write):
    source = random.Random(seed)
    literals = [*range(-6, 0), *range(1, 7)]
    clauses = [
        source.choices(literals, k=source.randint(1, 3)) for _ in range(source.randint(1, 9))
    ]
    text = f"p cnf 6 {len(clauses)}\n" + "".join(f"{' '.join(map(str, c))} 0\n" for c in clauses)
    shown = sorted(source.sample(range(6), source.randint(1, 5)))
    line = f"c p show {' '.join(str(v + 1) for v in shown)} 0\n"
    whole, part = (Knowledge.load(write("f.cnf", head + text)) for head in ("", line))
    assert set(brute.models(part)) == {tuple(m[v] for v in shown) for m in brute.models(whole)}


def test_dimacs_labels(write):
    path = write("and.cnf", "p cnf 3 3\n-3 1 0\n-3 2 0\n3 -1 -2 0\n")
    gate, formula = Knowledge.load(path, labels="3"), Knowledge.load(path, labels="holds")
    assert (list(gate.labels), gate.models, gate.deterministic) == (["x3"], 4, True)
    assert (list(formula.labels), formula.models) == (["holds"], 8)
    with pytest.raises(TaskError, match="'4' is not a variable"):
        Knowledge.load(path, labels=[4])


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("f.cnf", "1 2 0\n", "line 1: expected the header"),
        ("f.cnf", "p cnf 2 1\n1 3 0\n", "line 2: 3 is past"),
        ("f.cnf", "p cnf 2 1\n1 x 0\n", "line 2: 'x' is not a literal"),
        ("f.cnf", "p cnf 2 1\nc p weight 1 0.3 0\n1 0\n", "line 2: this gives a literal a weight"),
        ("f.cnf", "p cnf 2 1\nw -1 0.3\n1 0\n", "line 2: this gives a literal a weight"),
        ("f.cnf", "p cnf 2 1\nc ind 1 3 0\n1 0\n", "line 2: '3' is not a variable"),
        ("f.cnf", "p cnf 2 3\n1 0\n", "cut short"),
        ("f.cnf", "p cnf 999999999999 0\n", "limit"),
        ("t.toml", "[concepts\n", "line 1"),
        ("t.toml", '[concept]\na = "bool"', "Did you mean 'concepts'"),
        (
            "t.toml",
            '[types]\ndigit = "0..9"\n[concepts]\na = "digt"',
            r"line 4.*Did you mean 'digit'",
        ),
        ("t.toml", '[concepts]\na = "9..0"', "empty"),
        ("t.toml", '[concepts]\na = "0..99999999999"', "limit"),
        ("t.toml", '[concepts]\na = "bool[99999][99999]"', "limit"),
        ("t.toml", '[concepts]\na = ["x", 1]', "only names or only integers"),
        ("t.toml", '[concepts]\nsplit = "bool"', "reserved"),
        ("t.toml", '[concepts]\na = "bool"\n[labels]\na = "bool"', "already used"),
        ("t.toml", '[concepts]\na = "bool"\nb = "bool"\n[inputs]\nx = ["a"]', "no input shows b"),
        ("t.toml", '[concepts]\na = "bool"\n[inputs]\nx = ["a"]\nz = ["a"]', "already shown"),
        ("t.toml", 'version = 2\n[concepts]\na = "bool"', "version 2"),
        ("t.toml", b"\x89PNG\x00\x81\xff\xfe", "not text"),
    ],
)
def test_bad_files_name_the_file_and_the_cause(write, name, text, cause):
    with pytest.raises(LongwayError, match=f"{name}.*{cause}"):
        Knowledge.load(write(name, text))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_task_files_as_windows_saves_them(write, encoding):
    text = ("# café\n" + tasks.path("traffic").read_text()).replace("\n", "\r\n")
    assert (
        Knowledge.load(write("t.toml", text.encode(encoding))).tables
        == tasks.load("traffic").tables
    )


def test_inputs_share_an_encoder_by_their_types():
    knowledge = Knowledge(
        types={"digit": "0..9", "shape": ["cube", "cone"]},
        concepts={
            "a": "digit",
            "b": "digit",
            "c": "digit",
            "e": "0..9",
            "s": "shape[2]",
            "n": "digit[2]",
        },
        inputs={
            "left": ["a"],
            "right": ["b"],
            "voice": {"shows": ["c"], "encoder": "audio"},
            "alone": ["e"],
            "crop": {"each": ["s", "n"]},
        },
    )
    assert {e.name: [item.name for item in e.inputs] for e in knowledge.encoders} == {
        "digit": ["left", "right"],
        "audio": ["voice"],
        "alone": ["alone"],
        "shape+digit": ["crop[0]", "crop[1]"],
    }


def test_from_function():
    tables = {"concepts": {"d": "1..3[2]", "op": ["add", "times"]}, "labels": {"y": "-1..9"}}
    ruled = Knowledge(
        **tables, rules={"r": "d[0] != 3 and y == (sum(d) if op == 'add' else d[0] * d[1])"}
    )

    def apply(d, op):
        return None if d[0] == 3 else sum(d) if op == "add" else d[0] * d[1]

    for function in (apply, lambda d, op, y: y == apply(d, op)):
        tabulated = Knowledge.from_function(function, **tables)
        for row in itertools.product(range(3), range(3), range(2), range(11)):
            known = dict(enumerate(row))
            assert tabulated.diagram.fix(known).empty == ruled.diagram.fix(known).empty
    with pytest.raises(TaskError, match="y = 99, which is outside"):
        Knowledge.from_function(lambda d, op: 99, **tables)
    black_box = Knowledge.from_function(sum, concepts={"d": "0..9[9]"}, labels={"y": "0..81"})
    with pytest.raises(LimitError, match="Write it as a rule"):
        black_box.require_models()


def test_encode_and_decode():
    knowledge = Knowledge(concepts={"n": "-2..2", "c": ["red", "green"], "b": "bool"})
    assert knowledge.encode("c", [["green"], ["red"]]) == [[1], [0]]
    assert (knowledge.encode("n", -2), knowledge.decode("n", [-2])) == (-2, [-2])
    assert (knowledge.decode("c", 1), knowledge.decode("b", 0)) == ("green", False)
    with pytest.raises(DataError, match="outside the domain of n"):
        knowledge.encode("n", 3)


def test_a_task_survives_saving_and_pickling(tmp_path):
    knowledge = tasks.load("sudoku4")
    knowledge.save(tmp_path / "copy.toml")
    assert Knowledge.load(tmp_path / "copy.toml").tables == knowledge.tables
    assert pickle.loads(pickle.dumps(knowledge)).models == knowledge.models


def test_the_audit_does_not_import_torch():
    code = (
        "import atexit, sys; from longway.cli import main;"
        "atexit.register(lambda: print('torch' in sys.modules));"
        f"main(['audit', {str(tasks.path('addition'))!r}])"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("False\n")
