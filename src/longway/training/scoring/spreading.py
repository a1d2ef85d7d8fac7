"""Confidences that are spread over the rival readings, with one pass for all the readings."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from longway.knowledge.variables import Domain
from longway.nn import Model
from longway.nn.reasoning.codec import Batch
from longway.nn.reasoning.concepts import logit_width, split_log_probabilities
from longway.nn.reasoning.logspace import logsumexp
from longway.nn.reasoning.priors import prior_parameters
from longway.shortcuts import Tables
from longway.training.scoring.rivals import Doubt

_LEAST = 1e-30
"""As in `Renaming`."""


class Spread:
    """Concepts follow the mean of the readings, and labels are a mixture over whole readings.

    A predictor with weights of its own knows the model's reading only, and its labels keep to that.
    """

    def __init__(self, model: Model, doubt: Doubt) -> None:
        self._model = model
        has_weights = set(model.predictor.parameters()) - prior_parameters(model.predictor)
        drawn = doubt.samples if model.knowledge.labels and not has_weights else ()
        counts = Counter(map(_content, drawn))  # a reading that was drawn twice is worked out once
        readings = [doubt.mean, *{_content(tables): tables for tables in drawn}.values()]
        self._log_shares = (torch.tensor([*counts.values()]) / len(drawn)).log()
        self._renamings = [
            _Renamings(encoder.domains, readings, index)
            for index, encoder in enumerate(model.perception.encoders)
        ]

    def log_marginals(
        self, outputs: Sequence[Tensor], batch: Batch, values: Batch | None = None
    ) -> Batch:
        """As `Model.log_marginals`. `outputs` are those of `tell_apart`."""
        model, count = self._model, len(self._log_shares)
        labels, perception = model.knowledge.labels, model.perception
        renamed = [  # (inputs, readings, rows, outputs)
            renamings(own).unflatten(1, (len(encoder.inputs), -1)).transpose(0, 1)
            for renamings, own, encoder in zip(
                self._renamings, outputs, perception.encoders, strict=True
            )
        ]
        mean = perception.assemble([own[:, 0].flatten(0, 1) for own in renamed])
        marginals = model.log_marginals(mean, batch, values)
        if not labels:
            return marginals
        if not count:
            found = model.log_marginals(perception.named(outputs), batch, values)
            return marginals | {name: found[name] for name in labels}
        found = model.log_marginals(
            perception.assemble([own[:, 1:].flatten(0, 2) for own in renamed]),
            {name: torch.cat([batch[name]] * count) for name in model.knowledge.given},
            values and {name: torch.cat([values[name]] * count) for name in labels},
        )
        for name in labels:
            each = found[name].unflatten(0, (count, -1))
            shares = self._log_shares.to(each).reshape(count, *[1] * (each.dim() - 1))
            marginals[name] = logsumexp(each + shares, 0)
        return marginals


def _content(tables: Tables) -> frozenset[object]:
    return frozenset((key, table.tobytes()) for key, table in tables.items())


class _Renamings:
    """One encoder's `Renaming` under each of several readings.

    The inputs lie along the last axis, since elementwise work on an axis of two values is slow.
    """

    def __init__(self, domains: Sequence[Domain], readings: Sequence[Tables], index: int) -> None:
        self._domains, self._count = domains, len(readings)
        self._is_renamed = torch.zeros(len(domains), len(readings), 1, 1, dtype=torch.bool)
        stacks: dict[tuple[int, ...], dict[int, Tensor]] = {}
        for number, tables in enumerate(readings):
            for (encoder, target, sources), table in tables.items():
                if encoder == index:
                    blank = torch.zeros(len(readings), *table.T.shape, dtype=torch.float32)
                    stack = stacks.setdefault(sources, {}).setdefault(target, blank)
                    stack[number] = torch.from_numpy(table).T
                    self._is_renamed[target, number] = True
        self._is_always_renamed = self._is_renamed.flatten(1).all(1).tolist()
        self._tables = {
            sources: (list(own), torch.cat([stack.flatten(0, 1) for stack in own.values()]))
            for sources, own in stacks.items()
        }
        """By sources: their concepts, and a row for each concept, reading and value in turn."""

    def __call__(self, outputs: Tensor) -> Tensor:
        """From `(inputs, outputs)` to logits: `(readings, inputs, outputs)`."""
        logits = outputs[:, : sum(map(logit_width, self._domains))]
        runs = [(domain, 1) for domain in self._domains]
        log_probs = [own.T.contiguous() for own in split_log_probabilities(runs, logits)]
        sums: dict[int, Tensor] = {}
        for sources, (targets, table) in self._tables.items():
            joint = _joint([log_probs[source] for source in sources])
            sizes = [self._count * len(self._domains[target]) for target in targets]
            for target, part in zip(targets, (table.to(joint) @ joint).split(sizes), strict=True):
                sums[target] = part + sums.get(target, _LEAST)
        blocks = []
        for target, domain in enumerate(self._domains):
            own = log_probs[target].expand(self._count, -1, -1)
            if target in sums:
                renamed = sums[target].log().unflatten(0, own.shape[:2])
                if self._is_always_renamed[target]:
                    own = renamed
                else:
                    own = renamed.where(self._is_renamed[target].to(own.device), own)
            blocks.append(own[:, 1:] - own[:, :1] if domain.kind == "bool" else own)
        return torch.cat(blocks, 1).to(outputs.dtype).transpose(1, 2)


def _joint(log_probs: Sequence[Tensor]) -> Tensor:
    """`(joint values, inputs)` of independent concepts. The last one's value changes fastest."""
    if len(log_probs) == 1:
        return log_probs[0].exp()
    half = len(log_probs) // 2
    return (_joint(log_probs[:half])[:, None] * _joint(log_probs[half:])).flatten(0, 1)
