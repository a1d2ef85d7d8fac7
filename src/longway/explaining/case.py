"""What is explained, and the search for its counterexamples."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from longway.knowledge.compiler.forms import Forms
from longway.knowledge.diagram import Rows

_LEAST_SCORE = -1000.0


@dataclass(frozen=True, eq=False)
class Case:
    """A model of the rules whose concepts admit no other label.

    A *counterexample* is a model with the same givens and another label.

    Attributes:
        model: the position of every slot.
        concepts: the slots that may change. All others but the labels keep their positions.
        labels: the slots that make up the label.
        log_probs: by concept slot, those of its values.
    """

    forms: Forms
    model: Rows
    concepts: Sequence[int]
    labels: Sequence[int]
    log_probs: Sequence[NDArray[np.float64]]

    @cached_property
    def regrets(self) -> dict[int, NDArray[np.float64]]:
        """By concept, how much less likely each value is than its own. All are finite."""
        scores = {slot: self.log_probs[slot].clip(min=_LEAST_SCORE) for slot in self.concepts}
        return {slot: own[self.model[slot]] - own for slot, own in scores.items()}

    def regret(self, models: Rows) -> NDArray[np.float64]:
        """For each of `models`, how much less likely its concepts are."""
        return sum((own[models[:, s]] for s, own in self.regrets.items()), np.zeros(len(models)))

    def changed(self, other: Rows) -> list[int]:
        """The concepts in which the model `other` differs."""
        return [slot for slot in self.concepts if other[slot] != self.model[slot]]

    def counterexamples(self, rows: Rows) -> Rows:
        """Those that have the concepts of one of `rows`."""
        models = self.forms.completions(rows, self.forms.labels)[1]
        labels = list(self.labels)
        found: Rows = models[(models[:, labels] != self.model[labels]).any(axis=1)]
        return found


class Nearest(NamedTuple):
    """A counterexample, and what is proved of it."""

    model: Rows
    proved: Literal["found", "fewest", "likeliest"]
    """`fewest`: none changes fewer concepts. `likeliest`: and none with as few is likelier."""


class Oracle(Protocol):
    """Its searches may raise `LimitError` or `OutOfTimeError`."""

    def find(self, free: Collection[int]) -> Rows | None:
        """A counterexample that changes only some of `free`, and few of them. None if none does."""

    def nearest(self) -> Iterator[Nearest]:
        """Ever better counterexamples, up to the likeliest of the nearest."""
