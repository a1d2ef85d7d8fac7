"""Rules that are small once their labels are fixed, as products and orderings are."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from longway.errors import LimitError
from longway.knowledge import limits
from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.compiling import compile_condition, compile_if_small
from longway.knowledge.compiler.listing import Lister
from longway.knowledge.compiler.rewriting import Renaming
from longway.knowledge.compiler.searching import compile_graph
from longway.knowledge.compiler.terms import Expr
from longway.knowledge.diagram import UNKNOWN, Graph, Rows
from longway.knowledge.diagram.graph import Branch

_MOST_MODELS = 100_000
"""Of one label, where they have to be listed."""
_PROBED_VECTORS, _PROBED_LABELS = 512, 3

Evidence = tuple[int, ...]
"""The positions of the givens and then the labels, of which some may be `UNKNOWN`."""


@dataclass(frozen=True, eq=False)
class Table:
    """All models, listed by running the rules on every vector of concepts and givens."""

    rows: Rows
    divisors: NDArray[np.int64]
    concepts: int
    observed_sizes: Sequence[int]

    @classmethod
    def of(
        cls, lister: Lister, sizes: Sequence[int], concepts: int, labels: Sequence[int]
    ) -> "Table | None":
        """None if that would take too long."""
        shape = sizes[: len(sizes) - len(labels)]
        vectors = math.prod(shape)
        if vectors > limits.LISTED_VECTORS or vectors * lister.cost > 100 * limits.LISTED_VECTORS:
            return None
        if math.prod(sizes[concepts:]) >= 2**62:
            return None
        rows = np.zeros((len(sizes), vectors), np.int32)
        rows[: len(shape)] = np.indices(shape, np.int32).reshape(len(shape), -1)
        try:
            origins, models = lister.completions(rows.T, labels, tries=2 * vectors * len(labels))
        except LimitError:
            return None
        return cls(models, np.bincount(origins)[origins], concepts, sizes[concepts:])

    @property
    def empty(self) -> bool:
        return not len(self.rows)

    @property
    def count(self) -> int:
        return len(self.rows)

    @property
    def vectors(self) -> int:
        return round(float((1 / self.divisors).sum()))

    def _keys(self, observed: Rows) -> NDArray[np.int64]:
        return np.asarray(np.ravel_multi_index(tuple(observed.T), self.observed_sizes))

    @cached_property
    def _index(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        keys = self._keys(self.rows[:, self.concepts :])
        order = keys.argsort(kind="stable")
        return keys[order], order

    def matching(self, evidence: Evidence) -> NDArray[np.int64]:
        """The indices of the models that agree with `evidence`."""
        wanted = np.array([evidence], np.int32)
        if UNKNOWN in evidence:
            known = self.concepts + np.flatnonzero(wanted[0] != UNKNOWN)
            return np.flatnonzero((self.rows[:, known] == wanted[:, known - self.concepts]).all(1))
        keys, order = self._index
        (key,) = self._keys(wanted)
        return order[np.searchsorted(keys, key) : np.searchsorted(keys, key, "right")]

    def allows(self, rows: Rows) -> NDArray[np.bool_]:
        """A row with a blank label or given is not looked up."""
        allowed = np.ones(len(rows), bool)
        for index in np.flatnonzero((rows[:, self.concepts :] != UNKNOWN).all(axis=1)).tolist():
            row = rows[index]
            models = self.rows[self.matching(tuple(row[self.concepts :].tolist()))]
            allowed[index] = ((models == row) | (row == UNKNOWN)).all(axis=1).any()
        return allowed


class ByLabel:
    """Gives the models that agree with some evidence, as a graph over all variables.

    Args:
        defined: whether it is known that no vector admits two labels.
    """

    def __init__(
        self,
        condition: Expr,
        lister: Lister,
        sizes: Sequence[int],
        concepts: int,
        labels: Sequence[int],
        *,
        defined: bool,
    ) -> None:
        self._condition, self._lister, self._sizes = condition, lister, sizes
        self._concepts, self._labels, self._defined = concepts, labels, defined
        self._compilers: list[Callable[[Expr, dict[int, int]], Graph | None]] = [
            _layered,
            _searched,
            _patiently,
        ]
        self.table = Table.of(lister, sizes, concepts, labels)

    @property
    def description(self) -> str:
        if self.table is not None:
            return f"a circuit for each label, from a table of {self.table.count:,} models"
        edges = max(graph.edges for graph in self.probe)
        return f"a circuit for each label, compiled as it comes up: about {edges:,} edges"

    @cached_property
    def deterministic(self) -> bool:
        """Whether it is known that no vector admits two labels."""
        return self._defined or (self.table is not None and self.table.count == self.table.vectors)

    @cached_property
    def is_total(self) -> bool:
        """Whether it is known that every vector admits a label."""
        vectors = math.prod(self._sizes[: len(self._sizes) - len(self._labels)])
        return self.table is not None and self.table.vectors == vectors

    @cached_property
    def _drawn(self) -> list[Evidence]:
        """The givens and labels of some random vectors."""
        shape = _PROBED_VECTORS, len(self._sizes)
        rows = np.random.default_rng(0).integers(self._sizes, size=shape, dtype=np.int32)
        models = self._lister.completions(rows, self._labels)[1]
        return list(map(tuple, models[:, self._concepts :].tolist()))

    @cached_property
    def probe(self) -> list[Graph]:
        """The graphs for a few of those. Empty if one is too large."""
        try:
            return [self.graph(evidence) for evidence in self._drawn[:_PROBED_LABELS]]
        except LimitError:
            return []

    @property
    def size(self) -> float:
        """Of the circuits of all labels together. How often labels recur tells their number."""
        if self.table is not None:
            return self.table.count
        pairs = sum(math.comb(count, 2) for count in Counter(self._drawn).values())
        labels = math.comb(len(self._drawn), 2) / pairs if pairs > 1 else math.inf
        return labels * max(graph.edges for graph in self.probe)

    def graph(self, evidence: Evidence, *, weighted: bool = False) -> Graph:
        """With `weighted`, its divisors count the labels that each vector admits."""
        if any(p >= size for p, size in zip(evidence, self._sizes[self._concepts :], strict=True)):
            return Graph([[]])
        if self.table is not None:
            found = self.table.matching(evidence)
            if len(found) > _MOST_MODELS:
                raise LimitError(f"one label has more than {_MOST_MODELS:,} models.")
            divisors = self.table.divisors[found] if weighted else np.ones(len(found), int)
            return Graph.of_rows(self.table.rows[found], divisors.tolist())
        graph = self._compiled(evidence)
        return self._weighted(graph) if weighted and not self._defined else graph

    def _compiled(self, evidence: Evidence) -> Graph:
        known = {v: p for v, p in enumerate(evidence, self._concepts) if p != UNKNOWN}
        residual = Renaming(Algebra(), {}, known)(self._condition)
        sizes = {
            variable: size for variable, size in enumerate(self._sizes) if variable not in known
        }
        for compiler in list(self._compilers):
            if (graph := compiler(residual, sizes)) is not None:
                self._compilers.sort(key=lambda other: other is not compiler)
                if graph.empty:
                    return graph
                root = Branch(tuple(known.items()), (len(graph.nodes) - 1,))
                return Graph([*graph.nodes, [root]])
        raise LimitError("the rules are too large to compile, even for one label.")

    def _weighted(self, graph: Graph) -> Graph:
        """Lists the models, and runs the rules on each to count its labels."""
        if graph.count > _MOST_MODELS:
            raise LimitError(
                f"one label has more than {_MOST_MODELS:,} models, which are too many to count the "
                "labels that each admits. Train with log_satisfied, which needs no such count."
            )
        variables = range(len(self._sizes))
        cells = itertools.chain.from_iterable(map(model.__getitem__, variables) for model in graph)
        rows = np.fromiter(cells, np.int32).reshape(-1, len(variables))
        divisors = np.bincount(self._lister.completions(rows, self._labels)[0], minlength=len(rows))
        return graph if (divisors == 1).all() else Graph.of_rows(rows, divisors.tolist())


def _layered(condition: Expr, sizes: dict[int, int]) -> Graph | None:
    diagram = compile_if_small(condition, sizes)
    return None if diagram is None else Graph.of_diagram(diagram)


def _patiently(condition: Expr, sizes: dict[int, int]) -> Graph | None:
    """For a diagram that grows fast and then collapses, as that of one product does."""
    try:
        return Graph.of_diagram(compile_condition(condition, sizes, steps=limits.SMALL_STEPS))
    except LimitError:
        return None


def _searched(condition: Expr, sizes: dict[int, int]) -> Graph | None:
    try:
        return compile_graph(condition, sizes, steps=limits.SMALL_STEPS // 3)
    except LimitError:
        return None
