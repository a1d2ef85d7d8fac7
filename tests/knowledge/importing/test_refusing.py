"""What the importer cannot take, and what it never does."""

import pytest
import random_programs
from oracle import imported

from longway.errors import LimitError, LongwayError, TaskError
from longway.knowledge.formats.problog import limits


@pytest.fixture
def refusal(write, capsys):
    """The message for a program that has `text` in its second line. Nothing may be printed."""

    def run(text, query="q", kind=TaskError):
        path = write("p.pl", f"0.5 :: f(_).\n{text}\n")
        with pytest.raises(kind) as caught:
            imported(path, [query] if query else [])
        assert capsys.readouterr() == ("", "")
        return str(caught.value).removeprefix(str(path))

    return run


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("q :- f(1)", "End it with a full stop"),
        ("q :- f(“a”).", "Use straight quotes"),
        ("q :- f(1.", "Unmatched character"),
        ("3.", "not a fact or a clause"),
        ("q :- ff(1).", "ff/1 has no clauses. Did you mean 'f/1'?"),
        ("q :- f(1), !.", "no cut"),
        ("q :- f(1), \\+ q.", "Negative cycle"),
        ("0.5 :: g(_). q :- g(X).", "non-ground"),
        ("q :- X is 1 / 0, f(X).", "Division by zero"),
        ('q :- X is "a" * 999999999999, f(X).', "Unknown function"),
        ("q :- X is exp(1000), f(X).", "no value as a number"),
        ("0.5 :: q().", "argument is missing"),
        ("evidence(f(1)).", "holds no evidence"),
        ("evidence(f(1), false).", "holds no evidence"),
        ("1.5 :: q.", "not between 0 and 1"),
        ("0.6 :: q; 0.6 :: r.", "sum to 1.2"),
        ("0.6 :: q; r.", "needs a probability"),
        ("_ :: q.", "variable with no value"),
        ("t(0) :: q.", "start of 0 or 1"),
        ("t(_) :: q; 0.2 :: r.", "cannot mix"),
        ("nn(n, [X], Y) :: d(X, Y).", "gives a tensor"),
        ("nn(n, X, Y, [0, 1]) :: d(X, Y).", "list of inputs"),
        ("nn(n, [Z], Y, [0, 1]) :: d(X, Y).", "input Z"),
        ("nn(n, [X], Z, [0, 1]) :: d(X, Y).", "the output"),
        ("nn(n, [X], Y, [0, 0]) :: d(X, Y).", "twice"),
        ("nn(n, [X]) :: d(X, T). q :- d(a, 1), d(a, 2).", "two independent values"),
        ("nn(n, [X]) :: d(X). nn(n, [X], Y, [0]) :: e(X, Y). q :- d(a), e(b, 0).", "other inputs"),
    ],
)
def test_a_program_is_refused_with_its_line(text, cause, refusal):
    message = refusal(text)
    assert message.startswith(", line 2: ")
    assert cause in message


@pytest.mark.parametrize(
    ("query", "start"),
    [
        (None, ": there is no query"),
        ("sure", ": no query depends on a network"),
        ("f(1). f(2)", ', query "f(1). f(2)": this is not one goal'),
        ("f(1", ', query "f(1": ProbLog cannot read this'),
        (" ", ', query " ": this is not a goal'),
        ("sure(1)", ', query "sure(1)": sure/1 has no clauses'),
        ("any(Y)", ', query "any(Y)": an answer to any(Y) leaves a variable'),
        ("clash(Y)", ', query "clash(Y)": clash(Y) has no answer'),
        ("never(Y)", ', query "never(Y)": never(Y) has no answer'),
    ],
)
def test_a_query_is_refused(query, start, refusal):
    text = "sure. any(_) :- f(1). never(1) :- fail. 0.5 :: a; 0.5 :: b. clash(1) :- a, b."
    assert refusal(text, query).startswith(start)


@pytest.mark.parametrize(
    "text",
    [
        ":- use_module('{}.py').",
        ":- use_module('{}').",
        ":- use_module('{}.py', [a/0]).",
        ":- use_module(library('{}.py')).",
        ":- use_module(library(lists)), use_module('{}.py').",
        ":- use_module(library(db)).",
        ":- use_module(library(string)).",
        ":- use_module(library('lists.py')).",
        ":- load_external('{}.py').",
        ":- consult('{}.pl').",
        ":- ['{}.pl'].",
        "'_directive' :- use_module('{}.py').",
        "q :- use_module('{}.py').",
        "q :- '_use_module'(none, '{}.py').",
        "q :- ['{}.pl'].",
        "q :- load_external('{}.py').",
        "q :- call(use_module, '{}.py').",
        "q :- try_call(use_module('{}.py')).",
        "q :- G =.. [consult, '{}.pl'], G.",
        "q :- findall(x, use_module('{}.py'), L).",
        "q :- forall(true, use_module('{}.py')).",
        "q :- subquery(use_module('{}.py'), P).",
        ":- use_module(library(apply)). q :- maplist(use_module, ['{}.py']).",
        "query(use_module('{}.py')).",
        *(f"q :- {goal}." for goal in ("write(a)", "nl", "debugprint(a)", "dbg_printdb")),
    ],
)
def test_no_python_is_run_and_nothing_is_loaded(text, refusal, write, tmp_path):
    write("module.py", f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    write("module.pl", ":- use_module('module.py').")
    message = refusal(text.format((tmp_path / "module").as_posix()) + " query(q).", None)
    assert message.startswith(", line 2: ")
    assert any(cause in message for cause in ("is not run", "cannot be used", "load_external"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("q :- up(0). up(N) :- f(N), M is N + 1, up(M).", "open goals"),
        ("q :- n(N), f(N). n(0). n(N) :- n(M), N is M + 1.", "or answers"),
        ("q :- n(N), f(N). n(0). n(s(X)) :- n(X).", "steps"),
        ("q :- twice(a). twice(X) :- twice(g(X, X)).", "symbols"),
        ("q :- square(2). square(X) :- Y is X * X, square(Y).", "bits"),
        ("q :- X is 10 ** (10 ** 10).", "bits"),
        ("q :- 1 << 99999999999 > 0.", "bits"),
        ("(1 / 2 ** 99999999999) :: q.", "bits"),
        ("q :- between(1, 99999999999, X).", "steps"),
        ("q :- length(L, 99999999999).", "symbols"),
        ("q :- functor(T, g, 99999999999).", "symbols"),
        ("q :- findall(X, (between(1, 40, X), f(X)), L).", "steps"),
        (
            "q :- findall(x, w(40), L). w(0). w(N) :- N > 0, M is N - 1, (f(N) ; f(-N)), w(M).",
            "steps",
        ),
        ("q :- n(X), n(Y), n(Z), fail. n(X) :- between(1, 99, X).", "steps"),
        ("q :- p(1). p(X) :- f(X) ; between(1, 16, Y), f(X - Y), p(Y).", "steps"),
    ],
)
def test_endless_recursion_and_expansion_are_refused(text, cause, refusal, monkeypatch):
    monkeypatch.setattr(limits, "STEPS", 6_000)
    monkeypatch.setattr(limits, "RECURSION", 300)
    assert cause in refusal(text, kind=LimitError)


def test_proofs_too_deep_for_the_compiler_are_refused(refusal, monkeypatch):
    monkeypatch.setattr(limits, "DEPTH", 2)
    monkeypatch.setattr(limits, "DIAGRAM_EDGES", 2)
    message = refusal("q :- f(1), (f(2) ; f(3), (f(4) ; f(5))).", kind=LimitError)
    assert "past the limit of 2 levels" in message


def test_a_term_nested_too_deeply_is_refused(refusal):
    assert refusal(f"q :- f({'s(' * 6000}0{')' * 6000}).", kind=LongwayError).startswith(", line 2")


def test_damaged_programs_get_clear_messages(tmp_path):
    messages = {random_programs.check_damaged(seed, tmp_path) for seed in range(30)}
    assert len(messages) > 12
