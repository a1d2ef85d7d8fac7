"""Lets a caller with a time limit stop the reading and compiling of large rules.

That work is set off by cached properties far from the caller, so the check travels in a context
variable and not as an argument.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

STEPS_BETWEEN_CHECKS = 20_000
"""Less work than this is never cut short, whatever the time."""


@dataclass
class _Watch:
    check: Callable[[], None]
    steps: int = 0


_WATCH: ContextVar[_Watch | None] = ContextVar("watch", default=None)


@contextmanager
def checked_by(check: Callable[[], None]) -> Iterator[None]:
    """Within the block, long work calls `check` now and then. It raises to end the work."""
    token = _WATCH.set(_Watch(check))
    try:
        yield
    finally:
        _WATCH.reset(token)


def spend(steps: int) -> None:
    """Report work done. A step is about a microsecond."""
    if (watch := _WATCH.get()) is not None:
        watch.steps += steps
        if watch.steps >= STEPS_BETWEEN_CHECKS:
            watch.steps = 0
            watch.check()
