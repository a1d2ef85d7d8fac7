"""Guided training beside a release: `longway train` on MNIST-EvenOdd, as whole processes.

    mkdir released && git archive 369b8e3 | tar -x -C released
    python benchmarks/training_speed.py released OUT [--batch-size N]

Both versions get the same table, with one annotated 4 and one annotated 9, and the same seed. They
run in turn, on one thread. There are three races:

    default      default settings
    first        the fewest --epochs with which each reads 98% of the test digits
    same-steps   one trial and one epoch, so that both take the same steps

Finished runs in OUT are kept, so the script can be run again to go on.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from jobs import built

import longway as lw
from longway.experiments.catalogue import EVEN_ODD, task

TARGET, MOST_EPOCHS = 0.98, 8
RACES = {
    "default": [[]],
    "first": [["--epochs", str(epochs)] for epochs in range(1, MOST_EPOCHS + 1)],
    "same-steps": [["--restarts", "1", "--epochs", "1"]],
}
"""The flags that are tried in turn, until a run reaches the target. Only that run's time counts."""


def table(out, seed, *, train=420, test=120):
    """The folder of a task and its table, with so many rows for each of the 16 pairs."""

    def build(folder):
        knowledge, digits = task("addition"), lw.data.load_mnist(full=True)
        knowledge.save(folder / "task.toml")
        examples = digits.examples(knowledge, EVEN_ODD, seed=seed, train=train, test=test)
        annotated = examples.keep_one_each(["digit=4", "digit=9"], seed=seed)
        lw.data.save_table(annotated, folder / "data.csv")

    return built(out, f"table-{train}-{seed}", build)


def core_seconds():
    times = os.times()
    return times.children_user + times.children_system


def trained(source, folder, name, seed, flags):
    """One process of the package in `source`."""
    name = "".join([name, *flags])
    note = folder / f"{name}.json"
    if not note.exists():
        command = ["train", "task.toml", "--data", "data.csv", "--out", name, "--seed", str(seed)]
        start, used = time.perf_counter(), core_seconds()
        subprocess.run(
            [sys.executable, "-m", "longway", *command, "--overwrite", *flags],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(source), "OMP_NUM_THREADS": "1"},
            check=True,
            capture_output=True,
        )
        result = {"seconds": time.perf_counter() - start, "core": core_seconds() - used}
        record = json.loads((folder / name / "run.json").read_text())
        result["accuracy"] = record["metrics"]["test"]["concept_accuracy"]
        result |= {"trials": len(record["trials"]), "epochs": len(record["history"])}
        note.write_text(json.dumps(result))
    return json.loads(note.read_text())


def raced(race, source, folder, name, seed, batch_size):
    for flags in RACES[race]:
        result = trained(source, folder, name, seed, ["--batch-size", str(batch_size), *flags])
        if result["accuracy"] >= TARGET:
            break
    print(
        "{race:10} seed {seed} {name:8} {seconds:6.1f} s, {core:6.1f} s of the core, "
        "{trials} trial(s), {epochs} epoch(s), {accuracy:.2%}".format(
            race=race, seed=seed, name=name, **result
        ),
        flush=True,
    )
    return result


def summary(race, released, ours):
    def ratio(key):
        return sum(run[key] for run in ours) / sum(run[key] for run in released)

    by_seed = [own["seconds"] / old["seconds"] for own, old in zip(ours, released, strict=True)]
    reached = [sum(run["accuracy"] >= TARGET for run in runs) for runs in (ours, released)]
    return (
        f"{race}: {ratio('seconds'):.2f} of the release's time ({min(by_seed):.2f} to "
        f"{max(by_seed):.2f} by seed; {ratio('core'):.2f} in core time). Of {len(ours)} runs, "
        f"{reached[0]} of ours and {reached[1]} of the release's reach {TARGET:.0%}."
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("released", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--races", nargs="+", choices=RACES, default=list(RACES))
    parser.add_argument("--batch-size", type=int, default=64)
    asked = parser.parse_args()
    sources = {"released": asked.released.resolve() / "src", "ours": Path(lw.__file__).parents[1]}
    if not (sources["released"] / "longway").is_dir():  # Python would fall back on ours
        parser.error(f"{asked.released} has no src/longway.")
    asked.out.mkdir(parents=True, exist_ok=True)
    for name, source in sources.items():  # so that neither is timed while it fills its caches
        brief = ["--restarts", "1", "--trial-steps", "2", "--epochs", "1"]
        trained(source, table(asked.out, 0, train=4, test=1), name, 0, brief)
    for race in asked.races:
        results = {name: [] for name in sources}
        for seed in asked.seeds:
            folder = table(asked.out, seed)
            for name, source in sources.items():
                results[name].append(raced(race, source, folder, name, seed, asked.batch_size))
        print(summary(race, **results), flush=True)


if __name__ == "__main__":
    main()
