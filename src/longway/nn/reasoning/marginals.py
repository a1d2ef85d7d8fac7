"""An engine's marginals, mixed over the components, normalised and put under their names."""

from collections.abc import Callable

import torch
from torch import Tensor

from longway.nn.reasoning.engines.base import Marginals
from longway.nn.reasoning.logspace import divided
from longway.nn.reasoning.query import Query


def of_every_value(query: Query, *, rough: bool) -> dict[str, Tensor]:
    """Log marginals of the concepts and the labels."""
    layout, knowledge = query.engine.layout, query.concepts.knowledge

    def dense(found: Marginals, _: slice) -> list[Tensor]:
        pairs = zip(found.labels, layout.labels, strict=True)
        return [masses.dense(layout.sizes[slot]) for masses, slot in pairs]

    widths = {name: len(v.domain) for name, v in (knowledge.concepts | knowledge.labels).items()}
    return _split(query, _normalised(query, dense, rough=rough), widths)


def at_labels(query: Query, wanted: Tensor) -> dict[str, Tensor]:
    """The same, roughly, where each label slot has one entry: for its position in `wanted`."""
    knowledge = query.concepts.knowledge

    def picked(found: Marginals, rows: slice) -> list[Tensor]:
        return [masses.at(own) for masses, own in zip(found.labels, wanted[rows].T, strict=True)]

    widths = {name: len(variable.domain) for name, variable in knowledge.concepts.items()}
    widths |= dict.fromkeys(knowledge.labels, 1)
    return _split(query, _normalised(query, picked, rough=True), widths)


def of_concepts(query: Query) -> dict[str, Tensor]:
    """Probabilities, in the shape of the logits."""
    concepts = query.concepts.knowledge.concepts
    columns = _normalised(query, lambda *_: [], rough=False)
    found = _split(query, columns.exp(), {name: len(v.domain) for name, v in concepts.items()})
    return {
        n: own[..., 1] if concepts[n].domain.kind == "bool" else own for n, own in found.items()
    }


def _normalised(
    query: Query, labels: Callable[[Marginals, slice], list[Tensor]], *, rough: bool
) -> Tensor:
    """The concepts' columns, and then those that `labels` makes of some rows."""
    parts, totals, done = [], [], 0
    for logits, own in query.chunks():
        found = query.engine.marginals(logits, own, rough=rough)
        rows = slice(done, done + own.shape[0])
        parts.append(torch.cat([found.concepts, *labels(found, rows)], 1))
        totals.append(found.total)
        done = rows.stop
    columns, total = (query.concepts.mix(torch.cat(own)) for own in (parts, totals))
    return divided(columns, total[:, None])


def _split(query: Query, columns: Tensor, widths: dict[str, int]) -> dict[str, Tensor]:
    """By name, for variables with so many columns for each element."""
    variables = [query.concepts.knowledge.variable(name) for name in widths]
    pieces = columns.split([len(v.slots) * widths[v.name] for v in variables], 1)
    return {
        v.name: piece.reshape((*query.concepts.batch_shape, *v.shape, widths[v.name]))
        for v, piece in zip(variables, pieces, strict=True)
    }
