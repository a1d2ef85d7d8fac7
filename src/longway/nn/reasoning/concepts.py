"""The distribution over concepts, and the layout of its logits. No other file knows that layout."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from longway.errors import DataError
from longway.knowledge import Knowledge
from longway.knowledge.variables import Domain, Variable
from longway.nn.reasoning import codec
from longway.nn.reasoning.blocks import Blocks
from longway.nn.reasoning.codec import Tensors
from longway.nn.reasoning.resident import widest


class ConceptDistribution(Mapping[str, Tensor]):
    """p(c|x) for a batch: independent concepts, or a mixture Σ_k w_k Π_i p_k(c_i|x) of such.

    It also maps each concept to the logits of its marginal, so it goes wherever logits do. It
    needs the concepts that inputs show. Those with a prior are added by a `Reasoner`.

    Args:
        logits: by concept, `(*batch, *array_shape, n_values)`. A boolean takes one logit:
            `(*batch, *array_shape)`. A list of such dicts gives the components of a mixture.
        weights: those of the components, `(k,)` or `(k, *batch)`. By default they are equal.
    """

    def __init__(
        self,
        knowledge: Knowledge,
        logits: Tensors | Sequence[Tensors],
        *,
        weights: Tensor | Sequence[float] | None = None,
    ) -> None:
        components = list(logits) if isinstance(logits, Sequence) else [logits]
        shapes = [_batch_shape(knowledge, component) for component in components]
        if not shapes or any(shape != shapes[0] for shape in shapes):
            raise DataError(f"a mixture needs components of one batch shape, not {shapes}.")
        self.knowledge = knowledge
        self.batch_shape = shapes[0]
        self.components = [dict(component) for component in components]
        self.variables = _covered(knowledge, components[0])
        self.log_weights: Tensor | None = None
        """`(k, rows)` for a mixture, where `rows` is the size of the batch. Otherwise None."""
        if len(components) > 1:
            self.log_weights = self._normalised(weights)

    def _normalised(self, weights: Tensor | Sequence[float] | None) -> Tensor:
        count = len(self.components)
        like = self.flat()
        weights = [1.0] * count if weights is None else weights
        weights = torch.as_tensor(weights, dtype=like.dtype, device=like.device)
        if tuple(weights.shape) not in ((count,), (count, *self.batch_shape)):
            raise DataError(f"{count} components cannot have weights of shape {weights.shape}.")
        if weights.is_cpu and not ((weights >= 0).all() and (weights.sum(0) > 0).all()):
            raise DataError("the weights of a mixture must be at least 0, and not all 0.")
        return (weights / weights.sum(0)).log().reshape(count, -1).expand(count, len(like) // count)

    @classmethod
    def of(cls, knowledge: Knowledge, logits: Tensors) -> ConceptDistribution:
        """`logits` as a distribution. One that is a distribution already stays as it is."""
        return logits if isinstance(logits, ConceptDistribution) else cls(knowledge, logits)

    @classmethod
    def from_log_marginals(cls, knowledge: Knowledge, marginals: Tensors) -> ConceptDistribution:
        """The independent concepts that have these `log_marginals`."""
        concepts = _covered(knowledge, marginals).items()
        return cls(knowledge, {name: logits_of(v.domain, marginals[name]) for name, v in concepts})

    def with_given(self, given: Tensors) -> ConceptDistribution:
        """The same distribution, which also holds the values of `[given]` variables."""
        return self.revised(lambda component: {**component, **given})

    def revised(
        self, change: Callable[[dict[str, Tensor]], dict[str, Tensor]]
    ) -> ConceptDistribution:
        """With the logits of each component changed, and the same weights."""
        other = copy.copy(self)
        other.components = list(map(change, self.components))
        other.variables = _covered(self.knowledge, other.components[0])
        return other

    def ended(self, given: Tensors, *, flat: bool = False) -> ConceptDistribution:
        """A cell past the end of its array gets its first value for certain, or `flat` logits.

        The rules ignore such a cell, and so its own logits mean nothing.
        """
        varying = [variable for variable in self.variables.values() if variable.length]

        def change(component: dict[str, Tensor]) -> dict[str, Tensor]:
            found = dict(component)
            for variable in varying:
                logits = component[variable.name]
                absent = codec.absent(self.knowledge, variable, given, self.batch_shape, logits)
                if flat:
                    shape = *self.batch_shape, *variable.shape
                    own = logits.masked_fill(
                        absent.reshape(shape + (1,) * (logits.dim() - len(shape))), 0
                    )
                else:
                    own = certain_of(variable.domain, absent.long() - 1, logits)
                found[variable.name] = own.reshape(logits.shape)
            return found

        return self.revised(change) if varying else self

    def __getitem__(self, name: str) -> Tensor:
        if self.log_weights is None or name not in self.variables:
            return self.components[0][name]
        return logits_of(self.knowledge.concepts[name].domain, self.log_marginal(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self.components[0])

    def __len__(self) -> int:
        return len(self.components[0])

    # Queries

    def log_marginal(self, name: str) -> Tensor:
        """log p(one concept): `(*batch, *array_shape, n_values)`, for a boolean too."""
        variable = self.knowledge.concepts[name]
        if self.log_weights is None:
            return log_probabilities(variable.domain, self.components[0][name])
        mixed = self.mix(self._per_component(variable))
        return mixed.reshape(*self.batch_shape, *variable.shape, len(variable.domain))

    def log_marginals(self) -> dict[str, Tensor]:
        """The `log_marginal` of every concept."""
        return {name: self.log_marginal(name) for name in self.variables}

    def marginals(self) -> dict[str, Tensor]:
        """As `log_marginals`, in probabilities."""
        return {name: marginal.exp() for name, marginal in self.log_marginals().items()}

    def log_prob(self, concepts: Tensors, *, mask: Tensors | None = None) -> Tensor:
        """log p(concepts), jointly: `(*batch,)`. One that is left out or masked is summed over."""
        return self.mix(self.log_prob_by_component(concepts, mask)).reshape(self.batch_shape)

    def log_prob_by_component(self, concepts: Tensors, mask: Tensors | None = None) -> Tensor:
        """As `log_prob`: `(k * rows,)`."""
        codec.check_names([*concepts, *(mask or {})], self.variables, "concept")
        total = self.flat()[:, :0].sum(1)
        for name, values in concepts.items():
            variable = self.knowledge.concepts[name]
            found = codec.positions(
                variable, values, self.batch_shape, total, (mask or {}).get(name)
            )
            total = total + codec.picked(self._per_component(variable), self.repeat(found)).sum(1)
        return total

    def kl(self, other: Tensors) -> Tensor:
        """Σ_i KL(p(C_i) ‖ other(C_i)): `(*batch,)`.

        For independent concepts that is the KL of the whole. Of a mixture it takes the marginals.
        """
        other = self.of(self.knowledge, other)
        if other.batch_shape != self.batch_shape:
            raise DataError(f"batch shapes differ: {self.batch_shape} and {other.batch_shape}.")
        terms = [
            kl(self.log_marginal(name), other.log_marginal(name), len(self.batch_shape))
            for name in self.variables
        ]
        return torch.stack(terms).sum(0)

    # For code that reasons on each component: they lie one after another along the first axis.

    def clamped(self, concepts: Tensors, mask: Tensors | None = None) -> Tensor:
        """As `flat`, where each cell of `concepts` that is not masked is certain of its value."""
        blocks = split_logits(self.knowledge, flat := self.flat())
        for name, values in concepts.items():
            variable, own = self.knowledge.concepts[name], (mask or {}).get(name)
            found = self.repeat(codec.positions(variable, values, self.batch_shape, flat, own))
            blocks[name] = certain_of(variable.domain, found, blocks[name])
        return torch.cat(
            [own.flatten(1) if own.dim() > 1 else own[:, None] for own in blocks.values()], 1
        )

    def flat(self) -> Tensor:
        """All logits side by side, in at least float32: `(k * rows, outputs)`."""
        rows = math.prod(self.batch_shape)
        if not self.variables:
            like = next(iter(self.components[0].values()), torch.empty(0))
            return like.new_zeros(len(self.components) * rows, 0, dtype=widest(like.device))
        blocks, matrices = Blocks(map(logit_shape, self.variables.values())), []
        for component in self.components:
            logits = [component[name] for name in self.variables]
            if len(self.batch_shape) != 1:
                pairs = zip(logits, blocks.shapes, strict=True)
                logits = [own.reshape(rows, *shape) for own, shape in pairs]
            matrices.append(blocks.join(tuple(logits)))
        flat = matrices[0] if len(matrices) == 1 else torch.cat(matrices)
        return flat if flat.dtype in (torch.float32, torch.float64) else flat.float()

    def repeat(self, values: Tensor) -> Tensor:
        """From `(rows, n)` to `(k * rows, n)`."""
        return values if self.log_weights is None else values.repeat(len(self.components), 1)

    def mix(self, scores: Tensor) -> Tensor:
        """log Σ_k w_k exp(score_k), from `(k * rows, ...)` to `(rows, ...)`."""
        return scores if self.log_weights is None else mixed(scores, self.log_weights)

    def _per_component(self, variable: Variable) -> Tensor:
        """One concept's log-probabilities: `(k * rows, elements, n_values)`."""
        logits = torch.stack([component[variable.name] for component in self.components])
        log_probs = log_probabilities(variable.domain, logits)
        return log_probs.reshape(-1, len(variable.slots), len(variable.domain))


def mixed(scores: Tensor, log_weights: Tensor) -> Tensor:
    """`ConceptDistribution.mix`. Where all components give -inf, the gradient is 0, not NaN."""
    weights = log_weights.reshape(*log_weights.shape, *[1] * (scores.dim() - 1))
    scores = scores.unflatten(0, log_weights.shape) + weights
    impossible = (scores == -math.inf).all(0)
    return scores.masked_fill(impossible, 0).logsumexp(0).masked_fill(impossible, -math.inf)


def kl(log_p: Tensor, log_q: Tensor, batch_axes: int = 1) -> Tensor:
    """KL(p ‖ q) over the last axis, summed over all but the batch axes. 0 log 0 is 0."""
    ratio = (log_p - log_q).masked_fill(log_p == -math.inf, 0)
    return (log_p.exp() * ratio).flatten(batch_axes).sum(-1)


# The layout: a boolean has one logit, and anything else has one for each value.


def logit_width(domain: Domain) -> int:
    return 1 if domain.kind == "bool" else len(domain)


def logit_shape(variable: Variable) -> tuple[int, ...]:
    """The shape of one example's logits."""
    if variable.domain.kind == "bool":
        return variable.shape
    return (*variable.shape, len(variable.domain))


def uniform_logits(
    knowledge: Knowledge, rows: int, device: str | torch.device
) -> dict[str, Tensor]:
    concepts = knowledge.shown.items()
    return {name: torch.zeros(rows, *logit_shape(v), device=device) for name, v in concepts}


def log_probabilities(domain: Domain, logits: Tensor) -> Tensor:
    """Log-probabilities of shape `(..., n_values)`, in at least float32."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    if domain.kind == "bool":
        return functional.logsigmoid(torch.stack([-logits, logits], dim=-1))
    return logits.log_softmax(dim=-1)


def logits_of(domain: Domain, log_probs: Tensor) -> Tensor:
    return log_probs[..., 1] - log_probs[..., 0] if domain.kind == "bool" else log_probs


def certain_of(domain: Domain, found: Tensor, logits: Tensor) -> Tensor:
    """`logits`, with all the mass on the `(rows, elements)` positions that are not -1."""
    others = found[..., None] != torch.arange(len(domain), device=found.device)
    certain = logits_of(domain, logits.new_zeros(others.shape).masked_fill(others, -math.inf))
    unknown = (found < 0) if domain.kind == "bool" else (found < 0)[..., None]
    return torch.where(unknown, logits.reshape(certain.shape), certain)


def split_logits(knowledge: Knowledge, flat: Tensor) -> dict[str, Tensor]:
    """The inverse of `ConceptDistribution.flat`."""
    shapes = {name: logit_shape(variable) for name, variable in knowledge.concepts.items()}
    if flat.shape[1] < sum(map(math.prod, shapes.values())):
        shapes = {name: shapes[name] for name in knowledge.shown}
    pieces = flat.split([math.prod(shape) for shape in shapes.values()], 1)
    rows = flat.shape[0]
    return {n: piece.reshape(rows, *shapes[n]) for n, piece in zip(shapes, pieces, strict=True)}


def split_log_probabilities(runs: Sequence[tuple[Domain, int]], flat: Tensor) -> list[Tensor]:
    """For each run of so many slots with one domain: `(rows, slots * n_values)`."""
    pieces = flat.split([count * logit_width(domain) for domain, count in runs], 1)
    found = []
    for (domain, count), piece in zip(runs, pieces, strict=True):
        logits = piece if domain.kind == "bool" else piece.unflatten(1, (count, len(domain)))
        found.append(log_probabilities(domain, logits).flatten(1))
    return found


def log_probability_columns(runs: Sequence[tuple[Domain, int]], flat: Tensor) -> list[Tensor]:
    """The same, transposed. With the rows innermost, a small softmax is many times faster."""
    widths = [count * logit_width(domain) for domain, count in runs]
    pieces = [flat.t()] if len(runs) == 1 else flat.t().split(widths)
    found = []
    for (domain, count), piece in zip(runs, pieces, strict=True):
        if domain.kind == "bool":
            log_probs = functional.logsigmoid(torch.stack([-piece, piece], dim=1))
        else:
            log_probs = piece.view(count, len(domain), piece.shape[1]).log_softmax(1)
        found.append(log_probs.flatten(0, 1))
    return found


def join_logits(domains: Sequence[Domain], log_probs: Sequence[Tensor]) -> Tensor:
    """From each concept's `(rows, n_values)` to logits side by side."""
    pairs = zip(domains, log_probs, strict=True)
    return torch.cat([logits_of(d, own).reshape(-1, logit_width(d)) for d, own in pairs], 1)


def _covered(knowledge: Knowledge, logits: Tensors) -> dict[str, Variable]:
    """The concepts that inputs show, and those with a prior if `logits` has them all."""
    is_complete = all(name in logits for name in knowledge.priors)
    return knowledge.concepts if is_complete else knowledge.shown


def _batch_shape(knowledge: Knowledge, logits: Tensors) -> tuple[int, ...]:
    """The batch shape that all of `logits` share."""
    if not isinstance(logits, Mapping):
        raise DataError(
            f"logits must be a dict with the keys {list(knowledge.shown)}, "
            f"not a {type(logits).__name__}."
        )
    if isinstance(logits, ConceptDistribution) and logits.log_weights is not None:
        raise DataError("a mixture cannot be a component of another. Pass its components.")
    shapes = {}
    for name, variable in _covered(knowledge, logits).items():
        if (own := logits.get(name)) is None:
            raise DataError(f"there are no logits for the concept {name!r}.")
        if not isinstance(own, Tensor) or not own.is_floating_point():
            raise DataError(f"the logits for {name!r} must be a floating-point tensor.")
        shape, tail = tuple(own.shape), logit_shape(variable)
        axes = len(shape) - len(tail)
        if axes < 0 or shape[axes:] != tail:
            wanted = ", ".join(["*batch", *map(str, tail)])
            raise DataError(f"the logits for {name!r} have the shape {shape}, not ({wanted}).")
        shapes[name] = shape[:axes]
    if not shapes:  # only the givens can tell
        given = (v for name, v in knowledge.given.items() if name in logits)
        sizes = (logits[v.name].shape[: logits[v.name].dim() - len(v.shape)] for v in given)
        return tuple(next(sizes, ()))
    first, *others = shapes
    for name in others:
        if shapes[name] != shapes[first]:
            raise DataError(
                f"batch shapes must be equal, but {first!r} has {shapes[first]} and {name!r} has "
                f"{shapes[name]}. A boolean concept takes one logit, with no axis of its own."
            )
    return shapes[first]
