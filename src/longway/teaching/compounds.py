"""Telling when no renaming can give the concepts of an input that shows several.

If it is the only one of its kind in a row, the labels say nothing of two inputs with the same
label. The model then splits them by their looks, which need have nothing to do with the concepts.
"""

import numpy as np
from scipy import optimize

from longway.knowledge.diagram import UNKNOWN, Rows
from longway.shortcuts import Evidence, Posterior
from longway.teaching.pool import Pool

_LEAST_ANSWERS = 2
_LEAST_UNMATCHED, _UNMATCHED_SHARE = 3, 0.25
_ANSWERS_TO_NARROW, _LOG10_TOO_MANY = 8, 10


def is_compound(pool: Pool) -> bool:
    return len(pool.encoder.inputs) == 1 and len(pool.taught) > 1


def beyond_renaming(pool: Pool, posterior: Posterior, answers: Evidence) -> bool:
    """Whether the answers so far show that more of them will not lead to a good reading."""
    answered = answers.answered[:, pool.taught]
    count = int((answered != UNKNOWN).any(axis=1).sum())
    if count < _LEAST_ANSWERS:
        return False
    whole = (answered != UNKNOWN).all(axis=1)
    stray = unmatched(answers.predicted[whole][:, pool.taught], answered[whole])
    return (
        stray >= max(_LEAST_UNMATCHED, _UNMATCHED_SHARE * whole.sum())
        or _lacks_a_value(pool, posterior)
        or (count >= _ANSWERS_TO_NARROW and posterior.log10_left > _LOG10_TOO_MANY)
    )


def unmatched(predicted: Rows, answered: Rows) -> int:
    """The rows outside a maximum matching of predicted with answered joint values.

    There are many if the model has cut one value into several, or lumped several into one.
    """
    if not len(predicted):
        return 0
    left, right = (
        np.unique(rows, axis=0, return_inverse=True)[1].ravel() for rows in (predicted, answered)
    )
    counts = np.zeros((left.max() + 1, right.max() + 1), np.int64)
    np.add.at(counts, (left, right), 1)
    return int(len(left) - counts[optimize.linear_sum_assignment(counts, maximize=True)].sum())


def _lacks_a_value(pool: Pool, posterior: Posterior) -> bool:
    """Whether nothing that the model tells apart is likely to have some value of a concept."""
    chances = posterior.chances(pool.index, pool.kinds).values()
    return any((table.max(axis=0) < 0.5 / table.shape[1]).any() for table in chances)
