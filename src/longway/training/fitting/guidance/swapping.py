"""Hill climbing over swaps of two values, for tasks with priors.

A prior can excuse a wrong label, so no naming breaks a rule, and `better_names` has nothing to
count. Here namings are compared by the likelihood of the labels.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from longway.data.examples import Examples
from longway.nn import Model, Perception
from longway.nn.encoders.perception import per_input
from longway.nn.model import evaluating
from longway.nn.reasoning.codec import on_device
from longway.nn.reasoning.priors import priors_in
from longway.training.fitting.guidance.expectations import Expectations
from longway.training.fitting.guidance.permuting import last_layers, reorder

_MOST_SWAPS, _MOST_ROUNDS = 200, 8
_LEAST_ROWS, _MOST_ROWS = 50, 4000
_CELLS_PER_SWAP, _CELLS_PER_ROUND = 2**24, 2**28
_WORST_LOSS = 10.0
_STANDARD_ERRORS = 2


class _Swap(NamedTuple):
    encoder: int
    output: int
    sources: list[int]
    """For each value, the one whose place it takes."""
    head: nn.Linear
    priors: tuple[Tensor, ...]
    """Learnt priors over the same values, which may have followed the wrong names."""


@torch.no_grad()
def swap_values(model: Model, train: Examples, expectations: Expectations) -> bool:
    """Swap values in the last layers, while that makes the labels clearly likelier.

    Returns whether any moved. Nothing is tried where the swaps are too many or too costly.
    """
    perception, engine = model.perception, expectations.engine
    swaps = list(itertools.islice(_swaps(model, train), _MOST_SWAPS + 1))
    if perception.renamed or not engine.exact or not 0 < len(swaps) <= _MOST_SWAPS:
        return False
    cells = min(_CELLS_PER_SWAP, _CELLS_PER_ROUND // len(swaps))
    rows = train.spread(min(_MOST_ROWS, 1 + cells // engine.cells))
    if len(rows) < _LEAST_ROWS:
        return False
    outputs = _outputs(perception, rows)
    observed = on_device(rows.observations(np.arange(len(rows))), perception.order.device)

    def toggle(swap: _Swap) -> None:
        """A second call undoes it."""
        by_logit = [outputs[swap.encoder].T, *swap.head.parameters()]
        reorder(by_logit, perception.widths[swap.encoder], swap.output, swap.sources)
        for shift in swap.priors:
            shift.copy_(shift[..., swap.sources])

    def losses() -> Tensor:
        return expectations.losses(perception.assemble(outputs), observed).clamp(max=_WORST_LOSS)

    def losses_after(swap: _Swap) -> Tensor:
        toggle(swap)
        found = losses()
        toggle(swap)
        return found

    for done in range(_MOST_ROUNDS):
        gains = losses() - torch.stack([losses_after(swap) for swap in swaps])
        best = int(gains.mean(1).argmax())
        if not gains[best].mean() > _STANDARD_ERRORS * gains[best].std() / len(rows) ** 0.5:
            return done > 0
        toggle(swaps[best])
    return True


def _swaps(model: Model, rows: Examples) -> Iterator[_Swap]:
    priors, concepts = priors_in(model.predictor), model.knowledge.concepts
    shifts = (
        {} if priors is None else {name: priors.shift(name) for name in priors.knowledge.priors}
    )
    for index, head in enumerate(last_layers(model.perception, rows)):
        if head is None:
            continue
        for output, domain in enumerate(model.perception.encoders[index].domains):
            alike = tuple(
                shift
                for name, shift in shifts.items()
                if shift is not None and concepts[name].domain == domain
            )
            for first, second in itertools.combinations(range(len(domain)), 2):
                sources = list(range(len(domain)))
                sources[first], sources[second] = second, first
                yield _Swap(index, output, sources, head, ())
                if alike:
                    yield _Swap(index, output, sources, head, alike)


def _outputs(perception: Perception, rows: Examples) -> list[Tensor]:
    """Of each encoder, as if `rows` were one batch."""
    found: list[list[Tensor]] = [[] for _ in perception.encoders]
    with evaluating(perception):
        for batch in rows.batches():
            stacks = perception.gather(on_device(batch, perception.order.device))
            for index, encoder in enumerate(perception.encoders):
                by_input = per_input(encoder, perception.encode(index, stacks[index]))
                found[index].append(torch.stack(list(by_input)))
    return [torch.cat(parts, 1).flatten(0, 1) for parts in found]
