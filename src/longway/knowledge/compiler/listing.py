"""Running the rules on rows: which rows they allow, and every way to fill in some variables.

Filling in is generate and test, one variable at a time and for all rows at once. A conjunct is
tested as soon as its variables have values, and a linear equation says which values to try.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from longway.errors import LimitError
from longway.knowledge import deadline, limits
from longway.knowledge.compiler import splitting, terms
from longway.knowledge.compiler.evaluating import Evaluation, Values, number_type
from longway.knowledge.compiler.terms import Expr, Sum, Var
from longway.knowledge.diagram import UNKNOWN, Rows

Indices = NDArray[np.int64]
Completions = tuple[Indices, Rows]
"""For each way to fill in a row: the index of that row, and the result."""

_CHUNK_CELLS = 2**21
_TRIES_PER_ROW = 5000
TOO_MANY_LABELS = "the rules admit too many labels to list. Add label columns."


@dataclass(frozen=True)
class _Stage:
    variable: int
    unknown: frozenset[int]
    """The variables that have no value before this stage."""
    equation: Sum | None
    tests: list[Expr]


def _is_rising(values: Sequence[int]) -> bool:
    return isinstance(values, range) or list(values) == sorted(values)


class Lister:
    """`rows` have a column for each of `sizes`."""

    def __init__(self, condition: Expr, sizes: Sequence[int]) -> None:
        self._condition, self._sizes = condition, sizes
        self._scopes = {part: terms.levels(part) for part in terms.conjuncts(condition)}
        self._plans: dict[frozenset[int], list[_Stage]] = {}
        self._dtype = number_type(condition)

    @cached_property
    def cost(self) -> int:
        """Of one row, in array operations."""
        return len(terms.subterms(self._condition)) + 1

    @property
    def price(self) -> int:
        """The same, with any call that a row takes."""
        return self.cost

    def holds(self, rows: Rows) -> NDArray[np.bool_]:
        """Rule by rule: which rows break no conjunct whose variables they all have."""
        kept = np.ones(len(rows), bool)
        size = max(256, 4 * _CHUNK_CELLS // self.cost)
        for start in range(0, len(rows), size):
            cells = rows[start : start + size].T
            deadline.spend(self.cost * (2 + cells.shape[1] // 256))
            blank = cells == UNKNOWN
            gaps = set(np.flatnonzero(blank.any(axis=1)).tolist())
            absent = set(np.flatnonzero(blank.all(axis=1)).tolist())
            values = Evaluation(np.ascontiguousarray(cells.clip(min=0)).__getitem__, self._dtype)
            for part, scope in self._scopes.items():
                if absent.isdisjoint(scope):
                    excused = blank[list(scope & gaps)].any(axis=0) if gaps else False
                    kept[start : start + size] &= (values(part) != 0) | excused
        return kept

    def completions(
        self, rows: Rows, free: Collection[int], *, tries: int | None = None
    ) -> Completions:
        """Every way to fill the `free` columns of `rows`, row by row. The others must be known.

        Raises `LimitError` if there are very many, or it takes more than `tries` values.
        """
        blanked = rows.copy(order="K")
        blanked[:, list(free)] = UNKNOWN
        origins = np.flatnonzero(self.holds(blanked))
        plan = self._plan(frozenset(free))
        tries = limits.COMPILE_STEPS + (_TRIES_PER_ROW * len(rows) if tries is None else tries)
        found = list(self._filled(plan, origins, rows.T.take(origins, axis=1), tries))
        origins = np.concatenate([origins[:0], *(origin for origin, _ in found)])
        return origins, np.concatenate([rows[:0], *(cells.T for _, cells in found)])

    def _filled(
        self, plan: list[_Stage], origins: Indices, cells: Rows, tries: int
    ) -> Iterator[Completions]:
        """Depth first over chunks, so that memory stays bounded. `cells` is `(variables, rows)`."""
        room = limits.COMPILE_STEPS + len(origins)
        most = max(4096, _CHUNK_CELLS // max(len(cells), self.cost))
        stack = [(0, origins, cells)]
        while stack:
            done, origins, cells = stack.pop()
            if done == len(plan):
                if (room := room - len(origins)) < 0:
                    raise LimitError(TOO_MANY_LABELS)
                yield origins, cells
            elif len(origins):
                firsts, counts = self._range(plan[done], cells)
                if (total := int(counts.sum())) > most and len(origins) > 1:
                    pieces = np.array_split(
                        np.arange(len(origins)), min(len(origins), 1 + total // most)
                    )
                    stack += [(done, origins[own], cells[:, own]) for own in reversed(pieces)]
                    continue
                if (tries := tries - total) < 0:
                    raise LimitError(TOO_MANY_LABELS)
                deadline.spend(total // 16)
                parents, cells = self._tested(plan[done], cells, firsts, counts)
                stack.append((done + 1, origins[parents], cells))

    def _range(self, stage: _Stage, cells: Rows) -> tuple[Indices, Indices]:
        """For each row, the first position to try, and how many."""
        size, rows = self._sizes[stage.variable], cells.shape[1]
        if stage.equation is None:
            return np.zeros(rows, np.int64), np.full(rows, size)
        values = Evaluation(cells.__getitem__, self._dtype)
        known: Values = np.full(rows, stage.equation.constant, self._dtype)
        low = high = 0
        for weight, term in terms.walk(stage.equation.chain):
            if not (isinstance(term, Var) and term.first in stage.unknown):
                known = known + weight * values(term)
            elif term.first == stage.variable:
                own, variable = weight, term
            else:
                low += min(weight * term.low, weight * term.high)
                high += max(weight * term.low, weight * term.high)
        # own * value + known + something in low..high == 0
        least, most = (-known - high, -known - low) if own > 0 else (known + low, known + high)
        least, most = -(-least // abs(own)), most // abs(own)
        if isinstance(variable.values, range):
            firsts, ends = ((end - variable.low).clip(0, size) for end in (least, most + 1))
        else:
            rising: Values = np.array(variable.values, self._dtype)
            firsts, ends = rising.searchsorted(least), rising.searchsorted(most, side="right")
        return firsts.astype(np.int64), (ends - firsts).clip(min=0).astype(np.int64)

    def _tested(self, stage: _Stage, cells: Rows, firsts: Indices, counts: Indices) -> Completions:
        parents = np.repeat(np.arange(len(counts)), counts)
        positions = np.arange(len(parents)) + (firsts - np.cumsum(counts) + counts)[parents]

        def column(variable: int) -> NDArray[np.integer]:
            return positions if variable == stage.variable else cells[variable].take(parents)

        for test in stage.tests:
            if len(parents):
                passed = Evaluation(column, self._dtype)(test) != 0
                parents, positions = parents[passed], positions[passed]
        cells = cells.take(parents, axis=1)
        cells[stage.variable] = positions
        return parents, cells

    def _plan(self, free: frozenset[int]) -> list[_Stage]:
        if free not in self._plans:
            self._plans[free] = list(self._stages(set(free)))
        return self._plans[free]

    def _stages(self, unknown: set[int]) -> Iterator[_Stage]:
        """Next is a variable that an equation gives, or one of the conjunct that lacks fewest."""
        lacking = {part: scope & unknown for part, scope in self._scopes.items() if scope & unknown}
        equations = {part: total for part in lacking if (total := splitting.difference(part))}
        while unknown:
            deadline.spend(len(lacking))
            fewest = min(lacking.values(), key=lambda scope: len(scope), default=unknown)
            variable, equation = min(fewest), None
            for part, total in equations.items():
                digits = splitting.solved(total, unknown) if part in lacking else []
                if digits and _is_rising(digits[-1].values):
                    variable, equation = digits[-1].first, total
                    break
            tests = [part for part, scope in lacking.items() if scope == {variable}]
            tests.sort(key=lambda part: len(self._scopes[part]))
            yield _Stage(variable, frozenset(unknown), equation, tests)
            unknown.remove(variable)
            lacking = {p: s - {variable} for p, s in lacking.items() if s != {variable}}
