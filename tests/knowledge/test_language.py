import random
import tracemalloc

import brute
import pytest

from longway import Knowledge
from longway.errors import LimitError, TaskError

TASK = """
[concepts]
a = "0..9"
b = "0..9"
d = "bool[3]"
light = ["red", "green"]

[labels]
y = "0..18"

[rules]
fine = "a >= 0"
mine = '''{}'''
"""


def compiled_models(knowledge):
    diagram = knowledge.diagram
    return sorted(tuple(row[diagram.level_of[s]] for s in range(len(row))) for row in diagram)


@pytest.mark.parametrize("seed", range(250))
def test_compiled_rules_match_python(seed):
    try:
        knowledge = brute.random_task(random.Random(seed))
    except TaskError as error:
        assert "out of range" in str(error)
        return
    expected = brute.models(knowledge)
    assert knowledge.models == len(expected)
    if expected:
        assert compiled_models(knowledge) == expected
        assert knowledge.deterministic == (len({row[:-1] for row in expected}) == len(expected))


@pytest.mark.parametrize(
    ("rule", "models"),
    [
        ("implies(b != 0, a // b == 0)", 10 + 45),
        ("a // b >= 0", 90),
        ("b == 0 or a % b == 0", 10 + 9 + 23),
        ("[1, 0][a]", 10),
        ("a in [[1], [2, 3]][b]", 3),
        ("sum(i * j for i, j in [(1, a), (2, b)]) == 4", 3),
        ("(a or b) == 1", 99),
        ("a * 10**50 + b == 3 * 10**50 + 4", 1),
        ("\n  a == 1\n  and b > 7  # two of them\n", 2),
        (" + ".join(["a"] * 500) + " == 500", 10),
    ],
    ids=lambda value: str(value)[:30],
)
def test_corners(rule, models):
    assert Knowledge(concepts={"a": "0..9", "b": "0..9"}, rules={"r": rule}).models == models


@pytest.mark.parametrize(
    ("rule", "column", "cause"),
    [
        ("y = a + b", 3, "write =="),
        ("y == (a + b", 6, "never closed"),
        ("y == a + bb", 10, "Did you mean 'b'"),
        ("light == red", 10, "Quote"),
        ("light == 'gren'", 10, "Did you mean 'green'"),
        ("a == 12", 6, "outside the domain of a (0..9)"),
        ("a in (1, -2)", 10, "outside the domain"),
        ("light == 1", 1, "never equals a number"),
        ("light + 1 > 0", 1, "not a number"),
        ("y == d[a / b]", 6, "a whole number"),
        ("y == 1.5j * a", 6, "not a number"),
        ("y == a ** b", 6, "constant"),
        ("y == summ(d)", 6, "Did you mean 'sum'"),
        ("y == abs(a, b)", 6, "takes 1"),
        ("d[3]", 3, "out of range"),
        ("d", 1, "not a list"),
        ("__import__('os').system('true')", 1, "only these functions"),
        ("a.real > 0", 1, "attribute"),
        ("[x for x in d if (lambda: 1)]", 19, "lambda"),
    ],
)
def test_a_bad_rule_gives_one_message_with_its_place(cli, write, rule, column, cause):
    status, out, err = cli("check", write("task.toml", TASK.format(rule + " ")))
    assert (status, out, err.count("error:")) == (2, "", 1)
    assert f"task.toml, line 13, rule 'mine', column {column}:" in err
    assert cause in err


@pytest.mark.parametrize(
    "rule",
    [
        "y == 9**9**9",
        "y == sum(range(10**12))",
        "y == (a + 2) ** 99999999",
        "y == sum(x * x * x * x * x * x * x * x for x in [10**9000])",
        "all_different(range(5000))",
        "y == number(range(50000))",
        "-" * 400 + "a",
        "not " * 100_000 + "a",
        "a + " * 400_000 + "a",
    ],
    ids=lambda rule: rule[:30],
)
def test_input_past_a_limit_is_refused_in_little_memory(write, rule):
    path = write("task.toml", TASK.format(rule))
    tracemalloc.start()
    with pytest.raises(LimitError, match=r"rule 'mine'.*limit"):
        Knowledge.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6


def test_loops_share_one_budget(monkeypatch):
    monkeypatch.setattr("longway.knowledge.limits.EXPANSION_STEPS", 10_000)
    rule = "sum(1 for i in range(99) for j in range(99) for k in range(99)) > a"
    with pytest.raises(LimitError, match="10,000 steps"):
        Knowledge(concepts={"a": "0..9"}, rules={"r": rule})
