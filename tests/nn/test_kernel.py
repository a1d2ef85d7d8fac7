"""The kernel's marginals and decoding, its direct path, its threads, and life without Numba."""

import copy
import importlib.util
import math
import sys
import threading

import numba
import numpy as np
import pytest
import tasks
import torch
from test_engines import ROWS, Truth, posed, same_with_gradients
from test_reasoner import random_logits, satisfiable_task

from longway import Knowledge
from longway.errors import DataError
from longway.nn import Reasoner
from longway.nn.reasoning.diagrams import kernel, launching, threads
from longway.nn.reasoning.diagrams.circuit import Circuit
from longway.nn.reasoning.direct import DirectDistribution

SEVERAL_LABELS = Knowledge(
    concepts={"a": "0..2[2]", "b": "-1..2", "d": "bool[2]"},
    labels={"s": "-1..4", "t": "bool[2]", "u": ["low", "high"]},
    rules={
        "s": "s == a[0] + b",
        "t": "t[0] == (b > 0 and d[1]) and implies(t[1], a[1] > b)",
        "u": "(u == 'high') == (a[1] > 1 or d[0])",
    },
)
SWITCHES = Knowledge(concepts={"p": "bool", "q": "bool", "r": "bool"}, rules={"r": "p or q != r"})
PAIR = Knowledge(
    concepts={"a": "0..2", "b": "0..3"}, labels={"y": "0..4"}, rules={"r": "y == a + b"}
)


@pytest.mark.parametrize("spread", [1, 60, 250, 2000])
@pytest.mark.parametrize("seed", range(6))
def test_marginals_and_decoding_match_brute_force_at_any_confidence(seed, spread):
    knowledge = satisfiable_task(seed)[0] if seed else SEVERAL_LABELS
    logits, _, _, given, labels = posed(knowledge, seed)
    logits = {name: spread * own.detach() for name, own in logits.items()}
    truth, result = Truth(knowledge, logits, given), Reasoner(knowledge)(logits, given)
    for observed in ({}, labels):
        weights = (truth.weights + truth.agreeing(observed).log()).log_softmax(1)
        for name, found in result.log_marginals(observed).items():
            variable = knowledge.variable(name)
            is_value = truth.models[:, variable.slots, None] == torch.arange(found.shape[-1])
            expected = (weights[:, :, None, None] + is_value.log()).logsumexp(1)
            torch.testing.assert_close(found, expected.reshape(found.shape))
    of_best = (truth.mass + truth.agreeing(result.best()).log()).amax(1)
    torch.testing.assert_close(of_best, truth.mass.amax(1))
    plain = Reasoner(knowledge, kernel=False)(logits, given)
    torch.testing.assert_close(result.log_prob(result.mode), result.log_prob(plain.mode))
    for either in (result, plain):
        rough = {name: own.exp() for name, own in either.log_confidences().items()}
        exact = {name: own.exp() for name, own in result.log_marginals().items()}
        torch.testing.assert_close(rough, exact, rtol=1e-6, atol=1e-50)


def test_predictions_stay_on_the_kernel_and_rows_have_the_plain_paths_answers(monkeypatch):
    logits = random_logits(SEVERAL_LABELS, 150, dtype=torch.float32)
    logits = {name: 4 * own.detach() for name, own in logits.items()}
    for own in logits.values():
        own[0] = 0  # all ties

    def answers(reasoner):
        result = reasoner(logits)
        return result.best(), result.log_prob(result.mode), result.log_marginals()

    expected = answers(Reasoner(SEVERAL_LABELS, kernel=False))
    for query in ("forward", "log_marginals", "path"):
        monkeypatch.setattr(Circuit, query, None)
    torch.testing.assert_close(answers(Reasoner(SEVERAL_LABELS)), expected)


def test_decoding_survives_nan_and_a_wide_label():
    rule = {"r": "y == 1000 * a + b"}
    task = Knowledge(concepts={"a": "0..2", "b": "0..2"}, labels={"y": "0..9999"}, rules=rule)
    logits = torch.tensor([[0, 0, 5.0], [math.nan] * 3])
    result = Reasoner(task)({"a": logits, "b": logits})
    assert result.best()["y"][0] == result.mode["y"][0] == 2002
    assert result.satisfied(result.best()).all()
    assert result.log_marginals()["a"].isnan().any(1).tolist() == [False, True]


def test_the_vectorised_exponential_is_as_good_as_the_librarys():
    @numba.njit
    def exponentials(values):
        for index in range(len(values)):
            values[index] = kernel._exp(values[index])

    points = -np.geomspace(1e-300, 708, 20_000)
    found = np.append(points, [0, -709, -math.inf, math.nan])
    exponentials(found)
    np.testing.assert_allclose(found, [*np.exp(points), 1, 0, 0, math.nan], rtol=1e-15)


@pytest.mark.parametrize("spread", [1, 2000])
@pytest.mark.parametrize("knowledge", [SEVERAL_LABELS, SWITCHES, PAIR])
def test_the_direct_path_gives_what_the_general_one_does(knowledge, spread):
    leaves, _, _, _, labels = posed(knowledge, seed=1)
    logits = {name: spread * own for name, own in reversed(leaves.items())}
    result, plain = (Reasoner(knowledge, kernel=on)(logits) for on in (True, False))
    assert isinstance(result, DirectDistribution) and not isinstance(plain, DirectDistribution)
    for query in ("log_prob", "log_satisfied"):
        same_with_gradients(getattr(result, query)(labels), getattr(plain, query)(labels), leaves)
    assert spread > 1 or "_pending" in vars(result)
    with torch.no_grad():  # which must not cost later queries their gradient
        assert not result.log_prob(labels).requires_grad
        assert copy.copy(result).batch_shape == result.batch_shape == (ROWS,)
    same_with_gradients(result.entropy(), plain.entropy(), leaves)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"y": torch.tensor([3, -1])}, "y = -1 in row 1 is outside its domain"),
        ({"y": torch.tensor([19, 0])}, "y = 19 in row 0 is outside its domain"),
        ({"y": torch.tensor([[3], [4]])}, "'y' has the shape"),
        ({"x": torch.tensor([3, 4])}, "'x' is not a label"),
    ],
)
def test_the_direct_path_leaves_mistakes_to_the_general_one(labels, message):
    reasoner = Reasoner(tasks.load("addition"))
    with pytest.raises(DataError, match=message):
        reasoner(random_logits(reasoner.knowledge, 2)).log_prob(labels)


@pytest.mark.parametrize("rows", [2, 40, 500])
def test_threads_change_no_result(rows, monkeypatch):
    reasoner, logits = Reasoner(SEVERAL_LABELS), random_logits(SEVERAL_LABELS, rows)
    logits["b"].data[-1] *= 2000  # so that one thread alone reports an underflow

    def answers():
        with torch.no_grad():
            best, marginals = reasoner(logits).best(), reasoner(logits).log_marginals()
        total = reasoner(logits).log_prob({name: best[name] for name in reasoner.labels})
        return best, marginals, total, torch.autograd.grad(total.sum(), list(logits.values()))

    expected = answers()
    monkeypatch.setattr(launching, "_EDGES_PER_THREAD", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    torch.testing.assert_close(answers(), expected, rtol=0, atol=0)


@pytest.mark.parametrize("has_openmp", [True, False])
def test_jobs_run_on_torchs_threads_or_else_on_our_own(has_openmp, monkeypatch):
    if not has_openmp:
        monkeypatch.setattr(threads, "_parallel_region", lambda: None)
    meeting = threading.Barrier(2, timeout=60)
    assert sorted(threads.run_together([meeting.wait, meeting.wait])) == [0, 1]
    with pytest.raises(ZeroDivisionError):
        threads.run_together([lambda: 1, lambda: 1 / 0])
    assert torch.get_num_threads() == 1


@pytest.fixture
def fresh_launching(monkeypatch):
    """As in a process that has not used the kernel yet."""
    monkeypatch.setattr(launching, "_kernel", launching._kernel.__wrapped__)
    monkeypatch.setattr(launching, "_compiled", {})


def even_sum():
    reasoner, logits = Reasoner(tasks.load("addition")), torch.zeros(1, 10, requires_grad=True)
    result = reasoner({"a": logits, "b": logits})
    return result.mode["y"].item(), result.log_prob({"y": torch.tensor([9])}).exp().item()


def test_with_numba_disabled_or_unwanted_it_takes_the_plain_path(fresh_launching, monkeypatch):
    with launching.without_kernel():
        assert even_sum() == (9, pytest.approx(0.1))
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    assert even_sum() == (9, pytest.approx(0.1))
    assert not launching._compiled


def test_a_numba_that_cannot_be_imported_gets_a_warning(fresh_launching, monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    with pytest.warns(RuntimeWarning, match="Numba cannot be imported, so reasoning uses plain"):
        assert even_sum() == (9, pytest.approx(0.1))


@pytest.mark.parametrize("fault", ["no folder", "a full disk", "a damaged file"])
def test_it_goes_without_a_cache_that_fails(fault, fresh_launching, write, tmp_path, monkeypatch):
    source = "OPTIONS = {}\ndef query(start, stop, a, b, c, d, e):\n    return stop == 2\n"
    spec = importlib.util.spec_from_file_location("small_kernel", write("small_kernel.py", source))
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    monkeypatch.setitem(sys.modules, spec.name, module)
    monkeypatch.setattr(launching, "_kernel", lambda: module)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    arguments = [np.zeros((2, 2))] * 5

    def refuse(*_):
        raise OSError(fault)

    if fault == "no folder":
        monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", refuse)
    elif fault == "a full disk":
        monkeypatch.setattr(numba.core.caching.IndexDataCacheFile, "save", refuse)
    else:
        assert launching._compile("query", tuple(arguments))
        next(tmp_path.rglob("*.nbi")).write_bytes(b"damaged")
    assert launching.launch("query", *arguments)
