"""The command line: parse, call, print."""

from __future__ import annotations

import importlib
import io
import keyword
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import longway
from longway.cli.allocator import keep_freed_memory
from longway.cli.collector import spare_imports
from longway.errors import LongwayError

__all__ = ["main"]

#: The module of each command. Only the one that is asked for is imported, to start quickly.
_COMMANDS = {
    "demo": "experiments",
    "teach": "teaching",
    "ask": "teaching",
    "answer": "teaching",
    "diagnose": "teaching",
    "import": "importing",
    "check": "checking",
    "audit": "auditing",
    "plan": "auditing",
    "train": "runs",
    "continual": "runs",
    "predict": "runs",
    "explain": "explaining",
    "report": "runs",
    "export": "exporting",
    "sweep": "experiments",
    "reproduce": "experiments",
    "data": "datasets",
}


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"longway {longway.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Neuro-symbolic models whose concepts mean what they should."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit: 0 when done, 1 if `audit --strict` fails, and 2 on bad input."""
    if arguments is None:  # the process is the command's own
        spare_imports()
        keep_freed_memory()
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_root)
    asked = [name for name in arguments[:1] if name in _COMMANDS]
    for name in asked or ([] if arguments == ["--version"] else _COMMANDS):
        module = importlib.import_module(f"longway.cli.{_COMMANDS[name]}")
        command = getattr(module, f"{name}_" if keyword.iskeyword(name) else name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    try:
        app(args=arguments, prog_name="longway")
    except LongwayError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
