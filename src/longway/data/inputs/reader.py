"""The input columns of a data table: files, or numbers."""

import fnmatch
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from longway.data.inputs import images
from longway.data.inputs.files import Files, InputFormat
from longway.data.inputs.paths import Locator
from longway.data.inputs.stores import Column, InMemory, Spool, Store
from longway.errors import DataError, listing
from longway.knowledge.variables import Input
from longway.progress import Progress, silent
from longway.tables import cells
from longway.tables.reader import Table, folded

_SAMPLE = 400
_SPOOLED_VALUES = 2**14


@dataclass
class InputReader:
    """Reads inputs as `formats` say, and adds the format that it chooses for any other."""

    formats: dict[str, InputFormat] = field(default_factory=dict)
    image_size: int | None = None
    backbone: str | None = None
    """Naming it here allows its download. One that only `formats` name is never fetched."""
    device: str = "cpu"
    progress: Progress = silent

    def numeric(self, table: Table, item: Input) -> Column:
        if item.name not in self.formats:
            taken = {table.find(name) for name in table.reserved}
            pattern = str(item.columns).casefold()
            names = [
                name
                for index, name in enumerate(table.header)
                if name and index not in taken
                if fnmatch.fnmatchcase(name.casefold(), pattern)
                or fnmatch.fnmatchcase(name.casefold().replace(" ", "_"), pattern)
            ]
            if not names:
                raise DataError(
                    f"{table.name}: no column matches {item.columns!r}, the pattern of the input "
                    f"{item.name!r}. The columns are {listing(table.header)}."
                )
            names.sort(key=folded)
            self.formats[item.name] = InputFormat(
                kind="columns", shape=(len(names),), columns=tuple(names)
            )
        matrix = cells.numbers(table, self.formats[item.name].columns)
        return Column(InMemory(torch.from_numpy(matrix)), np.arange(len(table)))

    def files(
        self, table: Table, names: Sequence[str], problems: list[str]
    ) -> Mapping[str, Column]:
        """Inputs that share an encoder. Every file is read once, and each bad one is a problem."""
        locate = Locator(Path(table.name).parent)
        columns = {name: table.column(name) for name in names}
        index: dict[str, int] = {}
        paths: list[str] = []
        causes: dict[int, DataError] = {}
        for cell in dict.fromkeys(cell for column in columns.values() for cell in column):
            index[cell] = len(paths)
            try:
                paths.append(locate(cell))
            except DataError as error:
                causes[len(paths)] = error
                paths.append("")
        found = [path for path in paths if path]
        chosen = self.formats.get(names[0]) or self._choose(found[:: 1 + len(found) // _SAMPLE])
        self.formats.update(dict.fromkeys(names, chosen))
        store = self._load(paths, chosen, causes)
        if causes:
            problems += [
                f"{table.place(row, name)}: {column[row].strip()[:200]!r} "
                f"{causes[index[column[row]]]}"
                for row in range(len(table))
                for name, column in columns.items()
                if index[column[row]] in causes
            ]
        return {
            name: Column(store, np.array([index[cell] for cell in column]), paths)
            for name, column in columns.items()
        }

    def _choose(self, sample: Sequence[str]) -> InputFormat:
        arrays = [path for path in sample if path.lower().endswith(".npy")]
        if len(arrays) > len(sample) / 2:
            return InputFormat(kind="array", shape=_usual_shape(images.read_array, arrays))
        if self.backbone:
            chosen = InputFormat(kind="image", shape=(), backbone=self.backbone)
            decode = Files(sample, chosen, self.backbone, self.device).decoder()
            return chosen.model_copy(update={"shape": _usual_shape(decode, sample[:8])})
        return InputFormat(kind="image", shape=images.common_shape(sample, self.image_size))

    def _load(
        self, paths: Sequence[str], chosen: InputFormat, causes: dict[int, DataError]
    ) -> Store:
        """Decode every file, adding the bad ones to `causes`. Large arrays are not copied."""
        source = Files(paths, chosen, self.backbone, self.device)
        large = chosen.kind == "array" and math.prod(chosen.shape) > _SPOOLED_VALUES
        spool = None if large else Spool(source)
        decode = source.decoder()
        for index, path in enumerate(paths):
            self.progress("reading inputs", index + 1, len(paths))
            if index in causes:
                continue
            try:
                item = decode(path)
            except DataError as error:
                causes[index] = error
                continue
            if item.shape != chosen.shape:
                cause = f"has the shape {item.shape}, not {chosen.shape} as the others."
                causes[index] = DataError(cause)
            elif spool:
                spool.put(index, item)
        return spool or source


def _usual_shape(read: Callable[[str], NDArray[Any]], paths: Sequence[str]) -> tuple[int, ...]:
    shapes = []
    for path in paths[:25]:
        try:
            shapes.append(read(path).shape)
        except DataError:
            continue  # reported with its row when all are read
    return max(shapes, key=shapes.count, default=(1,))
