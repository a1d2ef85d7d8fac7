"""A verdict is about the training that will really happen."""

import itertools
import json
import math

import pytest
import seen_in_training
import tasks
from tasks import EVEN_ODD

import longway as lw
from longway.errors import DataError
from longway.shortcuts import audit_stream, compare, plan_collection
from longway.shortcuts.optima import factored

ADDITION = tasks.path("addition")
PAIRS = list(itertools.product(range(4), repeat=2))
TWO_LABELS = lw.Knowledge(
    types={"digit": "0..3"},
    concepts={"a": "digit", "b": "digit"},
    labels={"odd": "bool", "total": "0..6"},
    rules={"parity": "odd == (a + b) % 2", "sum": "total == a + b"},
)


def recording_total(where):
    return [{"odd": (a + b) % 2, "total": a + b if where(a, b) else None} for a, b in PAIRS]


@pytest.mark.parametrize("first", range(0, 400, 50))
@pytest.mark.slow
def test_no_verdict_is_falsely_clean(first):
    clean = [seen_in_training.check(seed)[1] for seed in range(first, first + 50)]
    assert any(clean)


def test_the_brute_force_finds_what_a_missing_label_allows():
    rows = [seen_in_training.Row((a, b, (a + b) % 2, a + b), {2, 3}) for a, b in PAIRS]
    assert not seen_in_training.has_shortcut(TWO_LABELS, rows, rows, "declared")
    assert seen_in_training.has_shortcut(TWO_LABELS, rows, rows, "entangled")
    for row in rows:
        row.recorded.remove(3)
    assert seen_in_training.has_shortcut(TWO_LABELS, rows, rows, "declared")


def test_a_label_counts_only_where_it_is_recorded():
    def audit(where, copies=1):
        return lw.audit(TWO_LABELS, support=PAIRS, data=recording_total(where) * copies)

    assert audit(lambda a, b: True).passes
    never = audit(lambda a, b: False)
    assert (never.optima, never.shortcut_free) == (32, False)
    assert "Never recorded, so not counted: the label(s) total." in never.assumptions
    assert lw.plan(TWO_LABELS, support=PAIRS, data=recording_total(lambda a, b: False)).cost == 4
    assert audit(lambda a, b: a + b <= 1).optima == 4
    unsure = audit(lambda a, b: a == 0, copies=3)
    assert (unsure.shortcut_free, unsure.exact, unsure.lower_bound) == (None, False, 1)
    assert unsure.upper_bound > 1
    assert "only some rows" in unsure.verdict


def test_a_support_that_the_data_cannot_have_proves_nothing():
    data = recording_total(lambda a, b: True)
    assert "such as a=3, b=3" in lw.audit(TWO_LABELS, support=PAIRS, data=data[:-1]).verdict
    assert lw.audit(TWO_LABELS, support=PAIRS, data=data[:1] + data[2:]).shortcut_free is None


def test_annotations_hold_an_entangled_encoder_only_on_their_own_rows():
    pairs = list(itertools.product(range(10), repeat=2))
    data = [{"y": a + b} | ({"a": a, "b": b} if a == b else {}) for a, b in pairs]
    options = {"support": pairs, "extractor": "entangled"}
    by_rows = lw.audit(ADDITION, annotated_rows=[(d, d) for d in range(10)], **options)
    assert lw.audit(ADDITION, data=data, **options).optima == by_rows.optima > 1


def test_an_annotation_whose_unit_is_unknown_is_left_aside_and_said_to_be():
    result = lw.audit(tasks.path("three-digits"), data=[{"y": 5, "d[0]": 1}, {"y": 6}])
    assert any(text.startswith("Not counted: 1 annotated") for text in result.assumptions)


def test_the_order_of_many_rows_plays_no_part(monkeypatch):
    knowledge = lw.Knowledge(
        concepts={"a": "0..9", "b": "0..9"},
        labels={"y": "0..9", "z": "0..9"},
        rules={"first": "y == min(a, 8)", "second": "z == (a + b) % 10 if a < 8 else z == b"},
    )
    data = [{"y": y, "z": 0} for y in range(9)]
    assert [lw.audit(knowledge, data=rows).optima for rows in (data, data[::-1])] == [4, 4]
    monkeypatch.setattr("longway.shortcuts.problem.support._ASSUMED_EDGES", 1)
    for rows in (data, data[::-1]):
        result = lw.audit(knowledge, data=rows)
        assert result.shortcut_free is False
        assert "each label column of the table by itself" in " ".join(result.assumptions)


def test_labels_alone_are_never_clean_unless_they_determine_the_support(cli, write):
    pairs = (line.split(",") for line in EVEN_ODD.read_text().split()[1:])
    data = write("d.csv", "y\n" + "".join(f"{int(a) + int(b)}\n" for a, b in pairs))
    assert cli("audit", ADDITION, "--data", data, "--strict")[0] == 1
    every_sum = [{"y": y, "task": y % 2} for y in range(19)]
    result, plan = lw.audit(ADDITION, data=every_sum), lw.plan(ADDITION, data=every_sum)
    assert (result.optima, result.shortcut_free, plan.complete) == (1, None, False)
    stream = audit_stream(ADDITION, data=every_sum)
    assert stream.stages[-1].so_far.shortcut_free is None
    for text in map(str, (plan, stream)):
        assert "longway teach" in text
        assert "is needed" not in text
    assert "1?" in str(compare(ADDITION, data=every_sum))
    numbers = tasks.adding(rule="y == 4 * a + b", most=15)
    determined = lw.audit(numbers, data=[{"y": y} for y in range(16)])
    assert (determined.passes, determined.support) == (True, "given")


@pytest.mark.parametrize("extractor", ["disentangled", "permuted"])
def test_nothing_keeps_an_encoder_to_its_own_part_of_one_input(cli, extractor):
    arguments = [tasks.path("three-digits"), "--extractor", extractor, "--annotated", "digit"]
    status, out, _ = cli("audit", *arguments, "--strict", "--json")
    assert (status, json.loads(out)["shortcut_free"], json.loads(out)["optima"]) == (1, None, "1")


def test_an_empty_fix_is_not_called_enough_where_the_verdict_is_undecided():
    support = list(itertools.product(range(2), repeat=3))
    fix = plan_collection(tasks.path("three-digits"), support=support, extractor="disentangled")
    assert (fix.cost, str(fix).startswith("Undecided")) == (0, True)


def test_untaught_concepts(cli):
    result = json.loads(cli("audit", tasks.path("alike"), "--json")[1])
    assert result["untaught"] == ["z"]
    assert lw.audit(ADDITION).untaught == ()
    knowledge = lw.Knowledge(
        concepts={"d": "bool[3]", "e": "bool"},
        labels={"y": "bool", "z": "bool"},
        rules={"first": "y == (d[0] or (d[0] and d[1]))", "second": "z == (e and d[2])"},
    )
    assert lw.audit(knowledge).untaught == ("d[1]",)
    unrecorded = lw.audit(knowledge, data=[{"y": True, "z": None}, {"y": False, "z": None}])
    assert unrecorded.untaught == ("d[1]", "d[2]", "e")


def test_many_shortcuts_are_put_in_words_and_a_long_plan_is_cut():
    result = lw.audit(tasks.path("alike"))
    assert result.summary[:2] == (
        "colour, shape, material: the values may be renamed in any way.",
        "size: never taught.",
    )
    assert lw.audit(tasks.path("alike"), annotated=["size", "colour=0"]).summary[:2] == (
        "colour: the values may be renamed within {1, 2, 3, 4, 5, 6, 7}.",
        "shape, material: the values may be renamed in any way.",
    )
    plan = lw.plan(tasks.path("three-digits"))
    assert (plan.cost, plan.worst_case, "worst case" in str(plan)) == (998, True, True)
    assert max(str(plan).count("\n"), str(result).count("\n")) < 35


@pytest.mark.parametrize("option", ["support", "data"])
def test_predictions_are_not_taken_for_the_truth(cli, write, option):
    table = write("p.csv", "a,a_confidence,b,b_confidence,y,y_confidence\n0,1,0,1,0,1\n")
    status, _, err = cli("audit", ADDITION, f"--{option}", table)
    assert (status, "longway diagnose" in err) == (2, True)
    columns = {f"{name}{suffix}": [0] for name in "aby" for suffix in ("", "_confidence")}
    with pytest.raises(DataError, match="predictions"):
        lw.audit(ADDITION, **{option: columns})


def test_a_rule_table_in_which_some_vectors_have_two_labels_under_reconstruction():
    rows = [(a, b, int(a > 1)) for a, b in PAIRS] + [(0, 0, 1), (0, 1, 1)]
    knowledge = lw.Knowledge(
        concepts={"a": "0..3", "b": "0..4"},
        labels={"y": "0..1"},
        rules={"table": f"(a, b, y) in {rows}"},
        inputs={"photo": ["a", "b"]},
    )
    result = lw.audit(knowledge, support=rows, reconstruction=True, time_limit=5)
    assert result.optima == 2 * math.factorial(6) * math.factorial(8)


@pytest.mark.parametrize("command", ["audit", "plan", "check"])
def test_the_time_limit_covers_reading_the_rules(cli, write, command):
    chain = write(
        "f.cnf", "p cnf 9000 8999\n" + "".join(f"-{i} {i + 1} 0\n" for i in range(1, 9000))
    )
    status, out, err = cli(command, chain, "--time-limit", 0, "--json")
    if command == "check":
        assert (status, "--time-limit" in err) == (2, True)
    else:
        result = json.loads(out)
        assert (status, result["stopped"]) == (0, "the time limit was reached")
        assert not result.get("shortcut_free")
        assert not result.get("complete")


def test_ctrl_c_ends_a_whole_comparison_or_stream(monkeypatch):
    searches = []

    def interrupt(self):
        searches.append(self)
        raise KeyboardInterrupt

    monkeypatch.setattr(factored.Factored, "shortcuts", interrupt)
    table = compare(ADDITION, support=EVEN_ODD, annotated="digit=0")
    stream = audit_stream(ADDITION, support=[{"a": t, "b": 1, "task": t} for t in range(5)])
    assert len(searches) == 2
    assert table.audits["R"]["declared"].stopped == "interrupted"
    assert (stream.stages[-1].so_far.shortcut_free, len(stream.stages)) == (None, 5)
    assert "unfinished" in str(stream)


@pytest.mark.slow
def test_a_grid_too_large_to_compile_with_a_label_or_a_support():
    tables = tasks.load("sudoku9").tables
    grid = [[(3 * (r % 3) + r // 3 + c) % 9 + 1 for c in range(9)] for r in range(9)]
    assert lw.audit(tasks.path("sudoku9"), support=[{"g": grid}]).optima == math.factorial(9)
    rules = tables["rules"] | {"centre": "odd == g[4][4] % 2"}
    labelled = lw.Knowledge.from_tables(tables | {"labels": {"odd": "bool"}, "rules": rules})
    assert lw.audit(labelled).optima == math.factorial(5) * math.factorial(4)
