"""`import`."""

from pathlib import Path
from typing import Annotated

import typer

from longway import files
from longway.cli.common import Json, emit
from longway.errors import LimitError, listing
from longway.knowledge import Knowledge
from longway.knowledge.formats import problog
from longway.text import grid


def import_program(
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
    translation = problog.translate(program, query or ())
    try:
        knowledge = Knowledge.from_tables(translation.tables, f"the task of {program}")
    except LimitError as error:
        raise LimitError(str(error).partition("\n")[0]) from None
    files.write_text(out, translation.text)
    names = {
        "concepts": list(knowledge.concepts),
        "labels": list(knowledge.labels),
        "inputs": list(translation.tables.get("inputs", ())),
        "priors": list(translation.tables.get("priors", ())),
    }
    rows = [(key, listing(found)) for key, found in names.items() if found]
    text = "\n\n".join([f"Wrote {out}.\n{grid(rows)}", *translation.notes])
    emit(as_json, {"out": str(out), **names, "notes": translation.notes}, text)


# A command is found by its name, and this one's is a keyword.
globals()["import"] = import_program
