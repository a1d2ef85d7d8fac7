import json

import pytest
import torch
from tasks import CASES, CONFORMANCE, LARGE

import longway as lw


@pytest.fixture(autouse=True)
def beside_the_cases(monkeypatch):
    monkeypatch.chdir(CONFORMANCE)


def name(case):
    return " ".join(case.get("args") or [case["task"]])


def with_large(kind):
    return [*CASES[kind], *(pytest.param(case, marks=pytest.mark.slow) for case in LARGE[kind])]


@pytest.mark.parametrize("case", LARGE["verdict"], ids=name)
def test_verdict(cli, case):
    result = json.loads(cli("audit", *case["args"], "--json")[1])
    assert result["shortcut_free"] == case["shortcut_free"]


@pytest.mark.parametrize("case", with_large("audit"), ids=name)
def test_audit(cli, case):
    status, out, _ = cli("audit", *case["args"], "--json")
    result = json.loads(out)
    assert (status, result["optima"], result["exact"]) == (0, case["optima"], True)


@pytest.mark.parametrize("case", with_large("plan"), ids=name)
def test_plan_and_giving_it_back(cli, case):
    result = json.loads(cli("plan", *case["args"], "--json")[1])
    assert (result["cost"], result["optimal"]) == (case["cost"], True)
    units = [
        ",".join(f"{key}={value}" for key, value in unit.items()) for unit in result["annotate"]
    ]
    flags = [f"--annotated={unit}" for unit in units]
    assert json.loads(cli("audit", *case["args"], *flags, "--json")[1])["optima"] == "1"


@pytest.mark.parametrize("case", CASES["likelihood"], ids=name)
def test_likelihood(case):
    knowledge, logits = lw.Knowledge.load(case["task"]), {}
    for concept, weights in case["weights"].items():
        logs = torch.tensor(weights).float().log()
        logits[concept] = (
            logs[1] - logs[0] if knowledge.concepts[concept].domain.kind == "bool" else logs
        )
    distribution = lw.nn.Reasoner(knowledge)(logits)
    for labels, expected in case["p"]:
        encoded = {key: torch.tensor(knowledge.encode(key, value)) for key, value in labels.items()}
        assert distribution.log_prob(encoded).exp().item() == pytest.approx(expected, abs=1e-6)
