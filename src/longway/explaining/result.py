"""`Explanation`, and how it reads."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

from longway.knowledge.variables import Value, show
from longway.tables.rows import spell
from longway.text import Readable, grid, section, wrapped

Values = dict[str, Value]
"""By column, such as `a` or `n[0]`."""

_MOST_LINES, _MOST_CELLS, _MOST_LABELS = 24, 24, 12


@dataclass(frozen=True)
class Alternative:
    """Another concept vector: its cells that differ from the prediction, and its probability.

    Attributes:
        labels: a label that it admits. None if it breaks the rules.
    """

    concepts: Values
    labels: Values | None
    probability: float


@dataclass(frozen=True)
class Reason:
    """Concepts that force `labels`: every valid vector that has them admits no other label.

    Attributes:
        proved: `smallest`, if no set of fewer concepts does that; `minimal`, if none of these can
            be left out; or only `sufficient`.
    """

    concepts: Values
    labels: Values
    proved: Literal["sufficient", "minimal", "smallest"]


@dataclass(frozen=True)
class Change:
    """New values for some `concepts`, under which the rules admit the other `labels`.

    Attributes:
        proved: `likeliest`, if no change has fewer concepts and none with as few is likelier;
            `fewest`, if only the first is known; `found`, if neither is. It is `impossible` if
            nothing alters the label, and both dicts are then empty.
    """

    concepts: Values
    labels: Values
    proved: Literal["found", "fewest", "likeliest", "impossible"]


@dataclass(frozen=True, repr=False)
class Explanation(Readable):
    """One row's prediction, and why the rules give it.

    Attributes:
        concepts, labels, confidence: as `predict` gives them, by column.
        filled: the concepts that were taken from the table.
        alternatives: the next most likely vectors.
        reason, change: None if there is no label to explain or none was found. `notes` say which.
        notes: what the rest does not show, or does not prove.
    """

    source: str
    row: int
    concepts: Values
    labels: Values
    given: Values
    confidence: dict[str, float]
    filled: list[str]
    alternatives: list[Alternative]
    reason: Reason | None
    change: Change | None
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        given = f", given {spell(self.given)}" if self.given else ""
        return "\n".join(
            [
                f"{self.source}, row {self.row}{given}",
                *section("Label", self._table(self.labels)),
                *section("Concepts", self._table(self.concepts)),
                *section("Alternatives", wrapped(map(self._alternative, self.alternatives))),
                *section("Why", wrapped(self._why())),
                *section("Nearest change", wrapped(self._what_if())),
                *section("Notes", wrapped(self.notes)),
            ]
        )

    def _table(self, values: Mapping[str, Value]) -> list[str]:
        """A long one has only the least certain."""
        shown = set(sorted(values, key=self.confidence.__getitem__)[:_MOST_LINES])
        rows = [
            [name, value, "filled in" if name in self.filled else f"{self.confidence[name]:.1%}"]
            for name, value in values.items()
            if name in shown
        ]
        lines = [grid(rows)] if rows else []
        if more := len(values) - len(rows):
            lines.append(f"and {more:,} more, which are no less certain")
        return lines

    def _why(self) -> list[str]:
        if (reason := self.reason) is None:
            return []
        label, count = spell(reason.labels), len(reason.concepts)
        if not count:
            return [f"The rules give {label}, whatever the concepts are."]
        proved = {
            "smallest": "No smaller set of concepts does.",
            "minimal": "None of these can be left out, but another set may be smaller.",
            "sufficient": "Some of these may not be needed.",
        }[reason.proved]
        cells = spell(reason.concepts, _MOST_CELLS)
        if count == len(self.concepts) > _MOST_CELLS:
            cells = f"All {count:,} concepts"
        return [f"{cells} {'forces' if count == 1 else 'together force'} {label}. {proved}"]

    def _what_if(self) -> list[str]:
        if (change := self.change) is None:
            return []
        if change.proved == "impossible":
            return ["No change of the concepts alters the label."]
        proved = {
            "likeliest": "It is the likeliest of the changes with the fewest concepts.",
            "fewest": "No change has fewer concepts, but another may be likelier.",
            "found": "Another change may have fewer concepts.",
        }[change.proved]
        cells = {n: f"{show(v)} (not {show(self.concepts[n])})" for n, v in change.concepts.items()}
        label = _other_label(change.labels, (self.reason or self).labels)
        return [f"With {spell(cells, _MOST_CELLS)}, the rules admit {label}. {proved}"]

    def _alternative(self, other: Alternative) -> str:
        chance = other.probability
        text = f"{f'{chance:.1%}' if chance >= 0.001 else '<0.1%':>5}  {spell(other.concepts)}"
        if other.labels is None:
            return f"{text}, which breaks the rules"
        return f"{text}, with {_other_label(other.labels, self.labels)}" if other.labels else text


def _other_label(labels: Values, before: Values) -> str:
    """Of a long one, only the cells that differ."""
    if len(labels) <= _MOST_LABELS:
        return spell(labels)
    differing = {name: value for name, value in labels.items() if before.get(name) != value}
    return spell(differing) or "the same label"
