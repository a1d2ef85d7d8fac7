"""Exact inference on rules that are compiled as a whole, to a diagram or to an AND/OR graph."""

from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longway.errors import LimitError
from longway.knowledge.diagram import Diagram, Graph
from longway.knowledge.diagram.weighting import unweighted, weighted
from longway.nn.reasoning.diagrams.task_circuit import TaskCircuit
from longway.nn.reasoning.engines.base import (
    MODE_CELLS,
    TOO_MANY_COMBINATIONS,
    Engine,
    Marginals,
    Masses,
)
from longway.nn.reasoning.graphs import GraphCircuit, Wiring
from longway.nn.reasoning.layout import Layout


class _Compiled(Engine):
    def _potentials(self, logits: Tensor, evidence: Tensor) -> Tensor:
        return self.layout.potentials(logits, self.layout.placed(evidence))

    def _by_slot(self, columns: Tensor, total: Tensor) -> Marginals:
        layout, labels = self.layout, []
        for slot in layout.labels:
            kept = layout.kept_like(slot, columns)[None] if slot in layout.kept else None
            labels.append(Masses(columns[:, layout.starts[slot] : layout.starts[slot + 1]], kept))
        return Marginals(total, columns[:, : layout.concept_columns], labels)


class Layered(_Compiled):
    """On a diagram.

    Args:
        deterministic: whether every Z(c) is 1.
        source: the name of the task, for errors.
    """

    def __init__(
        self, layout: Layout, diagram: Diagram, source: str, *, deterministic: bool, kernel: bool
    ) -> None:
        super().__init__(layout)
        self._diagram, self._deterministic, self._kernel = diagram, deterministic, kernel
        self.models = TaskCircuit(layout, unweighted(diagram), kernel=kernel)
        self._weighted: TaskCircuit | None = None
        self._too_large = ""
        if not deterministic:
            try:
                layers = weighted(diagram, frozenset(layout.labels))
                self._weighted = TaskCircuit(layout, layers, kernel=kernel)
            except LimitError as error:
                self._too_large = f"{source}: {error}"
        self.cells = sum((self._weighted or self.models).sizes)
        self.description = diagram.description

    @property
    def has_likelihood(self) -> bool:
        return not self._too_large

    @property
    def likelihood(self) -> TaskCircuit:
        """The models, each weighted by 1 / Z(c)."""
        if self._too_large:
            raise LimitError(self._too_large)
        return self.models if self._weighted is None else self._weighted

    @cached_property
    def partial(self) -> TaskCircuit:
        """The models, where a label may be 'unknown': some value of it fits."""
        layers = unweighted(self._diagram.with_unknown({*self.layout.labels}))
        circuit = TaskCircuit(self.layout, layers, kernel=self._kernel, partial=True)
        return circuit.to(self.models.edges.device)

    @cached_property
    def label_choices(self) -> tuple[int, Diagram]:
        """The label slot with the most values, and the possible values of all the others."""
        sizes, used = self.layout.sizes, self._diagram.positions
        widest = max(self.layout.labels, key=lambda slot: (sizes[slot], len(used(slot))))
        return widest, self._diagram.project(set(self.layout.labels) - {widest})

    def log_prob(
        self, logits: Tensor, evidence: Tensor, generator: torch.Generator | None
    ) -> Tensor:
        return self.likelihood.log_sum(logits, self.layout.placed(evidence))

    def log_satisfied(
        self, logits: Tensor, evidence: Tensor, generator: torch.Generator | None, *, partial: bool
    ) -> Tensor:
        placed = self.layout.placed(evidence)
        if self._deterministic or not partial:
            return self.models.log_sum(logits, placed)
        ends = self.layout.ends(placed)
        placed = torch.where(placed < 0, ends, placed + (placed == ends))
        return self.partial.log_sum(logits, placed)

    def marginals(
        self, logits: Tensor, evidence: Tensor, *, weighted: bool = True, rough: bool = False
    ) -> Marginals:
        circuit = self.likelihood if weighted else self.models
        return self._by_slot(*circuit.marginals(logits, self.layout.placed(evidence), rough=rough))

    def has_kernel_for(self, logits: Tensor) -> bool:
        return self.models.serves(logits)

    def best(self, logits: Tensor, evidence: Tensor) -> Tensor:
        return self.models.best(logits, self.layout.placed(evidence))

    def sample(self, logits: Tensor, evidence: Tensor, generator: torch.Generator | None) -> Tensor:
        potentials = self._potentials(logits, evidence)
        return self.likelihood.path(potentials, sample=True, generator=generator)

    def label_options(self) -> tuple[int, Tensor]:
        widest, options = self._label_options
        return widest, torch.from_numpy(options)

    @cached_property
    def _label_options(self) -> tuple[int, NDArray[np.int64]]:
        widest, choices = self.label_choices
        if choices.count > max(1, MODE_CELLS // sum(self.likelihood.sizes)):
            raise LimitError(TOO_MANY_COMBINATIONS)
        options = np.full((choices.count, len(self.layout.sizes)), -1)
        options[:, list(choices.variables)] = choices.rows()
        return widest, options[:, self.layout.labels.start :]


class AndOr(_Compiled):
    """On a graph whose divisors give Z(c)."""

    def __init__(self, layout: Layout, graph: Graph) -> None:
        super().__init__(layout)
        self.circuit = GraphCircuit(Wiring.of(graph, layout.column))
        self._deterministic = all(branch.divisor == 1 for node in graph.nodes for branch in node)
        self.cells = self.circuit.size
        self.description = graph.description

    def _columns(self, logits: Tensor, evidence: Tensor) -> Tensor:
        return self._potentials(logits, evidence).T.contiguous()

    def log_prob(
        self, logits: Tensor, evidence: Tensor, generator: torch.Generator | None
    ) -> Tensor:
        totals: Tensor = self.circuit(self._columns(logits, evidence), weighted=True)
        return totals[0]

    def log_satisfied(
        self, logits: Tensor, evidence: Tensor, generator: torch.Generator | None, *, partial: bool
    ) -> Tensor:
        capped = partial and not self._deterministic
        totals: Tensor = self.circuit(
            self._columns(logits, evidence), weighted=False, capped=capped
        )
        return totals[0]

    def marginals(
        self, logits: Tensor, evidence: Tensor, *, weighted: bool = True, rough: bool = False
    ) -> Marginals:
        potentials = self._columns(logits, evidence)
        columns, totals = self.circuit.log_marginals(potentials, weighted=weighted)
        return self._by_slot(columns.T, totals[0])

    def best(self, logits: Tensor, evidence: Tensor) -> Tensor:
        return self.layout.positions(self.circuit.chosen(self._columns(logits, evidence)).T)

    def sample(self, logits: Tensor, evidence: Tensor, generator: torch.Generator | None) -> Tensor:
        chosen = self.circuit.chosen(
            self._columns(logits, evidence), sample=True, generator=generator
        )
        return self.layout.positions(chosen.T)
