"""Table 4 of "Not All Neuro-Symbolic Concepts Are Created Equal": BDD-OIA."""

import collections
from typing import Any

from torch import nn

from longway import Run, metrics, train
from longway.data import Examples, load_bdd_oia
from longway.errors import DataError
from longway.experiments.benchmark import Benchmark, Cell, Job, Preset, Result
from longway.experiments.catalogue import Shape, task
from longway.nn import Standardise, papers
from longway.training import measure

_RULES = {"paper": "bdd-oia-paper", "column-order": "bdd-oia"}
_MITIGATIONS: dict[str, dict[str, float]] = {
    "C-only": {"label_weight": 0, "concept_weight": 1},
    "none": {"concept_weight": 0},
    "H": {"concept_weight": 0, "entropy": 4},
    "C": {"concept_weight": 20},
    "C+H": {"concept_weight": 20, "entropy": 4},
}
"""The authors' weights, scaled to a label loss that is a sum over the four actions."""
_VECTORS = 15


def _cells(preset: Preset) -> list[Cell]:
    base: dict[str, Any] = {"epochs": 8, "batch_size": 256, "learning_rate": 2e-2}
    if preset == "paper":
        base = {"epochs": 10, "batch_size": 512, "learning_rate": 5e-3}
    return [
        Cell({"rules": rules, "method": "dpl", "mitigation": name}, [base | weights])
        for rules in _RULES
        for name, weights in _MITIGATIONS.items()
    ]


def _examples(rules: str, backbone: str | None) -> Examples:
    knowledge, data = task(_RULES[rules]), load_bdd_oia()
    examples = data.features(knowledge, backbone) if backbone else data.simulated(knowledge)
    if not all(len(examples.split(name)) for name in ("train", "val", "test")):
        raise DataError(
            f"{data.folder}: only {len(examples)} frame(s) are here, and each split needs some."
        )
    return examples


def _linear(shape: Shape, outputs: int) -> nn.Module:
    return nn.Sequential(Standardise(shape[0]), nn.Linear(shape[0], outputs))


def _run(job: Job) -> Result:
    examples = _examples(job["rules"], job["backbone"])
    run = train(
        examples.knowledge,
        examples.split("train"),
        encoders=papers.feature_mlp if job["preset"] == "paper" else _linear,
        guided=False,
        augment=False,
        contradictions="noise",
        seed=job["seed"],
        **job["settings"],
    )
    return measure(run, examples) | {"confusions": _by_action(run, examples.split("test"))}


def _by_action(run: Run, test: Examples) -> dict[str, Any]:
    """For each action, confusion over the commonest vectors of the concepts in its rules."""
    knowledge = run.knowledge
    scopes = [knowledge.variables_in(rule) for rule in knowledge.rules]
    truth, predicted = test.batch(range(len(test))), run.predict(test)
    found = {}
    for action in knowledge.labels:
        names = [c for c in knowledge.concepts if any({action, c} <= scope for scope in scopes)]
        true = _spelt([truth[name].tolist() for name in names])
        read = _spelt([predicted[name] for name in names])
        common = sorted(v for v, _ in collections.Counter(true + read).most_common(_VECTORS))
        true, read = ([v if v in common else "other" for v in own] for own in (true, read))
        values = [*common, "other"]
        found[action] = [values, metrics.confusion(true, read, values=values).tolist()]
    return found


def _spelt(columns: list[list[Any]]) -> list[str]:
    """Each row of boolean columns, as a string of 0s and 1s."""
    return ["".join(str(int(cell)) for cell in row) for row in zip(*columns, strict=True)]


BENCHMARKS = {
    "bdd-oia": Benchmark(
        "Table 4: BDD-OIA",
        _cells,
        _run,
        lambda backbone: _examples("paper", backbone).source,
        {"label_f1": "mean F1(Y)", "concept_f1": "mean F1(C)"},
        notes="These are not the paper's features, so its figures are not set beside them.",
    )
}
