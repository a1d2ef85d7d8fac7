"""An epoch's time and the process's peak memory, for a table of distinct files and ten times it.

python benchmarks/epoch_scale.py [ROWS]
"""

import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import longway as lw

TASK = {"concepts": {"c": "0..9"}, "labels": {"y": "0..9"}, "inputs": {"x": ["c"]}}


def measure(table):
    times = {}

    def note(stage, done, total):
        times.setdefault(stage, [time.perf_counter(), 0])[1] = time.perf_counter()

    lw.train(lw.Knowledge(**TASK, rules={"same": "y == c"}), table, epochs=1, progress=note)
    status = Path("/proc/self/status").read_text().split("VmHWM:")[1]
    return times["training"][1] - times["training"][0], int(status.split()[0]) / 1024


def main(rows=2000):
    random, results = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder:
        for i in range(10 * rows):  # simulated: noise, 64 x 64 in colour
            Image.fromarray(random.integers(256, size=(64, 64, 3), dtype=np.uint8)).save(
                f"{folder}/{i}.bmp"
            )
        for size in (rows, 10 * rows):
            table = Path(folder, "table.csv")
            table.write_text("x,y\n" + "".join(f"{i}.bmp,{i % 10}\n" for i in range(size)))
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                results.append(pool.apply(measure, [table]))
            print("{} rows: {:.1f} s an epoch, {:.0f} MB".format(size, *results[-1]))
    print("{:.1f} times the time, {:.2f} times the memory".format(*np.divide(*results[::-1])))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
