"""Reading a pandas or Polars frame, or an Arrow table."""

from collections.abc import Collection
from typing import Any

import numpy as np

from longway.errors import DataError
from longway.tables.table import Cells, Table, as_text, tidy

_LIBRARIES = ("pandas", "polars", "pyarrow")
_MISSING = ("NAType", "NaTType")


def is_frame(source: object) -> bool:
    """Whether `source` is a frame. This imports none of their libraries."""
    return any(
        kind.__module__.partition(".")[0] in _LIBRARIES
        and kind.__name__ in ("DataFrame", "LazyFrame", "Table")
        for kind in type(source).__mro__
    )


def read_frame(frame: Any, name: str, expected: Collection[str]) -> Table:
    """Every column of `frame`, and those levels of a pandas index that are `expected`."""
    import narwhals

    if hasattr(frame, "iloc"):  # narwhals refuses repeated names, which only pandas allows
        levels = [n for n in frame.index.names if n in expected and n not in frame.columns]
        frame = frame.reset_index(levels) if levels else frame
        names, series = list(frame.columns), [column for _, column in frame.items()]
    elif hasattr(frame, "column_names"):
        names, series = frame.column_names, frame.columns
    else:
        frame = frame.lazy().collect()
        names, series = frame.columns, frame.get_columns()
    header, columns = [tidy(as_text(title)) for title in names], []
    for title, column in zip(header, series, strict=True):
        try:
            columns.append(_cells(narwhals.from_native(column, series_only=True)))
        except (ValueError, OverflowError, NotImplementedError) as error:
            raise DataError(f"{name}: the column {title!r} cannot be read: {error}") from None
    return Table(name, header, columns, range(len(frame)), frozenset(expected))


def _cells(series: Any) -> Cells:
    missing = series.is_null().to_numpy().astype(bool)
    if series.dtype.is_integer() or series.dtype.is_float() or series.dtype.is_boolean():
        present = np.asarray(series.drop_nulls().to_numpy())
        if present.dtype.kind in "biuf":
            data = np.zeros(len(missing), present.dtype)
            data[~missing] = present
            return np.ma.MaskedArray(data, missing | np.isnan(data))
    pairs = zip(series.to_list(), missing.tolist(), strict=True)
    return [None if absent else plain(cell) for cell, absent in pairs]


def plain(cell: Any) -> Any:
    """A cell with NumPy's scalars as Python's, and with None for what stands for no value."""
    if isinstance(cell, np.number | np.bool_ | np.str_):
        cell = cell.item()
    missing = cell != cell if isinstance(cell, float) else type(cell).__name__ in _MISSING
    return None if missing else cell
