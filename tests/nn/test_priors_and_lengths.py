"""The Reasoner on priors, fractions and arrays whose length varies, against brute force."""

import copy
import random
from fractions import Fraction

import pytest
import richer
import torch

import longway as lw
from longway.errors import DataError
from longway.nn.reasoning.concepts import log_probabilities, logit_shape

ROWS = 3


def tensor(knowledge, name, values):
    """A shorter array is padded with the first value of its domain."""
    variable = knowledge.variable(name)
    if variable.shape:
        values = [
            own + [variable.domain.values[0]] * (variable.shape[0] - len(own)) for own in values
        ]
    return torch.tensor(
        knowledge.encode(name, values),
        dtype=torch.float64 if variable.domain.kind == "fraction" else None,
    )


def observed(knowledge, variables, cases):
    def value(case, name):
        return len(case[name[4:-1]]) if name.startswith("len(") else case[name]

    return {name: tensor(knowledge, name, [value(c, name) for c in cases]) for name in variables}


def weight(knowledge, log_probs, case):
    total = 0
    for name, variable in knowledge.concepts.items():
        cells = case[name] if variable.shape else [case[name]]
        table = log_probs[name].reshape(len(variable.slots), -1)
        total = total + sum(table[i, variable.domain.position(v)] for i, v in enumerate(cells))
    return total.exp()


@pytest.mark.parametrize("seed", range(16))
def test_values_gradients_and_decoding(seed, any_order):
    knowledge, cases = richer.task(100 + seed)
    generator = torch.Generator().manual_seed(seed)
    logits = {
        name: torch.randn(ROWS, *logit_shape(v), generator=generator).double().requires_grad_()
        for name, v in knowledge.shown.items()
    }
    inference = "factored" if seed % 4 == 3 else "exact"
    reasoner = lw.nn.Reasoner(knowledge, kernel=seed % 2 == 0, inference=inference).double()
    if not reasoner.exact:
        reasoner = lw.nn.Reasoner(knowledge).double()
    for parameter in reasoner.parameters():
        parameter.data.normal_(generator=generator)
    priors = reasoner.priors.log_probabilities()
    possible = [
        c
        for c in cases
        if all(own[knowledge.concepts[n].domain.position(c[n])] > -99 for n, own in priors.items())
    ]
    if not possible:
        possible = cases
    rows = random.Random(seed).choices(possible, k=ROWS)
    result = reasoner(logits, observed(knowledge, knowledge.given, rows))
    expected, best = [], []
    for index, row in enumerate(rows):
        own = priors | {
            n: log_probabilities(v.domain, logits[n][index]) for n, v in knowledge.shown.items()
        }
        alike = [c for c in cases if (c["w"], len(c["d"])) == (row["w"], len(row["d"]))]
        weights = [weight(knowledge, own, case) for case in alike]
        fitting = [
            w
            for w, c in zip(weights, alike, strict=True)
            if all(c[y] == row[y] for y in ("y", "z") if y in c)
        ]
        expected.append(sum(fitting))
        by_row = {
            richer.row_of(knowledge, c): w.item() for c, w in zip(alike, weights, strict=True)
        }
        best.append((by_row, max(by_row.values())))
    found = result.log_prob(observed(knowledge, knowledge.labels, rows)).exp()
    torch.testing.assert_close(found, torch.stack(expected))
    leaves = [*logits.values(), *reasoner.parameters()]
    options = {"retain_graph": True, "allow_unused": True, "materialize_grads": True}
    gradients = (
        torch.autograd.grad(own.sum(), leaves, **options) for own in (found, sum(expected))
    )
    torch.testing.assert_close(*gradients)

    decoded = result.best() | observed(knowledge, knowledge.given, rows)
    for index, (by_row, most) in enumerate(best):
        cells = (
            (v, knowledge.decode(n, decoded[n][index].flatten()))
            for n, v in knowledge.declared.variables.items()
        )
        row = tuple(v.domain.position(value) for v, own in cells for value in own)
        assert not most or by_row[row] == pytest.approx(most)


def dice(prior):
    return lw.Knowledge(
        concepts={"type": "1..3[2]", "a": "0..1"},
        priors={"type": prior},
        labels={"y": "auto"},
        rules={"r": "y == sum(type) + a"},
    )


def test_only_learnt_priors_are_parameters():
    shapes = [
        [tuple(p.shape) for p in lw.nn.Reasoner(dice(prior)).parameters()]
        for prior in ([0.2, 0.3, 0.5], "learn", {"learn": [0.2, 0.3, 0.5], "shared": True})
    ]
    assert shapes == [[], [(2, 3)], [(3,)]]
    reasoner = lw.nn.Reasoner(dice("learn"))
    with pytest.raises(DataError, match="'type' has a prior, and so it takes no logits"):
        reasoner({"a": torch.zeros(2), "type": torch.zeros(2, 3)})
    next(reasoner.parameters()).data[0, 0] = 5
    fresh = lw.nn.Reasoner(dice("learn"))
    fresh.load_state_dict(reasoner.state_dict())
    for other in (fresh, copy.deepcopy(reasoner)):
        assert other.priors.probabilities()["type"][0, 0] > 0.98


def test_a_stated_prior_is_exact_in_a_float32_module():
    reasoner = lw.nn.Reasoner(dice({"learn": [0.1, 0.2, 0.7]}))
    found = reasoner({"a": torch.zeros(2).double()}).log_prob({"y": torch.tensor(2)})
    assert found.exp().item() == pytest.approx(0.1 * 0.1 * 0.5, abs=1e-15)


def test_tensors_hold_the_values_of_fractions():
    knowledge = lw.Knowledge(
        concepts={"a": "1..3"}, labels={"y": "auto"}, rules={"r": "y == 1 / a"}
    )
    assert knowledge.encode("y", [Fraction(1, 3), "1/2", 1, 0.3333]) == [1 / 3, 0.5, 1, 1 / 3]
    result = lw.nn.Reasoner(knowledge)({"a": torch.tensor([[0.0, 0, 5]])})
    assert (
        knowledge.decode("y", result.mode["y"])
        == knowledge.decode("y", result.mode["y"].float())
        == [Fraction(1, 3)]
    )
    assert (
        result.log_prob({"y": torch.tensor([1 / 3])})
        > -0.1
        > -4
        > result.log_prob({"y": torch.tensor([1])})
    )
    with pytest.raises(DataError, match="outside its domain"):
        result.log_prob({"y": torch.tensor([2])})


def test_logits_past_the_end_mean_nothing():
    knowledge = lw.Knowledge(
        concepts={"d": "0..2[1..2]"}, labels={"y": "auto"}, rules={"r": "y == sum(d)"}
    )
    logits = torch.tensor([[0.0, 0, 0], [torch.nan, torch.inf, 1]])
    result = lw.nn.Reasoner(knowledge)({"d": logits}, {"len(d)": torch.tensor(1)})
    assert result.log_prob({"y": torch.tensor(2)}).exp().item() == pytest.approx(1 / 3)
    with pytest.raises(DataError, match=r"'len\(d\)' needs a value"):
        lw.nn.Reasoner(knowledge)({"d": logits})
