"""What `reproduce` needs to know about an experiment."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

Preset = Literal["fast", "paper"]
Job = Mapping[str, Any]
Result = dict[str, Any]


@dataclass(frozen=True)
class Cell:
    """One entry of a table, and the settings to choose among for it."""

    keys: Mapping[str, Any]
    candidates: Sequence[Mapping[str, Any]]

    @property
    def name(self) -> str:
        return " ".join(map(str, self.keys.values()))


@dataclass(frozen=True)
class Benchmark:
    title: str
    cells: Callable[[Preset], Sequence[Cell]]
    work: Callable[[Job], Result]
    """Takes a cell's keys, and `preset`, `seed`, `settings` and `backbone`."""
    source: Callable[[str | None], str]
    """Makes the data ready, given any backbone, and says what it is."""
    columns: Mapping[str, str]
    """The title of each metric in the table."""
    seeds: int = 5
    select_by: str = "val_label_f1"
    until_converged: bool = False
    """Try seeds until `seeds` runs have converged, and summarise only those."""
    notes: str = ""
    figures: Callable[[Sequence[Result], Path], None] | None = None
    """Draws anything more, from all runs."""
