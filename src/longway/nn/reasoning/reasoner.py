"""The reasoning layer."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling

from longway.knowledge import Knowledge
from longway.knowledge.diagram import Diagram
from longway.knowledge.diagram.weighting import unweighted
from longway.knowledge.inference import SAMPLES, Inference
from longway.nn.reasoning import codec
from longway.nn.reasoning.diagrams.circuit import Circuit
from longway.nn.reasoning.diagrams.task_circuit import TaskCircuit
from longway.nn.reasoning.direct import Direct, DirectDistribution
from longway.nn.reasoning.engines.base import Engine
from longway.nn.reasoning.engines.choosing import engine_for, layered
from longway.nn.reasoning.engines.compiled import Layered
from longway.nn.reasoning.labels import LabelDistribution
from longway.nn.reasoning.layout import Layout
from longway.nn.reasoning.priors import Priors

_BUILT = ("_layered", "_direct")


class Reasoner(nn.Module):
    """From the logits of concepts to the distribution over labels.

    p(y|x) = Σ_c 1[(c, y) satisfies the rules] / Z(c) · Π_i p(c_i|x), where Z(c) is the number of
    labels that c admits. Vectors that admit none lose their mass, unless `renormalise` is set.

    Logits have the shape `(*batch, *array_shape, n_values)`. A boolean concept takes one logit:
    `(*batch, *array_shape)`. A `ConceptDistribution` may stand for them, a mixture too.

    A concept with a prior takes no logits. Learnt priors are the only parameters: see `priors`. An
    array whose length varies takes logits for its longest form, and that length as a given.

    Args:
        inference: `exact`; `factored`, the product over parts of the rules; or `sampled`, an
            unbiased estimate from running them. `longway check` says which a task needs.
        kernel: False forces plain torch, where the CPU kernel would be used.
        samples: for `sampled`, how many are drawn for each row.
    """

    def __init__(
        self,
        knowledge: Knowledge,
        *,
        renormalise: bool = False,
        inference: Inference = "exact",
        kernel: bool = True,
        samples: int = SAMPLES,
    ) -> None:
        super().__init__()
        self.knowledge, self.renormalise, self.inference = knowledge, renormalise, inference
        self.concepts = knowledge.concepts
        self.given = knowledge.given
        self.labels = knowledge.labels
        self.layout = Layout.of(knowledge)
        self.starts = self.layout.starts
        self.priors = Priors(knowledge)
        self._kernel, self._samples = kernel, samples
        self._build_engine()

    def _build_engine(self) -> None:
        options = self.knowledge, self.layout, self.inference
        self.engine: Engine = engine_for(*options, kernel=self._kernel, samples=self._samples)
        self._direct = Direct.of(self.knowledge, self.engine)

    def __getstate__(self) -> dict[str, Any]:
        """An engine may hold terms, a solver and caches, and so a copy builds its own."""
        state = {name: value for name, value in vars(self).items() if name not in _BUILT}
        state["_modules"] = {name: m for name, m in self._modules.items() if name != "engine"}
        device = next(self.engine.buffers(), torch.empty(0)).device
        return state | {"on_device": torch.empty(0, device=device)}  # which map_location can move

    def __setstate__(self, state: dict[str, Any]) -> None:
        device = state.pop("on_device").device
        super().__setstate__(state)
        self._build_engine()
        self.engine.to(device)

    @property
    def exact(self) -> bool:
        """Whether its probabilities are exact. `factored` is, if its parts share no concept."""
        return self.engine.exact

    @property
    def approximation(self) -> str | None:
        """What is not exact in its probabilities, or in the confidences of predictions."""
        return self.engine.approximation

    @property
    def deterministic(self) -> bool:
        return self.knowledge.deterministic

    def forward(
        self,
        logits: codec.Tensors,
        given: codec.Tensors | None = None,
        *,
        generator: torch.Generator | None = None,
    ) -> LabelDistribution:
        """`logits` by concept, and the `[given]` values, in `given` or among `logits`.

        `sampled` draws from `generator`, or else from torch's global one.
        """
        direct = None if given or self.renormalise or is_dynamo_compiling() else self._direct
        if direct and torch.is_grad_enabled() and (inputs := direct.inputs(logits)):
            return DirectDistribution(self, direct, inputs, generator)
        given = codec.givens(self.knowledge, logits, given)
        return LabelDistribution(self, self.priors.completed(logits, given), given, generator)

    def extra_repr(self) -> str:
        kind = "" if self.exact else ", approximate"
        return f"{self.knowledge!r}, inference={self.inference!r}{kind}: {self.engine.description}"

    # Circuits over `LabelDistribution.potentials`. They need the rules to compile to one diagram.

    def column(self, slot: int, position: int) -> int:
        """Potentials hold every value of every slot, then an 'unknown' for each label slot."""
        return self.layout.column(slot, position)

    def circuit(self, diagram: Diagram) -> Circuit:
        """A circuit over this task's potentials, for any diagram over its slots."""
        return Circuit(unweighted(diagram), self.column)

    @cached_property
    def _layered(self) -> Layered:
        if isinstance(self.engine, Layered) and self.engine.layout is self.layout:
            return self.engine
        return layered(self.layout, self.knowledge.exact, kernel=True, narrow=False)

    @property
    def models(self) -> TaskCircuit:
        return self._layered.models

    @property
    def likelihood(self) -> TaskCircuit:
        """The models, each weighted by 1 / Z(c)."""
        return self._layered.likelihood

    @property
    def partial(self) -> TaskCircuit:
        """The models, where a label may be 'unknown': some value of it fits."""
        return self._layered.partial

    @property
    def label_choices(self) -> tuple[int, Diagram]:
        """The label slot with the most values, and the possible values of all the others."""
        return self._layered.label_choices
