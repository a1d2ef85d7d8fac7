"""Feature columns of a table: numbers with gaps, outliers or offsets, and categories."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from longway.data.inputs.decoding import features
from longway.data.inputs.decoding.arrays import as_array, finite
from longway.data.inputs.decoding.scales import Matrix, Scales
from longway.data.inputs.modalities.base import InputFormat, Note, Shown
from longway.data.inputs.sources import FeatureColumns, Row
from longway.errors import DataError, LimitError, listing
from longway.nn.encoders.modality import Modality
from longway.nn.encoders.networks import MLP, Shape
from longway.tables.table import Table, as_text, refuse, tidy

MOST_CATEGORIES = 1000
_LEAST_ROOM = 8
_SHOWN_COLUMNS, _NAMED_COLUMNS = 200, 10


class Categories(NamedTuple):
    names: tuple[str, ...]
    room: int
    """The places that they have in the vector. A stream keeps some for its later tasks."""


class Encoded(NamedTuple):
    """The rows of a table. Their categories become one-hot only when a batch needs them."""

    dense: Tensor
    codes: Tensor
    """`(rows, categorical columns)`: a place in the vector, or -1 for an unknown category."""
    warnings: list[str]


class Features(InputFormat, frozen=True):
    """The numbers, then a mark for each column that has gaps, then the categories as one-hot.

    Columns are known by their index, so that inputs which share an encoder can share the rest.
    """

    kind: Literal["columns"] = "columns"
    columns: tuple[str, ...]
    categories: dict[int, Categories] = Field(default_factory=dict)
    flags: dict[int, str] = Field(default_factory=dict)
    """The columns of true and false, each with the letters that it may use for them."""
    gaps: tuple[int, ...] = ()
    """Indices among the numbers."""
    scales: Scales | None = None
    """None in a run that began in format 1, which takes numbers as they are, and no gap."""
    medians: tuple[float, ...] = ()
    """What fills a gap, after the `scales`."""

    @classmethod
    def choose(
        cls, inputs: Sequence[tuple[FeatureColumns, list[str]]], declared: set[int], *, spare: bool
    ) -> Self:
        """From the training rows of some inputs, each with as many columns.

        Args:
            declared: the columns that the task calls categorical.
            spare: leave room for more categories.
        """
        names = inputs[0][1]
        tables = [(source.training_rows, own) for source, own in inputs]
        kinds = features.kinds_of(tables, declared)
        categories = {}
        for index in (index for index, kind in enumerate(kinds) if kind == "categories"):
            found = {
                n for table, own in tables for n in features.categories_in(table, own[index])[0]
            }
            if len(found) > MOST_CATEGORIES:
                raise LimitError(
                    f"{tables[0][0].name}: the column {names[index]!r} has {len(found):,} "
                    f"categories, past the limit of {MOST_CATEGORIES:,}. Merge the rare ones."
                )
            room = len(found) + (max(_LEAST_ROOM, len(found)) if spare else 0)
            categories[index] = Categories(tuple(sorted(found)), room)
        flags = {i: kind.letters for i, kind in enumerate(kinds) if isinstance(kind, features.Flag)}
        draft = cls(shape=(), columns=tuple(names), categories=categories, flags=flags)
        matrix = np.concatenate([draft.named(own)._numbers(table) for table, own in tables])
        scales, gaps = Scales.fit(matrix), np.flatnonzero(np.isnan(matrix).any(axis=0))
        filled = (column[~np.isnan(column)] for column in scales.apply(matrix).T)
        width = matrix.shape[1] + len(gaps) + sum(own.room for own in categories.values())
        fitted = {
            "shape": (width,),
            "gaps": tuple(gaps.tolist()),
            "scales": scales,
            "medians": tuple(float(np.median(known)) if len(known) else 0.0 for known in filled),
        }
        return draft.model_copy(update=fitted)

    def named(self, columns: Sequence[str]) -> Self:
        """The same format, for another input's columns."""
        return self.model_copy(update={"columns": tuple(columns)})

    def grown(self, tables: Sequence[tuple[Table, Sequence[str]]]) -> Self:
        """With the new categories of `tables`, as far as there is room for them."""
        categories = {}
        for index, (names, room) in self.categories.items():
            found = {
                n for table, own in tables for n in features.categories_in(table, own[index])[0]
            }
            categories[index] = Categories((*names, *sorted(found - {*names}))[:room], room)
        return self.model_copy(update={"categories": categories})

    # Reading

    @property
    def _numeric(self) -> list[int]:
        return [index for index in range(len(self.columns)) if index not in self.categories]

    def _numbers(self, table: Table) -> Matrix:
        names = [self.columns[index] for index in self._numeric]
        return features.numbers(table, names, [self.flags.get(index) for index in self._numeric])

    def encode(self, table: Table) -> Encoded:
        names = [self.columns[index] for index in self._numeric]
        matrix, warnings = self._numbers(table), list[str]()
        empty = np.isnan(matrix)
        if self.scales is None:
            cause = "a number is needed, since this run was trained without gaps."
            refuse([f"{table.place(r, names[c])}: {cause}" for r, c in np.argwhere(empty).tolist()])
        else:
            unmarked = empty & ~np.isin(np.arange(len(names)), self.gaps)
            for cells, text in (
                (self.scales.far(matrix), "is an outlier, and was moved towards the other values"),
                (unmarked, "has no value that training met, and was taken for the median"),
            ):
                warnings += _warnings(table, names, cells, text)
            matrix = np.where(empty, self.medians, self.scales.apply(matrix))
        dense = torch.from_numpy(np.hstack([matrix, empty[:, self.gaps]])).float()
        huge = (~dense.isfinite()).nonzero().tolist()
        refuse([f"{table.place(row, names[column])}: this is too large." for row, column in huge])

        codes, start = np.zeros((len(table), len(self.categories)), np.int32), dense.shape[1]
        for place, (index, (known, room)) in enumerate(self.categories.items()):
            found = features.codes(table, self.columns[index], known)
            codes[:, place], start = np.where(found < 0, -1, start + found), start + room
        names = [self.columns[index] for index in self.categories]
        text = "is a category that training never met, and counts as none of the others"
        warnings += _warnings(table, names, codes < 0, text)
        return Encoded(dense, torch.from_numpy(codes), warnings)

    def expand(self, dense: Tensor, codes: Tensor) -> Tensor:
        """Some rows of an `Encoded`, as vectors."""
        vectors = dense.new_zeros(len(dense), self.shape[0] + 1)  # the last takes the code -1
        vectors[:, : dense.shape[1]] = dense
        vectors[torch.arange(len(dense))[:, None], codes] = 1
        return vectors[:, :-1].contiguous()

    def decode(self, value: Any, note: Note) -> Tensor:
        """A row of a table, or a data set's vector of the columns' numbers."""
        if isinstance(value, Row):
            return self.expand(*self.encode(value.table.rows([value.index]))[:2])[0]
        vector = as_array(value).astype(np.float64).ravel()
        if self.categories or len(vector) != len(self.columns):
            raise DataError(f"must be given as the columns {listing(self.columns)}.")
        if self.scales is not None:
            empty = np.isnan(vector)
            filled = np.where(empty, self.medians, self.scales.apply(vector))
            vector = np.hstack([filled, empty[list(self.gaps)]])
        return finite(vector)

    # Training and showing

    def network(self, shape: Shape, outputs: int) -> nn.Module:
        """Only the numbers are scaled. A rare category would otherwise drown all the rest."""
        return MLP(shape, outputs, scaled=None if self._plain else len(self._numeric))

    def augment(self, inputs: Tensor) -> Tensor:
        """Only the numbers get noise."""
        if self._plain:
            return super().augment(inputs)
        numbers, rest = inputs.tensor_split([len(self._numeric)], dim=1)
        return torch.cat([super().augment(numbers), rest], 1) if numbers.numel() else inputs

    @property
    def _plain(self) -> bool:
        return not self.categories and not self.gaps

    def appearance(self, inputs: Tensor) -> Tensor:
        return super().appearance(inputs) if self._plain else self.spaced(inputs.float())

    def summary(self, inputs: Tensor) -> Tensor:
        return super().summary(inputs) if self._plain else inputs.float()

    def spaced(self, summaries: Tensor) -> Tensor:
        """A change of category counts as much as one of a number, however rare the category."""
        numbers, rest = summaries.tensor_split([len(self._numeric)], dim=1)
        numbers = super().spaced(numbers) if numbers.numel() else numbers
        return torch.cat([numbers, rest - rest.mean(0)], 1)

    def side_by_side(self) -> Modality:
        return Modality()

    def show(self, value: Any, tensor: Tensor, *, whole: bool) -> Shown:
        names = self.columns[:_SHOWN_COLUMNS]
        if isinstance(value, Row):
            cells = [tidy(as_text(value.table.cell(value.index, name))) for name in names]
            return Shown(features=list(zip(names, cells, strict=True)))
        if not self._plain:
            return Shown()
        numbers = tensor.double().numpy() + (self.scales.offsets if self.scales else 0)
        return Shown(features=[(name, f"{n:.7g}") for name, n in zip(names, numbers, strict=False)])


def _warnings(table: Table, names: Sequence[str], cells: NDArray[np.bool_], text: str) -> list[str]:
    """For each column with some of `cells`, a warning that names the first."""
    warnings = []
    columns = np.flatnonzero(cells.any(axis=0)).tolist()
    for column in columns[:_NAMED_COLUMNS]:
        first, *others = np.flatnonzero(cells[:, column]).tolist()
        cell = tidy(as_text(table.cell(first, names[column])))[:80]
        more = f" So too in {len(others):,} more row(s)." if others else ""
        warnings.append(f"{table.place(first, names[column])}: {cell!r} {text}.{more}")
    if rest := [names[column] for column in columns[_NAMED_COLUMNS:]]:
        warnings[-1] += f" So too in the columns {listing(rest)}."
    return warnings
