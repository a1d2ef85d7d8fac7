"""The time and the peak memory of `train`, for some simulated inputs and for ten times as many.

    python benchmarks/inputs_scale.py [KIND ...]

The time covers reading, one epoch and the scoring, and not the imports. It also times the refusal
of inputs past their limits.
"""

import gzip
import multiprocessing
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

import longway as lw

RATE, WORDS = 16_000, np.array([f"word{n}" for n in range(20_000)])


def task(**entry):
    inputs = {"x": {"shows": ["c"], **entry}}
    return lw.Knowledge(
        concepts={"c": "0..9"}, labels={"y": "0..9"}, rules={"same": "y == c"}, inputs=inputs
    )


def recordings(folder, rows, random):
    """One second of noise each."""
    for row in range(rows):
        soundfile.write(folder / f"{row}.wav", random.uniform(-0.5, 0.5, RATE), RATE)
    return {"x": [f"{row}.wav" for row in range(rows)]}


def texts(folder, rows, random):
    return {"x": [" ".join(words) for words in random.choice(WORDS, (rows, 30))]}


def features(folder, rows, random):
    """Ten columns of numbers with gaps, and ten of 20 categories."""
    numbers = np.where(random.random((10, rows)) < 0.1, np.nan, random.normal(size=(10, rows)))
    columns = [*numbers.round(4), *random.choice(WORDS[:20], (10, rows))]
    return {f"f{index}": column for index, column in enumerate(columns)}


WRITERS = {
    "csv": partial(pd.DataFrame.to_csv, index=False),
    "xlsx": partial(pd.DataFrame.to_excel, index=False),
    "parquet": pd.DataFrame.to_parquet,
    "jsonl": partial(pd.DataFrame.to_json, orient="records", lines=True),
}
KINDS = {
    "recordings": (recordings, {"kind": "audio"}, "csv", 2000),
    "texts": (texts, {"kind": "text"}, "csv", 10_000),
    **{f"features-{form}": (features, {"columns": "f*"}, form, 10_000) for form in WRITERS},
}


def measure(entry, table):
    lw.train(task(columns="*"), pd.DataFrame({"f": range(10), "y": range(10)}), epochs=1)
    start = time.process_time()
    lw.train(task(**entry), table, epochs=1)
    status = Path("/proc/self/status").read_text().split("VmHWM:")[1]
    return time.process_time() - start, int(status.split()[0]) / 1024


def scale(kind, folder):
    make, entry, form, least = KINDS[kind]
    results = []
    for rows in (least, 10 * least):
        frame = pd.DataFrame(make(folder, rows, np.random.default_rng(0)))
        WRITERS[form](frame.assign(y=np.arange(rows) % 10), table := folder / f"table.{form}")
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            results.append(pool.apply(measure, [entry, table]))
        print("{}, {:,} rows: {:.1f} s, {:.0f} MB".format(kind, rows, *results[-1]))
    print("  {:.1f} times the time, {:.2f} times the memory".format(*np.divide(*results[::-1])))


def refusals(folder):
    soundfile.write(folder / "long.flac", np.zeros(2 * 3600 * 8000, np.int16), 8000)
    with gzip.open(folder / "bomb.csv.gz", "wb", compresslevel=1) as packed:
        for _ in range(2048):
            packed.write(b"1,1\n" * 2**18)
    one_row = partial(pd.DataFrame, {"y": 0}, [0])
    cases = {
        "two hours of sound": (task(), one_row().assign(x=str(folder / "long.flac"))),
        "a text of 10 MB": (task(kind="text"), one_row().assign(x="word " * 2_000_000)),
        "100,000 categories": (
            task(columns="f", categorical=["f"]),
            pd.DataFrame({"f": range(100_000), "y": 0}),
        ),
        "a table that unpacks to 2 GB": (task(), folder / "bomb.csv.gz"),
    }
    for name, (knowledge, data) in cases.items():
        start = time.process_time()
        try:
            lw.train(knowledge, data)
        except lw.errors.LongwayError as error:
            print(f"{name}: refused in {time.process_time() - start:.2f} s. {error}"[:200])


def main(*kinds):
    for kind in kinds or [*KINDS, "refusals"]:
        with tempfile.TemporaryDirectory() as folder:
            if kind == "refusals":
                refusals(Path(folder))
            else:
                scale(kind, Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
