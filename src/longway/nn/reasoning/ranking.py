"""The k most likely concept vectors, from an engine's single best one.

Lawler's method lists the valid vectors of one component in the order of p(c): once the best of a
*region* is known, the rest of it splits into a region for each slot, in which that slot is the
first to differ. A region is searched only when its upper bound is the highest.

The rank of a vector also depends on the other components of a mixture, and on the share of its
labels that agree with the evidence. So the lists are merged by the threshold algorithm, which stops
when no vector that is still unseen can be among the first k.
"""

import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longway.errors import LimitError
from longway.knowledge import deadline
from longway.nn.reasoning import codec
from longway.nn.reasoning.concepts import join_logits
from longway.nn.reasoning.engines.base import CHUNK_CELLS, Engine, precise
from longway.nn.reasoning.logspace import divided, logsumexp
from longway.nn.reasoning.query import Query

_REGIONS_AT_ONCE = 4
"""That doubles while the bounds prove too loose to give the next vector."""
_SPARE_VECTORS = 2000
"""How many more vectors than k each component may list for one row."""
_TIE = 1e-9

Vector = tuple[int, ...]
Scores = NDArray[np.float64]


class TopK(NamedTuple):
    """The most likely concept vectors, the likeliest first.

    Attributes:
        concepts: by name, `(*batch, k, *array_shape)`.
        log_probs: `(*batch, k)`. Where fewer than k vectors are possible, the last entries are
            `-inf`, and their concepts mean nothing.
        exact: False under approximate inference. The vectors are then valid, but likelier ones may
            be missing, and their probabilities are divided by an approximate total.
    """

    concepts: dict[str, Tensor]
    log_probs: Tensor
    exact: bool


@dataclass(order=True)
class _Region:
    """The vectors that begin as `vector` does up to `slot`, and have no `banned` position there."""

    cost: float
    """Minus the log probability of its best vector, or a lower bound on that until it is solved."""
    vector: Vector = field(compare=False)
    slot: int = field(compare=False)
    banned: frozenset[int] = field(compare=False)
    solved: bool = field(default=False, compare=False)
    """Whether `vector` is its best."""


class _Lawler:
    """The regions of one component that have not been listed yet.

    Args:
        scores: `(concepts, most values)` log-probabilities.
    """

    def __init__(self, scores: Scores) -> None:
        self._scores = scores
        self._from_slot = np.append(scores.max(axis=1)[::-1].cumsum()[::-1], 0)
        self._heap = [_Region(-self._from_slot[0], (), 0, frozenset())]
        self._at_once = _REGIONS_AT_ONCE
        self.listed = 0

    @property
    def bound(self) -> float:
        """No vector that is left has a higher log probability."""
        return -self._heap[0].cost if self._heap else -math.inf

    def restricted(self, region: _Region) -> Scores:
        """The scores, with -inf for the positions outside `region`."""
        scores = self._scores.copy()
        scores[: region.slot] = -math.inf
        scores[np.arange(region.slot), region.vector[: region.slot]] = 0
        scores[region.slot, list(region.banned)] = -math.inf
        return scores

    def next_regions(self) -> list[_Region]:
        """Take out the regions that must be solved before the list can go on."""
        if self._heap and self._heap[0].solved:
            self._split(heapq.heappop(self._heap))
            self.listed += 1
            self._at_once = _REGIONS_AT_ONCE
        regions: list[_Region] = []
        while self._heap and not self._heap[0].solved and len(regions) < self._at_once:
            regions.append(heapq.heappop(self._heap))
        self._at_once += len(regions)
        return regions

    def put_back(self, region: _Region, best: Vector) -> None:
        cost = -self._scores[np.arange(len(best)), best].sum()
        heapq.heappush(self._heap, _Region(cost, best, region.slot, region.banned, solved=True))

    def _split(self, region: _Region) -> None:
        vector, slots = region.vector, np.arange(len(region.vector))
        others = self._scores.copy()
        others[slots, vector] = -math.inf
        others[region.slot, list(region.banned)] = -math.inf
        before = np.append(0, self._scores[slots, vector].cumsum()[:-1])
        costs = (-(before + others.max(axis=1) + self._from_slot[1:])).tolist()
        for slot in range(region.slot, len(vector)):
            if costs[slot] < math.inf:
                banned = frozenset([vector[slot], *(region.banned if slot == region.slot else ())])
                heapq.heappush(
                    self._heap, _Region(max(costs[slot], region.cost), vector, slot, banned)
                )


class _Row:
    """The search of one row. `scores` and `log_weights` have an entry for each component."""

    def __init__(self, scores: Scores, log_weights: Scores, k: int) -> None:
        self._scores, self._log_weights, self._k = scores, log_weights, k
        self.lists = [_Lawler(own) for own in scores]
        self._seen: set[Vector] = set()
        self._best: list[tuple[float, Vector, float]] = []
        """A heap of the best k so far: the log mass, the vector, and its log share."""

    def add(self, vector: Vector, log_share: float) -> None:
        if vector in self._seen:
            return
        self._seen.add(vector)
        by_component = self._scores[:, np.arange(len(vector)), vector].sum(axis=1)
        mass = np.logaddexp.reduce(self._log_weights + by_component) + log_share
        if mass > -math.inf:
            heapq.heappush(self._best, (mass, vector, log_share))
        if len(self._best) > self._k:
            heapq.heappop(self._best)

    def next_regions(self) -> Iterator[tuple[_Lawler, _Region]]:
        """Nothing once the first k are known."""
        while not self._is_done():
            if max(own.listed for own in self.lists) > self._k + _SPARE_VECTORS:
                raise LimitError(
                    f"top_k looked at {len(self._seen):,} vectors of one row, and could not tell "
                    "which come first: too many are about equally likely."
                )
            if found := [(own, region) for own in self.lists for region in own.next_regions()]:
                yield from found
                return

    def _is_done(self) -> bool:
        threshold = np.logaddexp.reduce(self._log_weights + [own.bound for own in self.lists])
        last = self._best[0][0] if len(self._best) == self._k else -math.inf
        return bool(last >= threshold - _TIE)

    def ranked(self) -> list[tuple[Vector, float]]:
        """The vectors with their log shares, padded to k."""
        found = [(vector, share) for _, vector, share in sorted(self._best, reverse=True)]
        return found + [((0,) * self._scores.shape[1], -math.inf)] * (self._k - len(found))


def top_k(query: Query, k: int, generator: torch.Generator | None) -> TopK:
    """The search needs no gradient, and so the probabilities are worked out again."""
    engine, concepts, logits, evidence = query
    total = concepts.mix(engine.log_prob(logits, evidence, generator))
    vectors, log_shares = _ranked(query, k)
    by_slot = engine.layout.by_slot(engine.layout.log_probabilities(logits))
    positions = vectors.mT.repeat(len(concepts.components), 1, 1)
    masses = concepts.mix(by_slot.gather(2, positions).sum(1)) + log_shares
    if not engine.exact:  # an estimate of the total may fall short of what has been found
        total = torch.maximum(total, logsumexp(masses, 1))
    shape = (*concepts.batch_shape, k)
    values = {
        name: codec.values_at(v, vectors[..., v.slots.start : v.slots.stop], shape)
        for name, v in concepts.variables.items()
    }
    return TopK(values, divided(masses, total[:, None]).reshape(shape), engine.exact)


@torch.no_grad()
def _ranked(query: Query, k: int) -> tuple[Tensor, Tensor]:
    """`(rows, k, concepts)` positions, and for each vector the log share of its labels that fit."""
    engine, concepts, logits, evidence = query
    layout, like = engine.layout, precise(logits)
    weights = (
        like.new_zeros(1, len(logits)) if concepts.log_weights is None else concepts.log_weights
    )
    by_slot = layout.by_slot(layout.log_probabilities(like)).unflatten(0, weights.shape)
    scores = by_slot.cpu().double().nan_to_num(-math.inf, neginf=-math.inf).numpy()
    rows = [_Row(scores[:, r], own, k) for r, own in enumerate(weights.T.cpu().double().numpy())]
    size = max(1, CHUNK_CELLS // engine.cells)
    while wanted := [(r, *found) for r, row in enumerate(rows) for found in row.next_regions()]:
        for start in range(0, len(wanted), size):
            deadline.spend(deadline.STEPS_BETWEEN_CHECKS)
            chunk = wanted[start : start + size]
            restricted = np.stack([own.restricted(region) for _, own, region in chunk])
            solved = _solved(engine, like.new_tensor(restricted), evidence[[r for r, *_ in chunk]])
            for (r, own, region), (vector, log_share) in zip(chunk, solved, strict=True):
                if log_share > -math.inf:
                    own.put_back(region, vector)
                    rows[r].add(vector, log_share)
    found = list(itertools.chain.from_iterable(row.ranked() for row in rows))
    vectors = evidence.new_tensor([vector for vector, _ in found])
    log_shares = logits.new_tensor([log_share for _, log_share in found])
    return vectors.reshape(len(rows), k, layout.concepts), log_shares.reshape(len(rows), k)


def _solved(engine: Engine, scores: Tensor, evidence: Tensor) -> Sequence[tuple[Vector, float]]:
    """The best vector of each region, and its log share. That is -inf if the region has none."""
    layout = engine.layout

    def logits(by_slot: Tensor) -> Tensor:
        pairs = zip(by_slot.unbind(1), layout.domains, strict=True)
        return join_logits(layout.domains, [own[:, : len(domain)] for own, domain in pairs])

    best = engine.best_concepts(logits(scores), evidence)[..., None]
    certain = torch.full_like(scores, -math.inf).scatter(2, best, 0)
    log_shares = engine.log_prob(logits(certain), evidence, torch.Generator().manual_seed(0))
    outside = scores.gather(2, best).sum((1, 2)) == -math.inf
    log_shares = log_shares.masked_fill(outside, -math.inf)
    return list(zip(map(tuple, best[..., 0].tolist()), log_shares.tolist(), strict=True))
