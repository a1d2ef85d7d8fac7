"""From an automaton to definitions that look up its states in tables."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from longway.knowledge.formats.problog import limits
from longway.knowledge.formats.problog.automaton import Automaton
from longway.knowledge.formats.problog.circuit import Choice
from longway.knowledge.formats.problog.concepts import Concept
from longway.knowledge.formats.problog.naming import Names
from longway.knowledge.formats.problog.translation import Translation

_MOST_TABLES = 2 * limits.DEPTH


def _per_table(machine: Automaton) -> int:
    """Each table is one term deeper than the last, so a long chain reads several choices at once."""
    return math.ceil(len(machine.choices) / _MOST_TABLES) or 1


def entries(machine: Automaton) -> int:
    """The size of all tables."""
    count, moves = _per_table(machine), machine.moves
    groups = (moves[start : start + count] for start in range(0, len(moves), count))
    return sum(len(group[0]) * math.prod(len(layer[0]) for layer in group) for group in groups)


def define_states(
    machine: Automaton,
    stem: str,
    concepts: Mapping[Choice, Concept],
    names: Names,
    task: Translation,
) -> str:
    """Write `[define]`, and give an expression for the last state."""
    state, count = "0", _per_table(machine)
    for start in range(0, len(machine.choices), count):
        read = [concepts[choice] for choice in machine.choices[start : start + count]]
        table = _table(machine.moves[start : start + count], range(len(machine.moves[start])))
        rows = ",\n".join(f" {row}" for row in table)
        indices = "".join(f"[{concept.outcome}]" for concept in read)
        name = names.claim(f"{stem}_after_{read[-1].name}")
        task.add("define", name, f"[{rows[1:]}]\n{indices}[{state}]")
        state = name
    return state


def _table(moves: Sequence[list[list[int]]], states: Sequence[int]) -> list[Any]:
    """An axis for each choice, and last, what becomes of each of `states`."""
    if not moves:
        return list(states)
    outcomes = range(len(moves[0][0]))
    return [_table(moves[1:], [moves[0][state][i] for state in states]) for i in outcomes]
