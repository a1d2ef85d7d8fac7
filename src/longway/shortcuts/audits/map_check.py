"""Whether one map is an optimum."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from longway.knowledge.variables import Value
from longway.shortcuts.optima.space import Space
from longway.shortcuts.problem import naming
from longway.shortcuts.problem.naming import Shortcut
from longway.tables.rows import named, spell
from longway.text import Readable

Named = Mapping[str, Value]


@dataclass(frozen=True, repr=False)
class MapCheck(Readable):
    """Whether a map is an optimum and, if it is not, a row that breaks it."""

    optimum: bool
    reason: str | None = None
    """`label`, `annotation` or `reconstruction`."""
    row: Named | None = None
    predicted: Named | None = None
    other_row: Named | None = None
    """Under reconstruction, a row with the same prediction."""

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    def __str__(self) -> str:
        if self.row is None or self.predicted is None:
            return "The map is an optimum."
        cause = {
            "label": "which the rules do not allow for that row",
            "annotation": "against an annotation",
            "reconstruction": f"and so is {spell(self.other_row or {})}",
        }[str(self.reason)]
        reading = f"{spell(self.row)} is read as {spell(self.predicted)}"
        return f"The map is not an optimum: {reading}, {cause}."


def check_map(space: Space, maps: Shortcut | Mapping[str, Mapping[Any, Any]]) -> MapCheck:
    knowledge = space.problem.knowledge
    moves = naming.moves_of(space.problem, maps)
    if (breach := space.breach(moves)) is None:
        return MapCheck(optimum=True)
    row = named(knowledge, breach.row)
    predicted = named(knowledge, naming.predicted(space.problem, moves, breach.row))
    other = named(knowledge, breach.other) if breach.other else None
    return MapCheck(False, breach.kind, row, predicted, other)
