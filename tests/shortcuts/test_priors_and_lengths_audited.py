"""The audit of tasks with priors, fractions and arrays whose length varies."""

import json
import random
from fractions import Fraction

import pytest
import richer
import tasks

import longway as lw


@pytest.mark.parametrize("seed", range(45))
def test_counts_are_those_of_every_map(seed):
    source, extractor = random.Random(seed), ("declared", "disentangled", "entangled")[seed % 3]
    knowledge, cases = richer.task(seed, small=True)
    chances = [richer.chances(knowledge, cases, Fraction(n, 7)) for n in (1, 5)]
    if not (support := list(chances[0])):
        with pytest.raises(lw.errors.TaskError, match="never hold"):
            lw.audit(knowledge)
        return
    options, size = {}, len(knowledge.concepts["a"].domain)
    if source.random() < 0.6 or (extractor == "disentangled" and size == 3):
        support = source.sample(support, min(len(support), source.randint(1, 3)))
        options["support"] = [{"a": a, "d": list(d)} for a, d in support]
    result = lw.audit(knowledge, extractor=extractor, **options)
    expected = richer.optima(support, chances, extractor, size)
    learnt = any(prior.learnt for prior in knowledge.priors.values())
    never_there = extractor == "disentangled" and max(len(d) for _, d in support) < 2
    if never_there:  # an encoder that sees nothing has one value that is free
        expected *= size ** (2 - max(len(d) for _, d in support))
    assert (result.lower_bound if learnt else result.optima, result.exact) == (expected, not learnt)
    if expected > 1 or not knowledge.priors:
        assert result.shortcut_free is (expected == 1)
    elif learnt:
        assert result.shortcut_free is None
    assert all(result.check_map(example).optimum for example in result.examples)
    assert any("Priors: no input shows h, k" in line for line in result.assumptions) == bool(
        knowledge.priors
    )


def noisy(prior, rule="y == (a != flip)", a="bool"):
    return lw.Knowledge(
        concepts={"a": a, "flip": "bool"},
        priors={"flip": prior},
        labels={"y": "auto"},
        rules={"r": rule},
    )


def test_a_verdict_rests_on_the_labels_probabilities():
    both = [{"a": False}, {"a": True}]
    assert lw.audit(noisy(0.1), support=both).passes
    fair = lw.audit(noisy(0.5), support=both)
    assert (fair.optima, fair.untaught) == (4, ("a",))
    learnt = lw.audit(noisy("learn"), support=both, annotated="a")
    assert (learnt.shortcut_free, learnt.exact, learnt.values) == (None, False, ())
    assert "is learnt" in learnt.verdict


def test_no_clean_verdict_where_hedging_fits_as_well():
    """A network that gives 0 and 2 half each has the label's chances of a true 1."""
    result = lw.audit(noisy(0.5, "y == (a + flip >= 2)", "0..2"))
    assert (result.optima, result.shortcut_free) == (1, None)
    assert "hedges" in result.doubts[0]


def test_a_learnt_rule_table_and_a_large_task_are_undecided():
    table = lw.Knowledge(
        types={"digit": "0..2"},
        concepts={"a": "digit", "b": "digit", "t": "0..2[3][3]"},
        priors={"t": "learn"},
        labels={"y": "0..2"},
        rules={"r": "y == t[a][b]"},
    )
    assert lw.audit(table).shortcut_free is None
    assert (
        not lw.shortcuts.plan(table).annotate
        and "no annotation is needed" not in str(lw.shortcuts.plan(table)).lower()
    )
    large = lw.audit(noisy(0.1, "y == sum(a) + flip", "0..9[6]"))
    assert large.shortcut_free is None
    assert "too large to sum over the prior of flip" in large.verdict


def test_a_value_past_the_end_is_not_seen():
    knowledge = lw.Knowledge(
        types={"digit": "0..2"},
        concepts={"d": "digit[1..2]"},
        labels={"y": "auto"},
        rules={"r": "y == sum(d)", "positive": "all(d)"},
        inputs={"image": {"each": ["d"]}},
    )
    data = [{"len(d)": 1, "y": 1}, {"len(d)": 2, "y": 4}]
    for options in ({}, {"support": [{"d": [1]}, {"d": [2, 2]}]}, {"data": data}):
        result = lw.audit(knowledge, **options)
        assert (result.optima, result.shortcut_free, result.unseen) == (1, True, ({"digit": 0},))
    fix = lw.shortcuts.plan_collection(knowledge.without("positive"), support=[{"d": [1, 2]}])
    assert fix.collect and all(len(row) == 1 + row["len(d)"] for row in fix.collect)


@pytest.mark.parametrize("command", [["audit"], ["audit", "--compare"], ["plan"]])
def test_the_commands_take_priors_and_fractions(cli, write, command):
    text = (
        (tasks.EXAMPLES / "exceptions.toml")
        .read_text()
        .replace('"0..9"', "[0.5, 1, 1.5]")
        .replace('"0..18"', "[1, 1.5, 2, 2.5, 3]")
    )
    data = write("data.csv", "y,a\n2,\n2.5,1/2\n")
    support = write("support.csv", "a,b\n0.5,1.5\n1.5,0.5\n")
    status, out, err = cli(
        *command, write("task.toml", text), "--support", support, "--data", data, "--json"
    )
    assert (status, err) == (0, "")
    assert json.loads(out) and "no input shows broken" in out
