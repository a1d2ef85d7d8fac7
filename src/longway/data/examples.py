"""`Examples`: inputs with their labels and annotations, whatever they were read from."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from longway.data.inputs.modalities.arrays import bare_tensors
from longway.data.inputs.modalities.base import InputFormat, Shown
from longway.data.inputs.reader import Findings, InputReader
from longway.data.inputs.sources import Indices
from longway.data.inputs.stores import Column, take_all
from longway.errors import DataError
from longway.knowledge import Knowledge
from longway.knowledge.alignment import shared_labels
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.knowledge.variables import Domain
from longway.nn.reasoning import codec
from longway.nn.reasoning.codec import Batch
from longway.tables.annotations import Annotation, covered, parse_pins
from longway.tables.opening import table_of
from longway.tables.rows import named, read_values
from longway.tables.table import refuse

SPLITS = ("train", "val", "test")


@dataclass(frozen=True, eq=False)
class Examples:
    """Rows of inputs, labels and annotations. Inputs are read when a batch needs them.

    It is also a PyTorch map-style data set, whose items collate to batches.
    """

    knowledge: Knowledge
    inputs: Mapping[str, Column]
    values: Rows
    """A position for each slot of the task, or `UNKNOWN`."""
    splits: NDArray[np.int8]
    """Indices into `SPLITS`."""
    source: str
    lines: Indices
    """The number by which the source knows each row."""
    formats: Mapping[str, InputFormat] = field(default_factory=dict)
    tasks: NDArray[np.str_] | None = None
    """The task of each row, in a stream."""
    warnings: tuple[str, ...] = ()
    """What looked wrong when they were read."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, row: int) -> Batch:
        return {key: value[0] for key, value in self.batch([row]).items()}

    def __repr__(self) -> str:
        return f"Examples({self.source!r}, {len(self):,} rows)"

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of one example of each input."""
        first = np.zeros(1, np.int64)
        return {name: tuple(column.take(first).shape[1:]) for name, column in self.inputs.items()}

    @property
    def modalities(self) -> dict[str, InputFormat]:
        """For each input, how it was read, and how it is trained on and shown."""
        if self.formats.keys() >= self.inputs.keys():
            return {name: self.formats[name] for name in self.inputs}
        return {n: self.formats.get(n) or bare_tensors(shape) for n, shape in self.shapes.items()}

    def show(self, name: str, row: int, *, whole: bool = False) -> Shown:
        """One input, for a person. `whole` gives an image at its own size."""
        column = self.inputs[name]
        tensor = column.take(np.array([row]))[0]
        return self.modalities[name].show(column.original(row), tensor, whole=whole)

    def read_by(self, reader: InputReader) -> Examples:
        """The same rows in the formats of `reader`. Inputs that have other ones are read again."""
        findings, own = Findings(), self.modalities
        inputs: dict[str, Column] = {}
        for encoder in self.knowledge.encoders:
            if missing := [item.name for item in encoder.inputs if item.name not in own]:
                raise DataError(f"{self.source} has no input {missing[0]!r}.")
            columns = {item.name: self.inputs[item.name] for item in encoder.inputs}
            inputs |= reader.read_again(encoder, columns, own, findings)
        refuse(findings.problems)
        warnings = tuple(dict.fromkeys([*self.warnings, *findings.warnings]))
        return replace(self, inputs=inputs, formats=dict(reader.formats), warnings=warnings)

    @property
    def annotated(self) -> bool:
        """Whether any row has a concept filled in that an input shows."""
        return bool((self.values[:, self.knowledge.shown_slots] != UNKNOWN).any())

    def place(self, row: int) -> str:
        """Where a row came from, for a message."""
        return f"{self.source}, row {self.lines[row]}"

    def rows(self, selection: Any) -> Examples:
        """The rows that a slice, a mask or an array of indices selects."""
        return replace(
            self,
            inputs={name: column[selection] for name, column in self.inputs.items()},
            values=self.values[selection],
            splits=self.splits[selection],
            lines=self.lines[selection],
            tasks=None if self.tasks is None else self.tasks[selection],
        )

    @staticmethod
    def joined(parts: Sequence[Examples]) -> Examples:
        """The rows of `parts`, which must have the same rules, one after another."""
        first = parts[0]
        if any(part.knowledge.tables != first.knowledge.tables for part in parts):
            raise DataError(f"{first.source}: rows under different rules cannot be trained as one.")
        if any(part.formats and part.formats != first.formats for part in parts):
            reader = InputReader(first.modalities)
            parts = [part.read_by(reader) for part in parts]
        tasks = [part.tasks for part in parts if part.tasks is not None]
        return replace(
            first,
            inputs={
                name: Column.joined([part.inputs[name] for part in parts]) for name in first.inputs
            },
            values=np.concatenate([part.values for part in parts]),
            splits=np.concatenate([part.splits for part in parts]),
            lines=np.concatenate([part.lines for part in parts]),
            tasks=np.concatenate(tasks) if len(tasks) == len(parts) else None,
        )

    def under(self, knowledge: Knowledge) -> Examples:
        """The same rows for another task. A label carries over if it means the same there."""
        old = self.knowledge
        if knowledge is old:
            return self
        labels = shared_labels(old, knowledge)
        values = np.full((len(self), len(knowledge.slots)), UNKNOWN, np.int32)
        for index, slot in enumerate(knowledge.slots):
            role, before = slot.variable.role, old.declared.slot_index.get(slot.name)
            if before is not None and (role != "label" or slot.variable.name in labels):
                domain = old.slots[before].domain
                values[:, index] = _recoded(self.values[:, before], domain, slot.domain)
            if role == "given" and (values[:, index] == UNKNOWN).any():
                raise DataError(f"{self.source} has no values for the given {slot.name!r}.")
        return replace(self, knowledge=knowledge, values=values)

    def split(self, name: str) -> Examples:
        """The `train`, `val` or `test` rows."""
        if name not in SPLITS:
            raise DataError(f"{name!r} is not a split. The splits are {', '.join(SPLITS)}.")
        return self.rows(self.splits == SPLITS.index(name))

    def spread(self, most: int) -> Examples:
        """At most `most` rows, drawn from all over. The same rows every time."""
        if len(self) <= most:
            return self
        return self.rows(np.sort(np.random.default_rng(0).choice(len(self), most, replace=False)))

    def batch(self, rows: Sequence[int] | Indices) -> Batch:
        """Some rows as tensors. Each concept and label NAME comes with a mask, `NAME_known`."""
        rows = np.asarray(rows, np.int64)
        return take_all(self.inputs, rows) | self.observations(rows)

    def observations(self, rows: Indices) -> Batch:
        """A batch without the inputs."""
        found, batch = torch.from_numpy(self.values[rows]).long(), {}
        for name, variable in self.knowledge.declared.variables.items():
            own = found[:, variable.slots.start : variable.slots.stop]
            batch[name] = codec.values_at(variable, own.clamp(min=0), (len(found),))
            if variable.role != "given":
                batch[codec.companion(self.knowledge, name, "known")] = (own >= 0).reshape(
                    batch[name].shape
                )
        return batch

    def batches(self, size: int = 256) -> Iterator[Batch]:
        """Every row once, in order."""
        for start in range(0, len(self), size):
            yield self.batch(np.arange(start, min(start + size, len(self))))

    def keep_annotations(
        self,
        annotated: Annotation | Iterable[Annotation] | None = None,
        *,
        rate: float = 1.0,
        seed: int = 0,
    ) -> Examples:
        """Blank the concepts of the training rows, but for a share `rate` of the rows.

        In those, `annotated` (such as `"digit=4"`) limits which cells are kept.
        """
        keep = np.random.default_rng(seed).random((len(self), 1)) < rate
        if annotated is not None:
            keep = keep & covered(parse_pins(self.knowledge, annotated), self.values)
        return self._only(keep)

    def keep_one_each(self, units: Iterable[Annotation], *, seed: int = 0) -> Examples:
        """Blank the concepts of the training rows, but for one random input for each of `units`.

        This plays the person who follows a plan, for experiments on data with known concepts.
        """
        random = np.random.default_rng(seed)
        keep = np.zeros(self.values.shape, bool)
        for unit in units:
            pins = parse_pins(self.knowledge, unit)
            matches = [covered([pin], self.values).any(axis=1) & (self.splits == 0) for pin in pins]
            found = np.argwhere(np.stack(matches))
            if not len(found):
                raise DataError(f"{self.source}: no training row shows {unit}.")
            pin, row = random.choice(found)
            keep[row, [slot for slot, _ in pins[pin]]] = True
        return self._only(keep)

    def _only(self, keep: NDArray[np.bool_]) -> Examples:
        hidden = ~keep & (self.splits == 0)[:, None]
        hidden = hidden & (np.arange(self.values.shape[1]) < len(self.knowledge.concept_slots))
        return replace(self, values=np.where(hidden, UNKNOWN, self.values).astype(np.int32))

    def annotate(self, annotations: Mapping[int, Mapping[str, object]]) -> Examples:
        """Fill in some concepts, such as `{17: {"a": 4}}`. Rows are counted from 0."""
        if not isinstance(annotations, Mapping) or not all(
            isinstance(concepts, Mapping) for concepts in annotations.values()
        ):
            raise DataError("annotations must be dicts by row, such as {17: {'a': 4}}.")
        values = self.values.copy()
        for row, concepts in annotations.items():
            if row not in range(len(self)):
                raise DataError(f"{self.source} has {len(self):,} rows, and no row {row!r}.")
            names = (name.partition("[")[0] for name in concepts)
            codec.check_names([*names], self.knowledge.concepts, "concept")
            table = table_of(self.knowledge, [concepts], f"the annotation of row {row}")
            (found,) = read_values(self.knowledge, replace(table, lines=[row]))
            values[row] = np.where(found == UNKNOWN, values[row], found)
            absent = self.knowledge.declared.absent(values[[row]])[0]
            if len(past := np.flatnonzero(absent & (found != UNKNOWN))):
                name = self.knowledge.slots[past[0]].name
                raise DataError(f"{self.place(row)}: {name} is past the end of its array.")
        return replace(self, values=values)

    def support(self) -> list[dict[str, Any]]:
        """The distinct training rows whose concepts are all known, to pass as a `support`."""
        rows = self.values[self.splits == 0]
        settled = (rows != UNKNOWN) | self.knowledge.declared.absent(rows)
        rows = rows[settled[:, self.knowledge.shown_slots].all(axis=1)]
        return [named(self.knowledge, row) for row in np.unique(rows, axis=0).tolist()]

    @property
    def files(self) -> set[str]:
        """The files that the inputs came from."""
        return {path for column in self.inputs.values() for path in column.paths if path}

    def input_digests(self) -> NDArray[np.int64]:
        """A 64-bit hash of each row's inputs. It reads them all."""
        digests = []
        for start in range(0, len(self), 64):
            rows = np.arange(start, min(start + 64, len(self)))
            items = (self.inputs[name].take(rows).detach().cpu() for name in sorted(self.inputs))
            raw = [item.reshape(len(rows), -1).contiguous().view(torch.uint8) for item in items]
            for row in torch.cat(raw, 1).numpy():
                digests.append(hashlib.blake2b(row.data, digest_size=8).digest())
        return np.frombuffer(b"".join(digests), "<i8").astype(np.int64)

    def fingerprint(self, input_digests: NDArray[np.int64] | None = None) -> str:
        """A digest of the inputs, labels, annotations and splits of every row.

        Pass the `input_digests` if you have them, so that the inputs are not read again.
        """
        inputs = self.input_digests() if input_digests is None else input_digests
        parts = self.values, self.splits, inputs
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()


def _recoded(positions: Rows, old: Domain, new: Domain) -> Rows:
    """Positions in `old` as positions in `new`. A value that `new` lacks is unknown."""
    if old == new:
        return positions
    occurring, inverse = np.unique(positions, return_inverse=True)
    moved = [None if p == UNKNOWN else new.position(old.values[p]) for p in occurring.tolist()]
    return np.array([UNKNOWN if p is None else p for p in moved], np.int32)[inverse]
