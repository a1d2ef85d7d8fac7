"""`Diagnosis`: the result of `diagnose`, as text and as JSON."""

from dataclasses import dataclass
from typing import Any, Literal

from longway.errors import listing
from longway.knowledge.variables import Value
from longway.shortcuts.audits.result import Audit, ValueStatus, describe_values
from longway.shortcuts.problem.naming import Shortcut
from longway.tables.rows import spell
from longway.text import Readable, section, wrapped


@dataclass(frozen=True)
class Lead:
    """A row to look at."""

    row: int
    """As a spreadsheet numbers it. Rows from Python count from 0."""
    predicted: dict[str, Value]
    """The cells to check."""
    why: Literal["decides", "contradicts"]
    """Whether its truth would rule out readings, or its prediction goes against its label."""


@dataclass(frozen=True)
class Taken:
    """What the true concepts say that the model has learnt."""

    status: Literal["intended", "shortcut", "other", "unknown"]
    text: str
    shortcut: Shortcut | None = None


@dataclass(frozen=True, repr=False)
class Diagnosis(Readable):
    """The result of `diagnose`. It never shows that a model's concepts are right."""

    audit: Audit | None
    """Of the predicted combinations that fit their labels. None if no row does."""
    rows: int
    contradicting: int
    """The rows whose predicted concepts go against their labels."""
    strays: int
    """The rows that fit, but are so rare that two mistakes have probably cancelled."""
    distrust: dict[str, str]
    """Why, by concept."""
    look_at: list[Lead]
    taken: Taken
    warnings: list[str]

    @property
    def optima(self) -> int | None:
        """The readings of the predicted values, the model's own included. None if not counted."""
        return None if self.audit is None else self.audit.optima

    @property
    def unseen(self) -> tuple[Any, ...]:
        """The values that are never predicted, mistakes apart."""
        return () if self.audit is None else self.audit.unseen

    @property
    def values(self) -> tuple[ValueStatus, ...]:
        """What the readings make of each predicted value."""
        return () if self.audit is None else self.audit.values

    @property
    def verdict(self) -> str:
        if self.audit is None:
            return "No row's predicted concepts fit its labels, so there is no reading to count."
        if self.audit.optima == 1:
            premise = "That is no proof: rivals hide behind values that a model has merged."
            return f"Only the model's own reading of its values fits the labels. {premise}"
        return (
            f"The labels fit {self.audit.count} readings of the predicted values, the model's own "
            "included."
        )

    def to_json(self) -> dict[str, Any]:
        """Plain data. Counts of readings are decimal strings, as in an audit."""
        audit = {} if self.audit is None else self.audit.to_json()
        counts = "optima", "log10_optima", "exact", "lower_bound", "upper_bound", "unseen_count"
        shortcut = self.taken.shortcut
        return {
            **{key: audit.get(key) for key in (*counts, "stopped")},
            **{key: audit.get(key) or [] for key in ("unseen", "values", "untaught")},
            **{key: value for key, value in vars(self).items() if key != "audit"},
            "verdict": self.verdict,
            "look_at": [vars(lead) for lead in self.look_at],
            "taken": vars(self.taken) | {"shortcut": shortcut and shortcut.to_json()},
        }

    def __str__(self) -> str:
        mistakes = (
            f"Of {self.rows:,} rows, {self.contradicting:,} go against their labels and "
            f"{self.strays:,} are too rare to trust. They count as the model's mistakes."
        )
        by_cause: dict[str, list[str]] = {}
        for name, cause in self.distrust.items():
            by_cause.setdefault(cause, []).append(name)
        distrust = [f"{listing(names)}: {cause}" for cause, names in by_cause.items()]
        unseen = listing([spell(unit, 24) for unit in self.unseen], 10)
        taken = [
            *wrapped([self.taken.text]),
            *([str(self.taken.shortcut)] if self.taken.shortcut else []),
        ]
        return "\n".join(
            [
                *wrapped([self.verdict, mistakes]),
                *section("Distrust", wrapped(distrust)),
                *section("Never predicted", wrapped([unseen] if unseen else [])),
                *section("Values", wrapped(describe_values(self.values))),
                *section(
                    "Rows whose truth would decide among the readings", self._leads("decides")
                ),
                *section("Some rows that go against their labels", self._leads("contradicts")),
                *section("What the model has learnt", taken),
                *section("Warnings", wrapped(self.warnings)),
            ]
        )

    def _leads(self, why: str) -> list[str]:
        return [
            f"row {lead.row}: {spell(lead.predicted)}" for lead in self.look_at if lead.why == why
        ]
