"""Audio, categories and text through the command line. It resumes where it stopped.

    python benchmarks/inputs.py FOLDER                      # all jobs, two at a time, and tables
    python benchmarks/inputs.py FOLDER conditions:mushroom:0     # only some, as KIND:TASK:SEED

It needs full MNIST, and `spoken-digits`, `mushroom` and `cebab` under $LONGWAY_DATA. It downloads
MiniLM. No person answers: a script takes each answer from the data set's own labels.
"""

import sys
from collections import Counter

import inputs_tasks
import numpy as np
import teach
import teach_tasks
from inputs_tasks import ASPECTS
from teach import Script, annotated_at_random, longway, predicted_on_test, train, untaught
from teach_tasks import read, write

import longway as lw

SEEDS, MOST_MUSHROOMS, REVIEWS = range(3), 40, (50, 200)
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
NO_RULE, NO_LABELS = ("--method", "cbm"), ("--method", "cbm", "--label-weight", 0)


def from_sums(folder, seed):
    """With no answer at all, after guided and after plain training."""
    guided = untaught(folder, seed)
    train(folder, "plain", seed)
    found = {run: accuracies(folder, run) for run in ("untaught", "plain")}
    return found | {"seconds": guided["seconds"]}


def columns(folder, run):
    """For each concept, the truth and the prediction on the test rows that have a truth."""
    rows = list(zip(*predicted_on_test(folder, run), strict=True))
    for name in lw.Knowledge.load(folder / "task.toml").concepts:
        pairs = [(true[name].lower(), own[name].lower()) for true, own in rows if true[name]]
        yield name, *np.array(pairs).T


def accuracies(folder, run):
    return {name: float(np.mean(true == own)) for name, true, own in columns(folder, run)}


def f1_scores(folder, run):
    return {name: lw.metrics.macro_f1(true, own) for name, true, own in columns(folder, run)}


def conditions(folder, seed):
    """Teaching on Mushroom, beside as many rows annotated at random."""
    untaught(folder, seed)
    script = Script(folder, "taught")
    script.up_to(MOST_MUSHROOMS)
    annotated_at_random(folder, seed, len(script.looks))
    train(folder, "random", seed, "--guided", table="random.csv")
    found = {run: f1_scores(folder, run) for run in ("untaught", "taught", "random")}
    return found | {"looks": len(script.looks)}


def aspects(folder, run):
    return float(np.mean([*accuracies(folder, run).values()]))


def reviews(folder, seed, *, at_random=False):
    """By budget, the accuracy with the rule, and that of three ways to do without it."""
    untaught(folder, seed)
    name = "drawn" if at_random else "chosen"
    script, found = Script(folder, name), {}
    train(folder, f"{name}-start", seed, *NO_RULE)
    found[0] = {"rule": aspects(folder, "untaught"), "taught": aspects(folder, f"{name}-start")}
    for budget in REVIEWS:
        script.up_to(budget, *(["--check", budget - len(script.looks)] if at_random else []))
        found[budget] = {"rule": aspects(folder, name)} | without_rule(folder, seed, name, script)
    return found


def without_rule(folder, seed, name, script):
    """The answers of `script`: taught to a bottleneck, annotated for one, and with no ratings."""
    other = Script(folder, f"{name}-cbm", start=f"{name}-start")
    write(other.sheet, script.lines)
    longway("answer", other.run, "--data", other.data, "--answers", other.sheet)
    found = {"taught": aspects(folder, other.run.name)}

    answered = {int(row) - 2 for row, _ in script.looks}
    rows = enumerate(zip(read(script.data), script.truth, strict=True))
    tables = {
        "annotated": (NO_RULE, [true if n in answered else row for n, (row, true) in rows]),
        "alone": (NO_LABELS, [script.truth[number] for number in sorted(answered)]),
    }
    for way, (flags, table) in tables.items():
        write(folder / f"{name}-{way}.csv", table)
        train(folder, f"{name}-{way}", seed, *flags, table=f"{name}-{way}.csv")
        found[way] = aspects(folder, f"{name}-{way}")
    return found


def supervised(folder, seed):
    """Of six settings, this one did best on the validation rows. Also the commonest values."""
    train(folder, "full", seed, *NO_LABELS, "--epochs", 20, table="truth.csv")
    rows, hits = read(folder / "truth.csv"), []
    for name in ASPECTS:
        told = {
            split: [row[name] for row in rows if row["split"] == split and row[name]]
            for split in ("train", "test")
        }
        [(commonest, _)] = Counter(told["train"]).most_common(1)
        hits.append(told["test"].count(commonest) / len(told["test"]))
    return {"full": aspects(folder, "full"), "commonest": float(np.mean(hits))}


def rule_holds(folder, seed):
    """The share of the training reviews with all four labels whose rating follows our rule."""
    rows = [row for row in read(folder / "truth.csv") if row["split"] == "train"]
    hits = []
    for row in rows:
        if all(opinions := [row[name] for name in ASPECTS]):
            hits.append(row["good"] == str(opinions.count("positive") > opinions.count("negative")))
    return {"share": float(np.mean(hits))}


teach_tasks.BUILDERS |= inputs_tasks.BUILDERS
teach.FLAGS["cebab"] = ["--contradictions", "noise", "--backbone", MINILM]
teach.KINDS |= {
    "sums": from_sums,
    "conditions": conditions,
    "chosen": reviews,
    "drawn": lambda folder, seed: reviews(folder, seed, at_random=True),
    "supervised": supervised,
    "rule": rule_holds,
}
EXPERIMENTS = [
    *("conditions:mushroom", "sums:spoken-sums", "taught:spoken-even-odd"),
    *("sums:spoken-and-written", "supervised:cebab", "chosen:cebab", "drawn:cebab"),
    *("random:spoken-even-odd", "conditions:mushroom-other", "rule:cebab"),
]


def leaves(found, path=()):
    """Each number of a result, with the keys that lead to it."""
    if not isinstance(found, dict):
        yield " ".join(path), found
        return
    for key, value in found.items():
        yield from leaves(value, (*path, key))


def main(root, *jobs):
    everything = [f"{experiment}:{seed}" for experiment in EXPERIMENTS for seed in SEEDS]
    results = teach.run_jobs(root, jobs or everything, 1 if jobs else 2)
    if jobs:
        return
    for experiment in EXPERIMENTS:
        print(f"\n{experiment}, by seed")
        by_seed = [dict(leaves(results[f"{experiment}:{seed}"])) for seed in SEEDS]
        for key in by_seed[0]:
            figures = (own.get(key) for own in by_seed)
            print(f"  {key:32}", *(f"{n:10.4f}" for n in figures if n is not None))


if __name__ == "__main__":
    main(*sys.argv[1:])
