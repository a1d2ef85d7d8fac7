"""Teaching an input whose label is one of several conditions. The table is simulated."""

import itertools

import numpy as np
import pandas as pd
import pytest
import tasks

import longway as lw
from longway.knowledge.diagram import UNKNOWN
from longway.teaching import compounds, pool

CONDITIONS = {"smelly": ("odor", "foul"), "green": ("spores", "green"), "white": ("cap", "white")}
TASK = lw.Knowledge(
    concepts=dict.fromkeys(CONDITIONS, "bool"),
    labels={"bad": "bool"},
    rules={"any": "bad == (smelly or green or white)"},
    inputs={"x": {"shows": list(CONDITIONS), "columns": "*"}},
)


def mushrooms(rows=600):
    random = np.random.default_rng(0)
    cause = random.choice(4, rows, p=[0.44, 0.04, 0.02, 0.5])
    frame = pd.DataFrame({"gills": random.choice(["wide", "narrow"], rows)})
    for number, (name, (column, value)) in enumerate(CONDITIONS.items()):
        frame[column] = np.where(cause == number, value, random.choice(["plain", "odd"], rows))
        frame[name] = cause == number
    return frame.assign(bad=cause < 3)


@pytest.mark.slow
def test_rare_conditions_are_found_and_the_run_says_what_it_rests_on(tmp_path):
    truth = mushrooms()
    data = truth.drop(columns=list(CONDITIONS))
    lw.train(TASK, data, guided=True, out=tmp_path / "run", **tasks.QUICK | {"restarts": 1})
    looked_at = set()
    for _ in range(3):
        run = lw.Run.load(tmp_path / "run")
        questions = run.ask(data)
        features = {tuple(data.loc[line["row"]]) for line in questions}
        assert not features & looked_at  # many rows have the same features
        looked_at |= features
        run.answer(data, [q | {"answer": truth[q["concept"]][q["row"]]} for q in questions])
    run = lw.Run.load(tmp_path / "run")
    predicted = run.predict(data)
    assert all(np.mean(predicted[name] == truth[name]) > 0.995 for name in CONDITIONS)
    assert run.rivals.by_example and not run.rivals.verified
    assert "It may lack a case that no answer showed" in " ".join(run.rivals.sentences)


@pytest.mark.parametrize("seed", range(20))
def test_the_matching_against_every_renaming(seed):
    predicted, answered = np.random.default_rng(seed).integers(2, size=(2, 9, 2))
    left, right = predicted @ [2, 1], answered @ [2, 1]
    least = min(
        (np.array(names)[left] != right).sum() for names in itertools.permutations(range(4))
    )
    assert compounds.unmatched(predicted, answered) == least


@pytest.mark.parametrize("seed", range(10))
def test_what_a_row_leaves_open_against_brute_force(seed):
    random, knowledge = np.random.default_rng(seed), tasks.adding()
    models = np.array([(a, b, a + b) for a in range(4) for b in range(4)], np.int32)
    rows = np.where(random.random((30, 3)) < 0.5, UNKNOWN, random.choice(models, 30))
    fitting = [models[((models == row) | (row == UNKNOWN)).all(axis=1)] for row in rows]
    slots = [[0], [1], [0, 1]][seed % 3]
    expected = [len(np.unique(own[:, slots], axis=0)) > 1 for own in fitting]
    assert pool._ambiguous(knowledge, rows.astype(np.int32), slots).tolist() == expected
