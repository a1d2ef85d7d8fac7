"""Learning through fractions, varying lengths and priors. It resumes where it stopped.

    python benchmarks/rules.py FOLDER                  # all jobs, two at a time, on a core each
    python benchmarks/rules.py FOLDER formulas:all:0   # only some, as KIND:TASK:SEED

It needs `mnist` under $LONGWAY_DATA. The data is simulated, as `rules_tasks.py` describes.
"""

import sys
import time

import numpy as np
import rules_tasks
from jobs import built, main
from teach_tasks import ROOT

import longway as lw

EXAMPLES = ROOT / "examples"
FORMULA_EPOCHS = 12


def trained(task, folder, seed, **settings):
    start = time.perf_counter()
    run = lw.train(task, folder / "data.csv", seed=abs(seed), **settings)
    found = {key: run.metrics["test"][key] for key in ("label_accuracy", "concept_accuracy")}
    return run, found | {"seconds": time.perf_counter() - start}


def learnt(run, name):
    (chances,) = run.evaluation.priors[name].elements.values()
    return dict(zip(run.evaluation.priors[name].values, chances, strict=True))


def formulas(root, _, seed):
    folder = built(root, f"formulas-{seed}", lambda folder: rules_tasks.formulas(folder, seed))
    start = time.perf_counter()
    task = lw.Knowledge.load(folder / "task.toml")
    lw.nn.Reasoner(task)
    compiling = time.perf_counter() - start
    return trained(task, folder, seed, epochs=FORMULA_EPOCHS)[1] | {"compiling": compiling}


def poker(root, form, seed):
    """`form` is `written` for the task file, or `imported` for the ProbLog program."""
    if form == "written":
        task, spell = lw.Knowledge.load(EXAMPLES / "poker.toml"), int
    else:
        task = lw.Knowledge.from_problog(EXAMPLES / "problog" / "poker.pl")
        spell = rules_tasks.RANKS.get
    inputs = [item.name for item in task.declared.inputs]
    concepts = [task.slots[item.slots[0]].name for item in task.declared.inputs]

    def build(folder):
        rules_tasks.poker(folder, seed, inputs, concepts, spell)

    folder = built(root, f"poker-{form}-{seed}", build)
    run, found = trained(task, folder, seed)
    house = list(learnt(run, next(iter(task.priors))).values())
    error = np.abs(np.array(house) - list(rules_tasks.HOUSE.values())).max()
    return found | {"house": house, "error": float(error)}


def exceptions(root, form, seed):
    """`clean` is plain addition on clean rows, `ignored` the same on broken ones.

    With `-guided`, they get restarts, as `learnt` does by default.
    """
    form, _, guided = form.partition("-")
    share = 0 if form == "clean" else 0.1
    folder = built(root, f"sums-{share}-{seed}", lambda f: rules_tasks.additions(f, seed, share))
    task = EXAMPLES / ("exceptions.toml" if form == "learnt" else "addition.toml")
    run, found = trained(task, folder, seed, guided=True if guided else None)
    return found | ({"rate": learnt(run, "broken")["true"]} if form == "learnt" else {})


ADDITIONS = ("learnt", "clean", "clean-guided", "ignored", "ignored-guided")
KINDS = {"formulas": formulas, "poker": poker, "exceptions": exceptions}
JOBS = [
    *(f"formulas:all:{seed}" for seed in range(3)),
    *(f"poker:{form}:{seed}" for form in ("imported", "written") for seed in range(5)),
    *(f"exceptions:{form}:{seed}" for form in ADDITIONS for seed in range(3)),
]


if __name__ == "__main__":
    main(KINDS, JOBS, *sys.argv[1:])
