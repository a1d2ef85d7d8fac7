"""Metrics as plain functions of sequences, NumPy arrays or tensors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from longway.errors import DataError

__all__ = [
    "accuracy",
    "backward_transfer",
    "brier",
    "collapse",
    "confusion",
    "ece",
    "final_accuracy",
    "forgetting",
    "forward_transfer",
    "log_loss",
    "macro_f1",
    "weighted_f1",
]


def _plain(values: Any) -> Any:
    return values.tolist() if hasattr(values, "detach") else values


def _pair(first: Any, second: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    one, other = np.asarray(_plain(first)), np.asarray(_plain(second))
    if one.shape != other.shape:
        raise DataError(f"the two arguments differ in shape: {one.shape} and {other.shape}.")
    if not one.size:
        raise DataError("a metric needs at least one example.")
    return one.ravel(), other.ravel()


def accuracy(true: Any, predicted: Any) -> float:
    """The share of positions where `predicted` equals `true`."""
    true, predicted = _pair(true, predicted)
    return float(np.mean(true == predicted))


def confusion(true: Any, predicted: Any, *, values: Any = None) -> NDArray[np.int64]:
    """Counts, with a row per true value and a column per predicted value.

    Both follow `values`, which defaults to the values that occur, sorted.
    """
    true, predicted = _pair(true, predicted)
    occurring, codes = np.unique(np.concatenate([true, predicted]), return_inverse=True)
    order = {value: i for i, value in enumerate(occurring.tolist() if values is None else values)}
    if missing := [value for value in occurring.tolist() if value not in order]:
        raise DataError(f"{missing[0]!r} occurs, but is not among the values.")
    codes = np.array([order[value] for value in occurring.tolist()])[codes]
    cells = codes[: len(true)] * len(order) + codes[len(true) :]
    return np.bincount(cells, minlength=len(order) ** 2).reshape(len(order), len(order))


def _f1(true: Any, predicted: Any) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """The F1 and the size of each class in `true`."""
    true, predicted = _pair(true, predicted)
    values, codes = np.unique(np.concatenate([true, predicted]), return_inverse=True)
    truth, guess = codes[: len(true)], codes[len(true) :]
    sizes, guesses, hits = (
        np.bincount(part, minlength=len(values)) for part in (truth, guess, truth[truth == guess])
    )
    return (2 * hits / (sizes + guesses))[sizes > 0], sizes[sizes > 0]


def macro_f1(true: Any, predicted: Any) -> float:
    """The mean of 2 TP / (2 TP + FP + FN) over the classes that occur in `true`."""
    return float(_f1(true, predicted)[0].mean())


def weighted_f1(true: Any, predicted: Any) -> float:
    """As `macro_f1`, with each class weighted by how often it occurs in `true`."""
    scores, sizes = _f1(true, predicted)
    return float(np.average(scores, weights=sizes))


def collapse(true: Any, predicted: Any) -> float:
    """1 - (distinct majority predictions) / (distinct true values): 0 unless values merge.

    >>> collapse([0, 1, 2, 3], [0, 0, 2, 2])
    0.5
    """
    counts = confusion(true, predicted)
    majorities = counts[counts.any(axis=1)].argmax(axis=1)
    return 1 - len(set(majorities.tolist())) / len(majorities)


def ece(confidence: Any, correct: Any, *, bins: int = 10) -> float:
    """Expected calibration error: Σ_b |B_b| / n · |accuracy(B_b) - confidence(B_b)|.

    Bin b holds the confidences in (b / bins, (b + 1) / bins], and the first also holds 0.
    """
    confidence, correct = (array.astype(float) for array in _pair(confidence, correct))
    if bins < 1 or not np.all((confidence >= 0) & (confidence <= 1)):
        raise DataError("ece needs at least one bin, and confidences in 0..1.")
    index = np.searchsorted(np.arange(1, bins) / bins, confidence)
    return float(np.abs(np.bincount(index, weights=correct - confidence)).sum() / len(index))


def _of_truth(true: Any, probabilities: Any) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """`probabilities` as a row for each example, and each one's probability of its true value."""
    table = np.asarray(_plain(probabilities), float)
    true, _ = _pair(true, table.sum(axis=-1))
    table = table.reshape(len(true), -1)
    if true.dtype.kind not in "biu" or not np.all((true >= 0) & (true < table.shape[1])):
        raise DataError(f"the true values must be positions in 0..{table.shape[1] - 1}.")
    if not np.all((table >= 0) & (table <= 1)):
        raise DataError("probabilities must lie in 0..1.")
    return table, table[np.arange(len(true)), true.astype(int)]


def log_loss(true: Any, probabilities: Any) -> float:
    """The mean of -ln p(true), with p at least 1e-12. `true` are positions along the last axis.

    >>> round(log_loss([0, 1], [[0.5, 0.5], [0.0, 1.0]]), 3)
    0.347
    """
    return float(-np.log(_of_truth(true, probabilities)[1].clip(min=1e-12)).mean()) + 0.0


def brier(true: Any, probabilities: Any) -> float:
    """The mean of Σ_v (p(v) - [v is true])², from 0 to 2. Arguments are those of `log_loss`.

    >>> brier([0, 1], [[0.5, 0.5], [0.0, 1.0]])
    0.25
    """
    table, of_truth = _of_truth(true, probabilities)
    return float(((table**2).sum(axis=1) - 2 * of_truth + 1).mean())


# From an accuracy matrix: A[t][s] is the accuracy on task s after training on task t. Cells that
# were not measured may be NaN or None, and are left out.


def _matrix(accuracies: Any) -> NDArray[np.float64]:
    matrix = np.array(_plain(accuracies), float)
    if matrix.ndim != 2 or not 0 < len(matrix) == matrix.shape[1]:
        raise DataError(f"an accuracy matrix must be square, not of the shape {matrix.shape}.")
    return matrix


def _mean(values: NDArray[np.float64]) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else 0.0


def final_accuracy(accuracies: Any) -> float:
    """The mean over s of A[T][s]: Class-IL or Task-IL, according to how A was measured."""
    return _mean(_matrix(accuracies)[-1])


def backward_transfer(accuracies: Any) -> float:
    """The mean over s < T of A[T][s] - A[s][s]. It is 0 for a single task."""
    matrix = _matrix(accuracies)
    return _mean((matrix[-1] - matrix.diagonal())[:-1])


def forward_transfer(accuracies: Any, untrained: Any) -> float:
    """The mean over s > 1 of A[s - 1][s] - an untrained model's accuracy on s."""
    matrix = _matrix(accuracies)
    return _mean(matrix.diagonal(1) - _pair(matrix[0], np.array(untrained, float))[1][1:])


def forgetting(accuracies: Any) -> float:
    """The mean over s < T of max over s <= t < T of A[t][s], less A[T][s]."""
    matrix = _matrix(accuracies)
    best = np.array([np.fmax.reduce(matrix[s:-1, s]) for s in range(len(matrix) - 1)])
    return _mean(best - matrix[-1, :-1])
