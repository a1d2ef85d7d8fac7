"""Moving a network's values to the names that fit the labels, which small steps cannot do."""

import numpy as np
import torch
from torch import Tensor, nn

from longway.data.examples import Examples
from longway.nn import Perception
from longway.nn.model import evaluating
from longway.shortcuts import better_names
from longway.training.scoring.surveys import survey


def permute_values(perception: Perception, rows: Examples) -> bool:
    """Reorder the last layers, if that clearly explains more of the labels of `rows`.

    Returns whether it did. A network that does not end in a linear layer is left as it is, and
    so is any under priors, where no names are meant to explain every label.
    """
    if perception.renamed or rows.knowledge.priors:
        return False
    tables = better_names(rows.knowledge, perception.encoders, survey(perception, rows).values)
    if not tables:
        return False
    stacks = perception.gather(rows.batch([0]))
    heads = [_head(perception, index, inputs) for index, inputs in enumerate(stacks)]
    if any(heads[index] is None for index, _, _ in tables):
        return False
    for (index, output, _), table in tables.items():
        head, widths = heads[index], perception.widths[index]
        assert head is not None
        own = slice(sum(widths[:output]), sum(widths[: output + 1]))
        for parameter in head.parameters():
            parameter.data[own] = _moved(parameter.data[own], table.argmax(axis=0).tolist())
    return True


def _moved(weights: Tensor, sources: list[int]) -> Tensor:
    if len(weights) == len(sources):
        return weights[sources]
    return weights if np.all(np.diff(sources) > 0) else -weights  # a boolean has one logit


def _head(perception: Perception, index: int, inputs: Tensor) -> nn.Linear | None:
    """The trained linear layer whose output is that of the network."""
    network = perception.networks[index]
    made: list[tuple[nn.Linear, Tensor]] = []
    hooks = [
        layer.register_forward_hook(lambda layer, _, output: made.append((layer, output)))
        for layer in network.modules()
        if type(layer) is nn.Linear and layer.weight.requires_grad
    ]
    try:
        with evaluating(perception), torch.no_grad():
            outputs = network(perception.feed(index, inputs.to(perception.order.device)))
    finally:
        for hook in hooks:
            hook.remove()
    return next((layer for layer, output in made if output is outputs), None)
