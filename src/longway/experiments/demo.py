"""MNIST-EvenOdd from end to end, through the public API alone."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import longway as lw
from longway.experiments.catalogue import EVEN_ODD, task

_PLAIN_RUNS, _PLAIN_EPOCHS = 3, 4
_SHOWN = ("label_accuracy", "concept_accuracy")


def demo(
    seed: int, picture: Path, say: Callable[[str], None], progress: Callable[[str, int, int], None]
) -> dict[str, Any]:
    """Audit, plan, and train with and without the plan. `say` gets the story as it unfolds."""
    knowledge, digits = task("addition"), lw.data.load_mnist()
    say(f"Task: y == a + b, from {len(EVEN_ODD)} of the 100 pairs of digits (MNIST-EvenOdd).")
    say(f"Images: {digits.source}.\n")

    audit = lw.audit(knowledge, support=EVEN_ODD)
    shortcut = max(audit.shortcuts(), key=lambda found: len(found.maps["digit"]))
    say(f"1. Audit. {audit.verdict}\nThis one gets every sum right:\n{shortcut}\n")

    plan = lw.plan(knowledge, support=EVEN_ODD)
    wanted = " and ".join(f"one image of a {unit['digit']}" for unit in plan.annotate)
    say(f"2. Plan. {len(plan.annotate)} annotations leave one optimum; no fewer do:\n{wanted}.\n")

    examples = digits.examples(knowledge, EVEN_ODD, train=420, val=30, test=120, seed=seed)

    def stage(name: str) -> Callable[[str, int, int], None]:
        return lambda title, done, total: progress(f"{name}: {title}", done, total)

    # Guided training picks among restarts, so plain training gets to do so too, by its labels.
    bare = examples.keep_annotations(rate=0)
    attempts = [
        lw.train(
            knowledge,
            bare,
            seed=_PLAIN_RUNS * seed + i,
            epochs=_PLAIN_EPOCHS,
            progress=stage(f"plain {i + 1}"),
        )
        for i in range(_PLAIN_RUNS)
    ]
    plain = max(attempts, key=lambda run: run.score(examples.split("val"))["label_accuracy"])
    annotated = examples.keep_one_each(plan.annotate, seed=seed)
    guided = lw.train(
        knowledge,
        annotated,
        support=EVEN_ODD,
        seed=seed,
        epochs=_PLAIN_EPOCHS,
        progress=stage("guided"),
    )

    runs = {"plain": plain, "guided": guided}
    results = {
        name: {key: run.metrics["test"][key] for key in _SHOWN} for name, run in runs.items()
    }
    say(f"3. Training, scored on unseen images.\n{'':18}{'plain':>8}{'guided':>8}")
    say(f"{'annotated images':18}{0:>8}{len(plan.annotate):>8}")
    for key in _SHOWN:
        say(
            f"{key.replace('_', ' '):18}"
            + "".join(f"{result[key]:>8.1%}" for result in results.values())
        )
    matrices = {name: run.evaluation.confusions[0].counts for name, run in runs.items()}
    lw.report.save_confusions(matrices, range(10), picture)
    say(f"\nThe confusion matrices are in {picture}.")
    summary = {
        "optima": str(audit.optima),
        "annotations": len(plan.annotate),
        "images": digits.source,
    }
    return {**summary, **results, "picture": str(picture)}
