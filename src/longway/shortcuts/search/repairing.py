"""A likely assignment that satisfies the rules, by core-guided search."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from longway.errors import LimitError
from longway.knowledge.compiler.forms import Forms
from longway.knowledge.diagram import UNKNOWN
from longway.shortcuts.problem.clock import Clock, OutOfTimeError
from longway.shortcuts.search.solver import Search
from longway.shortcuts.search.witnesses import search_of

_SECONDS_PER_ROW = 10.0
_CAREFUL_CORES = 100
_IMPOSSIBLE = 1e30


def _search(forms: Forms, clock: Clock) -> Search:
    return search_of(forms, [(1 << size) - 1 for size in forms.sizes], clock)


def satisfiable(forms: Forms, clock: Clock) -> bool | None:
    """Whether the rules have a model. None if the solver does not find out in time."""
    try:
        with clock.watching():
            return _search(forms, clock).find() is not None
    except (OutOfTimeError, LimitError):
        return None


class Repairer:
    """At first each concept may take only its most likely value, and every other has a *regret*.

    An unsatisfiable core is a set of values of which some must be let in. The least regret among
    them is taken from all, as in the local-ratio method, and those left with none are let in.
    """

    def __init__(self, forms: Forms) -> None:
        self._forms, self._clock = forms, Clock(None)
        self._search = _search(forms, self._clock)

    def repaired(self, scores: NDArray[np.float64], evidence: Sequence[int]) -> list[int] | None:
        """The position of every slot. None if there is no model, or none was found in time.

        Args:
            scores: `(concepts, most values)` log-probabilities.
            evidence: the positions of the givens and the labels.
        """
        search, sizes = self._search, self._forms.sizes
        observed = enumerate(evidence, len(scores))
        required = [search.starts[slot] + p for slot, p in observed if p != UNKNOWN]
        gaps = (scores.max(axis=1, keepdims=True) - scores).clip(max=_IMPOSSIBLE).tolist()
        regrets = {
            -(search.starts[slot] + position): gap
            for slot, own in enumerate(gaps)
            for position, gap in enumerate(own[: sizes[slot]])
            if gap > 0
        }
        required += [literal for literal, gap in regrets.items() if gap == _IMPOSSIBLE]
        regrets = {literal: gap for literal, gap in regrets.items() if gap < _IMPOSSIBLE}
        regrets = dict(sorted(regrets.items(), key=lambda item: -item[1]))
        search.prefer([*scores.argmax(axis=1).tolist(), *(max(0, p) for p in evidence)])
        self._clock.restart(_SECONDS_PER_ROW)
        cores = 0
        try:
            while (model := search.find([*required, *regrets])) is None:
                core = [literal for literal in search.core() if literal in regrets]
                if not core:
                    return None
                # Logits that are far from any model need many cores, and so later ones let in more.
                own = sorted(regrets[literal] for literal in core)
                least = own[0 if (cores := cores + 1) <= _CAREFUL_CORES else len(own) // 2]
                for literal in core:
                    regrets[literal] -= least
                    if regrets[literal] <= 0:
                        del regrets[literal]
        except OutOfTimeError:
            return None
        return model
