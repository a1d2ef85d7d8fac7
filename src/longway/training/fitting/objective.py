"""The model that the settings describe, and the loss that they put on it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from longway.data.examples import Examples
from longway.knowledge import Knowledge
from longway.nn.encoders.networks import Shape
from longway.nn.encoders.perception import Encoders, Perception
from longway.nn.encoders.reconstruction import Reconstruction
from longway.nn.model import Model, evaluating
from longway.nn.predictors import predictor
from longway.nn.predictors.losses import entropy_loss
from longway.nn.reasoning.codec import Batch
from longway.settings import Settings
from longway.training.fitting import schedule

STYLE_DIMENSIONS = 10
Pass = tuple[Sequence[Tensor], Sequence[Tensor]]
"""The inputs and the outputs of each encoder."""


@dataclass(frozen=True)
class Networks:
    """Networks to use in place of the defaults."""

    encoders: Encoders = None
    decoder: Callable[[int], nn.Module] | None = None
    """For reconstruction: builds a decoder of all inputs from the number of latents."""
    head: Callable[[int, int], nn.Module] | None = None
    """For `sl` and `cbm`: builds the label head from its numbers of inputs and outputs."""


def build_predictor(
    knowledge: Knowledge, settings: Settings, networks: Networks
) -> predictor.Predictor:
    noise = settings.label_noise if settings.contradictions == "noise" else 0.0
    if settings.method == "dpl":
        return predictor.DeepProbLog(knowledge, satisfied=settings.satisfied, label_noise=noise)
    if settings.method == "ltn":
        return predictor.LogicTensorNetwork(knowledge, p=settings.exists_p)
    widths, outputs = predictor.head_sizes(knowledge)
    head = networks.head(sum(widths), outputs) if networks.head else None
    if settings.method == "cbm":
        return predictor.ConceptBottleneck(knowledge, head=head)
    weight = settings.semantic_weight
    return predictor.SemanticLoss(knowledge, head=head, weight=weight, label_noise=noise)


def build_model(
    knowledge: Knowledge, settings: Settings, shapes: Mapping[str, Shape], networks: Networks
) -> Model:
    perception = Perception(
        knowledge,
        networks.encoders,
        shapes=shapes,
        extractor=settings.extractor,
        style=STYLE_DIMENSIONS if settings.reconstruction else 0,
        augmented=settings.augment,
    )
    return Model(perception, build_predictor(knowledge, settings, networks)).to(settings.device)


class Objective(nn.Module):
    """The predictor's loss plus the weighted mitigations. All of them combine freely."""

    def __init__(self, model: Model, settings: Settings, networks: Networks) -> None:
        super().__init__()
        self.model, self.settings = model, settings
        self.reconstruction = None
        if settings.reconstruction:
            perception = self.model.perception
            pairs = zip(perception.encoders, perception.widths, strict=True)
            latents = sum(len(e.inputs) * (perception.style + sum(widths)) for e, widths in pairs)
            decoder = networks.decoder(latents) if networks.decoder else None
            self.reconstruction = Reconstruction(
                perception, decoder=decoder, beta=settings.style_weight
            )
        self.to(settings.device)

    def advance(self, share: float) -> None:
        """Set what changes over training, once `share` of it is done."""
        if isinstance(self.model.predictor, predictor.LogicTensorNetwork):
            self.model.predictor.p = 1 + (self.settings.exists_p - 1) * max(0, 2 * share - 1)

    def terms(
        self, batch: Batch, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> dict[str, Tensor]:
        """The unweighted terms that the settings turn on, from the encoders' inputs and outputs."""
        model, settings = self.model, self.settings
        logits = model.perception.assemble(outputs)
        terms = {"label": model.label_loss(logits, batch)}
        if settings.concept_weight:
            terms["concept"] = model.concept_loss(logits, batch)
        if settings.entropy:
            terms["entropy"] = entropy_loss(model.knowledge, logits)
        if self.reconstruction is not None:
            terms["reconstruction"] = self.reconstruction(inputs, outputs)
        return terms

    def total(self, terms: Mapping[str, Tensor]) -> Tensor:
        settings = self.settings
        weights = {
            "label": settings.label_weight,
            "concept": settings.concept_weight,
            "entropy": settings.entropy,
            "reconstruction": settings.reconstruction,
        }
        return torch.stack([weights[name] * term for name, term in terms.items()]).sum()

    def encode(self, batch: Batch) -> Pass:
        perception = self.model.perception
        inputs = perception.gather(batch)
        return inputs, [perception.encode(index, stack) for index, stack in enumerate(inputs)]

    def forward(self, batch: Batch, encode: Callable[[Batch], Pass] | None = None) -> Tensor:
        """The loss of one step. `encode` may stand in for the plain pass through the encoders."""
        return self.total(self.terms(batch, *(encode or self.encode)(batch)))

    @torch.no_grad()
    def mitigation_loss(self, examples: Examples) -> float:
        """The unweighted sum of the mitigation terms that are on, over some of `examples`."""
        rows = examples.spread(1000)
        with evaluating(self), schedule.seeded(self.settings):
            batch = schedule.on_device(rows.batch(range(len(rows))), self.settings.device)
            terms = self.terms(batch, *self.encode(batch))
        return float(sum(term for name, term in terms.items() if name != "label"))
