"""Evidence on concepts: the distribution in which some cells are known."""

import copy
import math

import torch

from longway.nn.reasoning.codec import Tensors
from longway.nn.reasoning.concepts import ConceptDistribution, logit_shape, split_logits


def conditioned(
    concepts: ConceptDistribution, values: Tensors, mask: Tensors | None = None
) -> ConceptDistribution:
    """p(c | x, the cells of `values` that are not masked).

    Each component becomes certain of those cells, even of a value that it gave no chance. The
    weights of a mixture follow Bayes' rule, and stay as they are if no component allows the cells.
    """
    knowledge, count = concepts.knowledge, len(concepts.components)
    likelihoods = concepts.log_prob_by_component(values, mask)  # which checks the arguments
    clamped = {
        name: own.reshape(count, *concepts.batch_shape, *logit_shape(knowledge.concepts[name]))
        for name, own in split_logits(knowledge, concepts.clamped(values, mask)).items()
    }
    result = copy.copy(concepts)
    result.components = [
        component | {name: own[number] for name, own in clamped.items()}
        for number, component in enumerate(concepts.components)
    ]
    if (before := concepts.log_weights) is not None:
        after = before + likelihoods.reshape(before.shape)
        result.log_weights = torch.where((after == -math.inf).all(0), before, after).log_softmax(0)
    return result
