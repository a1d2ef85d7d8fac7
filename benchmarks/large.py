"""Learning through large rules, beside its baselines. It resumes where it stopped.

    python benchmarks/large.py FOLDER                 # all jobs, two at a time, on a core each
    python benchmarks/large.py FOLDER sum:64:0        # only some, as KIND:TASK:SEED

It needs `mnist`, `sudoku-photos` and `hierarchies` under $LONGWAY_DATA. No person answers: a script
takes each answer from the data set's own labels.
"""

import functools
import math
import runpy
import sys
import time

import large_tasks
import numpy as np
import teach
import torch
from jobs import built, main, result
from teach_tasks import ROOT
from torch import nn

import longway as lw

MOST_ANSWERS = 20
SUDOKU_FLAGS = ["--inference", "factored", "--batch-size", 4]
SUDOKU_EPOCHS = {"photos": 30, "mnist": 12}
LONG_SUMS = {
    64: {"batch_size": 16, "epochs": 3},
    256: {"batch_size": 16, "epochs": 4},
    1024: {"batch_size": 8, "epochs": 3},
}
HIERARCHY_STEPS = (1000, 3000)
PATH_SETTINGS = {"batch_size": 16, "epochs": 8, "learning_rate": 4e-3, "samples": 64}


def read_out(model, rows):
    """The logits of every row, and the rows' own values."""
    size = 1 + 2048 // len(rows.inputs)
    with torch.no_grad():
        parts = [model.eval()(batch) for batch in rows.batches(size)]
    logits = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
    return logits, rows.observations(np.arange(len(rows)))


def share(flags):
    return float(flags.float().mean())


# Sudoku, through the command line


def sudoku_folder(root, task, seed):
    build = getattr(large_tasks, f"sudoku_{task}")
    return built(root, f"sudoku-{task}-{seed}", lambda folder: build(folder, seed))


def sudoku_scores(folder, name):
    run = lw.Run.load(folder / name)
    logits, truth = read_out(run.model, run.read(folder / "truth.csv").split("test"))
    result = run.model.predictor.reasoner(logits)
    best = result.best()
    return {
        "digits": share(logits["g"].argmax(-1) + 1 == truth["g"]),
        "decoded": share(best["g"] == truth["g"]),
        "grids": share((best["g"] == truth["g"]).flatten(1).all(1)),
        "valid": share(result.satisfied(best)),
    }


def sudoku(root, task, seed):
    folder, start = sudoku_folder(root, task, seed), teach.core_seconds()
    flags = *SUDOKU_FLAGS, "--epochs", SUDOKU_EPOCHS[task]
    teach.train(folder, "untaught", abs(seed), "--guided", *flags)
    script = teach.Script(folder, "taught")
    script.up_to(MOST_ANSWERS)
    found = {"answers": len(script.looks), "seconds": teach.core_seconds() - start}
    return found | sudoku_scores(folder, "taught")


def sudoku_supervised(root, task, seed):
    folder = sudoku_folder(root, task, seed)
    flags = *SUDOKU_FLAGS, "--epochs", SUDOKU_EPOCHS[task], "--no-guided", "--label-weight", 0
    teach.train(folder, "full", abs(seed), *flags, table="truth.csv")
    return sudoku_scores(folder, "full")


# Hierarchies


def hierarchy(root, task, seed):
    """Each method trains for as long as suits its exact match on the validation rows of seed 0."""
    folder = built(root, task, lambda folder: large_tasks.hierarchy(task, folder))
    knowledge = lw.Knowledge.load(folder / "task.toml")
    data, reasoner = (
        lw.data.read_examples(knowledge, folder / "truth.csv"),
        lw.nn.Reasoner(knowledge),
    )
    per_epoch = math.ceil(len(data.split("train")) / 64)
    found = {}
    for name, rules in (("constrained", knowledge), ("independent", knowledge.revised(rules={}))):
        tries = []
        for steps in (
            [result(KINDS, root, "hierarchy", task, 0)[name]["steps"]] if seed else HIERARCHY_STEPS
        ):
            epochs = math.ceil(steps / per_epoch)
            rows = data.under(rules).rows(data.splits == 0)
            model = lw.train(rules, rows, method="spl", epochs=epochs, seed=seed).model
            scores = {"steps": steps}
            for split in ("val", "test"):
                logits, truth = read_out(model, data.split(split))
                distribution, own = reasoner(logits), model.predictor.predict(logits)
                scores[split] = share((own["c"] == truth["c"]).all(1))
            scores["consistent"] = share(distribution.satisfied(own))
            scores["decoded"] = share((distribution.best()["c"] == truth["c"]).all(1))
            tries.append(scores)
        found[name] = max(tries, key=lambda scores: scores["val"])
    return found


# Sums


def sum_of(digits):
    return lw.Knowledge(
        types={"digit": "0..9"},
        concepts={"d": f"digit[{digits}]"},
        labels={"y": f"0..{9 * digits}"},
        rules={"sum": "y == sum(d)"},
        inputs={"image": {"each": ["d"]}},
    )


def fast_mlp(shape, outputs):
    """A sum says little about each image, so what counts is how many images a second it sees."""
    return nn.Sequential(
        nn.Flatten(),
        *(nn.Linear(math.prod(shape), 128, bias=False), nn.BatchNorm1d(128), nn.ReLU()),
        *(nn.Linear(128, 64, bias=False), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, outputs)),
    )


class Centred(lw.nn.DeepProbLog):
    """Tilts all digits of a batch alike, so that their expected total is that of its labels.

    A shift of 0.05 in the mean digit moves a sum of 1,024 by more than its noise. Without the tilt,
    the network spends its steps on chasing that shift.
    """

    def losses(self, logits, labels, mask):
        values, chances = torch.arange(10.0), logits["d"].softmax(-1)
        means = chances @ values
        variance = (chances @ values.square() - means.square()).sum()
        tilt = (labels["y"].sum() - means.sum()) / (variance + 1)
        return super().losses({"d": logits["d"] + tilt * values}, labels, mask) + 10 * tilt**2


def digits_from(knowledge, data, seed, **options):
    start = time.process_time()
    run = lw.train(knowledge, data, concept_weight=0, seed=abs(seed), **options)
    found = {"seconds": time.process_time() - start, "loss": run.record.history[-1]["loss"]}
    logits, truth = read_out(run.model, data.split("test"))
    return found | {"digits": share(logits["d"].argmax(-1) == truth["d"])}


def long_sum(root, task, seed, predictor=None):
    knowledge = sum_of(int(task))
    data = large_tasks.digit_rows(knowledge, seed, 20_000, halved=True)
    options = {"encoders": fast_mlp, "augment": False, "learning_rate": 0.01}
    return digits_from(
        knowledge, data, seed, predictor=predictor, **options, **LONG_SUMS[int(task)]
    )


def four_digits(root, task, seed):
    data = large_tasks.digit_rows(sum_of(4), seed, 15_000)
    return digits_from(data.knowledge, data, seed, inference=task)


# Shortest paths


def paths(root, task, seed):
    example = ROOT / "examples" / "paths"
    dijkstra = runpy.run_path(example / "dijkstra.py")["cheapest_path"]
    knowledge = lw.Knowledge.load(example / "task.toml", function=dijkstra)
    data = large_tasks.digit_rows(knowledge, seed, 4000, test_rows=1000)
    only = {"concept_weight": 0, "augment": False}
    if task == "supervised":
        only = {"method": "cbm", "label_weight": 0}
    start = time.process_time()
    run = lw.train(knowledge, data, inference="sampled", seed=abs(seed), **PATH_SETTINGS, **only)
    seconds = time.process_time() - start
    logits, truth = read_out(run.model, data.split("test"))
    read = logits["cost"].argmax(-1)
    chosen = torch.tensor([dijkstra(grid) for grid in read.tolist()])
    paid, least = ((own * truth["cost"]).sum((1, 2)) for own in (chosen, truth["path"]))
    return {
        "optimal": share(paid == least),
        "digits": share(read == truth["cost"]),
        "seconds": seconds,
    }


KINDS = {
    "sudoku": sudoku,
    "sudoku-supervised": sudoku_supervised,
    "hierarchy": hierarchy,
    "sum": long_sum,
    "centred-sum": functools.partial(long_sum, predictor=Centred),
    "four": four_digits,
    "paths": paths,
}
JOBS = [
    *(f"centred-sum:1024:{seed}" for seed in range(2)),
    *(f"sum:256:{seed}" for seed in range(2)),
    *(f"sum:64:{seed}" for seed in range(3)),
    *(f"paths:{task}:0" for task in ("sampled", "supervised")),
    *(f"{k}:{t}:0" for k in ("sudoku", "sudoku-supervised") for t in SUDOKU_EPOCHS),
    *(f"hierarchy:{task}:0" for task in large_tasks.HIERARCHIES),
    *(f"four:{inference}:0" for inference in ("exact", "sampled")),
]


if __name__ == "__main__":
    main(KINDS, JOBS, *sys.argv[1:])
