"""Exported models beside `longway predict`, on trained runs. It resumes where it stopped.

    python benchmarks/export.py FOLDER              # every run, as .pt2 and .onnx
    python benchmarks/export.py FOLDER mushroom     # only the runs of some tasks

Each file predicts the test rows from their images, recordings or cells, through `examples/serve.py`
in a process that cannot import longway. It needs the extra `onnx`, full MNIST, and `mushroom` and
`spoken-digits` under $LONGWAY_DATA. A script takes each answer from the data set's own labels.
"""

import csv
import io
import shutil
import subprocess
import sys
from pathlib import Path

import inputs_tasks
import numpy as np
import teach
import teach_tasks
from teach import Script, core_seconds, longway
from teach_tasks import ROOT, read, write

from longway.text import grid

SEED, ROWS, BATCHES = 0, 1000, (1, 100)
WITHOUT_LONGWAY = (
    "import runpy, sys; sys.modules['longway'] = None; del sys.argv[0];"
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


def equations(folder, seed):
    """Four MNIST images, and the results of two equations on them."""
    images, random, rows = inputs_tasks.written(folder, seed), np.random.default_rng(seed), []
    for split, count in (("train", 6000), ("test", ROWS)):
        for d in random.integers(10, size=(count, 4)).tolist():
            row = {"first": 2 * d[0] + d[1], "second": d[2] * d[3] - d[0], "split": split}
            for place, digit in enumerate(d):
                row |= {
                    f"image[{place}]": random.choice(images[split, digit]),
                    f"d[{place}]": digit,
                }
            rows.append(row)
    write(folder / "truth.csv", rows)
    shutil.copy(ROOT / "examples" / "mnmath.toml", folder / "task.toml")


def untaught(folder):
    teach.untaught(folder, SEED)


def taught(folder):
    untaught(folder)
    Script(folder, "taught").up_to(40)


def plain(folder):
    teach.train(folder, "plain", SEED, "--epochs", 3)


teach_tasks.BUILDERS |= inputs_tasks.BUILDERS | {"equations": equations}
RUNS = {
    "even-odd": [untaught, taught],
    "mushroom": [untaught, taught],
    "equations": [plain],
    "spoken-sums": [plain],
}


def served(model, table, size):
    arguments = ROOT / "examples" / "serve.py", model, table, size
    command = [sys.executable, "-c", WITHOUT_LONGWAY, *map(str, arguments)]
    text = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return list(csv.DictReader(io.StringIO(text)))


def differences(wanted, found):
    """How many concepts and labels differ, and the largest difference between confidences."""
    values, gaps = 0, []
    for one, other in zip(wanted, found, strict=True):
        for name, cell in one.items():
            if name.endswith("_confidence"):
                gaps.append(abs(float(cell) - float(other[name])))
            else:
                values += cell.lower() != other[name].lower()
    return values, max(gaps)


def compared(folder, run):
    """A line of the table for each format."""
    test = [row for row in read(folder / "data.csv") if row["split"] == "test"]
    write(table := folder / "test.csv", test[:: max(1, len(test) // ROWS)][:ROWS])
    said = longway("predict", run, "--data", table, "--out", folder / "predictions.csv")
    wanted = read(folder / "predictions.csv")
    for suffix in (".pt2", ".onnx"):
        model, start = run.with_suffix(suffix), core_seconds()
        longway("export", run, "--out", model, "--overwrite")
        line = [f"{folder.name}, {run.name}", said["rivals"]["readings"], suffix, len(wanted)]
        line += [f"{core_seconds() - start:.0f}", f"{model.stat().st_size / 1e6:.1f}"]
        found = [differences(wanted, served(model, table, size)) for size in BATCHES]
        yield [*line, sum(values for values, _ in found), *(f"{gap:.1e}" for _, gap in found)]


def main(root, *tasks):
    header = ["run", "readings", "file", "rows", "core seconds", "MB", "values that differ"]
    lines = [[*header, *(f"confidences, batch {size}" for size in BATCHES)]]
    for name in tasks or RUNS:
        folder = teach_tasks.build(name, Path(root) / name, SEED)
        for train in RUNS[name]:
            if not (done := folder / f"{train.__name__}.done").exists():
                train(folder)
                done.touch()
            for line in compared(folder, folder / train.__name__):
                print(*line, file=sys.stderr, flush=True)
                lines.append(line)
    print(grid(lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
