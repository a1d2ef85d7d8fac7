"""MNIST addition of two numbers of N digits, learnt from their sums alone."""

import numpy as np
from torch import nn

from longway import Knowledge, train
from longway.data import Examples, ImagePool, load_mnist
from longway.experiments.benchmark import Benchmark, Cell, Job, Preset, Result
from longway.experiments.catalogue import Shape, mnist_source, task
from longway.nn import ChannelsLast
from longway.training import measure

_IMAGES_PER_STEP = 128


def addition(digits: int) -> Knowledge:
    concepts = dict.fromkeys("ab", f"digit[{digits}]")
    lengths = {"concepts": concepts, "labels": {"y": f"digit[{digits + 1}]"}}
    return Knowledge.from_tables(task("multi-digit").tables | lengths)


def numbers(knowledge: Knowledge, pool: ImagePool, seed: int) -> Examples:
    """The pool's images dealt into rows, so that each is in one row at most."""
    random = np.random.default_rng(seed)
    width = len(knowledge.concept_slots)
    parts = []
    for own in (~pool.test, pool.test):
        order = random.permutation(np.flatnonzero(own))
        parts.append(order[: len(order) // width * width].reshape(-1, width))
    items = np.concatenate(parts)
    splits = np.array([0, 2], np.int8).repeat([len(part) for part in parts])
    return pool.arrange(knowledge, items, pool.classes[items].astype(np.int32), splits)


def deep_cnn(shape: Shape, outputs: int) -> nn.Module:
    """Six batch-normalised convolutions, which take 28 x 28 pixels down to one."""
    channels = shape[0]
    layers: list[nn.Module] = []
    for filters, kernel, stride, padding in (
        (24, 5, 2, 2),
        (32, 3, 1, 1),
        (64, 3, 2, 1),
        (64, 3, 1, 0),
        (96, 3, 1, 0),
        (128, 3, 1, 0),
    ):
        convolution = nn.Conv2d(channels, filters, kernel, stride, padding, bias=False)
        layers += [convolution, nn.BatchNorm2d(filters), nn.ReLU(inplace=True)]
        channels = filters
    return ChannelsLast(*layers, nn.Flatten(), nn.Dropout(0.2), nn.Linear(channels, outputs))


def lenet(shape: Shape, outputs: int) -> nn.Module:
    return ChannelsLast(
        *(nn.Conv2d(shape[0], 6, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, outputs)),
    )


_ENCODERS = {
    "cnn": (deep_cnn, {"augment": True, "learning_rate": 5e-3, "epochs": 10}),
    "lenet": (lenet, {"augment": False, "learning_rate": 3e-3, "epochs": 8}),
}


def _cells(preset: Preset) -> list[Cell]:
    return [
        Cell(
            {"method": "dpl", "mitigation": "none", "encoder": name, "digits": digits},
            [settings | {"batch_size": _IMAGES_PER_STEP // (2 * digits), "warmup": 0.2}],
        )
        for name, (_, settings) in _ENCODERS.items()
        for digits in (1, 2, 4, 15)
    ]


def _run(job: Job) -> Result:
    knowledge, seed = addition(job["digits"]), job["seed"]
    examples = numbers(knowledge, load_mnist(), seed)
    encoder = _ENCODERS[job["encoder"]][0]
    run = train(
        knowledge, examples, encoders=encoder, concept_weight=0, seed=seed, **job["settings"]
    )
    return measure(run, examples)


BENCHMARKS = {
    "multi-digit": Benchmark(
        "Multi-digit MNIST addition",
        _cells,
        _run,
        mnist_source,
        {"label_accuracy": "sums", "concept_accuracy": "digits"},
        seeds=3,
        notes="cnn has affine augmentation, and lenet has none.",
    )
}
