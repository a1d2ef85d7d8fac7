"""Exact inference on rules that are compiled as a whole, to a diagram or to an AND/OR graph."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longway.errors import LimitError
from longway.knowledge.diagram import Diagram, Graph
from longway.knowledge.diagram.weighting import Layer, unweighted, weighted
from longway.nn.reasoning.circuit import Circuit
from longway.nn.reasoning.engines.base import (
    MODE_CELLS,
    TOO_MANY_COMBINATIONS,
    Engine,
    Marginals,
    Masses,
)
from longway.nn.reasoning.fused import Fused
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


class TaskCircuit(Circuit):
    """A circuit over all of a task's slots, which the CPU kernel can evaluate too."""

    def __init__(self, layout: Layout, layers: Sequence[Layer]) -> None:
        super().__init__(layers, layout.column)
        self.fused = Fused(layout, layers)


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
        self.models = TaskCircuit(layout, unweighted(diagram))
        self._weighted: TaskCircuit | None = None
        self._too_large = ""
        if not deterministic:
            try:
                self._weighted = TaskCircuit(layout, weighted(diagram, frozenset(layout.labels)))
            except LimitError as error:
                self._too_large = f"{source}: {error}"
        self.cells = sum((self._weighted or self.models).sizes)
        self.description = diagram.description

    @property
    def likelihood(self) -> TaskCircuit:
        """The models, each weighted by 1 / Z(c)."""
        if self._too_large:
            raise LimitError(self._too_large)
        return self.models if self._weighted is None else self._weighted

    @cached_property
    def partial(self) -> TaskCircuit:
        """The models, where a label may be 'unknown': some value of it fits."""
        return TaskCircuit(
            self.layout, unweighted(self._diagram.with_unknown({*self.layout.labels}))
        )

    @cached_property
    def label_choices(self) -> tuple[int, Diagram]:
        """The label slot with the most values, and the possible values of all the others."""
        widest = max(self.layout.labels, key=self.layout.sizes.__getitem__)
        return widest, self._diagram.project(set(self.layout.labels) - {widest})

    def _total(
        self, circuit: TaskCircuit, logits: Tensor, placed: Tensor, *, partial: bool = False
    ) -> Tensor:
        def plain(logits: Tensor) -> Tensor:
            total: Tensor = circuit(self.layout.potentials(logits, placed, partial=partial))
            return total

        return circuit.fused(logits, placed, plain) if self._kernel else plain(logits)

    def log_prob(
        self, logits: Tensor, evidence: Tensor, generator: torch.Generator | None
    ) -> Tensor:
        return self._total(self.likelihood, logits, self.layout.placed(evidence))

    def log_satisfied(
        self, logits: Tensor, evidence: Tensor, generator: torch.Generator | None, *, partial: bool
    ) -> Tensor:
        placed = self.layout.placed(evidence)
        if self._deterministic or not partial:
            return self._total(self.models, logits, placed)
        ends = self.layout.ends(placed)
        placed = torch.where(placed < 0, ends, placed + (placed == ends))
        return self._total(self.partial, logits, placed, partial=True)

    def marginals(
        self, logits: Tensor, evidence: Tensor, *, weighted: bool = True, rough: bool = False
    ) -> Marginals:
        circuit = self.likelihood if weighted else self.models

        def plain(logits: Tensor, placed: Tensor) -> tuple[Tensor, Tensor]:
            return circuit.log_marginals(self.layout.potentials(logits, placed))

        arguments = logits, self.layout.placed(evidence)
        if self._kernel:
            return self._by_slot(*circuit.fused.log_marginals(*arguments, plain, rough=rough))
        return self._by_slot(*plain(*arguments))

    def has_kernel_for(self, logits: Tensor) -> bool:
        return self._kernel and self.models.fused.serves(logits)

    def best(self, logits: Tensor, evidence: Tensor) -> Tensor:
        if self.has_kernel_for(logits):
            return self.models.fused.best(logits, self.layout.placed(evidence))
        return self.models.path(self._potentials(logits, evidence))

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
