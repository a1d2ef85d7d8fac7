"""Active learning, for the concepts that only answers can teach."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import distance

from longway.data.inputs.sources import Indices
from longway.knowledge.diagram import UNKNOWN
from longway.nn import Perception
from longway.nn.model import evaluating
from longway.shortcuts import Evidence
from longway.teaching.pool import Pool
from longway.training.runs.answers import Answer

_CANDIDATES = 600
_STREAK, _ALLOWED_MISSES = 20, 1
_LEAST_EXAMPLES = 2


def mastered(answers: list[Answer], concepts: set[str]) -> bool:
    """Whether the model has foreseen nearly all the latest answers, hard as those were chosen."""
    hits = [a.value == a.guess for a in answers if a.concept in concepts and a.value is not None]
    return len(hits) >= _STREAK and hits[-_STREAK:].count(False) <= _ALLOWED_MISSES


def most_useful(
    perception: Perception, pool: Pool, outputs: list[int], asked: NDArray[np.bool_]
) -> Iterator[int]:
    """Inputs that are both uncertain and unlike each other, by k-means++ seeding as in BADGE.

    Before there is anything to be uncertain about, they are just unlike each other.
    """
    random = np.random.default_rng(int(asked.sum()))
    numbers = random.permutation(pool.distinct(pool.blank[:, outputs].any(axis=1) & ~asked))
    doubt = (1 - pool.sureness[numbers][:, outputs]).sum(axis=1) + 1e-6
    if not asked.any():
        doubt[:] = 1
    order = np.argsort(-doubt, kind="stable")[:_CANDIDATES]
    numbers, doubt = numbers[order], doubt[order]
    if not len(numbers):
        return
    points = _outputs(perception, pool, np.concatenate([numbers, pool.distinct(asked)]))
    points, known = points[: len(numbers)], points[len(numbers) :]
    known = known if len(known) else points.mean(axis=0, keepdims=True)
    distances = distance.cdist(points, known, "sqeuclidean").min(axis=1)
    left = np.ones(len(numbers), bool)
    while left.any():
        weights = left * doubt * (distances + 1e-9)
        chosen = random.choice(len(numbers), p=weights / weights.sum())
        yield int(numbers[chosen])
        left[chosen] = False
        distances = np.minimum(distances, ((points - points[chosen]) ** 2).sum(axis=1))


def lacks_examples(evidence: list[Evidence], pool: Pool, outputs: list[int]) -> bool:
    """Whether the answers and annotations have hardly shown some value of one of `outputs`."""
    for output in outputs:
        told, size = evidence[pool.index].answered[:, output], len(pool.encoder.domains[output])
        if np.bincount(told[told != UNKNOWN], minlength=size).min() < _LEAST_EXAMPLES:
            return True
    return False


def least_alike(
    perception: Perception, pool: Pool, outputs: list[int], asked: NDArray[np.bool_]
) -> Iterator[int]:
    """Inputs whose labels leave them open, in a farthest-first traversal from those answered.

    A rare case is far from the usual ones, and the model is as sure of it as of any other.
    """
    numbers = pool.distinct(pool.left_open(outputs) & ~asked)
    if not len(numbers):
        return
    known = pool.distinct(asked)
    points = pool.summaries(np.concatenate([numbers, known]))
    if points is None:
        yield from most_useful(perception, pool, outputs, asked)
        return
    points, answered = points.tensor_split([len(numbers)])
    answered = answered if len(known) else points.mean(0, keepdim=True)
    distances = torch.cdist(points, answered).amin(1)
    for _ in numbers:
        chosen = int(distances.argmax())
        yield int(numbers[chosen])
        distances = distances.minimum((points - points[chosen]).norm(dim=1))
        distances[chosen] = -1


def _outputs(perception: Perception, pool: Pool, numbers: Indices) -> NDArray[np.float32]:
    chunks = np.array_split(numbers, 1 + len(numbers) // 128)
    with evaluating(perception), torch.no_grad():
        inputs = (pool.inputs(chunk).to(perception.order.device) for chunk in chunks)
        outputs = torch.cat([perception.tell_apart(pool.index, own) for own in inputs])
    return outputs.float().cpu().numpy()
