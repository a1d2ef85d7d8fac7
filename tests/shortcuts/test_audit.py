import itertools
import json
import math
import pickle

import numpy as np
import pytest
import tasks
import torch
from tasks import EVEN_ODD, EXAMPLES

import longway as lw
from longway.errors import DataError
from longway.integers import digits
from longway.shortcuts import compare, plan_collection, plan_rules
from longway.shortcuts.optima import factored

ADDITION = tasks.path("addition")


def as_json(cli, *arguments):
    status, out, err = cli(*arguments, "--json")
    assert status == 0, err
    return json.loads(out)


def test_every_result_states_its_assumptions():
    assumed, given = lw.audit(ADDITION), lw.audit(ADDITION, support=EVEN_ODD)
    assert (assumed.support, assumed.shortcut_free, given.support) == ("assumed", True, "given")
    assert str(assumed).startswith("Conditional")
    assert "optimistic" in str(assumed)
    assert "digit (shared by a, b)" in str(given)
    assert lw.audit(EXAMPLES / "ambulance" / "traffic.toml").optima == 1024
    assert pickle.loads(pickle.dumps(given)).optima == 36


def test_a_support_from_python_in_any_form():
    pairs = [(0, 1), (0, 2)]
    forms = [
        pairs,
        set(pairs),
        iter(pairs),
        np.array(pairs),
        torch.tensor(pairs),
        [(0, 1, 1), (0, 2, 2)],
    ]
    forms += [[{"a": a, "b": b} for a, b in pairs], {"a": [0, 0], "b": [1, 2]}]
    assert [lw.audit(ADDITION, support=form).optima for form in forms] == [2] * len(forms)
    assert lw.audit(tasks.path("xor3"), support=[{"g": [True, False, 1]}]).optima == 2
    with pytest.raises(DataError, match="row 1, column 'b': '12' is outside"):
        lw.audit(ADDITION, support=[(0, 1), (0, 12)])


def test_the_constant_map_is_a_shortcut_when_the_label_never_varies():
    knowledge = lw.Knowledge(
        concepts={"a": "bool", "b": "bool"}, labels={"y": "bool"}, rules={"r": "y == (a or b)"}
    )
    result = lw.audit(knowledge, support=[(0, 1), (1, 0), (1, 1)])
    assert {"a": {False: True}, "b": {False: True}} in [
        shortcut.maps for shortcut in result.shortcuts()
    ]


def test_strict_fails_on_shortcuts_and_on_unseen_values(cli, write):
    zeros = write("zeros.csv", "a,b\n0,0\n")
    result = as_json(cli, "audit", ADDITION, "--support", zeros)
    assert (result["optima"], result["shortcut_free"]) == ("1", True)
    assert result["unseen"] == [{"digit": digit} for digit in range(1, 10)]
    assert cli("audit", ADDITION, "--support", zeros, "--strict")[0] == 1
    assert cli("audit", ADDITION, "--support", EVEN_ODD, "--strict")[0] == 1
    assert cli("audit", ADDITION, "--strict")[0] == 0


def test_one_optimum_is_undecided_where_a_vector_admits_several_labels(cli):
    flags = [f"--annotated={name}" for name in ("red", "green", "pedestrian")]
    result = as_json(cli, "audit", tasks.path("traffic-loose"), *flags)
    assert (result["optima"], result["shortcut_free"]) == ("1", None)
    assert cli("audit", tasks.path("traffic-loose"), *flags, "--strict")[0] == 1


@pytest.mark.slow
def test_huge_counts(cli, write):
    result = as_json(cli, "audit", write("free.cnf", "p cnf 7200 0\n"))
    assert result["optima"] == digits(4**7200)
    result = as_json(cli, "audit", tasks.path("xor100"), "--extractor", "entangled")
    assert (result["optima"], result["exact"], result["shortcut_free"]) == (None, True, False)
    assert result["log10_optima"] == pytest.approx(2**100 * 99 * math.log10(2))


@pytest.mark.parametrize(
    ("rule", "concepts", "optima"),
    [
        ("y == (d[0] == d[1])", "digit[2]", math.factorial(10)),
        ("y == all_different(d)", "digit[10]", math.factorial(10)),
        ("y == sum(d) % 2", "digit[20]", 2 * 5**10),
        ("y == (max(d) > 4)", "digit[12]", 5**10),
    ],
)
@pytest.mark.slow
def test_many_optima_are_counted_without_listing_them(rule, concepts, optima):
    knowledge = lw.Knowledge(
        types={"digit": "0..9"}, concepts={"d": concepts}, labels={"y": "bool"}, rules={"r": rule}
    )
    assert lw.audit(knowledge).optima == optima


def test_a_short_time_limit_gives_a_marked_bound(cli):
    result = as_json(cli, "audit", ADDITION, "--support", EVEN_ODD, "--time-limit", 0)
    assert (result["optima"], result["exact"], result["shortcut_free"]) == (None, False, None)
    assert int(result["lower_bound"]) <= 36 <= int(result["upper_bound"])
    plan = as_json(cli, "plan", ADDITION, "--support", EVEN_ODD, "--time-limit", 0)
    assert not plan["optimal"]
    assert lw.audit(ADDITION, support=EVEN_ODD, annotated=plan["annotate"]).optima == 1


def test_the_verdict_survives_an_interrupted_count(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(factored.Factored, "count", interrupt)
    result = lw.audit(ADDITION, support=EVEN_ODD)
    assert (result.shortcut_free, result.optima, result.exact, result.stopped) == (
        False,
        None,
        False,
        "interrupted",
    )
    assert 2 <= result.lower_bound <= 36 <= result.upper_bound
    assert "at least" in str(result)


def test_evidence_by_value():
    result = lw.audit(ADDITION, support=[(0, 0), (2, 3), (2, 4)])
    statuses = {status.value: (status.status, status.confused_with) for status in result.values}
    assert statuses[0] == ("pinned", ())
    assert statuses[2] == ("confusable", (0, 1, 3, 4, 5))
    assert statuses[7] == ("unseen", ())
    assert len({repr(example.maps) for example in result.examples}) == 3


def test_checking_a_map(cli):
    options = ["audit", ADDITION, "--support", EVEN_ODD, "--map"]
    assert as_json(cli, *options, "digit:0=5,2=7,4=9,6=1,8=3")["map"]["optimum"]
    broken = as_json(cli, *options, "digit:0=5")["map"]
    assert (broken["row"], broken["predicted"]) == ({"a": 0, "b": 6, "y": 6}, {"a": 5, "b": 6})
    assert cli(*options, "digit:0=15")[0] == cli(*options, "digit")[0] == 2


def test_pedestrians_read_as_red_lights_fail_the_ambulance(cli):
    folder = EXAMPLES / "ambulance"
    cases = as_json(cli, "audit", folder / "traffic.toml", "--transfer", folder / "ambulance.toml")[
        "transfer"
    ]["cases"]
    (case,) = (case for case in cases if case["label"] == {"action": "stop"})
    assert case["row"] == {"red": False, "green": False, "pedestrian": True, "emergency": True}
    assert case["predicted"] == {"red": True, "green": False, "pedestrian": False}
    assert case["predicted_label"] == {"action": "go"}
    status, _, err = cli("audit", folder / "traffic.toml", "--transfer", ADDITION)
    assert status == 2
    assert "same concepts" in err


def test_rows_that_contradict_the_rules(cli, write):
    support = write("s.csv", "a,b,y\n0,1,1\n2,2,5\n0,2,2\n3,3,0\n")
    status, _, err = cli("audit", ADDITION, "--support", support)
    assert status == 2
    assert "row 3: a=2, b=2, y=5 contradicts rule 'sum'" in err
    assert "2 of 4 rows" in err
    result = as_json(cli, "audit", ADDITION, "--support", support, "--contradictions", "drop")
    assert (result["optima"], result["left_out"]) == ("2", 2)


def test_a_data_table_gives_a_conditional_verdict_from_its_labels(write):
    data = write("d.csv", "left,right,y,a\nx,x,1,\nx,x,17,\n")
    result = lw.audit(EXAMPLES / "addition.toml", data=data)
    assert (result.support, result.optima, result.unseen_count) == ("assumed", 4, 6)
    assert lw.audit(EXAMPLES / "addition.toml", data=write("d.csv", "y,a\n1,0\n17,\n")).optima == 2


def test_the_table_of_mitigations():
    table = compare(tasks.path("addmul5"), support=tasks.CONFORMANCE / "support" / "add-mul.csv")
    declared = {name: row["declared"].optima for name, row in table.audits.items()}
    assert declared == {
        "none": 1,
        "C": 1,
        "R": 1,
        "C + R": 1,
        "without sum": 10,
        "without product": 2,
    }
    assert table.audits["none"]["entangled"].optima == 2**6
    assert "disentangled" in str(table)


def test_costs_exclusions_and_budgets(cli):
    options = ["plan", ADDITION, "--support", EVEN_ODD]
    priced = as_json(
        cli, *options, "--cost", "digit:3", "--cost", "digit=8:0.5", "--cost", "digit=3:2"
    )
    assert (priced["annotate"], priced["cost"]) == ([{"digit": 3}, {"digit": 8}], 2.5)
    no_odds = as_json(cli, *options, *(f"--cannot-annotate=digit={d}" for d in (1, 3, 5, 7, 9)))
    assert (no_odds["cost"], no_odds["complete"], no_odds["remaining"]) == (1, False, "6")
    assert as_json(cli, *options, "--budget", 1)["remaining"] == "6"
    assert as_json(cli, *options, "--budget", 5)["cost"] == 2
    for wrong in (
        ["--extractor", "permuted"],
        ["--count-unseen"],
        ["--cost", "digit:-1"],
        ["--cost", "digit"],
    ):
        assert cli(*options, *wrong)[0] == 2


def test_one_new_pair_is_enough_for_even_odd():
    fix = plan_collection(ADDITION, support=EVEN_ODD)
    assert (fix.cost, fix.optimal, fix.complete) == (1, True, True)
    assert not plan_collection(tasks.path("distance"), support=[(0, 9), (9, 0)]).complete


@pytest.mark.parametrize("header", ["a,b", "a,b,y"])
def test_the_fewest_candidate_rules(cli, write, header):
    labels = '[labels]\nlow = "bool"\nodd = "bool"\np = "0..81"\n'
    rules = {"low": "low == (a + b < 11)", "odd": "odd == a % 2", "product": "p == a * b"}
    candidates = write(
        "c.toml", labels + "[rules]\n" + "".join(f'{k} = "{v}"\n' for k, v in rules.items())
    )
    rows = [(0, 6, 6), (6, 0, 6), (2, 6, 8)]
    support = write(
        "s.csv", "\n".join([header, *(",".join(map(str, r[: len(header) // 2 + 1])) for r in rows)])
    )
    result = as_json(cli, "plan", ADDITION, "--support", support, "--candidates", candidates)
    assert (result["rules"], result["optimal"]) == (["product"], True)
    useless = {"labels": {"low": "bool"}, "rules": {"low": rules["low"]}}
    assert not plan_rules(ADDITION, useless, support=support).complete


def test_the_plan_points_to_rows(write):
    data = write("d.csv", "left,right,y,split\np,q,6,train\nr,s,12,train\nt,u,12,test\n")
    flags = {"support": EVEN_ODD, "data": data, "costs": {"digit": 5, "digit=4": 1, "digit=1": 1}}
    plan = lw.plan(EXAMPLES / "addition.toml", **flags)
    assert plan.annotate == [{"digit": 1}, {"digit": 4}]
    assert [[(s.row, s.file, s.chance) for s in found] for found in plan.rows] == [
        [(2, "p", 0.25), (2, "q", 0.25)],
        [(3, "r", 0.25), (3, "s", 0.25)],
    ]


def test_mixtures_of_optima_are_optima():
    """Proposition 3 (i). Under A1, p(c|x) is p(c|g) (Lemma 1), so the logits can come from g."""
    knowledge = tasks.load("addition")
    pairs = np.loadtxt(EVEN_ODD, int, delimiter=",", skiprows=1)
    maps = [
        s.maps["digit"] for s in itertools.islice(lw.audit(knowledge, support=pairs).shortcuts(), 3)
    ]
    images = torch.tensor([[m.get(digit, digit) for digit in range(10)] for m in [{}, *maps]])[
        :, pairs
    ]
    logits = torch.eye(10)[images].log()
    result = lw.nn.Reasoner(knowledge)({"a": logits[:, :, 0], "b": logits[:, :, 1]})
    each = result.log_prob({"y": torch.tensor(pairs.sum(1)).expand(4, -1)}).exp()
    torch.testing.assert_close(torch.tensor([0.1, 0.2, 0.3, 0.4]) @ each, torch.ones(16))


def test_a_mixture_within_one_encoder_is_an_optimum_only_if_every_pairing_is():
    soft = {"a": torch.eye(10)[[1, 3]].mean(0).log(), "b": torch.eye(10)[[4, 6]].mean(0).log()}
    parity, addition = (
        lw.nn.Reasoner(tasks.load(name))(soft) for name in ("sum-parity", "addition")
    )
    assert parity.log_prob({"odd": 1}).exp().item() == pytest.approx(1)
    assert addition.log_prob({"y": 7}).exp().item() == pytest.approx(0.5)


def test_without_a2_a_mixture_can_match_what_no_other_map_does():
    """Proposition 3 (iii): c = 2 admits both labels, as does an even mix of 0 and 1."""
    knowledge = lw.Knowledge(
        concepts={"c": "0..2"}, labels={"y": "bool"}, rules={"r": "c == 2 or y == c"}
    )
    result = lw.audit(knowledge)
    assert all(2 not in shortcut.maps["c"] for shortcut in result.shortcuts())
    logits = torch.tensor([[0, 0, 1], [0.5, 0.5, 0]]).log()
    true, mixed = lw.nn.Reasoner(knowledge)({"c": logits}).log_prob({"y": torch.ones(2)})
    assert mixed.item() == pytest.approx(true.item())


def test_a_huge_class_of_rows_does_not_delay_the_verdict_under_reconstruction():
    result = lw.audit(
        tasks.path("xor100"), extractor="entangled", reconstruction=True, time_limit=20
    )
    assert (result.shortcut_free, result.exact) == (False, True)
