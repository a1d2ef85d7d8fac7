"""Time limits for searches."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from longway.errors import LimitError, LongwayError
from longway.knowledge import deadline

DEFAULT_SECONDS = 45.0
INTERRUPTED, OUT_OF_TIME = "interrupted", "the time limit was reached"


class OutOfTimeError(Exception):
    """A search ran past its deadline."""


class OutOfReachError(LimitError):
    """A valid task cannot be posed as a problem, and so its audit is undecided."""


#: What ends a search early. The caller then reports what it knows.
STOPS = (OutOfTimeError, KeyboardInterrupt, LimitError)
#: Those of them that are no fault of the input.
HALTS = (OutOfTimeError, OutOfReachError, KeyboardInterrupt)


def why_stopped(stop: BaseException) -> str:
    if isinstance(stop, LimitError):
        return str(stop).removesuffix(".")
    return INTERRUPTED if isinstance(stop, KeyboardInterrupt) else OUT_OF_TIME


class Clock:
    """Searches call `check` often. `None` seconds means no limit."""

    def __init__(self, seconds: float | None) -> None:
        if seconds is not None and not seconds >= 0:
            raise LongwayError(f"the time limit must be 0 or more seconds, not {seconds}.")
        self.restart(seconds)

    def restart(self, seconds: float | None) -> None:
        self._deadline = math.inf if seconds is None else time.monotonic() + seconds

    @property
    def left(self) -> float:
        return self._deadline - time.monotonic()

    def check(self) -> None:
        if time.monotonic() >= self._deadline:
            raise OutOfTimeError

    def watching(self) -> AbstractContextManager[None]:
        """Within the block, the limit also ends the reading and compiling of large rules."""
        return deadline.checked_by(self.check)

    @contextmanager
    def share(self, fraction: float) -> Iterator[None]:
        """Give a block only part of the time that is left. Running out just ends the block."""
        before = self._deadline
        self.restart(self.left * fraction)
        try:
            yield
        except OutOfTimeError:
            pass
        finally:
            self._deadline = before


@contextmanager
def deep_recursion(frames: int) -> Iterator[None]:
    """Room for a search that recurses once per variable. Such frames are on the heap."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(before + frames)
    try:
        yield
    finally:
        sys.setrecursionlimit(before)
