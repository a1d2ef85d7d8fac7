"""Reading DIMACS CNF files as tasks."""

import re
from collections.abc import Sequence
from typing import Any

from longway.errors import LimitError, TaskError
from longway.knowledge import limits

_HEADER = re.compile(r"p\s+cnf\s+(\d{1,18})\s+(\d{1,18})", re.IGNORECASE)
_LITERAL = re.compile(r"[+-]?[0-9]{1,18}")

Labels = str | Sequence[int | str] | None


def tables(text: str, name: str, labels: Labels) -> dict[str, Any]:
    """The task's tables: a boolean per variable, and a rule per clause."""
    count, clauses = _parse(text, name)
    variables = {f"x{i}": "bool" for i in range(1, count + 1)}
    rules = {}
    for number, (line, clause) in enumerate(clauses, 1):
        literals = (f"x{v}" if v > 0 else f"not x{-v}" for v in clause)
        rules[f"clause {number} (line {line})"] = " or ".join(literals) or "False"
    words = labels.split(",") if isinstance(labels, str) else labels
    wanted = [] if words is None else [str(word).strip().lower() for word in words]
    if wanted == ["holds"]:
        formula = "holds == all([\n" + "".join(f"{rule},\n" for rule in rules.values()) + "])"
        return {"concepts": variables, "labels": {"holds": "bool"}, "rules": {"formula": formula}}
    chosen = {}
    for word in wanted:
        variable = f"x{word.removeprefix('x')}"
        if variable not in variables:
            raise TaskError(
                f"{name}: the label {word!r} is not a variable. Give numbers from 1 to {count}, "
                "such as 3,4, or the one word 'holds'."
            )
        chosen[variable] = "bool"
    concepts = {variable: "bool" for variable in variables if variable not in chosen}
    return {"concepts": concepts, "labels": chosen, "rules": rules}


def _parse(text: str, name: str) -> tuple[int, list[tuple[int, list[int]]]]:
    """The number of variables, and each clause with the line where it starts."""
    header: tuple[int, int] | None = None
    clauses: list[tuple[int, list[int]]] = []
    current: list[int] = []
    start = literals = 0
    for line, content in enumerate(map(str.strip, text.split("\n")), 1):
        place = f"{name}, line {line}"
        if content.startswith("%"):
            break
        if not content or content[0] in "cC":
            continue
        if header is None:
            if not (found := _HEADER.fullmatch(content)):
                raise TaskError(f"{place}: expected the header 'p cnf VARIABLES CLAUSES'.")
            header = int(found[1]), int(found[2])
            if header[0] > limits.SLOTS:
                raise LimitError(f"{place}: past the limit of {limits.SLOTS:,} variables.")
            continue
        for word in content.split():
            if word == "c":
                break
            if not _LITERAL.fullmatch(word):
                raise TaskError(f"{place}: {word[:40]!r} is not a literal.")
            if abs(int(word)) > header[0]:
                raise TaskError(f"{place}: {word} is past the header's {header[0]} variables.")
            if (literals := literals + 1) > limits.EXPANSION_STEPS // 2:
                raise LimitError(f"{place}: past the limit of {literals - 1:,} literals.")
            start = start if current else line
            if int(word):
                current.append(int(word))
            else:
                clauses.append((start, current))
                current = []
    if header is None:
        raise TaskError(f"{name}: there is no header 'p cnf VARIABLES CLAUSES'.")
    if current:
        clauses.append((start, current))
    if len(clauses) < header[1]:
        raise TaskError(
            f"{name}: the header promises {header[1]} clauses, but there are {len(clauses)}. "
            "The file may be cut short, or a clause may lack its closing 0."
        )
    return header[0], clauses
