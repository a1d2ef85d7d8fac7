import itertools
import subprocess
import sys
import warnings

import pytest
import tasks
import torch
from test_reasoner import random_logits

import longway as lw
from longway import nn
from longway.nn import papers

with warnings.catch_warnings(action="ignore"):
    import ltn
    import problog
    from problog.program import PrologString

PREDICTORS = [nn.DeepProbLog, nn.SemanticLoss, nn.LogicTensorNetwork, nn.ConceptBottleneck]


def test_deepproblog_matches_problog():
    knowledge = tasks.load("addition")
    logits = random_logits(knowledge)
    facts = (
        "; ".join(f"{p:.15f}::{name}({d})" for d, p in enumerate(t.softmax(0).tolist()))
        for name, t in logits.items()
    )
    program = ".\n".join([*facts, "y(Y) :- a(A), b(B), Y is A + B", "query(y(_))."])
    answers = problog.get_evaluatable("ddnnf").create_from(PrologString(program)).evaluate()
    ours = {y: (-nn.DeepProbLog(knowledge)(logits, {"y": y})).exp().item() for y in range(19)}
    assert {int(term.args[0]): p for term, p in answers.items()} == pytest.approx(ours, abs=1e-9)


@pytest.mark.parametrize("p", [1, 2, 7])
def test_ltn_arithmetic_matches_ltntorch(p):
    knowledge, labels = tasks.load("addition"), torch.tensor([0, 7, 9, 17])
    logits = random_logits(knowledge, 4, dtype=torch.float32)
    left, right = (ltn.Variable(name, t.softmax(1)) for name, t in logits.items())
    total, d1, d2 = (
        ltn.Variable("y", labels),
        *(ltn.Variable(n, torch.arange(10)) for n in ("d1", "d2")),
    )
    digit = ltn.Predicate(func=lambda x, d: x.gather(1, d))
    both = ltn.Connective(ltn.fuzzy_ops.AndProd(stable=False))
    exists = ltn.Quantifier(ltn.fuzzy_ops.AggregPMean(p=p, stable=False), quantifier="e")
    for_all = ltn.Quantifier(ltn.fuzzy_ops.AggregPMeanError(p=2, stable=False), quantifier="f")
    ltn.diag(left, right, total)
    adds_up = {
        "cond_vars": [d1, d2, total],
        "cond_fn": lambda a, b, y: a.value + b.value == y.value,
    }
    truth = for_all(
        [left, right, total], exists([d1, d2], both(digit(left, d1), digit(right, d2)), **adds_up)
    )
    ours = nn.LogicTensorNetwork(knowledge, p=p)(logits, {"y": labels})
    assert ours.item() == pytest.approx(1 - truth.value.item(), abs=1e-6)


def test_ltn_connectives_match_ltntorch():
    rules = {
        "one": "not (a and b)",
        "two": "implies(a or c, b)",
        "three": "iff(y, a and not c)",
        "four": "b != c",
    }
    knowledge = lw.Knowledge(
        concepts=dict.fromkeys("abc", "bool"), labels={"y": "bool"}, rules=rules
    )
    logits, y = random_logits(knowledge, 4), torch.tensor([0.0, 1, 0, 1]).double()
    a, b, c = (t.sigmoid() for t in logits.values())
    ops = ltn.fuzzy_ops
    both, either, implies = (
        op(stable=False) for op in (ops.AndProd, ops.OrProbSum, ops.ImpliesReichenbach)
    )
    iff, no = ops.Equiv(both, implies), ops.NotStandard()
    expected = [no(both(a, b)), implies(either(a, c), b), iff(y, both(a, no(c))), no(iff(b, c))]
    predictor = nn.LogicTensorNetwork(knowledge)
    torch.testing.assert_close(predictor.truth(logits, {"y": y}), torch.stack(expected, 1))
    masked = predictor.truth(logits, {"y": y}, mask={"y": torch.tensor([True, False, True, True])})
    assert masked[:, 2].tolist() == [
        pytest.approx(expected[2][0].item()),
        1,
        *map(pytest.approx, expected[2][2:].tolist()),
    ]


@pytest.mark.parametrize(
    ("name", "extractor"),
    [("xor3", "disentangled"), ("traffic", "disentangled"), ("small", "declared")],
)
def test_dpl_sl_and_ltn_share_their_deterministic_optima(name, extractor):
    """Appendix A.1, over every map. They are also the audit's optima."""
    knowledge = tasks.adding(2, "y == abs(a - b)") if name == "small" else tasks.load(name)
    diagram, width = knowledge.diagram, len(knowledge.concept_slots)
    rows = torch.tensor(
        diagram.rows()[:, [diagram.level_of[s] for s in range(len(knowledge.slots))]]
    ).long()
    size = len(knowledge.slots[0].domain)
    tables = list(itertools.product(range(size), repeat=size))
    maps = torch.tensor(
        [[t] * width for t in tables]
        if name == "small"
        else list(itertools.product(tables, repeat=width))
    )
    images = maps[:, torch.arange(width), rows[:, :width]]
    sure = torch.eye(size)[images].log() if size > 2 else (images - 0.5) * torch.inf
    logits = {
        n: sure[:, :, v.slots] if v.shape else sure[:, :, v.start]
        for n, v in knowledge.concepts.items()
    }
    labels = {next(iter(knowledge.labels)): rows[:, -1].expand(len(maps), -1)}
    losses = [
        nn.DeepProbLog(knowledge)(logits, labels, reduction="none"),
        -nn.SemanticLoss(knowledge).reasoner(logits).log_satisfied(labels),
        nn.LogicTensorNetwork(knowledge)(logits, labels, reduction="none"),
    ]
    dpl, sl, fuzzy = (loss.sum(1) <= loss.sum(1).min() + 1e-6 for loss in losses)
    assert torch.equal(dpl, sl) and torch.equal(dpl, fuzzy)
    assert dpl.sum() == lw.audit(knowledge, extractor=extractor).optima


@pytest.mark.parametrize("kind", PREDICTORS)
@pytest.mark.parametrize("name", ["addition2", "objects", "traffic-loose", "sudoku4"])
def test_every_predictor_takes_any_knowledge(kind, name):
    knowledge = tasks.load(name)
    logits, predictor = random_logits(knowledge, 2, 3, dtype=torch.float32), kind(knowledge)
    truth = nn.Reasoner(knowledge)(logits).best()
    labels = {label: truth[label] for label in knowledge.labels}
    assert predictor(logits, labels, reduction="none").shape == (2, 3)
    predictor(logits, labels).backward()
    assert all(t.grad.isfinite().all() for t in logits.values())
    assert any(t.grad.any() for t in logits.values())
    assert {k: v.shape for k, v in predictor.predict(logits).items()} == {
        k: v.shape for k, v in truth.items()
    }


def test_a_batch_with_no_annotation_has_a_loss_of_zero():
    knowledge = tasks.load("addition")
    logits, none = random_logits(knowledge, 3), torch.zeros(3, dtype=torch.bool)
    for loss in (
        nn.concept_loss(knowledge, logits, {}),
        nn.concept_loss(knowledge, logits, {"a": torch.full((3,), -7)}, mask={"a": none}),
    ):
        loss.backward()
        assert loss.item() == 0
    expected = torch.nn.functional.cross_entropy(logits["b"][:2], torch.tensor([4, 9]))
    found = nn.concept_loss(
        knowledge, logits, {"b": torch.tensor([4, 9, 0])}, mask={"b": torch.tensor([1, 1, 0])}
    )
    torch.testing.assert_close(found, expected)


def test_entropy_is_of_the_batch_mean():
    knowledge, sure = tasks.load("addition"), torch.eye(10).log()
    assert nn.entropy_loss(knowledge, {"a": sure, "b": sure}).item() == pytest.approx(0, abs=1e-6)
    assert nn.entropy_loss(knowledge, {"a": sure, "b": sure[[3] * 10]}).item() == pytest.approx(0.5)


@pytest.mark.parametrize("method", ["dpl", "sl", "ltn", "cbm"])
@pytest.mark.parametrize("extractor", ["declared", "disentangled", "entangled"])
@pytest.mark.slow
def test_mitigations_combine_with_every_predictor(method, extractor, tmp_path):
    mitigations = {
        "entropy": 0.1,
        "reconstruction": 0.5,
        "supervision": 0.5,
        "supervise": ["digit"],
    }
    options = {
        "method": method,
        "extractor": extractor,
        "guided": False,
        "epochs": 12,
        "batch_size": 32,
    }
    run = lw.train(
        tasks.adding(),
        tasks.biased_examples(),
        out=tmp_path / "r",
        learning_rate=0.02,
        **options,
        **mitigations,
    )
    assert run.metrics["test"]["label_accuracy"] > 0.9
    assert (
        lw.Run.load(tmp_path / "r").score(tasks.biased_examples().split("test"))
        == run.metrics["test"]
    )


def test_the_papers_architectures():
    assert papers.cnn((1, 28, 28), 10)[-1].in_features == 2304
    assert papers.cnn((1, 28, 56), 20, width=32)(torch.zeros(2, 1, 28, 56)).shape == (2, 20)
    assert papers.pair_decoder(40)(torch.zeros(2, 40)).shape == (2, 1, 28, 56)
    assert papers.feature_mlp((2048,), 21)(torch.zeros(2, 2048)).shape == (2, 21)


@pytest.mark.slow
def test_the_predictors_train_under_distributed_data_parallel(tmp_path):
    script = tasks.CONFORMANCE.parent / "two_processes.py"
    workers = [subprocess.Popen([sys.executable, script, str(rank), tmp_path]) for rank in range(2)]
    assert [worker.wait(120) for worker in workers] == [0, 0]
    first, second = (torch.load(tmp_path / f"{rank}.pt", weights_only=True) for rank in range(2))
    assert len(first) == len(PREDICTORS)
    for name, (before, after, weights) in first.items():
        assert after < before, name
        assert torch.equal(weights, second[name][2]), name
