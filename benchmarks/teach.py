"""Teaching through the command line, beside its baselines. It resumes where it stopped.

    python benchmarks/teach.py FOLDER                      # all jobs, two at a time, and the tables
    python benchmarks/teach.py FOLDER taught:even-odd:0    # only some, as KIND:TASK:SEED

It needs full MNIST, Fashion-MNIST, and `set-cards` and `wbcatt` under $LONGWAY_DATA. No person
answers: a script takes each answer from the data set's own labels, and answers only what is asked.
"""

import itertools
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import filelock
import numpy as np
import teach_tables
from teach_tasks import build, read, write

import longway as lw

SEEDS = {"even-odd": 5, "set": 5, "price-tag": 3, "three-digits": 3, "fashion": 3}
BUDGETS = (10, 25, 50, 100, 200, 300, 400)
MOST_ROUNDS, MEMBERS, LONG_EPOCHS = 12, 5, 40
FLAGS = {"wbcatt": ["--contradictions", "noise"]}
"""What every training on a task needs."""


def longway(*arguments):
    command = [sys.executable, "-m", "longway", *map(str, arguments), "--json"]
    one_core = os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=one_core, check=False)
    if done.returncode:
        raise RuntimeError(f"{command}: {done.stderr[-2000:]}")
    return json.loads(done.stdout)


def core_seconds():
    """Of the commands that this process has run."""
    times = os.times()
    return times.children_user + times.children_system


def train(folder, name, seed, *flags, table="data.csv"):
    always = FLAGS.get(folder.name.rpartition("-")[0], [])
    files = folder / "task.toml", "--data", folder / table, "--out", folder / name
    shutil.rmtree(folder / name, ignore_errors=True)
    return longway("train", *files, "--seed", seed, *always, *flags)


def untaught(folder, seed):
    """The run before any answer, and the seconds that it took."""
    note = folder / "untaught.json"
    with filelock.FileLock(folder / "untaught.lock"):
        if not note.exists():
            start = core_seconds()
            found = train(folder, "untaught", seed, "--guided")
            note.write_text(json.dumps(found | {"seconds": core_seconds() - start}))
    return json.loads(note.read_text())


class Script:
    """Plays the person, on a copy of the untaught run."""

    def __init__(self, folder, name, slip_at=None, start="untaught"):
        self.run, self.sheet = folder / name, folder / f"{name}.csv"
        self.data, self.truth = folder / "data.csv", read(folder / "truth.csv")
        self.looks, self.lines, self.slip_at = [], [], slip_at
        shutil.rmtree(self.run, ignore_errors=True)
        shutil.copytree(folder / start, self.run)
        self.sheet.unlink(missing_ok=True)

    def round(self, *flags, most=None):
        """Ask, and answer for at most so many inputs. Returns what `answer` says, if anything."""
        longway("ask", self.run, "--data", self.data, "--out", self.sheet, *flags)
        if not (questions := read(self.sheet)):
            return None
        shown = list(dict.fromkeys((line["row"], line["input"]) for line in questions))[:most]
        questions = [line for line in questions if (line["row"], line["input"]) in shown]
        for line in questions:
            line["answer"] = self.truth[int(line["row"]) - 2][line["concept"]] or "?"
            if len(self.looks) + shown.index((line["row"], line["input"])) == self.slip_at:
                line["answer"] = self.slip(line["answer"])
        self.looks += shown
        self.lines += questions
        write(self.sheet, questions)
        return longway("answer", self.run, "--data", self.data, "--answers", self.sheet)

    def slip(self, digit):
        """A wrong digit. Even shifts are the hard ones, since some reading agrees with them."""
        return (int(digit) + 2 * (1 + self.slip_at)) % 10

    def up_to(self, budget, *flags):
        """Until so many inputs have been looked at, or nothing is asked."""
        while (left := budget - len(self.looks)) and self.round(*flags, most=left):
            pass

    def to_the_end(self):
        outcomes = []
        while len(outcomes) < MOST_ROUNDS and not (outcomes and outcomes[-1]["done"]):
            if (outcome := self.round()) is None:
                break
            outcomes.append(outcome)
        return {
            "looks": len(self.looks),
            "rounds": len(outcomes),
            "retrained": any(outcome["retrained"] for outcome in outcomes),
            "doubted": sum(len(outcome["doubted"]) for outcome in outcomes),
            "test": json.loads((self.run / "run.json").read_text())["metrics"]["test"],
        }


def taught(folder, seed):
    before = untaught(folder, seed)
    start = core_seconds()
    after = Script(folder, "taught").to_the_end()
    seconds = before["seconds"] + core_seconds() - start
    return after | {"seconds": seconds, "before": before["metrics"]["test"]}


def slipped(folder, seed):
    """The first, second or third input gets a wrong answer, and the right one if asked again."""
    untaught(folder, seed)
    return Script(folder, "slipped", slip_at=seed % 3).to_the_end()


def annotated_at_random(folder, seed, count):
    """Write the table with the truth of so many random training inputs."""
    rows, truth = read(folder / "data.csv"), read(folder / "truth.csv")
    knowledge = lw.Knowledge.load(folder / "task.toml")
    training = [number for number, row in enumerate(rows) if row["split"] == "train"]
    inputs = [(number, item) for number in training for item in knowledge.declared.inputs]
    for chosen in np.random.default_rng(seed).permutation(len(inputs))[:count]:
        number, item = inputs[chosen]
        names = [knowledge.slots[slot].name for slot in item.slots]
        rows[number] |= {name: truth[number][name] for name in names}
    write(folder / "random.csv", rows)


def at_random(folder, seed):
    """As many inputs as teaching looked at, annotated before guided training."""
    looks = result(folder.parent, "taught", folder.name.rpartition("-")[0], seed)["looks"]
    annotated_at_random(folder, seed, looks)
    found = train(folder, "random", seed, "--guided", table="random.csv")
    return {"looks": looks, "test": found["metrics"]["test"]}


def full(folder, seed):
    return {"test": train(folder, "full", seed, table="truth.csv")["metrics"]["test"]}


def longer(folder, seed):
    """Full supervision and teaching with more epochs, since the default stops both early."""
    epochs = "--epochs", LONG_EPOCHS
    supervised = train(folder, "long-full", seed, *epochs, table="truth.csv")
    train(folder, "long-untaught", seed, "--guided", *epochs)
    after = Script(folder, "long-taught", start="long-untaught").to_the_end()
    return {"full": supervised["metrics"], "taught": after}


def predicted_on_test(folder, run, *flags):
    """The truth of the test rows, and what `predict` says of them."""
    test = [row for row in read(folder / "truth.csv") if row["split"] == "test"]
    write(table := folder / f"{run}-test.csv", test)
    longway("predict", folder / run, "--data", table, "--out", folder / f"{run}-out.csv", *flags)
    return test, read(folder / f"{run}-out.csv")


def doubt(folder, seed):
    """Before any answer: our confidences, the network's own, and those of two ensembles."""
    labels = untaught(folder, seed)["metrics"]["test"]["label_accuracy"]
    truth, predicted = predicted_on_test(folder, "untaught", "--probabilities")
    true = np.array([[int(row[name]) for name in "ab"] for row in truth])
    values = range(true.max() + 1)
    ours = np.array([[[float(r[f"{n}={v}"]) for v in values] for n in "ab"] for r in predicted])
    guessed = np.array([[int(row[name]) for name in "ab"] for row in predicted])
    own = own_probabilities(folder, "untaught")
    guided, plain = [own], []
    for member in range(MEMBERS):
        train(folder, "member", seed + 10 + member)
        plain.append(own_probabilities(folder, "member"))
        if member:
            train(folder, "member", seed + 10 + member, "--guided")
            guided.append(own_probabilities(folder, "member"))
    found = {"readings": calibration(true, ours, guessed) | {"label_accuracy": labels}}
    for name, members in {"network": [own], "guided": guided, "plain": plain}.items():
        mean = np.mean(members, axis=0)
        sums = [[np.convolve(*pair) for pair in member] for member in members]
        right = np.mean(sums, axis=0).argmax(axis=1) == true.sum(axis=1)
        found[name] = calibration(true, mean, mean.argmax(-1)) | {"label_accuracy": right.mean()}
    return found


def own_probabilities(folder, run):
    """`(rows, 2, values)` on the test rows, with no allowance for rivals."""
    loaded = lw.Run.load(folder / run)
    test = loaded.read(folder / "untaught-test.csv")
    logits = loaded.model(test.batch(range(len(test))))
    return np.stack([logits[name].detach().softmax(1).numpy() for name in "ab"], axis=1)


def calibration(true, probabilities, guessed):
    confidence = np.take_along_axis(probabilities, guessed[..., None], -1)[..., 0]
    return {
        "log_loss": lw.metrics.log_loss(true, probabilities),
        "brier": lw.metrics.brier(true, probabilities),
        "ece": lw.metrics.ece(confidence, guessed == true),
        "confidence": [float(confidence[true == value].mean()) for value in np.unique(true)],
    }


def curve(folder, seed, flag="--count"):
    """Macro F1 of the untaught concepts on the test rows, as the answers grow."""
    names = untaught(folder, seed)["rivals"]["untaught"]
    script, points = Script(folder, f"curve{flag}"), []
    for budget in (0, *BUDGETS):
        if budget:
            script.round(flag, budget - len(set(script.looks)))
        points.append([len(set(script.looks)), f1(folder, script.run.name, names)])
    return {"untaught": names, "points": points}


def f1(folder, run, names):
    truth, predicted = predicted_on_test(folder, run)
    columns = ([[row[name] for row in rows] for rows in (truth, predicted)] for name in names)
    return float(np.mean([lw.metrics.macro_f1(*pair) for pair in columns]))


def full_f1(folder, seed):
    names = untaught(folder, seed)["rivals"]["untaught"]
    train(folder, "full", seed, "--no-guided", "--epochs", 20, table="truth.csv")
    return {"f1": f1(folder, "full", names)}


KINDS = {
    "taught": taught,
    "random": at_random,
    "full": full,
    "longer": longer,
    "slipped": slipped,
    "doubt": doubt,
    "active-curve": curve,
    "random-curve": lambda folder, seed: curve(folder, seed, "--check"),
    "full-f1": full_f1,
}
JOBS = [
    *(f"taught:{task}:{seed}" for task, seeds in SEEDS.items() for seed in range(seeds)),
    *(f"slipped:even-odd:{seed}" for seed in range(5)),
    *(f"{kind}:fashion:{seed}" for kind in ("full", "longer") for seed in range(3)),
    *("doubt:even-odd:0", "doubt:half:0"),
    *(f"{kind}:wbcatt:0" for kind in ("active-curve", "random-curve", "full-f1")),
    *(f"random:{task}:{seed}" for task, seeds in SEEDS.items() for seed in range(seeds)),
]


def result(root, kind, task, seed):
    folder, path = root / f"{task}-{seed}", root / "results" / f"{kind}:{task}:{seed}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.with_suffix(".lock")):
        if not path.exists():
            with filelock.FileLock(f"{folder}.lock"):
                build(task, folder, seed)
            path.write_text(json.dumps(KINDS[kind](folder, seed)))
            print(kind, task, seed, path.read_text(), file=sys.stderr, flush=True)
    return json.loads(path.read_text())


def run_job(root, job):
    kind, task, seed = job.split(":")
    return result(Path(root), kind, task, int(seed))


def run_jobs(root, jobs, workers):
    with ProcessPoolExecutor(workers) as pool:
        return dict(zip(jobs, pool.map(run_job, itertools.repeat(root), jobs), strict=True))


def main(root, *jobs):
    results = run_jobs(root, jobs or JOBS, 1 if jobs else 2)
    if not jobs:
        teach_tables.show(results, Path(root) / "wbcatt.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
