"""The CPU kernel and the merged layers, against brute force and against each other."""

import math
import random

import numpy as np
import pytest
import tasks
import torch
from test_reasoner import LOOSE, random_logits, satisfiable_task
from torch.utils._python_dispatch import TorchDispatchMode

from longway import Knowledge
from longway.experiments.multi_digit import addition
from longway.knowledge.diagram.weighting import Layer
from longway.nn import Reasoner
from longway.nn.reasoning.concepts import log_probabilities
from longway.nn.reasoning.diagrams.circuit import Circuit

SUM = {"sum": "y == a + b"}


@pytest.fixture
def plain_calls(monkeypatch):
    calls, forward = [], Circuit.forward
    monkeypatch.setattr(Circuit, "forward", lambda *args: calls.append(1) or forward(*args))
    return calls


def with_gradients(total, logits):
    finite = total.isfinite()
    weights = torch.linspace(1, 2, len(total), dtype=total.dtype)
    return total, torch.autograd.grad((total * weights)[finite].sum(), list(logits.values()))


@pytest.mark.parametrize("kernel", [True, False])
@pytest.mark.parametrize("spread", [1, 40, 150, 1000])
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_both_paths_match_brute_force_at_any_confidence(seed, spread, kernel):
    knowledge, rows = satisfiable_task(seed)
    worlds, size = torch.tensor(rows), (1, 3, 70)[seed % 3]
    logits = {name: spread * x for name, x in random_logits(knowledge, size, seed=seed).items()}
    y = worlds[torch.arange(size) % len(worlds), -1]
    tables = [
        table
        for name, v in knowledge.concepts.items()
        for table in log_probabilities(v.domain, logits[name])
        .reshape(size, -1, len(v.domain))
        .unbind(1)
    ]
    mass = sum(table[:, column] for table, column in zip(tables, worlds.T, strict=False))
    z = (worlds[:, None, :-1] == worlds[:, :-1]).all(2).sum(1)
    expected = (mass - z.double().log()).masked_fill(worlds[:, -1] != y[:, None], -math.inf)
    result = Reasoner(knowledge, kernel=kernel)(logits, given={"p": torch.full((size,), seed % 2)})
    torch.testing.assert_close(
        with_gradients(result.log_prob({"y": y - 1}), logits),
        with_gradients(expected.logsumexp(1), logits),
    )


@pytest.mark.parametrize("spread", [1, 12, 60])
@pytest.mark.parametrize("name", ["addition100", "sum-of-10", "xor100", "sudoku4"])
@pytest.mark.slow
def test_the_paths_agree_on_long_tasks(name, spread):
    reasoner = Reasoner(tasks.load(name))
    logits = {k: spread * x for k, x in random_logits(reasoner.knowledge, 5).items()}
    others = reasoner(random_logits(reasoner.knowledge, 5, seed=1)).best()
    labels = {label: others[label] for label in reasoner.labels}
    found = with_gradients(reasoner(logits).log_prob(labels), logits)
    plain = Reasoner(reasoner.knowledge, kernel=False)
    torch.testing.assert_close(found, with_gradients(plain(logits).log_prob(labels), logits))


def test_a_path_that_underflows_before_it_becomes_the_only_one_still_counts():
    knowledge = Knowledge(
        concepts={"g": "bool[9]"}, labels={"y": "bool"}, rules={"r": "y == all(g)"}
    )
    logits = torch.full((9,), -100.0, dtype=torch.float64)
    assert Reasoner(knowledge)({"g": logits}).log_prob({"y": 1}).item() == pytest.approx(-900)


@pytest.mark.slow
def test_the_kernel_serves_long_confident_and_impossible_rows(plain_calls):
    rule = {"r": "all(g[i] != g[i + 1] for i in range(1999))"}
    chain = Reasoner(Knowledge(concepts={"g": "bool[2000]"}, rules=rule))
    assert chain({"g": torch.zeros(2000)}).log_prob().item() == pytest.approx(-1999 * math.log(2))
    adding, sure = Reasoner(tasks.load("addition")), 1e4 * torch.eye(10)
    assert not adding({"a": sure, "b": sure}).log_prob({"y": 2 * torch.arange(10)}).any()
    logits = torch.eye(10)[:2].log().requires_grad_()
    found = adding({"a": logits, "b": logits}).log_prob({"y": torch.tensor([0, 3])})
    found.sum().backward()
    assert (found.tolist(), logits.grad.any().item(), plain_calls) == ([0, -math.inf], False, [])


def test_nan_stays_in_its_row():
    logits = torch.zeros(2, 10).index_fill(0, torch.tensor([0]), math.nan)
    found = Reasoner(tasks.load("addition"))({"a": logits, "b": logits}).log_prob()
    assert found.isnan().tolist() == [True, False]


@pytest.mark.parametrize("seed", range(10))
def test_merged_layers_multiply_as_matrices(seed):
    source = random.Random(seed)
    choices = [1, 2, 2, 3, 9] if seed % 2 else [150, 400]  # wide layers are swept, not paired
    widths = [1, *(source.choice(choices) for _ in range(source.randrange(40))), 1]
    layers, product = [], np.ones((1, 1))
    potentials = np.random.default_rng(seed).normal(size=5)
    for above, below in zip(widths, widths[1:], strict=False):  # noqa: RUF007
        ends = [(i % above, i % below) for i in range(max(above, below))]
        extra = range(source.randrange(1 + 2 * above))
        ends = sorted(ends + [(source.randrange(above), source.randrange(below)) for _ in extra])
        positions, matrix = [source.randrange(5) for _ in ends], np.zeros((above, below))
        sources, targets = map(list, zip(*ends, strict=True))
        np.add.at(matrix, (sources, targets), np.exp(potentials[positions]))
        layers.append(Layer(len(layers), sources, positions, targets, [1] * len(ends), below))
        product = product @ matrix
    circuit = Circuit(layers, lambda variable, position: position)
    row = torch.from_numpy(potentials)[None].requires_grad_()
    assert circuit(row).item() == pytest.approx(np.log(product.item()))
    assert torch.autograd.gradcheck(circuit, row, fast_mode=True)


def test_the_plain_path_of_a_long_sum_has_logarithmic_depth():
    reasoner = Reasoner(tasks.load("addition100")).to("meta")
    logits = torch.zeros(3, 100, 10, device="meta")
    assert reasoner({"a": logits, "b": logits}).log_prob().is_meta
    assert len(reasoner.likelihood.stages) < 10


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # torch's own, about torch.jit
@pytest.mark.parametrize("name", ["addition15", "loose"])
@pytest.mark.slow
def test_torch_compile_traces_log_prob_whole(name):
    reasoner = Reasoner(LOOSE if name == "loose" else tasks.load(name))
    logits = random_logits(reasoner.knowledge, 4, dtype=torch.float32)
    labels = {"y": reasoner(logits).best()["y"]}

    def log_prob(logits, labels):
        return reasoner(logits).log_prob(labels)

    compiled = torch.compile(log_prob, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(
        with_gradients(compiled(logits, labels), logits),
        with_gradients(log_prob(logits, labels), logits),
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kernel", [True, False])
def test_function_transforms_give_the_same_gradient(kernel):
    reasoner, y = Reasoner(tasks.load("addition"), kernel=kernel), torch.tensor([3, 9, 17])
    logits = random_logits(reasoner.knowledge, 3)

    def total(a):
        return reasoner({"a": a, "b": logits["b"]}).log_prob({"y": y}).sum()

    (expected,) = torch.autograd.grad(total(logits["a"]), logits["a"])
    torch.testing.assert_close(torch.func.grad(total)(logits["a"]), expected)
    assert torch.autograd.gradcheck(
        total, logits["a"], check_forward_ad=True, check_batched_grad=True
    )


@pytest.mark.parametrize("kernel", [True, False])
def test_second_derivatives_count_a_tensor_that_serves_two_concepts_once(kernel):
    task = Knowledge(concepts={"a": "1..3", "b": "1..3"}, labels={"y": "2..6"}, rules=SUM)
    reasoner, labels = Reasoner(task, kernel=kernel), {"y": torch.tensor([3, 6])}

    def log_prob(x):
        return reasoner({"a": x, "b": x}).log_prob(labels)

    x = random_logits(task, 2)["a"]
    gradients = [torch.autograd.grad(log_prob(x).sum(), x, create_graph=on) for on in (True, False)]
    torch.testing.assert_close(*gradients)
    assert torch.autograd.gradgradcheck(log_prob, x)


def test_a_boolean_that_is_certain_stays_on_the_kernel(plain_calls):
    knowledge = Knowledge(concepts={"g": "bool[3]"}, rules={"r": "implies(g[0], g[1] or g[2])"})
    logits = {"g": torch.tensor([[math.inf, -math.inf, 0.0]], requires_grad=True)}
    found = with_gradients(Reasoner(knowledge)(logits).log_prob(), logits)
    assert not plain_calls
    expected = with_gradients(Reasoner(knowledge, kernel=False)(logits).log_prob(), logits)
    torch.testing.assert_close(found, expected)
    assert plain_calls


@pytest.mark.parametrize("name", ["addition", "addition15", "xor100", "sudoku4"])
def test_a_step_of_the_plain_path_launches_few_operations(name):
    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            launched.extend([] if operation.is_view else [operation])
            return operation(*args, **kwargs or {})

    reasoner, launched = Reasoner(tasks.load(name), kernel=False), []
    logits = random_logits(reasoner.knowledge, 2)
    labels = {label: reasoner(logits).best()[label] for label in reasoner.labels}
    with Counting():
        reasoner(logits).log_prob(labels).sum().backward()
    assert len(launched) <= 25 + 16 * len(reasoner.likelihood.stages) < 90


@pytest.mark.parametrize("digits", [3, 4, 5, pytest.param(400, marks=pytest.mark.slow)])
def test_digits_that_are_weighted_by_their_place_get_a_small_diagram(digits):
    assert Reasoner(addition(digits)).engine.cells < 200 * digits


@pytest.mark.slow
def test_they_get_a_diagram_with_one_wide_label_too():
    tables = addition(4).tables | {"labels": {"y": "0..19998"}}
    task = Knowledge(**tables | {"rules": {"sum": "y == number(a) + number(b)"}})
    assert task.exact.form().description.startswith("a diagram")
