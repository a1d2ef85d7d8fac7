"""The fast paths of `predict`, each against the plain way."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch

import longway as lw
from longway.data.inputs.decoding.scales import KNEE, Scales
from longway.nn.reasoning.diagrams import launching
from longway.training.scoring import predictions
from longway.training.scoring.rivals import Doubt, Rivals
from longway.training.scoring.spreading import Spread

TASK = lw.Knowledge(
    types={"size": "0..2", "flag": "bool"},
    concepts={"a": "size", "p": "flag", "b": "size", "q": "flag", "c": "0..1"},
    given={"bonus": "0..1"},
    labels={"total": "0..6", "both": "bool"},
    rules={"sum": "total == a + b + c + bonus", "and": "both == (p and q)", "no": "p or a > 0"},
    inputs={
        "left": {"shows": ["a", "p"], "columns": "l*"},
        "right": {"shows": ["b", "q"], "columns": "r*"},
        "extra": {"shows": ["c"], "columns": "e*"},
    },
)


def model_of(predictor=lw.nn.DeepProbLog):
    torch.manual_seed(0)
    perception = lw.nn.Perception(TASK, shapes=dict.fromkeys(["left", "right", "extra"], (2,)))
    return lw.nn.Model(perception, predictor(TASK)).eval()


def random_reading(model, chance):
    """Some concepts have no table, and some have several."""
    tables = {}
    for index, encoder in enumerate(model.perception.encoders):
        sizes = [len(domain) for domain in encoder.domains]
        options = [s for n in (1, 2) for s in itertools.permutations(range(len(sizes)), n)]
        for target, size in enumerate(sizes):
            chosen = [sources for sources in options if chance.random() < 0.3]
            for sources in chosen:
                table = chance.dirichlet([0.3] * size, np.prod([sizes[s] for s in sources]))
                tables[index, target, sources] = table / len(chosen)
    return tables


@pytest.mark.parametrize("predictor", [lw.nn.DeepProbLog, lw.nn.ConceptBottleneck])
@pytest.mark.parametrize("drawn", [[], [1], [1, 2, 1, 3, 1]])
@torch.no_grad()
def test_all_readings_at_once_give_what_each_in_turn_does(predictor, drawn):
    model, chance = model_of(predictor), np.random.default_rng(len(drawn))
    perception, readings = model.perception, [random_reading(model, chance) for _ in range(4)]
    doubt = Doubt(Rivals(), readings[0], [readings[number] for number in drawn])
    outputs, batch = [4 * torch.randn(14, 4), 4 * torch.randn(7, 2)], {"bonus": torch.arange(7) % 2}
    own = perception.named(outputs)
    mean, *rivals = (doubt.logits(n, perception, outputs) for n in range(1 + len(drawn)))
    if predictor is lw.nn.ConceptBottleneck or not drawn:
        rivals = [own]
    for values in (None, model.predictor.predict(model.with_given(own, batch))):
        expected = {n: p.exp() for n, p in model.log_marginals(mean, batch, values).items()}
        for name in TASK.labels:
            each = [model.log_marginals(logits, batch, values)[name] for logits in rivals]
            expected[name] = torch.stack(each).exp().mean(0)
        found = Spread(model, doubt).log_marginals(outputs, batch, values)
        torch.testing.assert_close({name: own.exp() for name, own in found.items()}, expected)


def test_large_batches_of_features_change_no_prediction(monkeypatch):
    model, chance = model_of(), np.random.default_rng(0)
    frame = pd.DataFrame(
        chance.normal(size=(3000, 6)), columns=["l1", "l2", "r1", "r2", "e1", "e2"]
    )
    examples = lw.data.read_examples(TASK, frame.assign(bonus=1), labelled=False)
    doubt = Doubt(Rivals(), random_reading(model, chance), [random_reading(model, chance)])
    assert 1000 < predictions.batch_rows(examples) < len(examples)
    found = predictions.predict(model, examples, doubt=doubt)
    monkeypatch.setattr(predictions, "batch_rows", lambda rows: 257)
    expected = predictions.predict(model, examples, doubt=doubt)
    assert (found.positions == expected.positions).all()
    np.testing.assert_allclose(found.confidence, expected.confidence, atol=1e-5)


def test_the_kernel_is_left_for_many_rows():
    model, doubt = model_of(), Doubt(Rivals())
    for rows, expected in ((100, False), (10**6, True)):
        with predictions.sparing_the_kernel(model, rows, doubt):
            assert launching.is_available() == expected


def test_scaling_only_the_outliers_is_the_same_as_the_formula_on_every_cell():
    chance = np.random.default_rng(0)
    matrix = chance.standard_cauchy((300, 4)).round(1) * [1, 1, 0, 1] + [0, 1e9, -0.0, -0.0]
    matrix[chance.random(matrix.shape) < 0.1] = np.nan
    scales = Scales.fit(matrix[:20])
    matrix[:3, 2] = 5
    lows, highs = np.array(scales.lows), np.array(scales.highs)
    inside = np.where(lows < highs, matrix.clip(lows, highs), matrix)
    excess, widths = matrix - inside, np.where(lows < highs, highs - lows, 1)
    squashed = np.sign(excess) * KNEE * widths * np.log1p(np.abs(excess) / (KNEE * widths))
    expected = inside - scales.offsets + squashed
    np.testing.assert_array_equal(scales.apply(matrix), expected)
    assert not np.signbit(scales.apply(matrix)[expected == 0]).any()
    assert (scales.far(matrix) == (np.abs(excess) > widths)).all() and scales.far(matrix).any()
    row = np.argwhere(scales.far(matrix))[0, 0]
    np.testing.assert_array_equal(scales.apply(matrix[row]), expected[row])
