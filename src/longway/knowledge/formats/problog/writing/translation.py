"""The result of an import, and its text as a task file."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from longway.knowledge.task import Knowledge

Build = Callable[[Mapping[str, Any], str], "Knowledge"]
_ORDER = ("types", "concepts", "labels", "priors", "inputs", "define", "rules")


@dataclass(frozen=True)
class Imported:
    """A program as a task.

    Attributes:
        text: the task file.
        notes: sentences for the user, on where the task is not what the query suggests.
        origins: for concepts and labels, what they are in the program.
    """

    knowledge: Knowledge
    text: str
    notes: list[str]
    origins: dict[str, str]


@dataclass
class Translation:
    """The tables of a task while they are written, with the notes and origins of `Imported`."""

    tables: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    origins: dict[str, str] = field(default_factory=dict)

    def add(self, table: str, name: str, entry: object) -> None:
        self.tables.setdefault(table, {})[name] = entry

    @property
    def text(self) -> str:
        """The task file, with the notes and origins as comments."""
        blocks = ["".join(f"# {note}\n" for note in self.notes)] if self.notes else []
        for table in filter(self.tables.__contains__, _ORDER):
            origins = self.origins if table in ("concepts", "labels") else {}
            lines = [f"[{table}]"]
            for name, entry in self.tables[table].items():
                comment = f"  # {origins[name]}" if name in origins else ""
                lines.append(f"{name if name.isascii() else _toml(name)} = {_toml(entry)}{comment}")
            blocks.append("\n".join(lines) + "\n")
        return "\n".join(blocks)


def _toml(entry: object) -> str:
    """A value on one line, but for a rule that has several. JSON's strings are TOML's too."""
    if isinstance(entry, Mapping):
        return "{ " + ", ".join(f"{key} = {_toml(value)}" for key, value in entry.items()) + " }"
    if isinstance(entry, str) and "\n" in entry:
        return '"""\n' + "\n".join(_toml(line)[1:-1] for line in entry.split("\n")) + '"""'
    return json.dumps(entry, ensure_ascii=False).replace("\x7f", "\\u007f")
