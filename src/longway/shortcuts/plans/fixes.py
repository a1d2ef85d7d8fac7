"""The result of a fix other than annotation: new combinations, or more rules."""

from dataclasses import dataclass
from typing import Any, Self

from longway.shortcuts.problem.assumptions import no_proof
from longway.tables.rows import spell
from longway.text import Readable, section, wrapped


@dataclass(frozen=True, repr=False)
class Fix(Readable):
    """The result of `plan_collection` or `plan_rules`."""

    collect: list[dict[str, Any]]
    """Concept combinations to add to the data."""
    rules: list[str]
    """Candidate rules to add to the task."""
    complete: bool
    """Whether that leaves one optimum. If it is false and `optimal` is true, nothing does."""
    optimal: bool
    assumptions: tuple[str, ...]
    stopped: str | None = None
    doubts: tuple[str, ...] = ()
    """Why one optimum proves nothing here."""

    @classmethod
    def not_begun(cls, stopped: str) -> Self:
        """The result of a search that was stopped before it knew anything."""
        return cls([], [], False, False, (), stopped)

    @property
    def cost(self) -> int:
        return len(self.collect) + len(self.rules)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"cost": self.cost}

    def __str__(self) -> str:
        proof = "proved fewest" if self.optimal else f"not proved fewest: {self.stopped}"
        if not self.complete and self.optimal:
            title = "No such fix removes every shortcut."
        elif not self.complete:
            title = f"No fix was found: {self.stopped}."
        elif self.collect:
            title = f"Collect {self.cost} new combination(s) ({proof}). That leaves one optimum."
        elif self.rules:
            title = f"Add {self.cost} rule(s) ({proof}). That leaves one optimum."
        elif self.doubts:
            title = "Undecided: no shortcut is known to fix, but that is no proof."
        else:
            title = "Nothing needs to be added."
        lines = [f"  {line}" for line in (*map(spell, self.collect), *self.rules)]
        lines += section("No proof", wrapped(no_proof(self.doubts) if self.complete else []))
        return "\n".join([title, *lines, *section("Assumptions", wrapped(self.assumptions))])
