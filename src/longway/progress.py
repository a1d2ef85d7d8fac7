"""How long jobs say where they are. The library itself prints nothing."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Takes the name of a stage, the steps done in it, and its number of steps."""


def silent(stage: str, done: int, total: int) -> None:
    """Ignore progress."""
