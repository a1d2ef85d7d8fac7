"""Arguments and output that several commands share."""

from __future__ import annotations

import atexit
import gc
import importlib
import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import typer

from longway.errors import LongwayError
from longway.knowledge.variables import show
from longway.progress import Progress

TaskPath = Annotated[
    Path, typer.Argument(metavar="TASK", help="A TOML task file, or a DIMACS .cnf file.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else.")]
Labels = Annotated[
    str | None,
    typer.Option(help="For DIMACS: the variables that are labels, such as 3,4; or holds."),
]
SupportPath = Annotated[
    Path | None,
    typer.Option(
        metavar="TABLE", help="The true concept vectors in the data: a column per concept."
    ),
]
EncoderName = Annotated[
    str | None,
    typer.Option(
        metavar="MODULE:FACTORY", help="Your own function from (shape, outputs) to a torch module."
    ),
]
FunctionName = Annotated[
    str | None,
    typer.Option(
        metavar="MODULE:NAME", help="A Python function from the concepts to the labels, as a rule."
    ),
]
OwnRules = Annotated[
    list[str] | None,
    typer.Option(
        "--rules", metavar="NAME=TASK", help="The task file of one task of a stream. Repeatable."
    ),
]


def rules_of(texts: list[str] | None) -> dict[str, str]:
    for text in texts or ():
        if "=" not in text:
            raise LongwayError(f"--rules {text}: expected NAME=TASK, such as 2=product.toml.")
    return dict(text.split("=", 1) for text in texts or ())


def emit(as_json: bool, data: Mapping[str, Any], text: object) -> None:
    print(json.dumps(data, allow_nan=False, default=show) if as_json else text)


def _imported(name: str, flag: str, form: str) -> Any:
    """The object that `module:name` stands for. The working directory is searched first."""
    module, _, attribute = name.rpartition(":")
    folder = Path(module).parent if module.endswith(".py") else Path()
    sys.path.insert(0, os.fspath(folder.resolve()))
    atexit.register(gc.unfreeze)  # or a file that the module leaves open would never be flushed
    try:
        return getattr(
            importlib.import_module(Path(module).stem if module.endswith(".py") else module),
            attribute,
        )
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise LongwayError(f"{flag} {name}: expected {form}, but: {error}.") from None


def import_function(name: str | None) -> Any:
    if name is None:
        return None
    if not callable(function := _imported(name, "--function", "module:name")):
        raise LongwayError(f"--function {name}: this is not a function.")
    return function


def import_factory(name: str | None) -> Any:
    if name is None:
        return None
    factory = _imported(name, "--encoder", "module:factory")
    if not callable(factory) and not isinstance(factory, Mapping):
        raise LongwayError(f"--encoder {name}: this is not a function of (shape, outputs).")
    return factory


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A bar for each stage, on stderr. Where that is no terminal, a line as each stage ends."""
    with ExitStack() as stack:
        bars = cache(lambda: stack.enter_context(_bars()))  # a command may have no stage to show
        yield lambda stage, done, total: bars()(stage, done, total)


@contextmanager
def _bars() -> Iterator[Progress]:
    from rich import progress as rich
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.MofNCompleteColumn(),
        rich.TimeElapsedColumn(),
    )
    display = rich.Progress(
        *columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()
    )
    stages: dict[str, rich.TaskID] = {}

    def advance(stage: str, done: int, total: int) -> None:
        if stage not in stages:
            stages[stage] = display.add_task(stage, total=total)
        display.update(stages[stage], completed=done, total=total)
        if done == total:
            if not console.is_terminal:
                console.print(
                    display.make_tasks_table([t for t in display.tasks if t.id == stages[stage]])
                )
            display.remove_task(stages.pop(stage))

    with display if console.is_terminal else nullcontext():
        yield advance
