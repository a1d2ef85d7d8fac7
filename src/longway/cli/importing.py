"""`import`."""

from pathlib import Path
from typing import Annotated

import typer

from longway import files
from longway.cli.common import Json, emit
from longway.errors import listing
from longway.knowledge import Knowledge
from longway.knowledge.formats import problog


def import_(
    program: Annotated[
        Path, typer.Argument(metavar="PROGRAM", help="A ProbLog or DeepProbLog program.")
    ],
    out: Annotated[Path, typer.Option(metavar="TASK", help="The task file to write.")],
    query: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GOAL",
            help='Such as "addition(a, b, Y)". Repeatable. By default, the program\'s own.',
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a ProbLog or DeepProbLog program as a task file."""
    files.keep_apart([out], [program])
    imported = problog.read(program, query or (), Knowledge.from_tables)
    files.write_text(out, imported.text)
    tables = imported.knowledge.tables
    names = {key: list(tables.get(key, ())) for key in ("concepts", "labels", "inputs", "priors")}
    lines = [f"{key:<10}{listing(found)}" for key, found in names.items() if found]
    text = "\n\n".join([f"Wrote {out}.", "\n".join(lines), *imported.notes])
    emit(as_json, {"out": str(out), **names, "notes": imported.notes}, text)
