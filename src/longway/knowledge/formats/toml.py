"""Reading a TOML task file."""

import tomllib
from typing import Any

from longway.errors import LimitError, TaskError, suggest
from longway.knowledge import limits
from longway.knowledge.source import TABLES

_FORMATS = "A task is a TOML file, or a DIMACS file that ends in .cnf or .dimacs."
_OTHERS = (
    ".pl",
    ".pro",
    ".problog",
    ".plp",
    ".yml",
    ".yaml",
    ".json",
    ".sdd",
    ".nnf",
    ".vtree",
    ".scl",
    ".lp",
    ".smt2",
    ".wcnf",
    ".py",
)


def require_known_format(name: str, suffix: str, text: str) -> None:
    """A file that is named for another format is refused, unless it is TOML all the same."""
    if suffix in _OTHERS:
        try:
            tomllib.loads(text)
        except (ValueError, RecursionError):
            hint = " `longway import` makes one of a ProbLog program."
            raise TaskError(f"{name}: {suffix} files are not read. {_FORMATS}{hint}") from None


def read_tables(text: str, name: str) -> dict[str, Any]:
    """The tables in the text of a TOML task file."""
    try:
        tables = tomllib.loads(text)
    except RecursionError:
        raise LimitError(f"{name}: nested past the limit of {limits.NESTING} levels.") from None
    except ValueError as error:
        hint = ' Use straight quotes (").' if any(mark in text for mark in "“”") else ""
        raise TaskError(f"{name}: not valid TOML: {error}.{hint}") from None
    for key in tables:
        if key not in (*TABLES, "function", "version"):
            raise TaskError(f"{name}: unknown table [{key}]. {suggest(key, TABLES)}")
    return tables
