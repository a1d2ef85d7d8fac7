"""Table 4 of "Not All Neuro-Symbolic Concepts Are Created Equal": BDD-OIA."""

from __future__ import annotations

import collections
from typing import Any

import numpy as np
from torch import nn

from longway import metrics
from longway.data import Examples, load_bdd_oia
from longway.errors import DataError
from longway.experiments.benchmark import Benchmark, Cell, Preset
from longway.experiments.catalogue import task
from longway.knowledge.compiler import terms
from longway.knowledge.diagram import Rows
from longway.nn import papers
from longway.nn.encoders.networks import Standardise
from longway.settings import Settings
from longway.training.fitting.objective import Networks
from longway.training.fitting.trainer import fit
from longway.training.scoring.predictions import predict
from longway.training.sweeps.grids import measure
from longway.training.sweeps.jobs import Job, Result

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


def _run(job: Job) -> Result:
    examples = _examples(job["rules"], job["backbone"])
    fixed = {"guided": False, "augment": False, "contradictions": "noise"}
    settings = Settings.checked(**fixed, **job["settings"], seed=job["seed"])
    networks = Networks(
        papers.feature_mlp
        if job["preset"] == "paper"
        else lambda shape, outputs: nn.Sequential(
            Standardise(shape[0]), nn.Linear(shape[0], outputs)
        )
    )
    visible = examples.keep_annotations(rate=float(settings.concept_weight > 0))
    objective, test = fit(visible.split("train"), settings, networks), examples.split("test")
    return measure(objective, visible) | {
        "confusions": _by_action(test, predict(objective.model, test).positions)
    }


def _by_action(test: Examples, predicted: Rows) -> dict[str, Any]:
    """For each action, confusion over the commonest vectors of the concepts in its rules."""
    knowledge, found = test.knowledge, {}
    scopes = [terms.levels(condition) for condition in knowledge.conditions.values()]
    for name, label in knowledge.labels.items():
        slots = sorted(
            set()
            .union(*(s for s in scopes if label.start in s))
            .intersection(knowledge.concept_slots)
        )
        true, read = (
            ["".join(map(str, row)) for row in rows[:, slots].tolist()]
            for rows in (test.values, predicted)
        )
        common = sorted(
            vector for vector, _ in collections.Counter(true + read).most_common(_VECTORS)
        )
        true, read = (
            np.where(np.isin(vectors, common), vectors, "other").tolist()
            for vectors in (true, read)
        )
        found[name] = [
            [*common, "other"],
            metrics.confusion(true, read, values=[*common, "other"]).tolist(),
        ]
    return found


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
