"""Tasks and small data sets that several test files use."""

import json
import math
from pathlib import Path

import numpy as np
import torch

from longway import Knowledge
from longway.data import ImagePool

CONFORMANCE = Path(__file__).parent / "conformance"
CASES = json.loads((CONFORMANCE / "cases.json").read_text())
LARGE = json.loads((CONFORMANCE / "large.json").read_text())
EXAMPLES = Path(__file__).parent.parent / "examples"
EVEN_ODD = CONFORMANCE / "support" / "even-odd.csv"
#: Under addition on 0..3, these pairs have two shortcuts, which one annotation removes.
BIASED = [(0, 2), (2, 0), (0, 3), (3, 0), (1, 2), (2, 1), (1, 3), (3, 1)]


def path(name):
    return CONFORMANCE / "tasks" / f"{name}.toml"


def load(name):
    return Knowledge.load(path(name))


def adding(top=3, rule="y == a + b", most=None):
    return Knowledge(
        types={"digit": f"0..{top}"},
        concepts={"a": "digit", "b": "digit"},
        labels={"y": f"0..{most or 2 * top}"},
        rules={"sum": rule},
        inputs={"left": ["a"], "right": ["b"]},
    )


def patterns(classes=4, each=60):
    """Simulated 8 x 8 images: a coarse random pattern for each class, under noise."""
    random = np.random.default_rng(0)
    shapes = np.kron(
        random.permuted(np.tile([0, 1] * 8, (classes, 1)), axis=1).reshape(-1, 4, 4),
        np.ones((2, 2)),
    )
    labels = np.repeat(np.arange(classes), each)
    pixels = 40 + 170 * shapes[labels] + random.normal(0, 15, (len(labels), 8, 8))
    images = torch.from_numpy(pixels.clip(0, 255).astype(np.uint8))[:, None]
    return ImagePool("patterns", images, labels, np.arange(len(labels)) % 4 == 0)


def biased_examples(seed=0):
    return patterns().examples(adding(), BIASED, train=24, val=4, test=8, seed=seed)


QUICK = {"epochs": 4, "trial_steps": 40, "restarts": 3, "batch_size": 32, "learning_rate": 0.01}


def linear(shape, outputs):
    """The encoder of the stored runs."""
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(math.prod(shape), outputs))


def on_numbers(rule="y == a + b", most=6):
    """`adding`, where each input is four numeric columns."""
    inputs = {
        side: {"shows": [name], "columns": f"{side}_*", "encoder": "digit"}
        for side, name in (("left", "a"), ("right", "b"))
    }
    return Knowledge.from_tables(adding(rule=rule, most=most).tables | {"inputs": inputs})


def write_numbers(path, pairs, rows=96, seed=0, annotated=0, **columns):
    """A simulated table for `on_numbers`. `columns` are functions of the row's number."""
    random = np.random.default_rng(seed)
    header = [f"{side}_{i}" for side in ("left", "right") for i in range(4)]
    lines = [[*header, "y", "a", "b", *columns]]
    for row in range(rows):
        a, b = pairs[row % len(pairs)]
        features = np.eye(4)[[a, b]].ravel() + random.normal(0, 0.1, 8)
        truth = [a, b] if row < annotated else ["", ""]
        lines.append([*features.round(2), a + b, *truth, *(f(row) for f in columns.values())])
    Path(path).write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    return path


def reading(names):
    """A factory of linear encoders that read each digit as `names` say, until they are trained."""

    def build(shape, outputs):
        network = linear(shape, outputs)
        with torch.no_grad():
            network[1].weight.copy_(12 * torch.eye(4)[names].T)
            network[1].bias.zero_()
        return network

    return build
