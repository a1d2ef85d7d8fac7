"""Tables 2 and 3 of "Not All Neuro-Symbolic Concepts Are Created Equal" (2023)."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from longway import Knowledge, train
from longway.data import Examples, load_mnist, read_examples
from longway.experiments.benchmark import Benchmark, Cell, Job, Preset, Result
from longway.experiments.catalogue import (
    ALL_PAIRS,
    EVEN_ODD,
    both_orders,
    mnist_source,
    task,
    two_layer_cnn,
)
from longway.nn import Reasoner, SemanticLoss, papers
from longway.training import measure

METHODS = ("dpl", "sl", "ltn")
CONVERGED = 0.95
"""The mean likelihood of the training labels from which a run counts as optimal."""

_PLAIN: dict[str, Any] = {"guided": False, "augment": False}
_PAPER_MNIST = {
    "batch_size": 256,
    "epochs": 50,
    "balanced": True,
    "exists_p": 11,
    "learning_rate": 1e-3,
}


def _experiment(
    job: Job, examples: Examples, annotated: Examples | None = None, **fixed: Any
) -> Result:
    """Train on `examples` with no annotations but those of `annotated`, and score the run."""
    knowledge = examples.knowledge
    visible = examples.keep_annotations(rate=0) if annotated is None else annotated
    run = train(
        knowledge,
        Examples.joined([visible.split("train"), visible.split("test")]),  # val is for selection
        support=examples.support(),
        seed=job["seed"],
        **{"method": job["method"]} | fixed | job["settings"],
    )
    sample = examples.split("train").spread(1000)
    batch = sample.batch(range(len(sample)))
    with torch.no_grad():
        labels = {name: batch[name] for name in knowledge.labels}
        likelihood = float(Reasoner(knowledge)(run.model(batch)).log_prob(labels).exp().mean())
    converged = likelihood >= CONVERGED
    status = run.evaluation.learnt.status
    return measure(run, visible) | {
        "likelihood": likelihood,
        "converged": int(converged),
        "shortcut": int(status != "intended"),
        "among_optima": int(status != "other") if converged else None,
        "confusions": {c.name: [c.values, c.counts] for c in run.evaluation.confusions},
    }


def _digit_networks(job: Job, *, width: int = 64, normalised: bool = False) -> dict[str, Any]:
    if job["preset"] == "paper":
        return {"encoders": partial(papers.cnn, width=width), "decoder": papers.pair_decoder}
    return {"encoders": partial(two_layer_cnn, normalised=normalised)}


# Table 2


def _table_2_cells(settings: Mapping[str, Mapping[str, Any]]) -> list[Cell]:
    pairs = itertools.product(METHODS, ("none", "DIS"))
    return [Cell({"method": m, "mitigation": name}, [settings[name]]) for m, name in pairs]


def _extractor(job: Job) -> str:
    """The paper's disentanglement is one encoder that the inputs share."""
    return "declared" if job["mitigation"] == "DIS" else "entangled"


def _xor_cells(preset: Preset) -> list[Cell]:
    """An epoch is one step on all eight points."""
    if preset == "paper":
        long = {"epochs": 10_000, "learning_rate": 0.01}
        return _table_2_cells({"none": long, "DIS": long})
    entangled = {"epochs": 300, "learning_rate": 0.004}
    shared = {"epochs": 200, "learning_rate": 0.2}
    return _table_2_cells({"none": entangled, "DIS": shared})


def _xor(job: Job) -> Result:
    points = [
        {"x": 2.0 * torch.tensor(bits)[:, None] - 1, "g": bits, "y": sum(bits) % 2, "split": split}
        for split in ("train", "val", "test")
        for bits in itertools.product((0, 1), repeat=3)
    ]
    width = 3 if job["preset"] == "paper" else 64
    hidden = () if job["mitigation"] == "DIS" else (width, width)

    def head(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Tanh(), papers.mlp(inputs, outputs, (width, width), nn.Tanh))

    def semantic_loss(knowledge: Knowledge) -> SemanticLoss:
        return SemanticLoss(knowledge, head=head, weight=2)

    return _experiment(
        job,
        read_examples(task("xor"), points),
        encoders=lambda shape, outputs: papers.mlp(shape[0], outputs, hidden),
        predictor=semantic_loss if job["method"] == "sl" else None,
        extractor=_extractor(job),
        **_PLAIN,
    )


def _addition_cells(preset: Preset) -> list[Cell]:
    if preset == "paper":
        return _table_2_cells(
            dict.fromkeys(("none", "DIS"), _PAPER_MNIST | {"decay": 0.99, "warmup": 0.04})
        )
    return _table_2_cells(
        {"none": {"epochs": 8, "learning_rate": 5e-3}, "DIS": {"epochs": 5, "learning_rate": 5e-3}}
    )


def _addition(job: Job) -> Result:
    paper = job["preset"] == "paper"
    sizes = {"train": 420, "val": 120} if paper else {"train": 60, "val": 10}
    examples = load_mnist().examples(
        task("addition"), ALL_PAIRS, **sizes, test=60, seed=job["seed"]
    )
    networks = _digit_networks(job, width=64 if job["mitigation"] == "DIS" else 32, normalised=True)
    return _experiment(job, examples, **networks, **_PLAIN, extractor=_extractor(job))


# Table 3

_MITIGATIONS = ("none", "R", "H", "C", "R+H", "R+C", "H+C", "R+H+C")
_TERMS = {"R": "reconstruction", "H": "entropy", "C": "concept_weight"}
#: The authors' weights of R, H and C and of R's KL term.
_PAPER_WEIGHTS: dict[str, tuple[float, ...]] = {
    "dpl": (1, 0.5, 1, 2),
    "sl": (0.1, 2, 5, 0.1),
    "ltn": (0.5, 2, 0.01, 0.1),
}
#: For each of `_MITIGATIONS`, the authors' learning rate, and gamma, the factor of those weights.
_PAPER_RATES = {
    "dpl": (1e-3, 5e-3, 5e-4, 5e-3, 5e-3, 1e-3, 1e-3, 5e-3),
    "sl": (1e-3, 5e-3, 5e-3, 5e-3, 5e-3, 5e-3, 5e-3, 5e-3),
    "ltn": (1e-3, 5e-3, 5e-4, 1e-3, 5e-3, 5e-3, 5e-3, 5e-3),
}
_PAPER_GAMMAS: dict[str, tuple[float, ...]] = {
    "dpl": (1, 1, 1, 0.1, 1, 0.1, 2, 1),
    "sl": (1, 1, 1, 1, 2, 2, 2, 2),
    "ltn": (1, 1, 1, 1, 0.1, 0.1, 2, 2),
}
#: The weights of R, H and C at gamma 1, in proportion to the size of each method's own loss.
_FAST_WEIGHTS: dict[str, tuple[float, ...]] = {
    "dpl": (1, 2, 1),
    "sl": (10, 20, 10),
    "ltn": (0.5, 1, 0.2),
}


def _weighted(mitigation: str, weights: tuple[float, ...], gamma: float) -> dict[str, float]:
    pairs = zip(_TERMS.items(), weights, strict=False)
    return {
        name: round(gamma * weight, 6) if letter in mitigation else 0
        for (letter, name), weight in pairs
    }


def _even_odd_cells(preset: Preset) -> list[Cell]:
    cells = []
    for method, (index, name) in itertools.product(METHODS, enumerate(_MITIGATIONS)):
        candidates: list[dict[str, Any]]
        if preset == "paper":
            rate, gamma = _PAPER_RATES[method][index], _PAPER_GAMMAS[method][index]
            own = {"learning_rate": rate, "decay": 0.95, "style_weight": _PAPER_WEIGHTS[method][3]}
            candidates = [_PAPER_MNIST | own | _weighted(name, _PAPER_WEIGHTS[method], gamma)]
        else:
            grid = [(5e-3, 1), (1e-3, 1) if name == "none" else (5e-3, 4)]
            candidates = [
                {"epochs": 5, "learning_rate": rate, "balanced": True}
                | _weighted(name, _FAST_WEIGHTS[method], gamma)
                for rate, gamma in grid
            ]
        cells.append(Cell({"method": method, "mitigation": name}, candidates))
    return [*cells, Cell({"method": "dpl", "mitigation": "guided"}, [{}])]


def _even_odd(job: Job) -> Result:
    knowledge, seed = task("addition"), job["seed"]
    planned = ["digit=4", "digit=9"]
    examples = load_mnist().examples(knowledge, EVEN_ODD, train=420, val=120, test=60, seed=seed)
    if job["mitigation"] == "guided":
        return _experiment(job, examples, examples.keep_one_each(planned, seed=seed), guided=True)
    annotated = examples.keep_annotations(planned) if "C" in job["mitigation"] else None
    # LTN's loss is nearly linear in the probabilities. Unnormalised, it settles on one digit.
    networks = _digit_networks(job, normalised=job["method"] == "ltn")
    return _experiment(job, examples, annotated, **networks, **_PLAIN)


_LEFT_OUT = {"add": ["product", "both"], "mult": ["sum", "both"], "multiop": ["sum", "product"]}


def _add_mul_cells(preset: Preset) -> list[Cell]:
    base: dict[str, Any] = (
        _PAPER_MNIST | {"decay": 0.99, "warmup": 0.04}
        if preset == "paper"
        else {"epochs": 5, "balanced": True}
    )
    candidates = [
        base | {"learning_rate": rate}
        for rate in ((1e-4, 5e-4) if preset == "paper" else (1e-3, 5e-3))
    ]
    return [
        Cell({"method": m, "mitigation": name}, candidates) for m in METHODS for name in _LEFT_OUT
    ]


def _add_mul(job: Job) -> Result:
    knowledge = task("add-mul").without(*_LEFT_OUT[job["mitigation"]])
    pairs = both_orders((0, 1), (0, 2), (1, 3))
    examples = load_mnist().examples(
        knowledge, pairs, train=420, val=120, test=60, seed=job["seed"]
    )
    return _experiment(job, examples, **_digit_networks(job, normalised=True), **_PLAIN)


_TABLE_2 = Benchmark(
    "Table 2: XOR",
    _xor_cells,
    _xor,
    lambda backbone: "the 8 points of XOR",
    {"shortcut": "runs with a shortcut", "among_optima": "map among the audit's optima"},
    seeds=30,
    until_converged=True,
    notes="Only optimal runs count: those whose concepts give the training labels a mean "
    f"likelihood of at least {CONVERGED}.",
)
_TABLE_3 = Benchmark(
    "Table 3: MNIST-EvenOdd",
    _even_odd_cells,
    _even_odd,
    mnist_source,
    {
        "label_f1": "F1(Y)",
        "label_weighted_f1": "weighted F1(Y)",
        "concept_f1": "F1(C)",
        "concept_weighted_f1": "weighted F1(C)",
        "among_optima": "optimal runs among the audit's optima",
    },
)
BENCHMARKS = {
    "xor": _TABLE_2,
    "addition": replace(
        _TABLE_2,
        title="Table 2: MNIST-Addition",
        cells=_addition_cells,
        work=_addition,
        source=mnist_source,
        seeds=10,
    ),
    "even-odd": _TABLE_3,
    "add-mul": replace(
        _TABLE_3, title="Table 3: MNIST-AddMul", cells=_add_mul_cells, work=_add_mul
    ),
}
