"""Finding the rules that contradict each other."""

import itertools
import time
from collections.abc import Callable, Sequence

_SECONDS = 5.0


def smallest_conflict(names: Sequence[str], holds: Callable[[Sequence[str]], bool]) -> list[str]:
    """A smallest subset of `names` that cannot hold together.

    QuickXplain gives a set from which no rule can be dropped. Smaller sets are then tried in turn;
    with very many rules that search ends after a few seconds, and the first set stands.
    """

    def quickxplain(kept: list[str], rest: list[str]) -> list[str]:
        if kept and not holds(kept):
            return []
        if len(rest) == 1:
            return rest
        first, second = rest[: len(rest) // 2], rest[len(rest) // 2 :]
        from_second = quickxplain(kept + first, second)
        return quickxplain(kept + from_second, first) + from_second

    found = quickxplain([], list(names))
    deadline = time.monotonic() + _SECONDS
    for size in range(1, len(found)):
        for subset in itertools.combinations(names, size):
            if time.monotonic() > deadline:
                return found
            if not holds(subset):
                return list(subset)
    return found
