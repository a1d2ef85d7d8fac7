import collections
import copy
import io
import math
import pickle
import random

import brute
import pytest
import tasks
import torch

from longway import Knowledge
from longway.errors import DataError, LimitError, TaskError
from longway.nn import ConceptDistribution, Reasoner
from longway.nn.reasoning.concepts import log_probabilities, logit_shape


def random_logits(knowledge, *batch, dtype=torch.float64, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return {
        name: torch.randn(
            (*batch, *logit_shape(v)), generator=generator, dtype=dtype
        ).requires_grad_()
        for name, v in knowledge.concepts.items()
    }


def world_probabilities(knowledge, logits, rows):
    """p(c) for each of `rows`, where the logits have no batch axis."""
    tables = [
        table
        for name, v in knowledge.concepts.items()
        for table in log_probabilities(v.domain, logits[name]).reshape(-1, len(v.domain))
    ]
    return sum(
        table[column] for table, column in zip(tables, torch.tensor(rows).T, strict=False)
    ).exp()


def satisfiable_task(seed):
    source = random.Random(seed)
    while True:
        try:
            knowledge = brute.random_task(source)
        except TaskError:
            continue
        if rows := [row for row in brute.models(knowledge) if row[-2] == seed % 2]:
            return knowledge, rows


@pytest.mark.parametrize("seed", range(30))
def test_a_mixture_matches_brute_force(seed, any_order):
    knowledge, rows = satisfiable_task(seed)
    parts, shares = [random_logits(knowledge, seed=seed + i) for i in range(3)], [0.5, 0.3, 0.2]
    mixture = ConceptDistribution(knowledge, parts, weights=shares)
    result = Reasoner(knowledge)(mixture, given={"p": torch.tensor(seed % 2)})
    mass = sum(
        w * world_probabilities(knowledge, p, rows) for w, p in zip(shares, parts, strict=True)
    )
    z = collections.Counter(row[:-1] for row in rows)
    weights = mass / torch.tensor([z[row[:-1]] for row in rows])
    labels, a = torch.tensor([(row[-1] - 1, row[0]) for row in rows]).T
    leaves = [value for part in parts for value in part.values()]
    for y in labels.unique().tolist():
        found, expected = result.log_prob({"y": torch.tensor(y)}), weights[labels == y].sum().log()
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(result.log_satisfied({"y": y}), mass[labels == y].sum().log())
        gradients = (torch.autograd.grad(v, leaves, retain_graph=True) for v in (found, expected))
        torch.testing.assert_close(*gradients)
        by_a = torch.stack([weights[(labels == y) & (a == value)].sum() for value in range(3)])
        torch.testing.assert_close(result.posterior({"y": y})["a"], by_a / by_a.sum())
    totals = {y: weights[labels == y].sum().item() for y in labels.unique().tolist()}
    assert totals[result.mode["y"].item()] == pytest.approx(max(totals.values()))


@pytest.mark.parametrize("components", [1, 3])
def test_the_concept_distribution_matches_brute_force(components):
    knowledge = Knowledge(concepts={"n": "1..3", "flag": "bool"}, rules={"r": "n > 0"})
    parts = [random_logits(knowledge, 5, seed=seed) for seed in range(components)]
    weights = torch.rand(components, 5, dtype=torch.float64) + 0.1
    found = ConceptDistribution(knowledge, parts, weights=weights)
    joint = sum(
        weight[:, None, None]
        * part["n"].softmax(1)[:, :, None]
        * torch.stack([-part["flag"], part["flag"]], 1).sigmoid()[:, None, :]
        for weight, part in zip(weights / weights.sum(0), parts, strict=True)
    )
    marginals = {"n": joint.sum(2), "flag": joint.sum(1)}
    torch.testing.assert_close(found.marginals(), marginals)
    values = {"n": torch.tensor([1, 2, 3, 1, 2]), "flag": torch.tensor([0, 1, 0, 1, 1])}
    both = joint[range(5), values["n"] - 1, values["flag"]]
    torch.testing.assert_close(found.log_prob(values), both.log())
    known = torch.tensor([True, False, True, False, True])
    expected = both.where(known, marginals["n"][range(5), values["n"] - 1])
    torch.testing.assert_close(found.log_prob(values, mask={"flag": known}), expected.log())
    other = ConceptDistribution(knowledge, random_logits(knowledge, 5, seed=9))
    kl = sum((p * (p / other.marginals()[name]).log()).sum(1) for name, p in marginals.items())
    torch.testing.assert_close(found.kl(other), kl)


@pytest.mark.parametrize("seed", range(50))
def test_every_query_matches_brute_force(seed, any_order):
    knowledge, rows = satisfiable_task(seed)
    logits = random_logits(knowledge, seed=seed)
    result = Reasoner(knowledge)(logits, given={"p": torch.tensor(seed % 2)})
    z = collections.Counter(row[:-1] for row in rows)
    mass = world_probabilities(knowledge, logits, rows)
    weights = mass / torch.tensor([z[row[:-1]] for row in rows])
    labels = torch.tensor([row[-1] - 1 for row in rows])
    for y in range(-1, 3):
        found, expected = result.log_prob({"y": torch.tensor(y)}), weights[labels == y].sum().log()
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(result.log_satisfied({"y": y}), mass[labels == y].sum().log())
        if expected.isfinite():
            ours, theirs = (
                torch.autograd.grad(v, list(logits.values()), retain_graph=True)
                for v in (found, expected)
            )
            torch.testing.assert_close(ours, theirs)
            a = torch.tensor([row[0] for row in rows])
            shares = torch.stack([weights[(labels == y) & (a == v)].sum() for v in range(3)])
            torch.testing.assert_close(result.posterior({"y": y})["a"], shares / shares.sum())
    torch.testing.assert_close(result.log_prob(), weights.sum().log())
    torch.testing.assert_close(result.log_satisfied(), weights.sum().log())
    totals = {y: weights[labels == y].sum().item() for y in range(-1, 3)}
    assert totals[result.mode["y"].item()] == pytest.approx(max(totals.values()))
    best, row = result.best(), rows[mass.argmax()]
    assert [best["a"].item(), best["b"].item(), best["d"].tolist()] == [
        row[0],
        [-1, 0, 2][row[1]],
        list(row[3:5]),
    ]
    assert (*row[:-1], best["y"].item() + 1) in rows


LOOSE = Knowledge(
    concepts={"a": "0..2", "b": "bool"},
    labels={"y": "0..2", "z": "bool[2]"},
    rules={"low": "y <= a", "some": "implies(b, sum(z) == y)", "never": "a != 1 or b"},
)


def test_labels_that_are_left_out_or_masked():
    rows, logits = brute.models(LOOSE), random_logits(LOOSE)
    z = collections.Counter(row[:2] for row in rows)
    fitting = [row for row in rows if row[3] == 1]
    weights = world_probabilities(LOOSE, logits, fitting) / torch.tensor(
        [z[row[:2]] for row in fitting]
    )
    result = Reasoner(LOOSE)(logits)
    labels, mask = {"z": torch.tensor([1, 7])}, {"z": torch.tensor([True, False])}
    torch.testing.assert_close(result.log_prob(labels, mask=mask).exp(), weights.sum())
    admitting = world_probabilities(LOOSE, logits, sorted({row[:2] for row in fitting}))
    torch.testing.assert_close(result.log_satisfied(labels, mask=mask).exp(), admitting.sum())
    renormalised = Reasoner(LOOSE, renormalise=True)(logits).log_prob(labels, mask=mask)
    torch.testing.assert_close(renormalised, weights.sum().log() - result.log_prob())


def test_mode_is_joint_and_samples_follow_the_distribution():
    single = random_logits(LOOSE, seed=3)
    result = Reasoner(LOOSE)(single)
    outcomes = {row[2:] for row in brute.models(LOOSE)}
    exact = {
        o: (result.log_prob({"y": o[0], "z": o[1:]}) - result.log_prob()).exp().item()
        for o in outcomes
    }
    assert exact[(result.mode["y"].item(), *result.mode["z"].tolist())] == pytest.approx(
        max(exact.values())
    )
    many = Reasoner(LOOSE)({name: t.expand(8000, *t.shape) for name, t in single.items()})
    drawn, again = (many.sample(generator=torch.Generator().manual_seed(1)) for _ in range(2))
    assert torch.equal(drawn["z"], again["z"])
    counts = collections.Counter(
        map(tuple, torch.cat([drawn["y"][:, None], drawn["z"]], 1).tolist())
    )
    assert {o: counts[o] / 8000 for o in outcomes} == pytest.approx(exact, abs=0.02)


def test_mode_of_a_long_label_points_to_best():
    knowledge = tasks.load("addition15")
    result = Reasoner(knowledge)(random_logits(knowledge, 2))
    with pytest.raises(LimitError, match="best"):
        _ = result.mode
    a, b, y = (int("".join(map(str, result.best()[name][1].tolist()))) for name in "aby")
    assert a + b == y


def test_no_underflow_over_200_bits():
    knowledge = Knowledge(
        concepts={"g": "bool[200]"}, labels={"y": "bool"}, rules={"r": "y == all(g)"}
    )
    logits = torch.full((200,), math.log(0.01 / 0.99), requires_grad=True)
    log_prob = Reasoner(knowledge)({"g": logits}).log_prob({"y": torch.tensor(True)})
    log_prob.backward()
    assert log_prob.item() == pytest.approx(-921.03, abs=0.01)
    torch.testing.assert_close(logits.grad, torch.full((200,), 0.99))


@pytest.mark.parametrize("gap", [50.0, 2e4])
def test_a_confidently_wrong_model_gets_its_true_loss_and_a_gradient(gap):
    reasoner = Reasoner(tasks.load("addition"))
    for shift in (0.0, -gap / 2):
        logits = (gap * torch.eye(10)[0] + shift).repeat(2, 1).requires_grad_()
        loss = -reasoner({"a": logits[0], "b": logits[1]}).log_prob({"y": 18})
        loss.backward()
        assert loss.item() == pytest.approx(2 * gap)
        torch.testing.assert_close(logits.grad, (torch.eye(10)[0] - torch.eye(10)[9]).repeat(2, 1))


def test_masked_values_and_unreachable_labels_give_no_nan():
    logits = torch.zeros(2, 10).index_fill(1, torch.tensor([9]), -math.inf).requires_grad_()
    log_prob = Reasoner(tasks.load("addition"))({"a": logits, "b": logits}).log_prob(
        {"y": torch.tensor([9, 18])}
    )
    assert log_prob.tolist() == [pytest.approx(math.log(8 / 81)), -math.inf]
    log_prob[0].backward()
    assert logits.grad.isfinite().all()


@pytest.mark.parametrize(
    ("concepts", "rule", "expected"),
    [
        ({"x": [0.2, 0.3, 0.5]}, "x == 0 or x == 1", 0.5),
        ({"a": [0.1] * 10, "b": [0.1] * 10}, "a + b < 10", 0.55),
        ({"x": [0.2, 0.8]}, "x >= 0", 1.0),
        ({"x": [0.2, 0.8], "unused": [0.3, 0.7]}, "x", 0.8),
    ],
)
def test_pure_constraints(concepts, rule, expected):
    knowledge = Knowledge(
        concepts={n: f"0..{len(p) - 1}" for n, p in concepts.items()}, rules={"r": rule}
    )
    logits = {name: torch.tensor(p).log().requires_grad_() for name, p in concepts.items()}
    satisfied = Reasoner(knowledge)(logits).log_satisfied()
    satisfied.backward()
    assert satisfied.exp().item() == pytest.approx(expected)
    if "unused" in logits or expected == 1:
        assert logits.get("unused", logits["x"]).grad.abs().max() < 1e-6


@pytest.mark.parametrize(
    ("domain", "rule", "y"),
    [
        ("1..4", "y == a + 1", 4),
        ("-9..9", "y == -3 * a", -9),
        ([7, -5, 0, 1], "y == [0, 1, 7, -5][a]", -5),
    ],
)
def test_labels_are_values_and_never_shifted(domain, rule, y):
    knowledge = Knowledge(concepts={"a": "0..3"}, labels={"y": domain}, rules={"r": rule})
    result = Reasoner(knowledge)({"a": torch.tensor([0.1, 0.2, 0.3, 0.4]).log()})
    assert result.log_prob({"y": torch.tensor(y)}).exp().item() == pytest.approx(0.4)
    assert result.mode["y"].item() == y


def test_a_guarded_division_holds_at_zero():
    rules = {"r": "implies(b != 0, y == a // b)"}
    knowledge = Knowledge(concepts={"a": "0..3", "b": "0..3"}, labels={"y": "0..3"}, rules=rules)
    result = Reasoner(knowledge)({"a": torch.zeros(4), "b": torch.eye(4)[0].log()})
    assert result.log_satisfied({"y": 2}).item() == pytest.approx(0, abs=1e-6)
    assert result.log_prob({"y": 2}).exp().item() == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("logits", "labels", "cause"),
    [
        ({"a": (4, 9), "b": (4, 10)}, {}, r"'a' have the shape \(4, 9\), not \(\*batch, 10\)"),
        ({"a": (4, 10), "b": (4, 11)}, {}, r"'b' have the shape \(4, 11\)"),
        ({"a": (4, 10), "bb": (4, 10)}, {}, "'bb'.*Did you mean 'b'"),
        ({"a": (4, 10)}, {}, "no logits for the concept 'b'"),
        ({"a": (4, 1, 10), "b": (4, 10)}, {}, "batch shapes must be equal"),
        ({"a": (4, 10), "b": (4, 10)}, {"y": torch.zeros(4, 1)}, r"\(4, 1\).*\(4,\)"),
        ({"a": (2, 10), "b": (2, 10)}, {"yy": torch.zeros(2)}, "Did you mean 'y'"),
        ({"a": (2, 10), "b": (2, 10)}, {"y": torch.tensor([3, 19])}, "y = 19 in row 1"),
        ({"a": (1, 10), "b": (1, 10)}, {"y": torch.tensor([2.5])}, "y = 2.5 in row 0"),
    ],
)
def test_wrong_names_shapes_and_labels(logits, labels, cause):
    with pytest.raises(DataError, match=cause):
        Reasoner(tasks.load("addition"))({k: torch.zeros(s) for k, s in logits.items()}).log_prob(
            labels
        )


def test_contradictory_rules_are_named():
    with pytest.raises(TaskError, match="'p', 'q' contradict"):
        Reasoner(
            Knowledge(concepts={"a": "0..3"}, rules={"p": "a > 1", "fine": "a < 9", "q": "a < 1"})
        )


@pytest.mark.parametrize("batch", [(), (0,), (1,), (2, 3)])
def test_batch_shapes(batch):
    logits = random_logits(LOOSE, *batch, dtype=torch.float32)
    result, y = Reasoner(LOOSE)(logits), {"y": torch.zeros(batch, dtype=torch.long)}
    assert result.log_prob(y).shape == result.log_satisfied(y).shape == batch
    assert (
        result.mode["z"].shape
        == result.best()["z"].shape
        == result.sample()["z"].shape
        == (*batch, 2)
    )
    assert {k: v.shape for k, v in result.posterior(y).items()} == {
        k: v.shape for k, v in logits.items()
    }
    result.log_prob(y).sum().backward()
    assert logits["a"].grad.shape == logits["a"].shape


def test_it_behaves_as_a_module():
    reasoner, logits = Reasoner(LOOSE), random_logits(LOOSE, 3)
    labels = {"y": torch.tensor([0, 1, 2])}

    def log_prob(a, b, module=reasoner):
        return module({"a": a, "b": b}).log_prob(labels)

    assert torch.autograd.gradcheck(log_prob, tuple(logits.values()))
    assert torch.autograd.gradgradcheck(log_prob, tuple(logits.values()))
    expected = log_prob(**logits)
    torch.save(reasoner.state_dict(), stream := io.BytesIO())
    restored = Reasoner(LOOSE)
    restored.load_state_dict(torch.load(io.BytesIO(stream.getvalue()), weights_only=True))
    for twin in (
        restored,
        copy.deepcopy(reasoner).to(torch.bfloat16),
        pickle.loads(pickle.dumps(reasoner)),
    ):
        assert torch.equal(log_prob(**logits, module=twin), expected)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        rough = log_prob(*(value.bfloat16() for value in logits.values()))
    torch.testing.assert_close(rough, expected.float(), atol=0.03, rtol=0)
    on_meta = copy.deepcopy(reasoner).to("meta")
    assert log_prob(*(value.to("meta") for value in logits.values()), module=on_meta).is_meta
