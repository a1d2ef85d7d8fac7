"""Reading a TOML task file."""

import tomllib
from typing import Any

from longway.errors import LimitError, TaskError, suggest
from longway.knowledge import limits
from longway.knowledge.declarations import TABLES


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
