"""A model's predicted rows, as the constraints that a reading has to meet."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from longway.errors import LimitError
from longway.knowledge import Knowledge
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.knowledge.variables import Encoder
from longway.shortcuts.readings.checks import Check, checks_of, pooled

SLIP = 0.03
"""The chance that an answer about an input which the model is sure of is not its value's name."""
_RARE = 0.15
_MOST_STRAY = 0.25
_RANDOM_VECTORS = 16


@dataclass(frozen=True)
class Tally:
    """The distinct rows under one set of rules, with predicted concepts and observed labels."""

    check: Check
    """Accepts the rows that fit their labels."""
    rows: Rows
    counts: NDArray[np.int64]
    surprise: NDArray[np.float64]
    """For each row, -log of the chance that random concepts would fit its labels."""
    misfits: int
    fits: int
    """How many rows were left out because the model gets their labels wrong, and how many not."""

    @classmethod
    def of(
        cls,
        knowledge: Knowledge,
        encoders: Sequence[Encoder],
        check: Check,
        predicted: Rows,
        named: Rows | None = None,
    ) -> "Tally":
        """Rows that are probably the model's mistakes are left out.

        Args:
            named: the rows as the model names them. With these, only rows that fit are kept.
                Otherwise a reading that merges values would win, by forgiving the mistakes.
        """
        concepts = knowledge.concept_slots
        predicted = pooled(predicted, check.copies)
        kept = np.ones(len(predicted), bool)
        if named is not None:
            kept = check.fits(pooled(named, check.copies))
        predicted = predicted[kept]
        if check.copies is None:
            predicted[:, sorted(set(concepts) - set(check.taught))] = 0
        rows, counts = np.unique(predicted, axis=0, return_counts=True)
        usual = ~strays(encoders, rows, counts)
        rows, counts = rows[usual], counts[usual]

        tries = rows.repeat(_RANDOM_VECTORS, axis=0)
        sizes = [len(knowledge.slots[slot].domain) for slot in concepts]
        tries[:, concepts] = np.random.default_rng(0).integers(sizes, size=(len(tries), len(sizes)))
        fits = check.fits(tries)
        chance = (fits.reshape(-1, _RANDOM_VECTORS).sum(axis=1) + 0.5) / (_RANDOM_VECTORS + 1)
        return cls(check, rows, counts, -np.log(chance), int((~kept).sum()), int(kept.sum()))


def outputs_of(encoders: Sequence[Encoder], slots: Collection[int]) -> set[tuple[int, int]]:
    """The outputs, as (encoder, concept), that predict any of `slots`."""
    return {
        (index, output)
        for index, encoder in enumerate(encoders)
        for item in encoder.inputs
        for output, slot in enumerate(item.slots)
        if slot in slots
    }


def taught_outputs(
    knowledge: Knowledge, encoders: Sequence[Encoder], rows: Rows
) -> set[tuple[int, int]]:
    """The outputs on which some label that `rows` record depends, or some constraint."""
    filled = rows.copy()
    filled[:, knowledge.concept_slots] = 0
    try:
        checks = checks_of(knowledge, encoders, filled)
    except LimitError:  # the labels are blank in too many ways, so all count as recorded
        checks = checks_of(knowledge, encoders, filled.clip(min=0))
    return outputs_of(encoders, {slot for check in checks for slot in check.taught})


def joint_values(encoder: Encoder, rows: Rows) -> NDArray[np.int64]:
    """`(rows, inputs)`: a number for each joint value that the encoder's inputs have."""
    cells = rows[:, [item.slots for item in encoder.inputs]]
    numbers = np.unique(cells.reshape(-1, cells.shape[2]), axis=0, return_inverse=True)[1]
    return numbers.reshape(cells.shape[:2])


def strays(encoders: Sequence[Encoder], rows: Rows, counts: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Which distinct rows are far rarer than is usual for every value in them.

    Two mistakes can cancel, and then a row fits its label although it never occurs. One such row
    would rule out most readings, perhaps the true one. Where every row is rare, none is a stray.
    """
    stray = np.ones(len(rows), bool)
    if not len(rows):
        return stray
    for encoder in encoders:
        values = joint_values(encoder, rows)
        weights = counts.repeat(values.shape[1])
        # The mean count, as an input with that value meets it.
        usual = np.bincount(values.ravel(), weights**2) / np.bincount(values.ravel(), weights)
        stray &= (counts[:, None] < _RARE * usual[values]).all(axis=1)
    # A long tail of rare rows is no accident, so only its very rarest go.
    order = np.flatnonzero(stray)[np.argsort(counts[stray], kind="stable")]
    beyond = order[np.cumsum(counts[order]) > _MOST_STRAY * counts.sum()]
    if len(beyond):
        stray &= counts < counts[beyond[0]]
    return stray


@dataclass(frozen=True)
class Evidence:
    """What people have said of one encoder's inputs. Arrays are `(inputs, outputs)`."""

    predicted: Rows
    answered: Rows
    """`UNKNOWN` where there is no answer."""
    slip: NDArray[np.float64]
    """The chance that an answer is not the true name of the predicted value, by either's fault."""

    @classmethod
    def joined(cls, encoder: Encoder, parts: Sequence["Evidence"] = ()) -> "Evidence":
        none = np.zeros((0, len(encoder.domains)), np.int32)
        return cls(
            np.concatenate([none, *(part.predicted for part in parts)]),
            np.concatenate([none, *(part.answered for part in parts)]),
            np.concatenate([none, *(part.slip for part in parts)], dtype=np.float64),
        )

    def with_input(self, predicted: Rows, answered: Rows, slip: float) -> "Evidence":
        slips = np.vstack([self.slip, np.full(len(predicted), slip)])
        return Evidence(
            np.vstack([self.predicted, predicted]), np.vstack([self.answered, answered]), slips
        )

    def log_likelihoods(self, output: int, size: int) -> NDArray[np.float64]:
        """`(inputs, size)`: of each input's answer for `output`, for each name of its value."""
        answers, slip = self.answered[:, output, None], self.slip[:, output, None]
        chances = np.where(answers == np.arange(size), 1 - slip, slip / max(1, size - 1))
        return np.where(answers == UNKNOWN, 0, np.log(chances))
