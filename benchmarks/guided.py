"""Guided training through `longway train`, with default settings, on full MNIST.

    python benchmarks/guided.py even-odd OUT    two annotated images, no --support, 10 seeds
    python benchmarks/guided.py planned OUT     --support and the plan's annotations, 5 tasks

Finished runs in OUT are kept, so the script can be run again to go on.
"""

import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import longway as lw
from longway.experiments.catalogue import ALL_PAIRS, EVEN_ODD, both_orders, task

PLANNED = {
    "distance": ("abs(a - b)", ALL_PAIRS),
    "weighted-mod": ("(a + 4 * b) % 10", ALL_PAIRS),
    "half": ("a + b", both_orders((0, 0), (0, 1), (2, 3), (2, 4))),
    "chain": ("a + b", both_orders(*((d // 2, 5 + (d - 1) // 2) for d in range(1, 10)), (0, 5))),
    "three-rings": (
        "a + b",
        both_orders((0, 7), (2, 7), (2, 9), (1, 8), (3, 8), (3, 6), (1, 6), (4, 5)),
    ),
}


def run(folder, rule, pairs, seed, units=None):
    """Train once. With `units`, those are annotated and the support is withheld."""
    if (folder / "result.json").exists():
        return json.loads((folder / "result.json").read_text())
    tables = task("addition").tables | {"rules": {"rule": f"y == {rule}"}}
    knowledge, digits = lw.Knowledge(**tables), lw.data.load_mnist(full=True)
    knowledge.save(folder / "task.toml")
    options = []
    if units is None:
        units = lw.plan(knowledge, support=pairs).annotate
        (folder / "support.csv").write_text("a,b\n" + "".join(f"{a},{b}\n" for a, b in pairs))
        options = ["--support", "support.csv"]
    sizes = {"train": 6720 // len(pairs), "test": 1920 // len(pairs)}
    examples = digits.examples(knowledge, pairs, seed=seed, **sizes)
    lw.data.save_table(examples.keep_one_each(units, seed=seed), folder / "data.csv")
    command = ["train", "task.toml", "--data", "data.csv", "--out", "run", "--seed", str(seed)]
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "longway", *command, "--overwrite", *options],
        cwd=folder,
        check=True,
        capture_output=True,
    )
    result = {"seconds": time.perf_counter() - start, "annotated": len(units)}
    trained = lw.Run.load(folder / "run")
    result |= {key: trained.metrics["test"][key] for key in ("concept_accuracy", "label_accuracy")}
    result["trials"] = len(trained.record.trials)
    if unseen := sorted(set(ALL_PAIRS) - set(pairs)):
        scores = trained.score(digits.examples(knowledge, unseen, train=0, test=60, seed=seed))
        result["unseen_label_accuracy"] = scores["label_accuracy"]
        result["unseen_concept_accuracy"] = scores["concept_accuracy"]
    shutil.rmtree(folder / "images")
    (folder / "result.json").write_text(json.dumps(result))
    return result


def main(which, out):
    if which == "even-odd":
        jobs = [("even-odd", "a + b", EVEN_ODD, s, ["digit=4", "digit=9"]) for s in range(10)]
    else:
        jobs = [(name, *entry, seed, None) for name, entry in PLANNED.items() for seed in range(2)]
    results = []
    for name, rule, pairs, seed, units in jobs:
        results.append(run(Path(out) / f"{name}-{seed}", rule, pairs, seed, units))
        print(name, seed, {key: round(value, 4) for key, value in results[-1].items()}, flush=True)
    for key in results[0]:
        values = [result[key] for result in results if key in result]
        print(f"{key}: mean {statistics.mean(values):.4f}, {min(values):.4f} to {max(values):.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
