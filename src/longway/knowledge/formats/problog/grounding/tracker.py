"""Where in a program the import is, and how much work it has done."""

import bisect
import re
from collections.abc import Iterator
from contextlib import contextmanager

from problog.errors import ParseError, ProbLogError
from problog.logic import Term

from longway.errors import LimitError, LongwayError, TaskError
from longway.knowledge import deadline
from longway.knowledge.formats.problog import limits

PROGRAM, ELSEWHERE = 0, -1
"""ProbLog numbers the texts that it reads. Its libraries count from 1."""

Place = int | str
"""A position in the program's text, or words for something outside it."""


class Tracker:
    """Counts steps, and places errors at the last line of the program that was reached."""

    def __init__(self, text: str, name: str) -> None:
        self.text, self.name = text, name
        self.at: Place = 0
        self._steps = 0
        self._line_ends = [found.start() for found in re.finditer("\n", text)]

    def reach(self, location: tuple[int, int | None] | None) -> None:
        """Move to one of ProbLog's locations, unless it lies outside the program."""
        if location and location[0] == PROGRAM and location[1] is not None:
            self.at = location[1]

    def describe(self, place: Place) -> str:
        if isinstance(place, str):
            return place
        return f"line {bisect.bisect_left(self._line_ends, place) + 1}"

    def error(self, cause: str, kind: type[LongwayError] = TaskError) -> LongwayError:
        return kind(f"{self.name}, {self.describe(self.at)}: {cause}".rstrip())

    def spend(self, steps: int) -> None:
        deadline.spend(steps)
        self._steps += steps
        if self._steps > limits.STEPS:
            raise self.error(
                f"the program is past the limit of {limits.STEPS:,} steps. A recursion may never "
                "end, or the query has too many proofs.",
                LimitError,
            )

    @contextmanager
    def explaining(self, activity: str) -> Iterator[None]:
        """Give a place to whatever ProbLog raises. On bad input, that is not always its own."""
        try:
            yield
        except LongwayError:
            raise
        except RecursionError:
            raise self.error(f"this is nested too deeply to {activity}.", LimitError) from None
        except ProbLogError as error:
            cause = brief(error.base_message.rstrip("."), 300)
            if isinstance(error, ParseError) and isinstance(self.at, int):
                raise TaskError(self._syntax_error(cause, error.location[1])) from None
            raise self.error(f"ProbLog cannot {activity} this. {cause}.") from None
        except Exception as error:
            raise self.error(f"ProbLog cannot {activity} this. Check how it is written.") from error

    def _syntax_error(self, cause: str, line: int) -> str:
        hint = " Use straight quotes." if any(mark in cause for mark in "“”‘’") else ""  # noqa: RUF001
        if cause == "Incomplete statement":
            line, hint = self.text.rstrip().count("\n") + 1, " End it with a full stop."
        return f"{self.name}, line {line}: ProbLog cannot read this. {cause}.{hint}"


def brief(thing: Term | str, most: int = 80) -> str:
    """The start of a term, on one line and with nothing unprintable."""
    text = "".join(c if c.isprintable() else " " for c in str(thing)[: most + 1])
    return text if len(text) <= most else f"{text[: most - 3]}..."
