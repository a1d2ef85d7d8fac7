"""The errors that bad input raises. The command line prints them and exits with status 2."""

import difflib
from collections.abc import Iterable, Sequence

__all__ = ["DataError", "LimitError", "LongwayError", "TaskError"]


class LongwayError(ValueError):
    """Something that the user gave cannot be used. The message says where and why."""


class TaskError(LongwayError):
    """A task's declarations or rules are wrong."""


class DataError(LongwayError):
    """A table, an input file, a tensor or a run folder is wrong."""


class LimitError(LongwayError):
    """The input is past one of the limits in docs/task-files.md."""


def suggest(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the known name nearest to `name`, or lists the choices."""
    names = [str(item) for item in known]
    folded = {item.casefold(): item for item in names}
    near = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    if near:
        return f"Did you mean {folded[near[0]]!r}?"
    return f"The choices are {listing([repr(item) for item in names])}." if names else ""


def listing(items: Sequence[object], most: int = 12) -> str:
    """The first `most` items, separated by commas, and how many more there are."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"
