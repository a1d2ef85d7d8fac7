"""The tables and the plot of `docs/results/teaching.md`, from the results of `teach.py`."""

import numpy as np
from matplotlib.figure import Figure

ENSEMBLES = {
    "readings": "one guided run, over its readings",
    "network": "the same network by itself",
    "guided": "five guided networks",
    "plain": "five plain networks",
}


def of(results, kind, task):
    return [found for job, found in results.items() if job.startswith(f"{kind}:{task}:")]


def span(numbers, form):
    low, high = format(min(numbers), form), format(max(numbers), form)
    return low if low == high else f"{low} to {high}"


def accuracies(runs):
    return span([run["test"]["concept_accuracy"] for run in runs], ".2%")


def table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print()


def show_teaching(results):
    tasks = dict.fromkeys(job.split(":")[1] for job in results if job.startswith("taught:"))
    rows = []
    for task in tasks:
        taught = of(results, "taught", task)
        looks = span([run["looks"] for run in taught], "d")
        seconds = span([run["seconds"] for run in taught], ".0f")
        at_random = accuracies(of(results, "random", task))
        rows.append([task, len(taught), looks, accuracies(taught), seconds, at_random])
    table(["task", "seeds", "inputs", "concepts", "seconds", "annotated at random"], rows)
    print("Fashion with full supervision:", accuracies(of(results, "full", "fashion")))
    for name in ("full", "taught"):
        runs = [found[name] for found in of(results, "longer", "fashion")]
        print(f"Fashion with more epochs, {name}:", accuracies(runs))
    slipped = of(results, "slipped", "even-odd")
    looks = span([run["looks"] for run in slipped], "d")
    print(f"EvenOdd with one wrong answer: {accuracies(slipped)} from {looks} inputs")
    before = [run["before"] for run in of(results, "taught", "even-odd")]
    labels = span([scores["label_accuracy"] for scores in before], ".1%")
    loss = span([scores["concept_log_loss"] for scores in before], ".2f")
    print(f"EvenOdd before any answer: labels {labels}, concept log loss {loss}\n")


def show_doubt(task, found):
    rows = [
        [
            title,
            f"{found[name]['label_accuracy']:.1%}",
            *(f"{found[name][score]:.2f}" for score in ("log_loss", "brier", "ece")),
            ", ".join(f"{confidence:.2f}" for confidence in found[name]["confidence"]),
        ]
        for name, title in ENSEMBLES.items()
    ]
    table([task, "labels", "log loss", "Brier", "ECE", "confidence, by true digit"], rows)


def show_curves(results, picture):
    curves = {
        "chosen by ask": of(results, "active-curve", "wbcatt"),
        "drawn at random": of(results, "random-curve", "wbcatt"),
    }
    full = np.mean([run["f1"] for run in of(results, "full-f1", "wbcatt")])
    figure, rows = Figure(figsize=(6, 3.6), layout="constrained"), []
    axes = figure.subplots()
    for name, runs in curves.items():
        answered, f1 = np.mean([run["points"] for run in runs], axis=0).T
        axes.plot(answered, 100 * f1, marker="o", label=name)
        rows.append([name, *(f"{score:.1%}" for score in f1)])
    axes.axhline(100 * full, color="grey", linestyle="--", label="full supervision")
    axes.set(xlabel="inputs answered", ylabel="macro F1 (%)", title="WBCAtt: untaught attributes")
    axes.legend(loc="lower right")
    figure.savefig(picture, dpi=110)
    table(["inputs answered", *(f"{count:.0f}" for count in answered)], rows)
    print(f"Full supervision: {full:.1%}. Untaught: {', '.join(runs[0]['untaught'])}")


def show(results, picture):
    show_teaching(results)
    for task in ("even-odd", "half"):
        show_doubt(task, of(results, "doubt", task)[0])
    show_curves(results, picture)
