"""The exact reasoning layer."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property

from torch import nn

from longway.errors import DataError, LimitError
from longway.knowledge import Knowledge
from longway.knowledge.diagram import UNKNOWN, Diagram
from longway.knowledge.diagram.weighting import Layer, unweighted, weighted
from longway.nn.reasoning import codec
from longway.nn.reasoning.circuit import Circuit, offsets
from longway.nn.reasoning.fused import Fused
from longway.nn.reasoning.labels import LabelDistribution


class TaskCircuit(Circuit):
    """A circuit over all of a task's slots, which the CPU kernel can evaluate too."""

    def __init__(self, reasoner: Reasoner, layers: Sequence[Layer]) -> None:
        super().__init__(layers, reasoner.column)
        self.fused = Fused(reasoner.knowledge, layers)


class Reasoner(nn.Module):
    """From the logits of concepts to the exact distribution over labels. It has no parameters.

    p(y|x) = Σ_c 1[(c, y) satisfies the rules] / Z(c) · Π_i p(c_i|x), where Z(c) is the number of
    labels that c admits. Vectors that admit none lose their mass, unless `renormalise` is set.

    Logits have the shape `(*batch, *array_shape, n_values)`. A boolean concept takes one logit:
    `(*batch, *array_shape)`. A `ConceptDistribution` may stand for them, a mixture too.
    """

    def __init__(self, knowledge: Knowledge, *, renormalise: bool = False) -> None:
        super().__init__()
        self.knowledge, self.renormalise = knowledge, renormalise
        self.concepts = knowledge.concepts
        self.given = knowledge.given
        self.labels = knowledge.labels
        self.starts = offsets([len(slot.domain) for slot in knowledge.slots])
        self.deterministic = knowledge.deterministic
        domains = (knowledge.slots[slot].domain for slot in knowledge.concept_slots)
        self.runs = [(domain, len(list(run))) for domain, run in itertools.groupby(domains)]
        """Neighbouring concepts with one domain are normalised together, in one operation."""
        self.models = TaskCircuit(self, unweighted(knowledge.diagram))
        self._weighted: TaskCircuit | None = None
        self._too_large = ""
        if not self.deterministic:
            try:
                layers = weighted(knowledge.diagram, frozenset(knowledge.label_slots))
                self._weighted = TaskCircuit(self, layers)
            except LimitError as error:
                self._too_large = f"{knowledge.source}: {error}"

    def column(self, slot: int, position: int) -> int:
        """Potentials hold every value of every slot, then an 'unknown' for each label slot."""
        if position == UNKNOWN:
            return self.starts[-1] + slot - self.knowledge.label_slots[0]
        return self.starts[slot] + position

    def circuit(self, diagram: Diagram) -> Circuit:
        """A circuit over this task's potentials, for any diagram over its slots."""
        return Circuit(unweighted(diagram), self.column)

    @property
    def likelihood(self) -> TaskCircuit:
        """The models, each weighted by 1 / Z(c)."""
        if self._too_large:
            raise LimitError(self._too_large)
        return self.models if self._weighted is None else self._weighted

    @cached_property
    def partial(self) -> TaskCircuit:
        """The models, where a label may be 'unknown': some value of it fits."""
        diagram = self.knowledge.diagram.with_unknown(set(self.knowledge.label_slots))
        return TaskCircuit(self, unweighted(diagram))

    @cached_property
    def label_choices(self) -> tuple[int, Diagram]:
        """The label slot with the most values, and the possible values of all the others."""
        slots = self.knowledge.label_slots
        widest = max(slots, key=lambda slot: len(self.knowledge.slots[slot].domain))
        return widest, self.knowledge.diagram.project(set(slots) - {widest})

    def forward(
        self, logits: codec.Tensors, given: codec.Tensors | None = None
    ) -> LabelDistribution:
        """`logits` by concept, and the `[given]` values, in `given` or among `logits`."""
        context = {}
        if isinstance(logits, Mapping):  # `ConceptDistribution` refuses anything else
            context = {name: logits[name] for name in self.given if name in logits}
            codec.check_names([n for n in logits if n not in context], self.concepts, "concept")
        codec.check_names(given or {}, self.given, "given variable")
        context.update(given or {})
        for name in self.given:
            if name not in context:
                raise DataError(f"the given variable {name!r} needs a value: pass given={{...}}.")
        return LabelDistribution(self, logits, context)

    def extra_repr(self) -> str:
        return f"{self.knowledge!r}, edges={sum(self.models.sizes)}"
