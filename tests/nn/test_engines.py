"""Every engine's queries and gradients, against a table of all models."""

import copy
import itertools
import math
import random
from pathlib import Path

import brute
import numpy as np
import pytest
import torch
from test_reasoner import random_logits

from longway import Knowledge
from longway.errors import LimitError, LongwayError
from longway.knowledge.compiler import searching, sums
from longway.knowledge.compiler.forms import Forms
from longway.knowledge.exact import by_label
from longway.nn import ConceptDistribution, Reasoner
from longway.nn.reasoning import codec, convolution
from longway.nn.reasoning.concepts import log_probabilities
from longway.nn.reasoning.engines import by_label as label_engine
from longway.nn.reasoning.engines import decoding

TASKS = Path(__file__).parents[1] / "conformance/tasks"
ROWS = 3


class Truth:
    """Every model's log weight in each row of a batch."""

    def __init__(self, knowledge, logits, given):
        self.knowledge, self.models = knowledge, torch.tensor(brute.models(knowledge))
        concepts = knowledge.concepts.items()
        tables = [
            table
            for name, v in concepts
            for table in log_probabilities(v.domain, logits[name])
            .reshape(ROWS, -1, len(v.domain))
            .unbind(1)
        ]
        self.mass = sum(own[:, p] for own, p in zip(tables, self.models.T, strict=False))
        self.mass = self.mass + self.agreeing(given).log()
        vectors = self.models[:, : len(knowledge.slots) - len(knowledge.label_slots)]
        _, self.vector, counts = vectors.unique(dim=0, return_inverse=True, return_counts=True)
        self.weights = self.mass - counts[self.vector].double().log()

    def agreeing(self, values, mask=None):
        agrees = torch.ones(ROWS, len(self.models), dtype=torch.bool)
        for name, own in values.items():
            variable = self.knowledge.variable(name)
            found = codec.positions(variable, own, (ROWS,), own, (mask or {}).get(name))[:, None]
            agrees &= ((self.models[:, variable.slots] == found) | (found < 0)).all(2)
        return agrees.double()

    def log_prob(self, values, mask=None):
        return (self.weights.exp() * self.agreeing(values, mask)).sum(1).log()

    def log_satisfied(self, values, mask=None):
        agrees = self.agreeing(values, mask)
        counts = torch.zeros_like(agrees).index_add(1, self.vector, agrees)[:, self.vector]
        return (self.mass.exp() * agrees / counts.clamp(min=1)).sum(1).log()

    def marginals(self, values, mask=None):
        weights = self.weights.exp() * self.agreeing(values, mask)
        weights = weights / weights.sum(1, keepdim=True)
        return {
            name: torch.einsum(
                "rm,msv->rsv",
                weights,
                torch.nn.functional.one_hot(self.models[:, v.slots], len(v.domain)).double(),
            ).reshape(ROWS, *v.shape, -1)
            for name, v in (self.knowledge.concepts | self.knowledge.labels).items()
        }


def posed(knowledge, seed):
    """Logits, the truth, and the concepts, givens and labels of a random model for each row."""
    models = torch.tensor(random.Random(seed).choices(brute.models(knowledge), k=ROWS))
    concepts, given, labels = (
        {n: codec.values_at(v, models[:, v.slots], (ROWS,)) for n, v in own.items()}
        for own in (knowledge.concepts, knowledge.given, knowledge.labels)
    )
    logits = random_logits(knowledge, ROWS, seed=seed)
    return logits, Truth(knowledge, logits, given), concepts, given, labels


def random_mask(values, seed):
    generator = torch.Generator().manual_seed(seed)
    return {name: torch.rand(own.shape, generator=generator) < 0.5 for name, own in values.items()}


def same_with_gradients(found, expected, logits, **tolerance):
    torch.testing.assert_close(found, expected, **tolerance)
    leaves = list(logits.values())
    options = {"retain_graph": True, "allow_unused": True, "materialize_grads": True}
    ours, theirs = (torch.autograd.grad(own.sum(), leaves, **options) for own in (found, expected))
    torch.testing.assert_close(ours, theirs, **tolerance)


def check_every_query(reasoner, seed):
    logits, truth, concepts, given, labels = posed(reasoner.knowledge, seed)
    result = reasoner(logits, given)
    assert result.exact
    for values, mask in ((labels, None), (labels, random_mask(labels, seed)), ({}, None)):
        for query in ("log_prob", "log_satisfied"):
            found = getattr(result, query)(values, mask=mask)
            same_with_gradients(found, getattr(truth, query)(values, mask), logits)
        marginals = {n: own.exp() for n, own in result.log_marginals(values, mask=mask).items()}
        torch.testing.assert_close(marginals, truth.marginals(values, mask))
    mask = random_mask(concepts, seed)
    for values, observed, own in ((concepts, {}, None), (concepts, labels, mask)):
        expected = truth.log_prob(values | observed, own) - truth.log_prob(observed)
        same_with_gradients(result.log_posterior(values, observed, mask=own), expected, logits)

    best = result.best()
    assert result.satisfied(best).all()
    assert result.satisfied(result.sample(generator=torch.Generator().manual_seed(0))).all()
    of_best = (truth.mass + truth.agreeing(best).log()).amax(1)
    torch.testing.assert_close(of_best, truth.mass.amax(1))
    if labels:
        kinds = truth.models[:, reasoner.knowledge.label_slots].unique(dim=0, return_inverse=True)[
            1
        ]
        by_label = torch.zeros_like(truth.weights).index_add(1, kinds, truth.weights.exp())
        torch.testing.assert_close(truth.log_prob(result.mode).exp(), by_label.amax(1))
    if reasoner.approximation is None:
        everything = truth.marginals({})
        for name, found in result.log_confidences(labels).items():
            expected = everything[name]
            if name in labels:
                positions = codec.positions(reasoner.labels[name], labels[name], (ROWS,), found)
                expected = expected.gather(-1, positions.reshape(found.shape))
            torch.testing.assert_close(found.exp(), expected)


def satisfiable(seed):
    def task(attempt):
        return brute.any_task(attempt) if seed % 2 else brute.clauses(random.Random(attempt))

    return next(filter(brute.models, map(task, itertools.count(1000 * seed))))


def as_graph(knowledge):
    forms = knowledge.forms
    sizes = dict(enumerate(forms.sizes))
    knowledge.exact.quick = searching.compile_graph(forms.condition, sizes, forms.labels)
    return knowledge


def for_each_label(knowledge, table=True):
    forms = knowledge.forms
    arguments = forms.condition, forms.lister, forms.sizes, forms.concepts, sorted(forms.labels)
    knowledge.exact.quick = by_label.ByLabel(*arguments, defined=knowledge.exact.defined)
    if not table:
        knowledge.exact.quick.table = None
    return knowledge


@pytest.mark.parametrize("seed", range(6))
def test_a_diagram_on_the_plain_path(seed):
    check_every_query(Reasoner(satisfiable(seed), kernel=False), seed)


@pytest.mark.parametrize("seed", range(16))
def test_an_and_or_graph(seed):
    check_every_query(Reasoner(as_graph(satisfiable(seed))), seed)


@pytest.mark.parametrize("seed", range(16))
def test_a_circuit_for_each_label(seed):
    check_every_query(Reasoner(for_each_label(satisfiable(seed), table=seed % 4 < 2)), seed)


def test_the_cache_of_circuits_is_bounded(monkeypatch):
    monkeypatch.setattr(label_engine, "CACHED_EDGES", 300)
    knowledge = for_each_label(Knowledge.load(TASKS / "addition.toml"))
    reasoner, logits, y = Reasoner(knowledge), random_logits(knowledge, 19), torch.arange(19)
    expected = Reasoner(Knowledge.load(TASKS / "addition.toml"))(logits).log_prob({"y": y})
    for _ in range(2):
        torch.testing.assert_close(reasoner(logits).log_prob({"y": y}), expected)
    assert 0 < len(reasoner.engine._cache) < 5


@pytest.mark.parametrize("build", [lambda k: k, as_graph])
def test_a_wide_label_has_columns_only_for_the_values_that_can_occur(build):
    tables = {"concepts": {"a": "0..3", "b": "0..3"}, "labels": {"y": "-5..1500"}}
    knowledge = build(Knowledge(**tables, rules={"r": "y - 100 * a - b in (0, 700)"}))
    reasoner = Reasoner(knowledge)
    assert reasoner.engine.layout.starts[-1] == 8 + 32
    check_every_query(reasoner, 0)
    result = reasoner(random_logits(knowledge, 2))
    for query in (result.log_prob, result.log_satisfied):
        assert (query({"y": torch.tensor([50, 1500])}) == -math.inf).all()
    torch.testing.assert_close(reasoner.likelihood(result.potentials()), result.log_prob())


# Long sums

SUMS = [
    ("y == sum(d)", "0..9"),
    ("y == sum((i - 2) * v for i, v in [(0, d[0]), (7, d[1]), (4, d[2]), (5, d[3])])", "-5..20"),
    ("y == d[0] * d[1] + 2 * d[2] + (d[3] > 0) + 3 * p", "0..9"),
    ("y == (sum(d) if s else 9 - sum(d))", "0..9"),
    ("y <= 2 * sum(d) <= y + 3 and implies(s, y > 2)", "0..12"),
    ("y == (sum(d) > 3 + p)", "bool"),
    ("2 <= sum(d) + s <= 5", "bool"),
]


@pytest.mark.parametrize(("rule", "label"), SUMS)
def test_a_convolution(rule, label, monkeypatch):
    monkeypatch.setattr(sums, "_LEAST_ADDENDS", 3)
    tables = {"concepts": {"d": "0..2[4]", "s": "bool"}, "given": {"p": "bool"}}
    knowledge = Knowledge(**tables, labels={"y": label}, rules={"r": rule})
    forms, models = knowledge.forms, brute.models(knowledge)
    form = knowledge.exact.quick = sums.long_sum(forms.condition, forms.sizes, 5, forms.labels)
    assert (form.count, form.vectors) == (len(models), len({model[:-1] for model in models}))
    check_every_query(Reasoner(knowledge), 1)


def test_independent_sums_are_exact(monkeypatch):
    monkeypatch.setattr(sums, "_LEAST_ADDENDS", 3)
    monkeypatch.setattr(sums, "_MOST_CASES", 20)
    monkeypatch.setattr("longway.knowledge.compiler.forms._LONG_SUM_EDGES", 0)
    monkeypatch.setattr(Forms, "small", None)
    knowledge = Knowledge(
        concepts={"a": "bool[3]", "b": "bool[3]", "idle": "bool"},
        labels={"y": "0..2", "z": "0..3", "free": "bool"},
        rules={"a": "y == sum(a)", "b": "z >= sum(b)"},
    )
    assert knowledge.exact.form().description.startswith("3 independent parts")
    assert knowledge.exact.counts == (len(brute.models(knowledge)), 7 * 8 * 2)
    check_every_query(Reasoner(knowledge), 0)


def test_a_sum_whose_terms_are_used_elsewhere_is_no_long_sum():
    rules = {"sum": "y == sum(d)", "other": "d[0] < d[1]"}
    knowledge = Knowledge(concepts={"d": "0..9[80]"}, labels={"y": "0..720"}, rules=rules)
    assert knowledge.forms.long_sum is None


@pytest.mark.parametrize("scale", [1, 30, 3000])
def test_tilting_keeps_the_far_tails_of_a_sum(scale, monkeypatch):
    monkeypatch.setattr(convolution, "_KEPT_CELLS", 3000)
    generator = torch.Generator().manual_seed(scale)
    logits = scale * torch.randn(1, 13, 5, generator=generator, dtype=torch.float64)
    logits[0, 0, 4] = -math.inf
    terms = logits.log_softmax(2).expand(53, -1, -1).clone().requires_grad_()
    expected = terms[0, 0].detach().numpy()
    for term in terms[0, 1:].detach().numpy():
        shifted = [
            np.pad(expected + x, (v, 4 - v), constant_values=-np.inf) for v, x in enumerate(term)
        ]
        expected = np.logaddexp.reduce(shifted)
    found = convolution.log_expectation(terms, torch.eye(53).double().log())
    torch.testing.assert_close(found, torch.from_numpy(expected), rtol=1e-9, atol=1e-7)

    (posterior,) = torch.autograd.grad(found.sum(), terms)
    means = (posterior * torch.arange(5)).sum((1, 2))
    torch.testing.assert_close(means, torch.tensor([*range(52), 0]).double(), rtol=0, atol=1e-6)


@pytest.mark.slow
def test_the_sum_of_1024_digits():
    reasoner = Reasoner(Knowledge.load(TASKS / "sum-of-1024.toml"))
    y = torch.tensor([0, 1, 700, 4608, 9216])
    found = reasoner({"d": torch.zeros(5, 1024, 10, dtype=torch.float64)}).log_prob({"y": y})
    for total, own in zip(y.tolist(), found.tolist(), strict=True):
        terms = range(total // 10 + 1)
        ways = sum(
            (-1) ** k * math.comb(1024, k) * math.comb(total - 10 * k + 1023, 1023) for k in terms
        )
        assert own == pytest.approx(math.log(ways) - 1024 * math.log(10), abs=1e-7)


@pytest.mark.slow
def test_a_product_and_an_ordering():
    knowledge = Knowledge.load(TASKS / "product3.toml")
    logits = random_logits(knowledge, 2)
    a, b = (
        torch.einsum("ri,rj,rk->rijk", *logits[n].softmax(2).unbind(1)).flatten(1) for n in "ab"
    )
    expected = sum(a[0, i] * b[0, 7200 // i] for i in range(8, 1000) if 7200 % i == 0).log()
    result = Reasoner(knowledge)(logits)
    found = result.log_prob({"y": torch.tensor([[0, 0, 7, 2, 0, 0], [9] * 6])})
    same_with_gradients(found[0], expected, logits)
    assert found[1] == -math.inf
    assert result.log_prob().tolist() == [0, 0]

    knowledge = Knowledge.load(TASKS / "order8.toml")
    logits, order = random_logits(knowledge), [3, 1, 7, 0, 2, 6, 5, 4]
    chances = logits["d"].softmax(1)
    expected = sum(chances[order, rising].prod() for rising in itertools.combinations(range(10), 8))
    result = Reasoner(knowledge)(logits)
    same_with_gradients(result.log_prob({"p": torch.tensor(order)}), expected.log(), logits)
    assert result.satisfied(result.best())


# Factored


@pytest.mark.parametrize("seed", range(3))
def test_factored_is_exact_where_the_parts_share_no_concept(seed):
    rules = {
        "sums": "all(y[i] == a[i] + b[i] + p for i in range(2))",
        "loose": "implies(f[0], f[1] or z)",
    }
    knowledge = Knowledge(
        concepts={"a": "0..1[2]", "b": "0..1[2]", "f": "bool[3]"},
        given={"p": "bool"},
        labels={"y": "0..2[2]", "z": "bool", "free": "0..1"},
        rules=rules,
    )
    check_every_query(Reasoner(knowledge, inference="factored"), seed)


def sudoku(rule, **tables):
    rows = "all(all_different(g[r]) for r in range(3))"
    columns = "all(all_different(g[r][c] for r in range(3)) for c in range(3))"
    rules = {"r": rule.format(f"({rows} and {columns})")}
    return Knowledge(concepts={"g": "0..2[3][3]"}, rules=rules, **tables)


@pytest.fixture
def only_lines_compile(monkeypatch):
    small = Forms.small.func
    monkeypatch.setattr(Forms, "small", property(lambda f: small(f) if len(f.sizes) < 4 else None))
    monkeypatch.setattr("longway.knowledge.exact.choosing.ExactForms._graph", lambda *_: None)
    monkeypatch.setattr("longway.knowledge.exact.choosing.ExactForms._by_label", lambda *_: None)


def over_lines(logits):
    chances = logits["g"].softmax(-1)
    lines = [*chances.unbind(-3), *chances.unbind(-2)]
    orders = list(itertools.permutations(range(3)))
    return math.prod(sum(line[..., range(3), o].prod(-1) for o in orders) for line in lines)


def test_factored_is_the_product_over_the_parts_as_written(only_lines_compile):
    knowledge = sudoku("{}")
    reasoner, logits = Reasoner(knowledge, inference="factored"), random_logits(knowledge, ROWS)
    result = reasoner(logits)
    same_with_gradients(result.log_prob(), over_lines(logits).log(), logits)
    assert not result.exact
    assert "approximate" in repr(result)
    assert "6 parts" in reasoner.approximation
    torch.testing.assert_close(result.posterior()["g"].sum(-1), torch.ones(ROWS, 3, 3).double())
    assert result.satisfied(result.best()).all()
    assert result.satisfied(result.sample()).all()
    assert (result.best()["g"].sort(1).values == torch.arange(3)[:, None]).all()


@pytest.mark.parametrize("rule", ["valid == {}", "valid != (not {})", "iff(not valid, not {})"])
def test_a_label_that_says_whether_all_parts_hold(rule, only_lines_compile):
    knowledge = sudoku(rule, labels={"valid": "bool"})
    reasoner, logits = Reasoner(knowledge, inference="factored"), random_logits(knowledge, 2)
    holds, result = over_lines(logits), reasoner(logits)
    found = result.log_prob({"valid": torch.tensor([1, 0])})
    same_with_gradients(found, torch.stack([holds[0], 1 - holds[1]]).log(), logits)
    torch.testing.assert_close(result.log_marginals()["valid"][:, 1].exp(), holds)
    sure = {"g": 500 * torch.eye(3)[torch.tensor([[0, 1, 2], [1, 2, 0], [2, 0, 1]])]}
    assert -500 < reasoner(sure).log_prob({"valid": torch.tensor(0)}) < -490
    assert reasoner(sure).best()["valid"] == 1


@pytest.mark.slow
def test_a_solver_decodes_9_by_9_sudoku():
    knowledge = Knowledge.load(TASKS / "sudoku9.toml")
    reasoner = Reasoner(knowledge, inference="factored")
    assert reasoner.engine.description.startswith("27 part")
    solved = torch.tensor([[(3 * (r % 3) + r // 3 + c) % 9 for c in range(9)] for r in range(9)])
    noise = random_logits(knowledge, 4)["g"].detach()
    signal = torch.tensor([0, 3, 3, 9])[:, None, None, None] * torch.eye(9)[solved]
    assert ((signal + noise).argmax(-1) != solved)[1:3].sum() > 10
    result = reasoner({"g": signal + noise})
    best = result.best()
    assert result.satisfied(best).all()
    assert (best["g"][1:] == solved + 1).all()
    assert copy.deepcopy(reasoner)({"g": noise[:0]}).best()["g"].shape == (0, 9, 9)


def test_the_solver_never_gives_up_evidence_on_concepts(monkeypatch):
    monkeypatch.setattr(decoding, "_BEAMS", ())
    knowledge = Knowledge(concepts={"d": "0..2[3]"}, rules={"r": "all_different(d)"})
    result = Reasoner(knowledge, inference="sampled")({"d": 9 * torch.eye(3).expand(2, 3, 3)})
    cells, known = torch.tensor([[1, 0, 0], [1, 1, 0]]), torch.tensor([[1, 0, 0], [1, 1, 0]]).bool()
    result = result.conditioned({"d": cells}, mask={"d": known})
    best = result.best()
    assert best["d"].tolist() == [[1, 0, 2], [1, 1, 2]]
    assert result.satisfied(best).tolist() == [True, False]


@pytest.mark.parametrize("seed", range(10))
def test_the_solver_finds_a_model_with_the_given_values(seed, monkeypatch):
    monkeypatch.setattr(decoding, "_BEAMS", ())
    knowledge = satisfiable(seed)
    logits, truth, _, given, _ = posed(knowledge, seed)
    best = Reasoner(knowledge, inference="sampled")(logits, given).best()
    assert (truth.agreeing(best | given).sum(1) == 1).all()


def test_the_likeliest_vectors_come_in_order():
    by_slot = torch.randn(2, 4, 3, generator=torch.Generator().manual_seed(0))
    scores = by_slot.gather(2, decoding.likeliest(by_slot, 20)).sum(1)
    everything = [by_slot[:, range(4), v].sum(1) for v in itertools.product(range(3), repeat=4)]
    torch.testing.assert_close(scores, torch.stack(everything, 1).topk(20).values)


# Sampled


@pytest.mark.parametrize("seed", range(10))
def test_the_sampled_estimate_and_its_gradient_are_unbiased(seed):
    """Of three samples each, where any bias would be large. The bound is five standard errors."""
    knowledge, repeats = satisfiable(seed), 2000
    logits, truth, _, given, labels = posed(knowledge, seed)
    mask = random_mask(labels, seed) if seed > 5 else {}

    def repeated(values):
        return {n: own.detach().expand(repeats, *own.shape).clone() for n, own in values.items()}

    many = {name: own.requires_grad_() for name, own in repeated(logits).items()}
    reasoner = Reasoner(knowledge, inference="sampled", samples=3)
    result = reasoner(many, repeated(given), generator=torch.Generator().manual_seed(seed))
    assert not result.exact
    for query in ("log_prob", "log_satisfied"):
        found = getattr(result, query)(repeated(labels), mask=repeated(mask)).exp()
        expected = getattr(truth, query)(labels, mask).exp()
        ours = found, *torch.autograd.grad(found.sum(), list(many.values()))
        theirs = torch.autograd.grad(expected.sum(), list(logits.values()), retain_graph=True)
        for estimates, exact in zip(ours, (expected, *theirs), strict=True):
            assert (
                (estimates.mean(0) - exact).abs() <= 5 * estimates.std(0) / repeats**0.5 + 1e-3
            ).all()


def test_sampling_has_less_variance_than_the_score_function_estimator():
    knowledge = Knowledge(
        concepts={"d": "0..9[4]"}, labels={"y": "0..36"}, rules={"r": "y == sum(d)"}
    )
    generator = torch.Generator().manual_seed(0)
    one = 5 * torch.eye(10)[[1, 2, 3, 4]] + torch.randn(4, 10, generator=generator)
    logits = one.expand(300, 4, 10).clone().requires_grad_()
    reasoner = Reasoner(knowledge, inference="sampled", samples=32)
    found = reasoner({"d": logits}, generator=generator).log_prob({"y": torch.full((300,), 10)})
    (ours,) = torch.autograd.grad(found.exp().sum(), logits)
    draws = decoding.drawn(logits.log_softmax(2), 32, generator)
    scores = logits.log_softmax(2).gather(2, draws).sum(1) * (draws.sum(1) == 10)
    (plain,) = torch.autograd.grad(scores.mean(1).sum(), logits)
    assert ours.var(0).sum() < 0.3 * plain.var(0).sum()


def test_a_black_box_is_sampled_and_its_invalid_rows_are_marked():
    def total(d):
        return sum(d) if d[:3] == [0, 0, 0] else None

    knowledge = Knowledge.from_function(total, concepts={"d": "0..9[7]"}, labels={"y": "0..63"})
    with pytest.raises(LimitError, match='inference="sampled"'):
        Reasoner(knowledge)
    with pytest.raises(LimitError, match='inference="sampled"'):
        Reasoner(knowledge, inference="factored")
    logits = 2 * torch.eye(10)[torch.tensor([[0, 0, 0, 1, 2, 3, 4], [5] * 7])]
    logits[:, :3] *= 6
    result = Reasoner(knowledge, inference="sampled", samples=2000)({"d": logits})
    best = result.best()
    assert (result.satisfied(best).tolist(), best["y"][0]) == ([True, False], 10)
    ruled = knowledge.revised(function=None, rules={"r": "y == sum(d) and d[:3] == [0, 0, 0]"})
    expected = Reasoner(ruled)({"d": logits}).log_marginals()["y"][0].exp()
    torch.testing.assert_close(result.log_marginals()["y"][0].exp(), expected, rtol=0, atol=0.03)


def test_the_refusal_names_the_other_kinds_of_inference(monkeypatch):
    monkeypatch.setattr("longway.knowledge.limits.COMPILE_STEPS", 20_000)
    knowledge = Knowledge.load(TASKS / "sudoku9.toml")
    with pytest.raises(LimitError, match=r'too large.*inference="factored".*inference="sampled"'):
        Reasoner(knowledge)
    with pytest.raises(LongwayError, match="Did you mean 'factored'"):
        Reasoner(knowledge, inference="factorised")


@pytest.mark.parametrize("build", [as_graph, for_each_label])
def test_nothing_underflows_and_mixtures_work(build):
    knowledge, plain = (Knowledge.load(TASKS / "addition.toml") for _ in range(2))
    reasoner, y = Reasoner(build(knowledge)), {"y": torch.tensor([0, 9, 18])}
    parts = [
        {
            n: (3000 * own).detach().requires_grad_()
            for n, own in random_logits(plain, 3, seed=s).items()
        }
        for s in range(2)
    ]
    ours, theirs = (r(ConceptDistribution(plain, parts)) for r in (reasoner, Reasoner(plain)))
    assert ours.log_prob(y).min() < -1000
    same_with_gradients(ours.log_prob(y), theirs.log_prob(y), parts[0])
    torch.testing.assert_close(ours.log_marginals(y), theirs.log_marginals(y))
    torch.testing.assert_close(ours.best(), theirs.best())


@pytest.mark.parametrize("kind", ["graph", "label", "sum", "factored", "sampled"])
@pytest.mark.parametrize("batch", [(), (0,), (2, 3)])
def test_batch_shapes_and_dtypes_follow_the_logits(kind, batch):
    size = 60 if kind == "sum" else 2
    tables = {"concepts": {"d": f"0..9[{size}]"}, "labels": {"y": "0..540"}}
    knowledge = Knowledge(**tables, rules={"r": "y == sum(d)"})
    knowledge = {"graph": as_graph, "label": for_each_label}.get(kind, lambda k: k)(knowledge)
    inference = kind if kind in ("factored", "sampled") else "exact"
    result = Reasoner(knowledge, inference=inference)({"d": torch.zeros(*batch, size, 10)})
    y = {"y": torch.full(batch, 9)}
    found = result.log_prob(y)
    assert (found.shape, found.dtype) == (batch, torch.float32)
    assert result.posterior(y)["d"].shape == (*batch, size, 10)
    assert result.log_confidences(y)["y"].shape == (*batch, 1)
    for decoded in (result.best(), result.sample(), result.mode):
        assert decoded["y"].shape == batch


@pytest.mark.parametrize("kind", ["graph", "sum", "factored"])
def test_transforms_and_other_devices(kind, monkeypatch):
    monkeypatch.setattr(sums, "_LEAST_ADDENDS", 3)
    tables = {"concepts": {"d": "0..2[3]"}, "labels": {"y": "0..6"}}
    knowledge = Knowledge(**tables, rules={"r": "y == sum(d)"})
    if kind == "sum":
        knowledge.exact.quick = sums.long_sum(knowledge.condition, [3, 3, 3, 7], 3, [3])
    knowledge = as_graph(knowledge) if kind == "graph" else knowledge
    reasoner = Reasoner(knowledge, inference="factored" if kind == "factored" else "exact")
    logits, y = random_logits(knowledge, 2)["d"], torch.tensor([0, 4])

    def log_prob(logits):
        return reasoner({"d": logits}).log_prob({"y": y.to(logits.device)})

    assert torch.autograd.gradgradcheck(log_prob, logits, fast_mode=True)
    expected = torch.autograd.functional.jacobian(log_prob, logits)
    torch.testing.assert_close(torch.func.jacrev(log_prob)(logits), expected)
    assert log_prob(logits.to("meta")).device.type == "meta"
