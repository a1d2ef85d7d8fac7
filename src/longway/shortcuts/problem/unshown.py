"""Auditing a task with priors, by summing over the concepts that no input shows.

A vector of shown concepts then has a distribution of labels, and a map is an optimum if it keeps
that. So the audit is of a task whose one label says which distribution a vector has.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from longway.errors import TaskError, listing
from longway.knowledge import Knowledge, deadline, limits
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.knowledge.diagram.weighting import Layer, weighted
from longway.knowledge.formats.tabulation import lookup
from longway.shortcuts.problem.clock import OutOfReachError

Floats = NDArray[np.float64]
_MOST_WORK, _CHUNK_CELLS = 2**28, 2**21
_ALIKE = 1e-10
"""Distributions that differ by less are taken as one."""
_MOST_INDEPENDENT = 400


@dataclass(frozen=True)
class Summed:
    """`whole`, as a task with no priors. The slots of its shown concepts are the same."""

    whole: Knowledge
    knowledge: Knowledge
    assumptions: tuple[str, ...]
    doubts: tuple[str, ...]

    def rows(self, rows: Rows) -> Rows:
        return shown_rows(self.whole, rows)


def shown_rows(whole: Knowledge, rows: Rows) -> Rows:
    """The shown concepts and the givens of `rows`, and an unknown label."""
    label = np.full((len(rows), 1), UNKNOWN, np.int32)
    return np.hstack([rows[:, whole.shown_slots + whole.given_slots], label])


def summed(whole: Knowledge, rows: Rows | None = None) -> Summed:
    """Only the labels that `rows` record count, if they are passed."""
    if not whole.shown:
        raise TaskError(f"{whole.source}: every concept has a prior, so there is no map to audit.")
    known = np.ones((1, len(whole.slots)), bool) if rows is None else rows != UNKNOWN
    recorded = [slot for slot in whole.label_slots if known[:, slot].any()]
    passes = _Passes(whole, recorded)
    kinds = passes.kinds()
    learnt = [name for name, prior in whole.priors.items() if prior.learnt]
    doubts = []
    if learnt:
        doubts.append(
            f"the prior of {listing(learnt, 4)} is learnt, and other probabilities there may make "
            "up for wrong concepts, or fit the labels just as well"
        )
    if not known[:, recorded].all():
        doubts.append("some labels are recorded on only some rows")
    if (abs(passes.mass[kinds >= 0] - 1) > _ALIKE).any():
        doubts.append("the rules exclude some values of the concepts that have a prior")
    if not whole.deterministic:
        doubts.append("some vectors admit several labels")
    numbers, examples = np.unique(kinds, return_index=True)
    if not doubts and not passes.independent(examples[numbers >= 0]):
        doubts.append(
            "a network that hedges between wrong concepts may give the labels their true chances"
        )
    return Summed(whole, _task_of(whole, kinds), _assumptions(whole, recorded), tuple(doubts))


def _assumptions(whole: Knowledge, recorded: Collection[int]) -> tuple[str, ...]:
    found = [
        f"Priors: no input shows {listing([*whole.priors], 6)}. Each element is drawn by itself, "
        "whatever the inputs are. An optimum gives every label its true probability, and the data "
        "is taken to have enough rows of each combination to show those."
    ]
    if fixed := [name for name, prior in whole.priors.items() if not prior.learnt]:
        found.append(f"The stated prior of {listing(fixed, 6)} is taken to be true.")
    if learnt := [name for name, prior in whole.priors.items() if prior.learnt]:
        found.append(
            f"The prior of {listing(learnt, 6)} is learnt. Only the maps that are optima whatever "
            "it is are counted, so there may be more. What is learnt for it is not audited."
        )
    if never := [whole.slots[slot].name for slot in whole.label_slots if slot not in recorded]:
        found.append(f"Never recorded, so not counted: the label(s) {listing(never, 6)}.")
    return tuple(found)


def without_priors(whole: Knowledge, label: str = "bool", rule: str | None = None) -> Knowledge:
    """The shown concepts and the givens of `whole`, with one label that `rule` gives, if any."""
    tables = whole.tables
    name = "outcome"
    while name in whole.declared.names or name in whole.declared.types:
        name += "_"
    return whole.revised(
        concepts={concept: tables["concepts"][concept] for concept in whole.shown},
        labels={name: label},
        rules={} if rule is None else {"the label's distribution": f"{name} == {rule}"},
        **dict.fromkeys(("priors", "define", "tables", "function")),
    )


def _task_of(whole: Knowledge, kinds: NDArray[np.int64]) -> Knowledge:
    slots = [whole.slots[slot] for slot in whole.shown_slots + whole.given_slots]
    return without_priors(whole, f"0..{kinds.max()}", lookup(kinds.tolist(), slots))


class _Passes:
    """Weighted model counts for each vector of shown concepts and givens, in lexicographic order.

    Random weights on the labels make each a fingerprint of that vector's distribution of labels. A
    learnt prior has random probabilities, so that only what holds for all of them makes two equal.
    """

    def __init__(self, whole: Knowledge, recorded: Collection[int]) -> None:
        self._whole, self._recorded = whole, recorded
        self._slots = whole.shown_slots + whole.given_slots
        self._sizes = [len(whole.slots[slot].domain) for slot in self._slots]
        self._random = np.random.default_rng(0)
        self._layers = self._within_reach()
        self._priors = self._prior_weights()
        self.mass = self._counts(np.arange(math.prod(self._sizes)), {})

    def _within_reach(self) -> list[Layer]:
        whole, vectors = self._whole, math.prod(self._sizes)
        if vectors <= limits.TABULATED_VECTORS and whole.forms.compiles_quickly:
            layers = weighted(whole.diagram, frozenset(whole.label_slots))
            if vectors * sum(len(layer.sources) for layer in layers) <= _MOST_WORK:
                return layers
        raise OutOfReachError(
            f"the task is too large to sum over the prior of {listing([*whole.priors], 4)}"
        )

    def _prior_weights(self) -> dict[int, Floats]:
        found: dict[int, Floats] = {}
        for name, prior in self._whole.priors.items():
            slots = self._whole.concepts[name].slots
            weights = prior.probabilities.reshape(len(slots), -1)
            if prior.learnt:
                drawn = self._random.uniform(1, 4, weights[: 1 if prior.shared else None].shape)
                weights = np.broadcast_to(drawn / drawn.sum(1, keepdims=True), weights.shape)
            found |= dict(zip(slots, weights, strict=True))
        return found

    def _fingerprints(self, vectors: NDArray[np.int64]) -> Floats:
        sizes = {slot: len(self._whole.slots[slot].domain) for slot in self._recorded}
        return self._counts(
            vectors, {s: self._random.uniform(0.5, 1.5, n) for s, n in sizes.items()}
        )

    def _counts(self, vectors: NDArray[np.int64], labels: Mapping[int, Floats]) -> Floats:
        size = max(1, _CHUNK_CELLS // max(len(layer.sources) for layer in self._layers))
        chunks = np.array_split(vectors, 1 + len(vectors) // size)
        return np.concatenate(
            [self._forward(chunk, self._priors | dict(labels)) for chunk in chunks]
        )

    def _forward(self, vectors: NDArray[np.int64], weights: Mapping[int, Floats]) -> Floats:
        fixed = dict(zip(self._slots, np.unravel_index(vectors, self._sizes), strict=True))
        mass = np.ones((1, len(vectors)))
        for layer in self._layers:
            deadline.spend(len(layer.sources) * len(vectors) >> 8)
            positions = np.array(layer.positions)
            along = mass[layer.sources] / np.array(layer.divisors, np.float64)[:, None]
            if layer.variable in fixed:
                along *= positions[:, None] == fixed[layer.variable]
            elif layer.variable in weights:
                along *= weights[layer.variable][positions, None]
            order = np.argsort(layer.targets, kind="stable")
            starts = np.flatnonzero(np.diff(np.array(layer.targets)[order], prepend=-1))
            mass = np.add.reduceat(along[order], starts)
        total: Floats = mass.sum(axis=0)
        return total

    def kinds(self) -> NDArray[np.int64]:
        """For each vector, a number for its distribution of labels, or -1 if it is impossible."""
        if not len(possible := np.flatnonzero(self.mass > 0)):
            raise TaskError(f"{self._whole.source}: under the priors, the rules can never hold.")
        numbers = []
        for _ in range(2):
            order = np.argsort(logs := np.log(self._fingerprints(possible)))
            numbers.append(
                np.cumsum(np.diff(logs[order], prepend=-np.inf) > _ALIKE)[order.argsort()]
            )
        found = np.full(len(self.mass), -1)
        found[possible] = np.unique(np.stack(numbers, 1), axis=0, return_inverse=True)[1].ravel()
        return found

    def independent(self, vectors: NDArray[np.int64]) -> bool:
        """Whether their distributions are linearly independent, so that none is a mixture."""
        work = len(vectors) ** 2 * sum(len(layer.sources) for layer in self._layers)
        if len(vectors) > _MOST_INDEPENDENT or work > _MOST_WORK:
            return False
        matrix = np.stack([self._fingerprints(vectors) for _ in range(len(vectors) + 8)])
        return bool(np.linalg.matrix_rank(matrix, rtol=1e-9) == len(vectors))
