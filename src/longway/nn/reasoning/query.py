"""What a `LabelDistribution` hands to the code that answers one of its queries."""

from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from longway.nn.reasoning.concepts import ConceptDistribution
from longway.nn.reasoning.engines.base import CHUNK_CELLS, Engine
from longway.nn.reasoning.logspace import has_open_batch


class Query(NamedTuple):
    """`logits` and `evidence` are as the engine takes them: the rows of each component in turn."""

    engine: Engine
    concepts: ConceptDistribution
    logits: Tensor
    evidence: Tensor

    def chunks(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Of the logits and the evidence, so that memory stays bounded."""
        size = max(1, CHUNK_CELLS // self.engine.cells)
        if has_open_batch(self.evidence) or len(self.evidence) <= size:
            yield self.logits, self.evidence
        else:
            yield from zip(self.logits.split(size), self.evidence.split(size), strict=True)
