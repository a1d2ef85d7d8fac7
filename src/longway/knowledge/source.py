"""The tables of a task file, and pointing at an entry of one."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from longway.errors import LongwayError, TaskError

TABLES = ("types", "concepts", "labels", "given", "priors", "tables", "define", "rules", "inputs")


@dataclass(frozen=True)
class Source:
    """Where a task came from, for messages."""

    name: str
    text: str = field(default="", repr=False)
    folder: Path = field(default_factory=Path, repr=False)
    """What the paths under `[tables]` start from."""

    def place(self, table: str, key: str) -> str:
        """The file, the line where it can be found, and the entry."""
        entry = f"rule {key!r}" if table == "rules" else f"[{table}] {key}"
        line = self._lines.get((table, key))
        return f"{self.name}, line {line}, {entry}" if line else f"{self.name}, {entry}"

    def error(
        self, table: str, key: str, cause: str, kind: type[LongwayError] = TaskError
    ) -> LongwayError:
        return kind(f"{self.place(table, key)}: {cause}".rstrip())

    @cached_property
    def _lines(self) -> dict[tuple[str, str], int]:
        lines: dict[tuple[str, str], int] = {}
        table = ""
        for number, line in enumerate(map(str.strip, self.text.split("\n")), 1):
            if line.startswith("[") and (name := line[1:].partition("]")[0].strip()) in TABLES:
                table = name
            else:
                lines.setdefault((table, line.partition("=")[0].strip().strip("\"'")), number)
        return lines
