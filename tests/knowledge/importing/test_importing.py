"""What an imported program means, and how its task file reads."""

import json
import re
import sys
from random import Random

import pytest
import random_programs
import tasks
import torch
from oracle import assert_same_as_problog, distribution, imported

import longway as lw
from longway.knowledge.formats.problog import limits

PROGRAMS = tasks.EXAMPLES / "problog"
DIGITS = "nn(net, [X], Y, [0, 1, 2]) :: digit(X, Y).\n"
LISTS = ":- use_module(library(lists)).\n"


@pytest.fixture
def check(write):
    """Compares a program with ProbLog, and gives what was imported."""

    def run(text, *queries, inputs=("a", "b")):
        return assert_same_as_problog(write("p.pl", text), Random(0), inputs, queries)

    return run


@pytest.mark.parametrize(
    ("name", "inputs", "concepts", "labels"),
    [
        ("addition", "a b", "a b", "y"),
        ("coins", "left right", "left right bent_shows_heads", "result"),
        ("poker", "a b c d", "a b c d house", "outcome"),
        ("alarm", "", None, "burglary calls_john calls_mary"),
    ],
)
def test_the_examples_have_problogs_probabilities(name, inputs, concepts, labels):
    found = assert_same_as_problog(PROGRAMS / f"{name}.pl", Random(1), inputs.split())
    task = found.knowledge
    assert list(task.labels) == labels.split()
    assert concepts is None or list(task.concepts) == concepts.split()
    assert [len(encoder.inputs) for encoder in task.encoders] == (
        [len(inputs.split())] if inputs else []
    )
    assert task.deterministic
    assert not found.notes


@pytest.mark.parametrize("seed", range(10))
def test_random_programs_have_problogs_probabilities(seed, tmp_path):
    random_programs.check_against_problog(seed, tmp_path)


@pytest.mark.parametrize("readable", [0, limits.READABLE_INPUTS])
def test_inputs_within_lists(readable, check, monkeypatch):
    monkeypatch.setattr(limits, "READABLE_INPUTS", readable)
    text = (PROGRAMS / "addition.pl").read_text().replace(", 3, 4, 5, 6, 7, 8, 9]", "]")
    task = check(text, "multi_addition([a, b], [c, d], Y)", inputs="abcd")
    assert task.knowledge.tables["concepts"] == dict.fromkeys("abcd", "reader")


def test_a_network_with_two_inputs_and_answers_that_are_lists(check):
    text = """nn(judge, [X, Y], Z, [keep, swap]) :: order(X, Y, Z).
        insert(X, [], [X]).
        insert(X, [Y | T], [X, Y | T]) :- order(X, Y, keep).
        insert(X, [Y | T], [Y | R]) :- order(X, Y, swap), insert(X, T, R).
        sorting([], []).
        sorting([X | T], S) :- sorting(T, R), insert(X, R, S)."""
    tables = check(text, "sorting([a, b, c], S)", inputs=["a, b", "a, c", "b, c"]).knowledge.tables
    assert tables["concepts"] == dict.fromkeys(["a_b", "a_c", "b_c"], "judge")
    assert tables["labels"] == {"s": "s_value[3]"}


def test_networks_that_read_one_input_share_its_column(check):
    text = DIGITS + "nn(style, [X]) :: bold(X).\nq(X, Y) :- digit(X, Y), bold(X).\n"
    text += "both :- q(a, Y), digit(b, Y)."
    assert check(text, "q(a, 1)").knowledge.tables["inputs"] == {"a_input": ["a_net", "a_style"]}
    assert "2 encoders, which share no weights" in check(text, "both").notes[0]


def test_answers_that_hold_together_are_boolean_labels(check):
    task = check(DIGITS + "seen(Y) :- digit(a, Y) ; digit(b, Y).", "seen(Y)")
    assert task.knowledge.tables["labels"] == {f"seen_{digit}": "bool" for digit in range(3)}
    assert "can hold together" in task.notes[0]


def test_answers_that_are_not_proved_exclusive_are_boolean_labels(check, monkeypatch):
    monkeypatch.setattr(limits, "DIAGRAM_STEPS", 5)
    assert "too hard to prove" in check(DIGITS, "digit(a, Y)").notes[0]


@pytest.mark.parametrize("readable", [0, limits.READABLE_INPUTS])
def test_a_query_with_no_answer_takes_no_mass_from_another(readable, check, monkeypatch):
    monkeypatch.setattr(limits, "READABLE_INPUTS", readable)
    text = DIGITS + "ratio(R) :- digit(a, A), digit(b, B), B > 0, R is A / B."
    alone, both = check(text, "ratio(R)"), check(text, "ratio(R)", "digit(b, B)")
    assert alone.knowledge.tables["labels"] == {"r": [0, 0.5, 1, 2]}
    assert "less than 1" in alone.notes[0]
    assert both.knowledge.tables["labels"] == {
        "r": ["0.0", "0.5", "1.0", "2.0", "none"],
        "b": "0..2",
    }


@pytest.mark.parametrize(
    ("answers", "domain"),
    [
        (["1", "1.0"], ["1", "1.0"]),
        (["-3", "7"], [-3, 7]),
        (["2", "'two words'"], ["2", "two words"]),
        (["[]", "[a]"], ["[]", "[a]"]),
        (["f(x)", "'a\"b'"], ['a"b', "f(x)"]),
        (["1", str(10**20)], ["1", str(10**20)]),
    ],
)
def test_the_values_of_a_label(answers, domain, check):
    text = f"0.3 :: f. q({answers[0]}) :- f. q({answers[1]}) :- \\+ f."
    assert check(text, "q(Y)").knowledge.tables["labels"] == {"y": domain}


def test_names_that_a_task_cannot_have(write):
    text = DIGITS.replace("net", "bool") + "0.5 :: lambda.\n"
    text += "q(A, B, C) :- digit(class, A), digit(y, B), digit('Été 2', C), (lambda ; A > 0)."
    task = imported(write("p.pl", text), ["?- q(Task, Y, _).", "query(lambda)"]).knowledge
    assert list(task.labels) == ["task_", "y", "q", "lambda_"]
    assert list(task.concepts) == ["class_", "y_2", "Été_2", "lambda_choice"]


def test_groundings_of_a_learnable_clause_are_tied(write):
    text = """person(ann). person(bob).
        t(_) :: tired(X) :- person(X).
        t(_, X) :: lucky(X).
        t(0.2) :: mood(X, low); t(_) :: mood(X, high); t(_) :: mood(X, flat) :- person(X).
        t(1/4) :: rain; t(1/4) :: snow.
        q :- person(X), tired(X), lucky(X), mood(X, low), rain."""
    task = imported(write("p.pl", text), "q")
    assert task.knowledge.tables["priors"] == {
        "tired_choice": {"learn": 0.5, "shared": True},
        "lucky_ann": {"learn": 0.5},
        "lucky_bob": {"learn": 0.5},
        "mood_choice": {"learn": [0.2, 0.4, 0.4], "shared": True},
        "rain_or_snow": {"learn": [0.25, 0.25, 0.5]},
    }
    found = distribution(task, {}).log_prob({"q": torch.tensor(1)}).exp()
    assert found.item() == pytest.approx(0.25 * (1 - (1 - 0.5 * 0.5 * 0.2) ** 2), abs=1e-12)


@pytest.mark.parametrize(
    "text",
    [
        "0.6 :: e(1, 2). 0.5 :: e(2, 3). 0.4 :: e(3, 1). 0.3 :: e(2, 4). 0.2 :: e(3, 4)."
        " c(X, Y) :- e(X, Y) ; e(Y, X). p(X, Y) :- c(X, Y). p(X, Y) :- c(X, Z), p(Z, Y)."
        " query(p(1, X)).",
        LISTS + "P :: hit(N) :- member(N, [2, 5]), P is 1 / N. 0.4 :: \\+ hit(2). query(hit(N)).",
        LISTS + "pick(X) :- select_weighted(k, [1, 2, 3], [a, b, c], X, _). query(pick(X)).",
        ":- use_module(library(apply)). 0.3 :: f(X). n(N) :- include(f, [1, 2], L), length(L, N)."
        " query(n(N)).",
        ":- use_module(library(cut)). 0.3 :: f. r(1, x) :- f. r(2, y). q(V) :- cut(r(V))."
        " query(q(V)).",
        ":- use_module(library(aggregate)). 0.3 :: v(1). 0.6 :: v(4). s(sum<X>) :- v(X)."
        " query(s(S)).",
        "0.2 :: a; 0.3 :: a; 0 :: b. 1 :: c. query(a). query(b). query(c). query(\\+ a).",
        "0.2 :: f(1). 0.3 :: f(2). n(1). n(2). query(f(X)) :- n(X).",
    ],
    ids=["cycles", "computed", "lists", "apply", "cut", "aggregate", "edges", "query clause"],
)
def test_more_of_the_language(text, check):
    check(text)


@pytest.mark.parametrize("length", [24, 120])
def test_a_long_chain_compiles_with_pythons_usual_stack(length, write, monkeypatch):
    """The shorter is not deep, but the compiler finds no good order for it as it is written."""
    monkeypatch.setattr("longway.knowledge.limits.SMALL_STEPS", 20_000)
    text = """0.99 :: stays(N). 0.02 :: starts(N). 0.5 :: on(0).
        on(N) :- N > 0, M is N - 1, (on(M), stays(N) ; \\+ on(M), starts(N))."""
    tables = imported(write("p.pl", text), f"on({length})").knowledge.tables
    raised = sys.getrecursionlimit()  # by importing ProbLog
    sys.setrecursionlimit(1000)
    try:
        labels = lw.nn.Reasoner(lw.Knowledge.from_tables(tables), kernel=False)({})
    finally:
        sys.setrecursionlimit(raised)
    expected = 2 / 3 + (0.5 - 2 / 3) * 0.97**length
    assert labels.log_prob({"on": torch.tensor(1)}).exp().item() == pytest.approx(expected, 1e-9)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_programs_as_windows_saves_them(encoding, write):
    text = "% Pièces\n" + (PROGRAMS / "coins.pl").read_text() + "% no line end"
    saved = write("saved.pl", text.replace("\n", "\r\n").encode(encoding))
    assert imported(saved).text == imported(write("plain.pl", text)).text


def test_the_command(cli, tmp_path):
    out = tmp_path / "coins.toml"
    queries = ["--query", "bet(x, y, R)", "--query", "shows(x, heads)"]
    status, printed, _ = cli("import", PROGRAMS / "coins.pl", *queries, "--out", out, "--json")
    assert status == 0
    assert json.loads(printed) == {
        "out": str(out),
        "concepts": ["x", "y", "bent_shows_heads"],
        "labels": ["r", "shows"],
        "inputs": ["x_input", "y_input"],
        "priors": ["bent_shows_heads"],
        "notes": [],
    }
    assert lw.Knowledge.load(out).models == 8
    printed = cli("import", PROGRAMS / "alarm.pl", "--query", "calls(X)", "--out", out)[1]
    assert re.search("labels +calls_john, calls_mary.*can hold together", printed, re.DOTALL)
    assert out.read_text().startswith("# Answers to calls(X) can hold together")


def test_the_command_loses_no_file(cli, write):
    program, out = write("p.pl", "0.5 :: a. query(a)."), write("task.toml", "kept")
    status, _, message = cli("import", program, "--out", program)
    assert (status, program.read_text()) == (2, "0.5 :: a. query(a).")
    assert "would replace an input" in message
    assert cli("import", program, "--query", "b", "--out", out)[0] == 2
    assert out.read_text() == "kept"


def test_without_problog(monkeypatch):
    monkeypatch.setitem(sys.modules, "problog", None)
    with pytest.raises(lw.errors.TaskError, match=re.escape('pip install "longway[problog]"')):
        imported(PROGRAMS / "coins.pl")
