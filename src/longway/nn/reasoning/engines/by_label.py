"""Exact inference with a circuit for each label that comes up."""

from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from longway.errors import LimitError
from longway.knowledge.diagram import UNKNOWN, Graph
from longway.knowledge.diagram.graph import Branch
from longway.knowledge.exact.by_label import ByLabel, Evidence
from longway.knowledge.exact.choosing import ExactForms
from longway.knowledge.inference import SAMPLES
from longway.nn.reasoning.engines.base import Engine, Marginals, Masses, precise
from longway.nn.reasoning.engines.decoding import Decoder
from longway.nn.reasoning.engines.sampled import Sampled
from longway.nn.reasoning.graphs import GraphCircuit, Wiring
from longway.nn.reasoning.layout import Layout

CACHED_EDGES = 10_000_000
"""The circuits that were used least recently are dropped beyond this, which is about 200 MB."""
_EDGES_OF_AN_ENTRY = 64


class PerLabel(Engine):
    """A query that leaves the labels open needs all of the rules at once, and may be refused.

    Args:
        whole: builds the engine for those, or raises `LimitError`.
    """

    has_mode = False

    def __init__(
        self, layout: Layout, exact: ExactForms, form: ByLabel, whole: Callable[[], Engine]
    ) -> None:
        super().__init__(layout)
        self._forms, self._form, self._build_whole = exact.forms, form, whole
        self._decoder = Decoder(layout, exact.forms)
        self._estimator = Sampled(layout, exact.forms, SAMPLES)
        self._cache: OrderedDict[tuple[Evidence, bool], Wiring] = OrderedDict()
        self._cached_edges = 0
        self.cells = self._estimator.cells
        self.description = form.description
        if layout.labels:
            self.approximation = (
                "The loss is exact, but these rules compile only for one label at a time. So the "
                f"confidences are approximate: they come from {self._estimator.description}."
            )

    @cached_property
    def _whole(self) -> Engine:
        try:
            return self._build_whole()
        except LimitError:
            raise LimitError(
                f"{self._forms.source}: these rules compile only for one label at a time, and this "
                'query leaves the labels open. inference="sampled" can estimate it.'
            ) from None

    def _wiring(self, evidence: Evidence, weighted: bool) -> Wiring:
        if (key := (evidence, weighted)) in self._cache:
            self._cache.move_to_end(key)
            return self._cache[key]
        layout = self.layout
        if self._form.is_total and set(evidence[layout.labels.start - layout.concepts :]) <= {
            UNKNOWN
        }:
            graph = Graph([[Branch(())]])
        else:
            graph = self._form.graph(evidence, weighted=weighted)
        wiring = Wiring.of(graph, lambda s, p: layout.column(s, p) if s < layout.concepts else None)
        self._cache[key] = wiring
        self._cached_edges += wiring.size + _EDGES_OF_AN_ENTRY
        while self._cached_edges > CACHED_EDGES:
            self._cached_edges -= self._cache.popitem(last=False)[1].size + _EDGES_OF_AN_ENTRY
        return wiring

    def _circuit(
        self, logits: Tensor, evidence: Tensor, *, weighted: bool
    ) -> tuple[GraphCircuit, Tensor]:
        """The circuits of all rows as one, and its potentials."""
        wirings = [self._wiring(tuple(row), weighted) for row in evidence.tolist()]
        wirings = wirings or [Wiring.of(Graph([[]]), self.layout.column)]
        circuit = GraphCircuit(Wiring.side_by_side(wirings, self.layout.concept_columns))
        return circuit, self.layout.log_probabilities(precise(logits)).reshape(-1, 1)

    def _total(self, logits: Tensor, evidence: Tensor, *, weighted: bool) -> Tensor:
        circuit, potentials = self._circuit(logits, evidence, weighted=weighted)
        totals: Tensor = circuit(potentials, weighted=weighted)
        return totals[: len(logits), 0].to(logits.dtype)

    def _is_open(self, evidence: Tensor) -> bool:
        return bool((evidence < 0).any())

    def log_prob(
        self, logits: Tensor, evidence: Tensor, generator: torch.Generator | None
    ) -> Tensor:
        try:
            return self._total(logits, evidence, weighted=True)
        except LimitError:
            if not (self._is_open(evidence) or self._forms.compiles):
                raise
        return self._whole.log_prob(logits, evidence, generator)

    def log_satisfied(
        self, logits: Tensor, evidence: Tensor, generator: torch.Generator | None, *, partial: bool
    ) -> Tensor:
        try:
            if self._form.deterministic or not self._is_open(evidence):
                return self._total(logits, evidence, weighted=False)
        except LimitError:
            if not (self._is_open(evidence) or self._forms.compiles):
                raise
        return self._whole.log_satisfied(logits, evidence, generator, partial=partial)

    def marginals(
        self, logits: Tensor, evidence: Tensor, *, weighted: bool = True, rough: bool = False
    ) -> Marginals:
        if self._is_open(evidence):
            engine = self._estimator if rough else self._whole
            return engine.marginals(logits, evidence, weighted=weighted, rough=rough)
        circuit, potentials = self._circuit(logits, evidence, weighted=weighted)
        columns, totals = circuit.log_marginals(potentials, weighted=weighted)
        total = totals[: len(logits)].to(logits.dtype)
        ends = evidence.new_tensor(self.layout.sizes[self.layout.labels.start :]) - 1
        labels = self.layout.of_labels(evidence).minimum(ends)
        concepts = columns.reshape(len(logits), self.layout.concept_columns).to(logits.dtype)
        return Marginals(total[:, 0], concepts, [Masses(total, own) for own in labels.split(1, 1)])

    def best(self, logits: Tensor, evidence: Tensor) -> Tensor:
        if not self.layout.labels:
            return self._chosen(logits, evidence, sample=False, generator=None)
        return self._decoder.best(logits, evidence)

    def best_concepts(self, logits: Tensor, evidence: Tensor) -> Tensor:
        if self._is_open(evidence):
            found, waiting = self._decoder.among_likeliest(logits, evidence)
            if len(waiting):
                found[waiting] = self._whole.best(logits[waiting], evidence[waiting])
        else:
            found = self._chosen(logits, evidence, sample=False, generator=None)
        return found[:, : self.layout.concepts]

    def sample(self, logits: Tensor, evidence: Tensor, generator: torch.Generator | None) -> Tensor:
        if not self.layout.labels:
            return self._chosen(logits, evidence, sample=True, generator=generator)
        found, sufficed = self._decoder.sample(logits, evidence, generator)
        return found if sufficed else self._whole.sample(logits, evidence, generator)

    def _chosen(
        self, logits: Tensor, given: Tensor, *, sample: bool, generator: torch.Generator | None
    ) -> Tensor:
        circuit, potentials = self._circuit(logits, given, weighted=False)
        chosen = circuit.chosen(potentials, sample=sample, generator=generator)
        return torch.cat(
            [self.layout.positions(chosen.view(-1, self.layout.concept_columns)), given], 1
        )

    def label_options(self) -> tuple[int, Tensor]:
        return self._whole.label_options()
