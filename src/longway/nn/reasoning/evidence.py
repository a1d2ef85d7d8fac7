"""Evidence on concepts: the distribution in which some cells are known."""

import math

import torch

from longway.nn.reasoning import codec
from longway.nn.reasoning.codec import Batch, Tensors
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
    result = concepts.revised(dict)
    for number, component in enumerate(result.components):
        component.update({name: own[number] for name, own in clamped.items()})
    if (before := concepts.log_weights) is not None:
        after = before + likelihoods.reshape(before.shape)
        result.log_weights = torch.where((after == -math.inf).all(0), before, after).log_softmax(0)
    return result


def within_lengths(
    concepts: ConceptDistribution, values: Tensors, mask: Tensors, given: Tensors
) -> Batch:
    """`mask`, which also hides the cells of `values` that lie past the end of their array."""
    found, batch = dict(mask), concepts.batch_shape
    for name, variable in concepts.variables.items():
        if variable.length and name in values:
            like = concepts.components[0][name]
            absent = codec.absent(concepts.knowledge, variable, given, batch, like)
            found[name] = ~absent.reshape(*batch, *variable.shape)
            if name in mask:
                found[name] &= codec.mask_for(variable, mask[name], batch, like)
    return found
