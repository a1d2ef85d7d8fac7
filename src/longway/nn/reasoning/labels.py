"""The distribution over labels that a `Reasoner` returns."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from longway.errors import DataError, LongwayError
from longway.knowledge.variables import Variable
from longway.nn.reasoning import codec, entropy, marginals
from longway.nn.reasoning.codec import Tensors
from longway.nn.reasoning.concepts import ConceptDistribution
from longway.nn.reasoning.evidence import conditioned, within_lengths
from longway.nn.reasoning.joint_labels import JointLabels
from longway.nn.reasoning.logspace import divided, with_gumbel
from longway.nn.reasoning.query import Query
from longway.nn.reasoning.ranking import TopK, top_k
from longway.nn.reasoning.repeating import batch_shape_of, repeated, repeated_concepts

if TYPE_CHECKING:
    from longway.nn.reasoning.reasoner import Reasoner


_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _batched(
    query: Callable[Concatenate[LabelDistribution, _Arguments], _Result],
) -> Callable[Concatenate[LabelDistribution, _Arguments], _Result]:
    """With no logits to give a batch shape, a query takes that of the values that it is passed."""

    @wraps(query)
    def batched(
        self: LabelDistribution, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
    ) -> _Result:
        if not (self.batch_shape or self._reasoner.knowledge.shown):
            passed = [*args, *(own for key, own in kwargs.items() if key != "mask")]
            values = [own for own in passed if isinstance(own, Mapping)]
            if batch := batch_shape_of(self._reasoner.knowledge, values):
                concepts, given = (
                    repeated_concepts(self._concepts, batch),
                    repeated(self._given, batch),
                )
                self = LabelDistribution(self._reasoner, concepts, given, self._generator)
        return query(self, *args, **kwargs)

    return batched


class LabelDistribution:
    """p(y|x) for one batch of concepts, which may be a mixture.

    Labels are passed and returned by name, with the shape `(*batch, *array_shape)`. They hold the
    values of an integer domain and the positions of a named one. A label that is left out, or whose
    `mask` is false in a row, is summed over. Impossible is `-inf`: there is no epsilon. Where
    no input shows any concept, a query takes its batch shape from the values that it is passed.

    Attributes:
        exact: whether its probabilities are exact. If not, they are as its `inference` says.
    """

    def __init__(
        self,
        reasoner: Reasoner,
        logits: Tensors,
        given: Tensors,
        generator: torch.Generator | None = None,
    ) -> None:
        self._reasoner, self._engine, self._generator = reasoner, reasoner.engine, generator
        self.exact, self.inference = reasoner.exact, reasoner.inference
        self._concepts = ConceptDistribution.of(reasoner.knowledge, logits)
        self.batch_shape = self._concepts.batch_shape
        self._rows = math.prod(self.batch_shape)
        self._logits = self._concepts.flat()
        self._given = dict(given)
        for name, variable in reasoner.given.items():  # a wrong value is refused at once
            codec.positions(variable, given[name], self.batch_shape, self._logits)

    def __repr__(self) -> str:
        kind = "exact" if self.exact else f"approximate ({self.inference})"
        return f"LabelDistribution(batch_shape={self.batch_shape}, {kind})"

    def _evidence(self, labels: Tensors | None = None, mask: Tensors | None = None) -> Tensor:
        knowledge, labels, mask = self._reasoner.knowledge, labels or {}, mask or {}
        codec.check_names([*labels, *mask], knowledge.labels, "label")
        values = {**self._given, **labels}
        found = codec.evidence(knowledge, values, mask, self.batch_shape, self._logits)
        return self._concepts.repeat(found)

    def _query(self, labels: Tensors | None = None, mask: Tensors | None = None) -> Query:
        return Query(self._engine, self._concepts, self._logits, self._evidence(labels, mask))

    def potentials(self, labels: Tensors | None = None, mask: Tensors | None = None) -> Tensor:
        """What a circuit of the reasoner takes: `(rows, columns)`, for each component in turn."""
        return self._reasoner.layout.potentials(self._logits, self._evidence(labels, mask))

    def _mixed(self, totals: Tensor) -> Tensor:
        total = self._concepts.mix(totals)
        return total if len(self.batch_shape) == 1 else total.reshape(self.batch_shape)

    @_batched
    def log_prob(self, labels: Tensors | None = None, *, mask: Tensors | None = None) -> Tensor:
        """log p(labels|x), with the shape `batch_shape`."""
        evidence = self._evidence(labels, mask)
        total = self._mixed(self._engine.log_prob(self._logits, evidence, self._generator))
        if self._reasoner.renormalise:
            valid = self._engine.log_prob(self._logits, self._evidence(), self._generator)
            total = divided(total, self._mixed(valid))
        return total

    @_batched
    def log_satisfied(
        self, labels: Tensors | None = None, *, mask: Tensors | None = None
    ) -> Tensor:
        """log P(the concepts admit `labels`): minus the semantic loss. There is no 1 / Z(c).

        With no argument, it is the probability that the concepts admit any label.
        """
        partial = bool(mask) or len(labels or {}) < len(self._reasoner.labels)
        arguments = self._logits, self._evidence(labels, mask), self._generator
        return self._mixed(self._engine.log_satisfied(*arguments, partial=partial))

    @_batched
    def log_posterior(
        self, concepts: Tensors, labels: Tensors | None = None, *, mask: Tensors | None = None
    ) -> Tensor:
        """log p(concepts | x, the rules hold, and any `labels`), with the shape `batch_shape`.

        This makes the reasoner a constrained output layer, as a Semantic Probabilistic Layer is:
        train on it, and predict with `best`. Concepts that break the rules get `-inf`. A concept or
        label that is left out, or whose `mask` is false, is summed over.
        """
        knowledge, mask = self._reasoner.knowledge, mask or {}
        of_concepts = {name: own for name, own in mask.items() if name in knowledge.concepts}
        of_labels = {name: own for name, own in mask.items() if name not in of_concepts}
        of_concepts = within_lengths(self._concepts, concepts, of_concepts, self._given)
        evidence = self._evidence(labels, of_labels)
        prior = self._concepts.log_prob_by_component(concepts, of_concepts)
        clamped = self._concepts.clamped(concepts, of_concepts)
        joint = self._mixed(prior + self._engine.log_prob(clamped, evidence, self._generator))
        total = self._mixed(self._engine.log_prob(self._logits, evidence, self._generator))
        return divided(joint, total)

    @_batched
    def conditioned(self, concepts: Tensors, *, mask: Tensors | None = None) -> LabelDistribution:
        """The distribution in which `concepts` are known, but for the cells whose `mask` is false.

        The weights of a mixture follow Bayes' rule. A value is taken as true even if the network
        gave it no chance. Where the rules then allow nothing, every label is impossible.
        """
        mask = within_lengths(self._concepts, concepts, mask or {}, self._given)
        known = conditioned(self._concepts, concepts, mask)
        return LabelDistribution(self._reasoner, known, self._given, self._generator)

    # Marginals

    @_batched
    def log_marginals(
        self, labels: Tensors | None = None, *, mask: Tensors | None = None
    ) -> dict[str, Tensor]:
        """log p(variable | x, labels) for every concept and label, given valid concepts.

        Each has the shape `(*batch, *array_shape, n_values)`, booleans too.
        """
        return marginals.of_every_value(self._query(labels, mask), rough=False)

    @_batched
    def log_confidences(self, labels: Tensors | None = None) -> dict[str, Tensor]:
        """`log_marginals()`, as cheaply as predictions need them.

        A probability below 1e-50 may be given as 0, and of a long sum, one below 1e-12. Where the
        rules compile only for one label at a time, these are estimated from samples.

        Args:
            labels: a value for every label. Each then has one entry, for that value alone.
        """
        if labels is None:
            return marginals.of_every_value(self._query(), rough=True)
        wanted = self._reasoner.layout.of_labels(self._evidence(labels))
        return marginals.at_labels(self._query(), wanted)

    @_batched
    def posterior(
        self, labels: Tensors | None = None, *, mask: Tensors | None = None
    ) -> dict[str, Tensor]:
        """Each concept's marginals given `labels`, in the shape of its logits.

        A boolean's is the probability of true. Where the labels are impossible, all are 0.
        """
        return marginals.of_concepts(self._query(labels, mask))

    # Decoding

    def best(self) -> dict[str, Tensor]:
        """The most likely valid concepts, and a label that they admit, in one dict.

        Of a mixture, it gives the most likely pair of a component and its concepts. Without one
        circuit of all the rules, it tries the 1,024 likeliest vectors and then asks a solver, whose
        vector is valid but may not be the best. `satisfied` tells where neither found one.
        """
        paths = torch.cat([self._engine.best(*own) for own in self._query().chunks()])
        if self._concepts.log_weights is not None:
            layout = self._reasoner.layout
            by_slot = layout.by_slot(layout.log_probabilities(self._logits))
            scores = by_slot.gather(2, paths[:, : layout.concepts, None]).sum((1, 2))
            paths = self._of_best_component(paths, scores)
        return self._by_name(paths, self._variables())

    @_batched
    def satisfied(self, values: Tensors) -> Tensor:
        """Whether `values` of concepts and labels, such as `best` gives, satisfy the rules."""
        knowledge, like = self._reasoner.knowledge, self._logits
        codec.check_names(values, knowledge.concepts | knowledge.labels, "concept or label")
        if missing := [name for name in knowledge.concepts if name not in values]:
            raise DataError(f"satisfied needs a value for the concept {missing[0]!r}.")
        found = [
            codec.positions(variable, values[name], self.batch_shape, like)
            for name, variable in knowledge.concepts.items()
        ]
        found.append(
            codec.evidence(knowledge, {**self._given, **values}, {}, self.batch_shape, like)
        )
        allowed = knowledge.forms.admits(torch.cat(found, 1).int().cpu().numpy())
        return torch.from_numpy(allowed).to(like.device).reshape(self.batch_shape)

    def sample(self, *, generator: torch.Generator | None = None) -> dict[str, Tensor]:
        """Concepts and labels drawn for each row, given that the concepts are valid."""
        logits, evidence = self._logits.detach(), self._evidence()
        generator = generator or self._generator
        paths = self._engine.sample(logits, evidence, generator)
        if self._concepts.log_weights is not None:
            valid = self._engine.log_prob(logits, evidence, generator)
            paths = self._of_best_component(paths, with_gumbel(valid, generator))
        return self._by_name(paths, self._variables())

    def _of_best_component(self, paths: Tensor, scores: Tensor) -> Tensor:
        """For each row, the path of the component whose score plus log weight is highest."""
        weights = self._concepts.log_weights
        assert weights is not None
        best = (scores.reshape(weights.shape) + weights).argmax(0)
        return paths[best * self._rows + torch.arange(self._rows, device=best.device)]

    @property
    def mode(self) -> dict[str, Tensor]:
        """The most likely labels, jointly. With too many to compare, use `best`."""
        if not self._reasoner.labels:
            return {}
        found = JointLabels(self._query()).mode()
        found = functional.pad(found, (self._reasoner.layout.labels.start, 0))
        return self._by_name(found, self._reasoner.labels.values())

    @_batched
    def top_k(self, k: int, labels: Tensors | None = None, *, mask: Tensors | None = None) -> TopK:
        """The `k` most likely valid concept vectors given any `labels`, and their `log_posterior`.

        Where fewer are possible, the last log-probabilities are `-inf`. It is exact for a mixture.
        """
        if type(k) is not int or k < 1:
            raise LongwayError(f"k must be a whole number from 1, not {k!r}.")
        return top_k(self._query(labels, mask), k, self._generator)

    # Entropies

    @_batched
    def entropy(self, labels: Tensors | None = None, *, mask: Tensors | None = None) -> Tensor:
        """H(concepts | x, the rules hold, and any `labels`) in nats, with the shape `batch_shape`.

        It is exact and differentiable, and 0 where the labels are impossible. Three cases list
        every vector, and are refused past 100,000: a mixture, approximate inference, and `labels`
        under rules that may admit several.
        """
        found = entropy.of_concepts(self._query(labels, mask), labelled=bool(labels))
        return found.reshape(self.batch_shape)

    def label_entropy(self) -> Tensor:
        """H(labels | x, the rules hold) in nats, of all labels jointly. It is differentiable.

        Like `mode`, it is refused if there are too many combinations, and is approximate if the
        inference is.
        """
        return entropy.of_labels(self._query()).reshape(self.batch_shape)

    def _variables(self) -> list[Variable]:
        return [*self._reasoner.concepts.values(), *self._reasoner.labels.values()]

    def _by_name(self, found: Tensor, variables: Iterable[Variable]) -> dict[str, Tensor]:
        return {
            v.name: codec.values_at(v, found[:, v.slots.start : v.slots.stop], self.batch_shape)
            for v in variables
        }
