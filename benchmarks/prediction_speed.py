"""`longway predict` as a whole process, beside the released commit, on 100,000 simulated rows.

    mkdir released && git archive 369b8e3 | tar -x -C released
    python benchmarks/prediction_speed.py released [--same-as FOLDER] [--shapes NAME ...]

Each version trains its own run, with its default settings, on the same 2,000 rows. Then each
predicts the same CSV file on one thread, in turn, and its fastest repeat counts. The time runs from
the start of the process to its end, and so it includes importing torch. Both run from copies with
their bytecode compiled, as after an installation. Today's first prediction is shown apart,
since it may have to compile a part of the kernel, which Numba then keeps.

`--same-as` takes a third source folder, which must give the same predictions from today's run.
Peak memory is the process's largest resident size, as Linux reports it.
"""

import argparse
import compileall
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

TODAY = Path(__file__).resolve().parents[1]
VERSIONS = "released", "today"
TRAINING_ROWS = 2000
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"], "1")

DIGITS = """
[types]
digit = "0..9"
[concepts]
a = "digit"
b = "digit"
[labels]
y = "0..18"
[rules]
sum = "y == a + b"
[inputs]
left = { shows = ["a"], columns = "left_*" }
right = { shows = ["b"], columns = "right_*" }
"""
NARROW = """
[concepts]
fever = "bool"
cough = "bool"
severity = "0..2"
[labels]
urgency = "0..3"
[rules]
triage = "urgency == severity + (fever and cough)"
[inputs]
chart = { shows = ["fever", "cough", "severity"], columns = "lab_*" }
"""
DRIVING = """
[concepts]
red = "bool"
green = "bool"
person = "bool"
car = "bool"
left_lane = "bool"
left_blocked = "bool"
right_lane = "bool"
right_blocked = "bool"
[labels]
stop = "bool"
forward = "bool"
left = "bool"
right = "bool"
[rules]
stopping = "stop == (red or person or car)"
going = "forward == (green and not stop)"
turning_left = "left == (left_lane and not left_blocked)"
turning_right = "right == (right_lane and not right_blocked)"
[inputs.scene]
shows = [
    "red", "green", "person", "car", "left_lane", "left_blocked", "right_lane", "right_blocked",
]
columns = "sensor_*"
"""


def measured(name, signal, width, random):
    """`width` columns: a fixed linear image of `signal`, with noise."""
    mixing = np.random.default_rng(0).normal(size=(signal.shape[1], width))
    values = signal @ mixing + random.normal(0, 0.3, (len(signal), width))
    return {f"{name}_{index}": column for index, column in enumerate(values.T)}


def digits(rows, random):
    """Two inputs of 32 features, each a digit, and their sum."""
    a, b = random.integers(10, size=(2, rows))
    left = measured("left", np.eye(10)[a], 32, random)
    right = measured("right", np.eye(10)[b], 32, random)
    return left | right, {"y": a + b}


def narrow(rows, random):
    """One input of 8 features, with three concepts and one label."""
    fever, cough = random.integers(2, size=(2, rows))
    severity = random.integers(3, size=rows)
    signal = np.stack([fever, cough, severity], axis=1)
    return measured("lab", signal, 8, random), {"urgency": severity + (fever & cough)}


def driving(rows, random):
    """One input of 24 features, with eight boolean concepts and four labels."""
    concepts = random.random((rows, 8)) < [0.2, 0.6, 0.2, 0.2, 0.6, 0.3, 0.6, 0.3]
    red, green, person, car, left_lane, left_blocked, right_lane, right_blocked = concepts.T
    stop = red | person | car
    labels = {
        "stop": stop,
        "forward": green & ~stop,
        "left": left_lane & ~left_blocked,
        "right": right_lane & ~right_blocked,
    }
    return measured("sensor", concepts, 24, random), labels


SHAPES = {"digits": (DIGITS, digits), "narrow": (NARROW, narrow), "driving": (DRIVING, driving)}


def installed(checkout, folder):
    shutil.copytree(checkout / "src", folder, ignore=shutil.ignore_patterns("__pycache__"))
    compileall.compile_dir(folder, quiet=1)
    return folder


def longway(source, *arguments):
    return timed(source, "-m", "longway", *arguments)


def timed(source, *arguments):
    """Run Python with `source` on its path. Gives the seconds, CPU seconds and peak MB."""
    environment = os.environ | ONE_THREAD | {"PYTHONPATH": str(source)}
    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{source}: {command} failed.\n{log.read()}")
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def write_tables(shape, rows, places, folder):
    """The task, a table to train on and one to predict. Gives the labels of the second."""
    task, simulate = SHAPES[shape]
    random = np.random.default_rng(1)
    (folder / "task.toml").write_text(task)
    features, labels = simulate(TRAINING_ROWS, random)
    pd.DataFrame(features | labels).round(places).to_csv(folder / "train.csv", index=False)
    features, labels = simulate(rows, random)
    pd.DataFrame(features).round(places).to_csv(folder / "new.csv", index=False)
    return pd.DataFrame(labels)


def label_accuracy(path, labels):
    """Of a table of predictions, which must have every row, and confidences from 0 to 1."""
    found = pd.read_csv(path)
    confidences = found.filter(like="_confidence").to_numpy()
    assert len(found) == len(labels), path
    assert ((confidences >= 0) & (confidences <= 1)).all(), path
    return (found[labels.columns] == labels).all(axis=1).mean()


def agreement(path, other):
    """The share of values that two tables have in common, and their largest gap in confidence."""
    first, second = pd.read_csv(path), pd.read_csv(other)
    assert list(first) == list(second), path
    confidences = list(first.filter(like="_confidence"))
    same = first.drop(columns=confidences) == second.drop(columns=confidences)
    return same.to_numpy().mean(), (first[confidences] - second[confidences]).abs().max(axis=None)


def compare(shape, folder, sources, options):
    """Print a line for each version, and one of ratios."""
    labels = write_tables(shape, options.rows, options.places, folder)
    for version in VERSIONS:
        data = "--data", folder / "train.csv"
        longway(sources[version], "train", folder / "task.toml", *data, "--out", folder / version)

    def predict(version, run):
        paths = "--data", folder / "new.csv", "--out", folder / f"{version}.csv"
        return longway(sources[version], "predict", folder / run, *paths)

    first = predict("today", "today")
    timings = [[predict(v, v) for v in VERSIONS] for _ in range(options.repeats)]
    best = dict(zip(VERSIONS, np.min(timings, axis=0), strict=True))
    print(f"{shape}: {options.rows:,} rows, {(folder / 'new.csv').stat().st_size / 2**20:.0f} MB")
    for version, (seconds, cpu, peak) in best.items():
        accuracy = label_accuracy(folder / f"{version}.csv", labels)
        print(f"  {version:9}{seconds:6.2f} s {cpu:6.2f} s of CPU {peak:6.0f} MB", end="")
        print(f"   label accuracy {accuracy:.1%}")
    ratios = np.divide(best["released"], best["today"])
    print("  ratio    {:6.2f}   {:6.2f}          {:6.2f}".format(*ratios), flush=True)
    print(f"  today's first prediction took {first[0]:.2f} s")
    if options.same_as:
        predict("other", "today")
        same, gap = agreement(folder / "today.csv", folder / "other.csv")
        print(f"  beside {options.same_as}: {same:.4%} equal values, confidences within {gap:.1g}")
        assert same > 0.9999 and gap < 1e-4, "the predictions differ by more than rounding"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("released", type=Path, help="a folder with the released commit")
    parser.add_argument("--same-as", type=Path, help="a folder with a commit to compare outputs")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=[*SHAPES])
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--places", type=int, default=4, help="the features' decimal places")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave all files")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        checkouts = {"released": options.released, "today": TODAY, "other": options.same_as}
        sources = {v: installed(own, Path(scratch, v)) for v, own in checkouts.items() if own}
        floor = min(timed(sources["today"], "-c", "import torch")[0] for _ in range(2))
        print(f"For comparison, a process that only imports torch takes {floor:.2f} s.")
        for shape in options.shapes:
            folder = Path(options.keep or scratch, shape)
            folder.mkdir(parents=True)
            compare(shape, folder, sources, options)


if __name__ == "__main__":
    main()
