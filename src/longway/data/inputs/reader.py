"""`InputReader`: from inputs as they are given to checked columns, ready for batches."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from longway.data.inputs import choosing
from longway.data.inputs.choosing import Wishes
from longway.data.inputs.modalities.arrays import Arrays, Tensors
from longway.data.inputs.modalities.base import Access, InputFormat
from longway.data.inputs.modalities.columns import Features
from longway.data.inputs.modalities.embedded import Embedded
from longway.data.inputs.sources import ABSENT, FeatureColumns, Given, Indices, Source, fetched
from longway.data.inputs.stores import Column, Decoding, InMemory, Spool, Store, Tabular
from longway.errors import DataError, LongwayError, listing
from longway.knowledge.variables import Encoder
from longway.progress import Progress, silent


@dataclass
class Findings:
    """What is wrong with some inputs, and what is only odd."""

    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass
class InputReader:
    """Reads inputs as `formats` say, and adds the format that it chooses for any other."""

    formats: dict[str, InputFormat] = field(default_factory=dict)
    wishes: Wishes = field(default_factory=Wishes)
    """Naming a backbone here allows its download. One that only `formats` name is never fetched."""
    device: str = "cpu"
    progress: Progress = silent

    def choose(self, encoder: Encoder, given: Mapping[str, Given]) -> None:
        """Give a format to each input of `encoder` that has none."""
        new = [item for item in encoder.inputs if item.name not in self.formats]
        tabular = [item for item in new if isinstance(given[item.name].source, FeatureColumns)]
        self.formats |= choosing.choose_features(tabular, given, self.wishes)
        if names := [item.name for item in new if item not in tabular]:
            if not (others := {name: given[name] for name in names if len(given[name].source)}):
                raise DataError(f"no row has the input {listing(names, 4)}.")
            models = [choosing.split_backbone(entry)[1] for entry in self.wishes.backbones]
            access = Access(self.device, dict(zip(models, models, strict=True)))
            self.formats |= choosing.choose(encoder, others, self.wishes, access)
            self.formats |= {n: self.formats[next(iter(others))] for n in names if n not in others}

    def read(
        self, encoder: Encoder, given: Mapping[str, Given], findings: Findings
    ) -> dict[str, Column]:
        """The inputs of one encoder. Every item is read once, and each bad one is a problem."""
        self.choose(encoder, given)
        if self.wishes.spare:
            self._grow(given)
        stores: dict[Source, Store] = {}
        scans = []
        columns = {}
        for name, (source, items) in given.items():
            chosen = self.formats[name]
            if isinstance(source, FeatureColumns) and isinstance(chosen, Features):
                stores[source] = Tabular(source, chosen, encoded := chosen.encode(source.table))
                findings.warnings += encoded.warnings
            elif source not in stores:
                decoding = Decoding(source, chosen, self._access(encoder, chosen))
                kept = (
                    len(source) and not source.live and chosen.worth_keeping(decoding.original(0))
                )
                stores[source] = (spool := Spool(decoding) if kept else None) or decoding
                scans.append(self._scan(decoding, spool, findings))
            columns[name] = Column(stores[source], items, source.paths)
        for _ in itertools.zip_longest(*scans):  # in step, so that a data set gives each row once
            pass
        if findings.problems or not any((own.items == ABSENT).any() for own in given.values()):
            return columns
        return self._with_blanks(columns)

    def _with_blanks(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        """Zeros, of the type that the encoder's other inputs have."""
        present = ((own.store, own.items[own.items != ABSENT][:1]) for own in columns.values())
        dtypes = (store.take(first).dtype for store, first in present if len(first))
        dtype = next(dtypes, torch.float32)
        return {
            name: replace(own, blank=torch.zeros(self.formats[name].shape, dtype=dtype))
            for name, own in columns.items()
        }

    def _grow(self, given: Mapping[str, Given]) -> None:
        """Inputs that share an encoder give a new category the same place."""
        tabular = {
            name: (source.training_rows, chosen)
            for name, (source, _) in given.items()
            if isinstance(source, FeatureColumns) and source.training.any()
            if isinstance(chosen := self.formats[name], Features)
        }
        for name, (_, chosen) in tabular.items():
            alike = [(t, own.columns) for t, own in tabular.values() if own.shape == chosen.shape]
            self.formats[name] = chosen.grown(alike)

    def _access(self, encoder: Encoder, chosen: InputFormat) -> Access:
        """The user may name a run's backbone again, or the place to which it has moved."""
        if not isinstance(chosen, Embedded):
            return Access(self.device)
        models = [choosing.split_backbone(entry)[1] for entry in self.wishes.backbones]
        if chosen.backbone in models:
            return Access(self.device, {chosen.backbone: chosen.backbone})
        names = choosing.names_of(encoder, encoder.inputs, chosen.reads)
        model = self.wishes.backbone_for(names, chosen.reads)
        return Access(self.device, {chosen.backbone: model} if model else {})

    def _scan(self, decoding: Decoding, spool: Spool | None, findings: Findings) -> Iterator[None]:
        """Decode every item, pausing after each chunk."""
        source, size = decoding.source, decoding.format.chunk
        causes: dict[int, DataError] = {}
        noted: dict[str, list[int]] = {}
        for start in range(0, len(source), size):
            items = np.arange(start, min(start + size, len(source)))
            for item, (found, notes) in zip(items.tolist(), decoding.decode(items), strict=True):
                if isinstance(found, DataError):
                    causes[item] = found
                elif spool is not None:
                    spool.put(item, found)
                for note in notes:
                    noted.setdefault(note, []).append(item)
            self.progress("reading inputs", int(items[-1]) + 1, len(source))
            yield
        findings.problems += [f"{place} {causes[item]}" for item, place in source.uses(causes)]
        for note, (first, *others) in itertools.islice(noted.items(), 10):
            more = f" So too for {len(others):,} more input(s)." if others else ""
            findings.warnings.append(f"{source.place(first)} {note}{more}")

    def read_again(
        self,
        encoder: Encoder,
        columns: Mapping[str, Column],
        formats: Mapping[str, InputFormat],
        findings: Findings,
    ) -> dict[str, Column]:
        """Inputs that were read in `formats`, perhaps by another reader, as this one reads them."""
        given = {name: _given(name, column) for name, column in columns.items()}
        for name in given.keys() - self.formats.keys():
            if not self._would_differ(name, formats[name], given[name]):
                self.formats[name] = formats[name]
        self.choose(encoder, given)
        if self.wishes.spare:
            self._grow(given)
        if all(_same(self.formats[name], formats[name], columns[name]) for name in columns):
            return dict(columns)
        return self.read(encoder, given, findings)

    def _would_differ(self, name: str, own: InputFormat, given: Given) -> bool:
        """Whether the wishes bear on an input that already has the format `own`."""
        wishes = self.wishes
        if isinstance(own, Features):
            return wishes.spare and isinstance(given.source, FeatureColumns)
        if isinstance(own, Tensors | Arrays):
            return name in wishes.built
        return not isinstance(own, Embedded) and bool(wishes.backbones or wishes.raw)

    def require_wishes_met(self) -> None:
        """Refuse a backbone or a `raw` that no input took. Where none could, it has no effect."""
        formats = self.formats.values()
        used = {own.backbone for own in formats if isinstance(own, Embedded)}
        if all(isinstance(own, Tensors | Arrays | Features) for own in formats):
            used |= {*self.wishes.backbones}
        for entry in self.wishes.backbones:
            if entry not in self.wishes.granted and choosing.split_backbone(entry)[1] not in used:
                raise LongwayError(
                    f"no input took the backbone {entry!r}. Give a model that reads images, text "
                    "or audio as the task has them, by itself or as INPUT=MODEL."
                )


def _same(wanted: InputFormat, own: InputFormat, column: Column) -> bool:
    """Whether reading `column` again would change nothing. Bare vectors in memory are the usual."""
    if isinstance(wanted, Arrays) and isinstance(own, Tensors):
        is_float = isinstance(column.store, InMemory) and column.store.items.is_floating_point()
        return is_float and wanted.scales is None and wanted.shape == own.shape
    return wanted == own


def _given(name: str, column: Column) -> Given:
    if (source := getattr(column.store, "source", None)) is not None:
        return Given(cast(Source, source), column.items)
    training, absent = np.ones(len(column.items), bool), column.items == ABSENT
    return fetched(partial(_originals, column), training, "the examples", name, absent)


def _originals(column: Column, rows: Indices) -> list[Any]:
    tensors: Sequence[Tensor] = column.take(rows).unbind()
    found = (column.original(row) for row in rows.tolist())
    return [t if own is None else own for own, t in zip(found, tensors, strict=True)]
