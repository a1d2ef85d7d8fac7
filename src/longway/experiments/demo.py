"""MNIST-EvenOdd from end to end, through the public API alone."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import longway as lw
from longway.experiments.catalogue import EVEN_ODD, task

_PLAIN_RUNS, _EPOCHS = 3, 4
_SHOWN = ("label_accuracy", "concept_accuracy")
_ROW = "{:16}{:>7}{:>8}{:>12}"


def demo(
    seed: int, picture: Path, say: Callable[[str], None], progress: Callable[[str, int, int], None]
) -> dict[str, Any]:
    """Audit, train, and answer what the model asks. `say` gets the story as it unfolds."""
    knowledge, digits = task("addition"), lw.data.load_mnist()
    say(f"Task: y == a + b, from {len(EVEN_ODD)} of the 100 pairs of digits (MNIST-EvenOdd).")
    say(f"Images: {digits.source}. Training gets images and sums, and nothing else.\n")

    audit = lw.audit(knowledge, support=EVEN_ODD)
    shortcut = max(audit.shortcuts(), key=lambda found: len(found.maps["digit"]))
    say(f"1. The problem. On those pairs, {audit.optima} readings get every sum right, such as:")
    say(f"{shortcut}\n")

    truth = digits.examples(knowledge, EVEN_ODD, train=420, val=30, test=120, seed=seed)
    data = truth.keep_annotations(rate=0)

    def trained(name: str, **options: Any) -> lw.Run:
        def advance(title: str, done: int, total: int) -> None:
            progress(f"{name}: {title}", done, total)

        return lw.train(knowledge, data, epochs=_EPOCHS, progress=advance, **options)

    # Guided training picks among restarts, so plain training gets to do so too, by its labels.
    attempts = [trained(f"plain {i + 1}", seed=_PLAIN_RUNS * seed + i) for i in range(_PLAIN_RUNS)]
    plain = max(attempts, key=lambda run: run.score(data.split("val"))["label_accuracy"])
    guided = trained("guided", seed=seed, guided=True)
    untaught = _scores(guided)
    say(f"2. Guided training tells the digits apart, and finds {guided.rivals.count} readings.\n")

    say("3. It asks. No person answers here: the answers are MNIST's own labels.")
    while questions := guided.ask(data):
        for question in questions:
            question["answer"] = int(truth[question["row"]][question["concept"]])
            say("row {row:>4}, {input:5}  guess {guess}, answer {answer}".format(**question))
        guided.answer(data, questions)
    answered = guided.rivals.answered
    say(f"Readings left: {guided.rivals.count}.\n")

    results = {"plain": _scores(plain), "untaught": untaught, "guided": _scores(guided)}
    say("4. Scored on unseen images.")
    say(_ROW.format("", "plain", "guided", "and taught"))
    say(_ROW.format("images answered", 0, 0, answered))
    for key in _SHOWN:
        say(_ROW.format(key.replace("_", " "), *(f"{own[key]:.1%}" for own in results.values())))
    losses = (f"{own['concept_log_loss']:.2f}" for own in results.values())
    say(_ROW.format("concept log loss", *losses))
    runs = {"plain": plain, "taught": guided}
    matrices = {name: run.evaluation.confusions[0].counts for name, run in runs.items()}
    lw.report.save_confusions(matrices, range(10), picture)
    say(f"\nThe confusion matrices are in {picture}.")
    summary = {"optima": str(audit.optima), "annotations": answered, "images": digits.source}
    return {**summary, **results, "picture": str(picture)}


def _scores(run: lw.Run) -> dict[str, float]:
    return {key: run.metrics["test"][key] for key in (*_SHOWN, "concept_log_loss")}
