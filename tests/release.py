"""What a release promises: its public names, and that what it stored will open.

`python tests/release.py` adds the installed version's names to `stored/names.txt`, and writes any
stored run that its format lacks. Run it when you release. Nothing there is ever removed.
"""

import contextlib
import importlib
import inspect
import io
import json
import os
import re
from pathlib import Path

import numpy as np
import simulated
import tasks

import longway as lw
from longway.cli import main

STORED = Path(__file__).parent / "stored"
PACKAGES = ["cli", "continual", "data", "errors", "knowledge", "metrics", "nn", "nn.papers"]
PACKAGES += ["report", "shortcuts", "training"]
MODULES = ["longway", *(f"longway.{name}" for name in PACKAGES)]
COMMANDS = ["demo", "check", "audit", "plan", "train", "continual", "predict", "report", "sweep"]
COMMANDS += ["reproduce", "data fetch", "data render"]
TRAINING = {"encoders": tasks.linear, **tasks.QUICK, "learning_rate": 0.05}


def public_names():
    """Every exported name, member, parameter, position of a parameter, and flag."""
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield from _described(f"{module.__name__}.{name}", getattr(module, name))
    for command in COMMANDS:
        with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
            main([*command.split(), "--help"])
        for line in re.findall(r"^  --\S+(?: / --\S+)?", text.getvalue(), re.MULTILINE):
            yield from (f"longway {command} {flag}" for flag in re.findall(r"--[\w-]+", line))


def _described(name, thing):
    yield name
    if callable(thing):
        yield from _parameters(name, thing)
    if not inspect.isclass(thing):
        return
    for owner in thing.__mro__:
        for member in vars(owner):
            if owner.__module__.startswith("longway") and not member.startswith(("_", "model_")):
                yield f"{name}.{member}"
                if inspect.isroutine(method := getattr(thing, member)):
                    yield from _parameters(f"{name}.{member}", method)


def _parameters(name, function):
    with contextlib.suppress(TypeError, ValueError):  # it has no signature
        for index, p in enumerate(inspect.signature(function).parameters.values()):
            if p.kind is p.VAR_KEYWORD:
                yield f"{name}(**)"
            elif p.kind is p.KEYWORD_ONLY:
                yield f"{name}({p.name}=)"
            elif p.kind is p.POSITIONAL_OR_KEYWORD and p.name != "self":
                yield from (f"{name}({p.name}=)", f"{name}({p.name} at {index})")


def stop_at(stage, step):
    def progress(name, done, total):
        if (name, done) == (stage, step):
            raise KeyboardInterrupt

    return progress


def _store_runs():
    task = tasks.on_numbers()
    tasks.write_numbers("first.csv", tasks.BIASED, annotated=1, task=lambda row: "first")
    tasks.write_numbers("later.csv", [(2, 2), (3, 3), (2, 3)], seed=1, task=lambda row: "later")
    for name, stop in (("in-a-trial", ("guided trial 3", 5)), ("in-an-epoch", ("training", 8))):
        with contextlib.suppress(KeyboardInterrupt):
            progress = stop_at(*stop)
            lw.train(
                task, "first.csv", support=tasks.BIASED, out=name, progress=progress, **TRAINING
            )
    run = lw.training.train_stream(task, "first.csv", out="stream", memory=30, **TRAINING)
    Path("stream-predictions.json").write_text(json.dumps(run.predict("later.csv")) + "\n")


def _store_modalities():
    """A run with one simulated input of each modality, and its predictions."""
    random, rows, inputs = np.random.default_rng(0), [], {}
    for name in simulated.MAKERS:
        inputs[f"{name}_input"] = simulated.declaration(name, f"{name}_input", name)
    task = lw.Knowledge(
        concepts=dict.fromkeys(simulated.MAKERS, "0..1"),
        labels={"y": "0..4"},
        rules={"sum": f"y == {' + '.join(simulated.MAKERS)}"},
        inputs=inputs,
    )
    for number, digit in enumerate([0, 1] * 3):
        row = dict.fromkeys(simulated.MAKERS, digit) | {"y": 4 * digit}
        for name, make in simulated.MAKERS.items():
            cells = make(digit, random, Path(f"{name}-{number}"))
            row |= {f"{name}_input{key}": cell for key, cell in cells.items()}
        rows.append(row)
    table = simulated.write("modalities.csv", rows)
    # Few steps: confidences near 1 would hide a change in how an input is read.
    settings = {"epochs": 10, "learning_rate": 0.01, "guided": False}
    run = lw.train(task, table, out="modalities", encoders=tasks.linear, **settings)
    Path("modalities-predictions.json").write_text(json.dumps(run.predict(table)) + "\n")


if __name__ == "__main__":
    listed = STORED / "names.txt"
    names = {*public_names(), *(listed.read_text().splitlines() if listed.exists() else ())}
    listed.write_text("".join(f"{name}\n" for name in sorted(names)))
    version = lw.train(
        tasks.adding(), tasks.biased_examples(), epochs=1, guided=False
    ).record.format
    folder = STORED / f"format-{version}"
    if not (folder / "stream").exists():
        folder.mkdir(exist_ok=True)
        os.chdir(folder)
        _store_runs()
        _store_modalities()
        for lock in Path().glob("*/.lock"):
            lock.unlink()
