"""The table that `Run.predict` returns."""

from typing import Any

import numpy as np

from longway.errors import LimitError
from longway.knowledge import Knowledge
from longway.knowledge.variables import show
from longway.nn.reasoning.codec import companion
from longway.tables.consistency import consistent
from longway.training.scoring.predictions import Predictions

_MOST_COLUMNS = 16_000


def require_few_values(knowledge: Knowledge) -> None:
    """For a column of probabilities for each."""
    slots = knowledge.concept_slots + knowledge.label_slots
    if (count := sum(len(knowledge.slots[slot].domain) for slot in slots)) > _MOST_COLUMNS:
        raise LimitError(
            f"the probabilities would take {count:,} columns. The limit is {_MOST_COLUMNS:,}."
        )


def columns_of(
    knowledge: Knowledge, found: Predictions, *, probabilities: bool, approximate: bool
) -> dict[str, list[Any]]:
    """A cell past the end of its array is None, and so are its probabilities."""
    absent = knowledge.declared.absent(found.positions)
    columns: dict[str, list[Any]] = {}
    for slot in knowledge.concept_slots + knowledge.label_slots:
        name, values = knowledge.slots[slot].name, knowledge.slots[slot].domain.values
        own: dict[str, list[Any]] = {
            name: [values[position] for position in found.positions[:, slot].tolist()],
            companion(knowledge, name, "confidence"): found.confidence[:, slot].tolist(),
        }
        if probabilities:
            by_value = zip(values, found.probabilities[slot].T.tolist(), strict=True)
            own |= {f"{name}={show(value)}": chances for value, chances in by_value}
        for row in np.flatnonzero(absent[:, slot]).tolist():
            for cells in own.values():
                cells[row] = None
        columns |= own
    if approximate:
        name = "rules:hold" if "rules_hold" in columns else "rules_hold"
        columns[name] = consistent(knowledge, found.positions).tolist()
    return columns
