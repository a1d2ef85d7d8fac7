"""Reading DIMACS CNF files as tasks."""

import re
from collections.abc import Sequence
from typing import Any

from longway.errors import LimitError, TaskError
from longway.knowledge import deadline, limits
from longway.knowledge.formats.projection import projected

_HEADER = re.compile(r"p\s+cnf\s+(\d{1,18})\s+(\d{1,18})", re.IGNORECASE)
_LITERAL = re.compile(r"[+-]?[0-9]{1,18}")
_SHOW = re.compile(r"c\s+(?:p\s+show|ind)((?:\s+[+-]?\d.*)?)", re.IGNORECASE)
_WEIGHT = re.compile(r"(?:c\s+p\s+weight|c\s+weights|w)\s+[+-]?\.?\d", re.IGNORECASE)

Labels = str | Sequence[int | str] | None


def tables(text: str, name: str, labels: Labels) -> dict[str, Any]:
    """The task's tables: a boolean per variable, and a rule per clause."""
    count, clauses = _parse(text, name)
    words = labels.split(",") if isinstance(labels, str) else labels
    wanted = [] if words is None else [str(word).strip().lower() for word in words]
    chosen = [] if wanted == ["holds"] else [_label(word, count, name) for word in wanted]
    named = {f"clause {n} (line {line})": clause for n, (line, clause) in enumerate(clauses, 1)}
    shown = _shown(text, name, count)
    kept = range(1, count + 1) if shown is None else sorted(shown.union(chosen))
    if len(kept) < count:
        named = _projected(named, set(kept), name)
    rules = {}
    for rule, clause in named.items():
        literals = (f"x{v}" if v > 0 else f"not x{-v}" for v in clause)
        rules[rule] = " or ".join(literals) or "False"
    concepts = {f"x{v}": "bool" for v in sorted(set(kept).difference(chosen))}
    if wanted == ["holds"]:
        formula = "holds == all([\n" + "".join(f"{rule},\n" for rule in rules.values()) + "])"
        return {"concepts": concepts, "labels": {"holds": "bool"}, "rules": {"formula": formula}}
    return {"concepts": concepts, "labels": {f"x{v}": "bool" for v in chosen}, "rules": rules}


def _label(word: str, count: int, name: str) -> int:
    number = word.removeprefix("x")
    if not re.fullmatch(r"[1-9][0-9]{0,17}", number) or int(number) > count:
        raise TaskError(
            f"{name}: the label {word!r} is not a variable. Give numbers from 1 to {count}, "
            "such as 3,4, or the one word 'holds'."
        )
    return int(number)


def _shown(text: str, name: str, count: int) -> set[int] | None:
    """The variables of the `c p show` and `c ind` lines, if there are any such lines."""
    shown: set[int] | None = None
    for line, content in enumerate(map(str.strip, text.split("\n")), 1):
        if found := _SHOW.fullmatch(content):
            shown = shown or set()
            for word in found[1].split():
                if not _LITERAL.fullmatch(word) or not 0 <= int(word) <= count:
                    raise TaskError(
                        f"{name}, line {line}: {word[:40]!r} is not a variable to project onto. "
                        f"Give numbers from 1 to {count}, and then 0."
                    )
                shown.add(int(word))
    return None if shown is None else shown - {0}


def _projected(named: dict[str, list[int]], kept: set[int], name: str) -> dict[str, list[int]]:
    """The clauses without the other variables. Those that stay as they are keep their names."""
    try:
        clauses = projected(named.values(), kept)
    except LimitError as error:
        raise LimitError(
            f"{name}: projecting onto the variables of its 'c p show' or 'c ind' lines went "
            f"{error}. Remove those lines to make every variable a concept."
        ) from None
    names = {frozenset(clause): rule for rule, clause in named.items()}
    return {
        names.get(frozenset(clause), f"projected clause {number}"): clause
        for number, clause in enumerate(clauses, 1)
    }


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
        deadline.spend(len(content) // 4)
        if _WEIGHT.match(content):
            raise TaskError(
                f"{place}: this gives a literal a weight, but in longway the weights come from the "
                "networks. Remove the weight lines to use the clauses alone."
            )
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
