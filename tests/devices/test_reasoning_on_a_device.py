"""Every query of every engine, and every predictor, gives on a device what it gives on the CPU."""

import copy
from functools import cache

import pytest
import torch
from standin import StandIn
from torch.utils._pytree import tree_leaves, tree_map_only

from longway import Knowledge, nn
from longway.errors import LongwayError
from longway.knowledge.compiler import searching, sums
from longway.knowledge.exact import by_label
from longway.nn.reasoning.concepts import logit_shape

pytestmark = pytest.mark.usefixtures("as_on_a_device")

ROWS = 3
TASKS = {
    "addition": {
        "concepts": {"d": "0..2[3]"},
        "labels": {"y": "0..6"},
        "rules": {"r": "y == sum(d)"},
    },
    "several labels fit": {
        "concepts": {"d": "0..2[3]", "s": "bool"},
        "given": {"p": "bool"},
        "labels": {"y": "0..9"},
        "rules": {"r": "y <= 2 * sum(d) + p <= y + 3 and implies(s, y > 2)"},
    },
    "listed and named values": {
        "types": {"prime": [2, 3, 7], "colour": ["red", "green"]},
        "concepts": {"a": "prime[2]", "c": "colour", "f": "bool[2]"},
        "labels": {"y": "auto", "z": "bool"},
        "rules": {"y": "y == a[0] * a[1]", "z": "z == (c == 'red' and any(f))"},
    },
    "a wide label": {
        "concepts": {"a": "0..3", "b": "0..3"},
        "labels": {"y": "-5..1500"},
        "rules": {"r": "y - 100 * a - b in (0, 700)"},
    },
    "fractions and lengths": {
        "types": {"digit": "1..3"},
        "concepts": {"d": "digit[1..3]"},
        "labels": {"y": "auto"},
        "rules": {"r": "y == sum(d) / len(d)"},
    },
    "priors": {
        "concepts": {"a": "0..2", "broken": "bool", "other": "0..2"},
        "priors": {"broken": "learn", "other": "uniform"},
        "labels": {"y": "0..2"},
        "rules": {"r": "y == (other if broken else a)"},
    },
    "priors alone": {
        "concepts": {"a": "bool", "b": "bool"},
        "priors": {"a": "learn", "b": "uniform"},
        "given": {"p": "bool"},
        "labels": {"y": "bool"},
        "rules": {"r": "y == (a and b or p)"},
    },
    "no labels": {
        "concepts": {"g": "0..2[2][2]"},
        "rules": {"r": "all(g[i][0] != g[i][1] and g[0][i] != g[1][i] for i in range(2))"},
    },
}
ENGINES = ["diagram", "graph", "label", "sum", "factored", "sampled"]
SUMS = ["addition", "several labels fit"]
#: They choose a circuit, or run the rules, on the host.
ON_THE_HOST = ["label", "sampled"]


def reasoner_for(task, engine, monkeypatch):
    knowledge = Knowledge.from_tables(TASKS[task])
    forms = knowledge.forms
    if engine == "graph":
        sizes = dict(enumerate(forms.sizes))
        knowledge.exact.quick = searching.compile_graph(forms.condition, sizes, forms.labels)
    elif engine == "label":
        parts = forms.condition, forms.lister, forms.sizes, forms.concepts, sorted(forms.labels)
        knowledge.exact.quick = by_label.ByLabel(*parts, defined=knowledge.exact.defined)
    elif engine == "sum":
        monkeypatch.setattr(sums, "_LEAST_ADDENDS", 3)
        known = len(forms.sizes) - len(forms.labels)
        knowledge.exact.quick = sums.long_sum(forms.condition, forms.sizes, known, forms.labels)
        assert knowledge.exact.quick is not None
    inference = engine if engine in ("factored", "sampled") else "exact"
    return nn.Reasoner(knowledge, inference=inference, samples=16)


@cache
def posed(task):
    """Two sets of logits, and the givens, concepts, labels and masks of a model for each row."""
    knowledge, generator = Knowledge.from_tables(TASKS[task]), torch.Generator().manual_seed(0)
    logits = [
        {
            n: torch.randn(ROWS, *logit_shape(v), generator=generator)
            for n, v in knowledge.shown.items()
        }
        for _ in range(2)
    ]
    given = {
        name: torch.tensor([v.domain.values[row % len(v.domain)] for row in range(ROWS)])
        for name, v in knowledge.given.items()
    }
    model = nn.Reasoner(knowledge)(logits[0], given).sample(generator=generator)
    concepts, labels = (
        {n: model[n] for n in own} for own in (knowledge.concepts, knowledge.labels)
    )
    masks = [{n: torch.arange(ROWS) > 0 for n in own} for own in (concepts, labels)]
    return logits, given, concepts, labels, *masks


def moved(nested, device):
    """Copies on `device`. Fractions become float32 where it has no float64."""

    def move(tensor):
        narrow = device == "mps" and tensor.is_floating_point()
        return tensor.to(device, torch.float32 if narrow else None, copy=True)

    return tree_map_only(torch.Tensor, move, nested)


def queries(concepts, labels, concept_mask, mask):
    def seeded():
        return torch.Generator().manual_seed(0)

    return {
        "log_prob": lambda r: r.log_prob(labels),
        "log_prob, masked": lambda r: r.log_prob(labels, mask=mask),
        "log_prob of nothing": lambda r: r.log_prob(),
        "log_satisfied": lambda r: r.log_satisfied(labels),
        "log_satisfied, masked": lambda r: r.log_satisfied(labels, mask=mask),
        "log_posterior": lambda r: r.log_posterior(concepts, labels, mask=concept_mask),
        "conditioned": lambda r: r.conditioned(concepts, mask=concept_mask).log_prob(labels),
        "potentials": lambda r: r.potentials(labels),
        "log_marginals": lambda r: r.log_marginals(labels, mask=mask),
        "log_confidences": lambda r: r.log_confidences(),
        "log_confidences of labels": lambda r: r.log_confidences(labels),
        "posterior": lambda r: r.posterior(labels),
        "best": lambda r: r.best(),
        "mode": lambda r: r.mode,
        "satisfied": lambda r: r.satisfied(concepts | labels),
        "sample": lambda r: r.sample(),
        "sample with the CPU's generator": lambda r: r.sample(generator=seeded()),
        "top_k": lambda r: tuple(r.top_k(2, labels)),
        "entropy": lambda r: r.entropy(),
        "entropy given labels": lambda r: r.entropy(labels),
        "label_entropy": lambda r: r.label_entropy(),
    }


def outcome(query, leaves, device):
    """The values of `query` and their gradients, brought to the CPU; or else its refusal."""
    torch.manual_seed(0)
    try:
        found = [own for own in tree_leaves(query()) if isinstance(own, torch.Tensor)]
    except LongwayError as error:
        return [str(error)]
    assert {own.device.type for own in found} <= {device}
    if terms := [own.where(own.isfinite(), 0).sin().sum() for own in found if own.requires_grad]:
        gradients = torch.autograd.grad(sum(terms), leaves, materialize_grads=True)
        assert not any(own.cpu().isnan().any() for own in gradients)
        found += gradients
    return [own.detach().cpu().double() for own in found]


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, own in found.items():
        if own and isinstance(own[0], str):
            assert own == expected[name]
        else:
            torch.testing.assert_close(
                {name: own}, {name: expected[name]}, rtol=1e-3, atol=1e-4, equal_nan=True
            )


def every_answer(reasoner, task, device, *, mixture):
    logits, given, *values = moved(posed(task), device)
    leaves = [*(own.requires_grad_() for own in tree_leaves(logits)), *reasoner.parameters()]

    def result():
        if mixture:
            return reasoner(nn.ConceptDistribution(reasoner.knowledge, logits), given)
        return reasoner(logits[0], given)

    return {
        name: outcome(lambda query=query: query(result()), leaves, device)
        for name, query in queries(*values).items()
    }


def cases(brief, engines=ENGINES):
    """All are long but, on the device `brief`, one engine's tasks and one task's engines."""

    def marks(task, engine, name):
        is_brief = name == brief and (engine == "diagram" or task == "several labels fit")
        return [] if is_brief else pytest.mark.long

    return [
        pytest.param(task, engine, name, marks=marks(task, engine, name))
        for task in TASKS
        for engine in engines
        for name in ("cuda", "mps")
        if (engine != "sum" or task in SUMS) and (engine != "label" or task != "no labels")
    ]


@pytest.mark.parametrize("mixture", [False, pytest.param(True, marks=pytest.mark.long)])
@pytest.mark.parametrize(("task", "engine", "name"), cases("mps"))
def test_every_query(task, engine, name, mixture, monkeypatch):
    reasoner = reasoner_for(task, engine, monkeypatch)
    mixture = mixture and bool(reasoner.knowledge.shown)
    expected = every_answer(reasoner, task, "cpu", mixture=mixture)
    assert sum(bool(own) and isinstance(own[0], str) for own in expected.values()) < 4
    with StandIn(name):
        assert_same(every_answer(reasoner.to(name), task, name, mixture=mixture), expected)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_reasoner_that_was_not_moved_follows_its_logits(engine, monkeypatch):
    reasoner = reasoner_for(task := "addition", engine, monkeypatch)
    (logits, _), _, _, labels, *_ = posed(task)
    with StandIn("cuda") as device:
        expected = reasoner(logits, generator=torch.Generator().manual_seed(0))
        result = reasoner(moved(logits, "cuda"), generator=device.generator(0))
        for query in (lambda r: r.log_prob(labels), lambda r: r.sample()["d"]):
            found = query(result)
            assert found.is_cuda
            torch.testing.assert_close(found.cpu(), query(expected))


@pytest.mark.parametrize(
    ("task", "engine", "name"),
    cases("cuda", [e for e in ENGINES if e not in ON_THE_HOST]),
)
def test_a_step_never_makes_the_host_wait(task, engine, name, monkeypatch):
    reasoner = reasoner_for(task, engine, monkeypatch)
    arguments = posed(task)
    with StandIn(name) as device:
        reasoner.to(name)
        (logits, _), given, _, labels, _, mask = moved(arguments, name)
        for own in logits.values():
            own.requires_grad_()

        def step():
            result = reasoner(logits, given)
            loss = result.log_prob(labels) + result.log_prob(labels, mask=mask)
            (loss + result.log_satisfied(labels)).sum().backward()

        step()  # which may build circuits, and move them
        with device.counting() as traffic:
            step()
    if (engine, name) == ("sum", "cuda"):
        # Its FFT asks whether the tilt has converged, and which rows to trust
        assert {wait.partition(":")[0] for wait in traffic.waits} == {"convolution.py"}
    else:
        assert traffic.waits == []
    assert traffic.uploads == []


PREDICTORS = {
    "dpl": nn.DeepProbLog,
    "sl": nn.SemanticLoss,
    "ltn": nn.LogicTensorNetwork,
    "cbm": nn.ConceptBottleneck,
    "spl": nn.ConstrainedOutput,
}


def every_prediction(predictor, task, device):
    (logits, _), given, concepts, labels, concept_mask, mask = moved(posed(task), device)
    leaves = [*(own.requires_grad_() for own in logits.values()), *predictor.parameters()]
    logits |= given
    calls = {
        "loss": lambda: predictor(logits, labels, mask=mask),
        "concept_loss": lambda: predictor.concept_loss(logits, concepts, concept_mask),
        "log_marginals": lambda: predictor.log_marginals(logits),
        "log_confidences": lambda: predictor.log_confidences(logits, labels),
        "predict": lambda: predictor.predict(logits),
    }
    return {name: outcome(call, leaves, device) for name, call in calls.items()}


@pytest.mark.parametrize(
    ("task", "method", "name"),
    [
        pytest.param(
            t, m, n, marks=[] if (t, n) == ("several labels fit", "mps") else pytest.mark.long
        )
        for t in TASKS
        for m in PREDICTORS
        for n in ("cuda", "mps")
        if t != "priors alone"
    ],
)
def test_every_predictor(task, method, name):
    predictor = PREDICTORS[method](Knowledge.from_tables(TASKS[task]))
    expected = every_prediction(predictor, task, "cpu")
    assert not isinstance(expected["loss"][0], str)
    with StandIn(name):
        assert_same(every_prediction(copy.deepcopy(predictor.to(name)), task, name), expected)
