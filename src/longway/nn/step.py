"""One training step: each part adds rows, one forward pass runs, and each part adds loss terms."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from longway.errors import DataError
from longway.nn.encoders.perception import per_input
from longway.nn.model import Model
from longway.nn.reasoning.codec import Batch, Tensors
from longway.nn.reasoning.concepts import ConceptDistribution

Forward = Callable[[Batch], Batch]
"""From a batch to the logits of its concepts: a model, or a wrapper such as DDP's."""


class AddedRows(NamedTuple):
    concepts: ConceptDistribution
    batch: Batch


class Step:
    """What the parts of a loss share during one step.

    Attributes:
        model, batch: what is trained, and on which rows.
        concepts: after the forward pass, the distribution over the concepts of `batch`.
        added: by name, the concepts and the batch of the rows that a part has added.
        all_concepts: those of `batch` and of all added rows, one after another.
        terms: the loss terms that have been added so far, by name.
    """

    concepts: ConceptDistribution
    all_concepts: ConceptDistribution

    def __init__(self, model: Model, batch: Tensors) -> None:
        self.model = model
        self.batch = dict(batch)
        self.added: dict[str, AddedRows] = {}
        self.annotated: dict[int, tuple[Tensor, Tensor]] = {}
        """By encoder: its outputs for the annotated inputs that were added, and their targets."""
        self.terms: dict[str, Tensor] = {}
        self._rows: dict[str, Batch] = {}
        self._inputs: dict[int, tuple[Tensor, Tensor]] = {}
        self._passes: list[tuple[Tensor, Tensor]] = []

    def add_rows(self, name: str, rows: Tensors) -> None:
        """Send more rows through the forward pass. Their concepts will be in `added[name]`."""
        self._rows[name] = dict(rows)

    def add_annotated(self, encoder: int, inputs: Tensor, targets: Tensor) -> None:
        """Send single inputs through one encoder. `targets` are positions, or -1 where unknown."""
        self._inputs[encoder] = inputs, targets

    def run(self, forward: Forward | None = None) -> None:
        """All rows share one pass, so that batch normalisation sees old and new ones at once."""
        knowledge = self.model.knowledge
        names = [item.name for item in knowledge.declared.inputs]
        names += [v.length for v in knowledge.shown.values() if v.length and v.length in self.batch]
        rows = self.batch
        if self._rows:
            rows = {
                n: torch.cat([rows[n], *(more[n].to(rows[n]) for more in self._rows.values())])
                for n in names
            }
        logits = (forward or self._encode)(rows)
        self.concepts = self.all_concepts = ConceptDistribution.of(knowledge, logits)
        if self._rows:
            sizes = [len(batch[names[0]]) for batch in (self.batch, *self._rows.values())]
            pieces = zip(*(value.split(sizes) for value in logits.values()), strict=True)
            self.concepts, *others = (
                ConceptDistribution(knowledge, dict(zip(logits, piece, strict=True)))
                for piece in pieces
            )
            for (name, batch), concepts in zip(self._rows.items(), others, strict=True):
                self.added[name] = AddedRows(concepts, batch)

    def _encode(self, rows: Batch) -> Batch:
        perception = self.model.perception
        for index, inputs in enumerate(perception.gather(rows)):
            if index in self._inputs:
                more, targets = self._inputs[index]
                both = perception.encode(index, torch.cat([inputs, more.to(inputs)]))
                outputs = both[: len(inputs)]
                self.annotated[index] = both[len(inputs) :], targets.to(both.device)
            else:
                outputs = perception.encode(index, inputs)
            self._passes.append((inputs, outputs))
        return perception.assemble([outputs for _, outputs in self._passes])

    def add_terms(self, terms: Mapping[str, Tensor]) -> None:
        """Add weighted scalars to the loss."""
        for name, term in terms.items():
            if name in self.terms:
                raise DataError(f"two loss terms are called {name!r}. Rename yours.")
            if not isinstance(term, Tensor) or term.dim():
                raise DataError(f"the loss term {name!r} must be a scalar tensor. Take its mean.")
            self.terms[name] = term

    @property
    def loss(self) -> Tensor:
        """The sum of the terms."""
        first, *others = self.terms.values()
        return sum(others, first)

    @property
    def inputs(self) -> list[Tensor]:
        """For each encoder, its inputs in `batch`, as `Perception.gather` gives them."""
        return self._of_batch([inputs for inputs, _ in self._passes])

    @property
    def outputs(self) -> list[Tensor]:
        """For each encoder, its outputs for `inputs`."""
        return self._of_batch([outputs for _, outputs in self._passes])

    def _of_batch(self, stacks: list[Tensor]) -> list[Tensor]:
        if not self._rows:
            return stacks
        (size,) = self.concepts.batch_shape
        pairs = zip(self.model.perception.encoders, stacks, strict=True)
        return [torch.cat([own[:size] for own in per_input(e, stack)]) for e, stack in pairs]


class LossPart:
    """A part of the training loss, such as a strategy, the guidance or a mitigation."""

    def add_rows(self, step: Step) -> None:
        """Before the forward pass: add any rows that `terms` needs, with `step.add_rows`."""

    def terms(self, step: Step) -> Mapping[str, Tensor]:
        """After the forward pass: weighted scalars by name. The loss is the sum of all terms."""
        raise NotImplementedError


def step_loss(
    model: Model, batch: Tensors, parts: Sequence[LossPart], forward: Forward | None = None
) -> Tensor:
    """The loss that `parts` make on one batch, for a loop that is the user's own."""
    step = Step(model, batch)
    for part in parts:
        part.add_rows(step)
    step.run(forward)
    for part in parts:
        step.add_terms(part.terms(step))
    return step.loss
