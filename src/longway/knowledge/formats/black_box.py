"""A Python function that is too large to tabulate. It can be run on rows, and that is all."""

from collections.abc import Collection
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longway.errors import LimitError, LongwayError, TaskError
from longway.knowledge import deadline, limits
from longway.knowledge.compiler.forms import Forms
from longway.knowledge.compiler.listing import Completions, Lister
from longway.knowledge.declarations import Declarations
from longway.knowledge.diagram import UNKNOWN, Diagram, Rows
from longway.knowledge.formats.functions import Function, Program, name_of

_REMEMBERED_CELLS = 2**21
_COST_OF_A_CALL = 20_000
"""In array operations on one row."""


class _Caller(Lister):
    """Runs the rules, and then the function."""

    def __init__(self, forms: Forms, program: Program) -> None:
        super().__init__(forms.condition, forms.sizes)
        self._program = program
        self._width = len(program.inputs)
        self._call = lru_cache(1 + _REMEMBERED_CELLS // len(forms.sizes))(self._guarded)

    @property
    def price(self) -> int:
        return self.cost + _COST_OF_A_CALL

    def _guarded(self, positions: tuple[int, ...]) -> list[int] | None:
        try:
            return self._program(positions)
        except LongwayError:
            raise
        except Exception as error:
            slots = zip(self._program.inputs, positions, strict=True)
            values = ", ".join(f"{slot.name}={slot.domain.values[p]!r}" for slot, p in slots)
            raise TaskError(
                f"{self._program.name} raised {error!r}, called with {values[:400]}. It must take "
                "every combination, and may return None for one that is impossible."
            ) from error

    def _results(self, rows: Rows) -> tuple[NDArray[np.bool_], Rows]:
        """Whether each row is possible, and the rows with the labels that the function gives."""
        possible, filled = np.zeros(len(rows), bool), rows.copy()
        for index, row in enumerate(rows[:, : self._width].tolist()):
            deadline.spend(100)
            if (labels := self._call(tuple(row))) is not None:
                possible[index], filled[index, self._width :] = True, labels
        return possible, filled

    def holds(self, rows: Rows) -> NDArray[np.bool_]:
        kept = super().holds(rows)
        called = np.flatnonzero(kept & (rows[:, : self._width] != UNKNOWN).all(axis=1))
        possible, filled = self._results(rows[called])
        agrees = ((rows[called] == filled) | (rows[called] == UNKNOWN)).all(axis=1)
        kept[called] = possible & agrees & super().holds(filled)
        return kept

    def completions(
        self, rows: Rows, free: Collection[int], *, tries: int | None = None
    ) -> Completions:
        if not self._program.outputs or min(free, default=0) < self._width:
            origins, rows = super().completions(rows, free, tries=tries)
            kept = self.holds(rows)
            return origins[kept], rows[kept]
        possible, filled = self._results(rows)
        agrees = np.delete(rows == filled, list(free), axis=1).all(axis=1)
        origins = np.flatnonzero(possible & agrees & super().holds(filled))
        return origins, filled[origins]


class BlackBox(Forms):
    """The forms of rules that hold together with such a function: there is no compiled one."""

    readable = False
    small = long_sum = parts = atoms = None
    compiles_quickly = False

    def __init__(self, *arguments: Any, function: Function | str, declared: Declarations) -> None:
        super().__init__(*arguments)
        self._function, self._declared = function, declared

    @cached_property
    def program(self) -> Program:
        if isinstance(self._function, str):
            raise TaskError(
                f"{self.source} needs the Python function {self._function}, and a task file or a "
                "run folder never imports code. Pass it as function=, or with --function."
            )
        return Program(self._function, self._declared)

    def whole(self) -> Diagram:
        raise LimitError(
            f"{self.source}: the function {name_of(self._function)} has more than "
            f"{limits.TABULATED_VECTORS:,} combinations of arguments, so it cannot be tabulated. "
            "Write it as a rule."
        )

    @cached_property
    def deterministic(self) -> bool | None:
        return True if self.program.outputs or not self.labels else None

    @cached_property
    def lister(self) -> Lister:
        return _Caller(self, self.program)

    def admits(self, rows: Rows) -> NDArray[np.bool_]:
        """A row that lacks an argument of the function is held against the rules alone."""
        return self.lister.holds(rows)

    def completions(self, rows: Rows, free: Collection[int]) -> Completions:
        return self.lister.completions(rows, free)
