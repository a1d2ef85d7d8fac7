"""Where no input shows any concept, a distribution has no batch until a query brings one."""

import math
from collections.abc import Iterable

import torch

from longway.knowledge import Knowledge
from longway.nn.reasoning.codec import Batch, Tensors
from longway.nn.reasoning.concepts import ConceptDistribution


def batch_shape_of(knowledge: Knowledge, passed: Iterable[Tensors]) -> tuple[int, ...]:
    """That of the first variable among `passed`."""
    for values in passed:
        for name, own in values.items():
            shape = torch.as_tensor(own).shape
            return tuple(shape[: len(shape) - len(knowledge.variable(name).shape)])
    return ()


def repeated(values: Tensors, batch: tuple[int, ...]) -> Batch:
    tensors = {name: torch.as_tensor(own) for name, own in values.items()}
    return {name: own.expand((*batch, *own.shape)) for name, own in tensors.items()}


def repeated_concepts(concepts: ConceptDistribution, batch: tuple[int, ...]) -> ConceptDistribution:
    result = concepts.revised(lambda component: repeated(component, batch))
    result.batch_shape = batch
    if concepts.log_weights is not None:
        result.log_weights = concepts.log_weights.expand(-1, math.prod(batch))
    return result
