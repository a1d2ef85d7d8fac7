"""Recognising the data that a run was trained on."""

import hashlib
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from longway.data.examples import Examples
from longway.shortcuts import Support
from longway.training.fitting.preparing import with_annotations_used
from longway.training.fitting.states import State
from longway.training.runs.record import Record, settings_of

_OF_ALL_ROWS = "all:"


class Fingerprint:
    """A digest of some rows, and of the support and the initial weights that go with them."""

    def __init__(
        self, examples: Examples, support: Support | None = None, initial: State | None = None
    ) -> None:
        self._examples = examples
        self._support = b"" if support is None or support.rows is None else support.rows.tobytes()
        sums = (weight.cpu().double().sum().numpy() for weight in (initial or {}).values())
        self._initial = b"".join(total.tobytes() for total in sums)

    @cached_property
    def input_digests(self) -> NDArray[np.int64]:
        return self._examples.input_digests()

    def of_training_rows(self) -> "Fingerprint":
        """That of the training rows alone, without reading their inputs again."""
        training = self._examples.splits == 0
        part = Fingerprint(self._examples.rows(training))
        part.input_digests = self.input_digests[training]
        return part

    @cached_property
    def text(self) -> str:
        rows = self._examples.fingerprint(self.input_digests)
        text = _OF_ALL_ROWS + digest(rows.encode() + self._initial)
        return f"{text}+{digest(self._support)[:16]}" if self._support else text

    def matches(self, stored: str) -> bool:
        return stored == (self.text if stored.startswith(_OF_ALL_ROWS) else self._of_a_sample)

    @cached_property
    def _of_a_sample(self) -> str:
        """What a stored fingerprint without the prefix holds: it saw the inputs of 64 rows."""
        examples, sample = self._examples, self._examples.spread(64)
        inputs = (column.take(np.arange(len(sample))) for column in sample.inputs.values())
        arrays = [part.double().numpy() for part in inputs]
        arrays = [examples.values, examples.splits, *arrays]
        text = digest(b"".join(array.tobytes() for array in arrays))
        others = self._support + self._initial
        return f"{text}+{digest(others)[:16]}" if others else text


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def trained_on(
    examples: Examples, record: Record, seen: NDArray[np.int64] | None
) -> NDArray[np.bool_]:
    """Which rows a run was trained on. `seen` are the `input_digests` of its training rows."""
    found = np.isin(examples.input_digests(), [] if seen is None else seen)
    # A run that kept no digests still knows a whole table, or a whole task, by its fingerprint.
    stored = record.stream.fingerprints if record.stream else [record.fingerprint.split("+")[0]]
    if stored := [text for text in stored if not text.startswith(_OF_ALL_ROWS)]:
        by_task = record.stream is not None and examples.tasks is not None
        tasks = np.asarray(examples.tasks if by_task else [""] * len(examples))
        for task in np.unique(tasks):
            rows = with_annotations_used(examples.rows(tasks == task), settings_of(record))
            found[tasks == task] |= any(map(Fingerprint(rows).matches, stored))
    return found
