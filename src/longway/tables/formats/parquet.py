"""Reading Parquet, through pyarrow."""

from collections.abc import Collection
from typing import Any

from longway.errors import DataError, LongwayError
from longway.tables.formats.frames import read_frame
from longway.tables.formats.limits import check_size
from longway.tables.table import Table

_WIDTHS = {"BOOLEAN": 1, "INT64": 8, "INT96": 8, "DOUBLE": 8}


def require_pyarrow(name: str) -> None:
    try:
        import pyarrow.parquet  # noqa: F401
    except ImportError:
        raise DataError(f'{name}: Parquet needs pyarrow: pip install "longway[parquet]".') from None


def read_parquet(content: bytes, name: str, expected: Collection[str]) -> Table:
    """Rows count from 0. An index that pandas stored is left out, unless it is `expected`."""
    require_pyarrow(name)
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        metadata = pq.read_metadata(pa.BufferReader(content))
        _check_declared_size(metadata, name)
        # A long string that every row repeats is stored once. Count before making the copies.
        strings = [leaf.path for leaf in metadata.schema if leaf.physical_type == "BYTE_ARRAY"]
        with pq.ParquetFile(pa.BufferReader(content), read_dictionary=strings) as file:
            table = file.read(use_threads=False)
        chunks = (chunk for column in table.columns for chunk in column.chunks)
        check_size(name, unpacked_bytes=sum(map(_unpacked_bytes, chunks)))
        index = (table.schema.pandas_metadata or {}).get("index_columns", [])
        kept = [i for i, n in enumerate(table.column_names) if n in expected or n not in index]
        return read_frame(table.select(kept), name, expected)
    except LongwayError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{name}: this Parquet file cannot be read: {error}") from None


def _check_declared_size(metadata: Any, name: str) -> None:
    cells = stored = decoded = 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for index, leaf in enumerate(metadata.schema):
            chunk = group.column(index)
            cells += chunk.num_values
            stored += chunk.total_uncompressed_size
            decoded += chunk.num_values * max(leaf.length, _WIDTHS.get(leaf.physical_type, 4))
    check_size(name, cells=cells, unpacked_bytes=max(stored, decoded))


def _unpacked_bytes(array: Any) -> int:
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_dictionary(array.type) and not pa.types.is_primitive(array.type.value_type):
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    if pa.types.is_struct(array.type):
        return sum(map(_unpacked_bytes, array.flatten()))
    return _unpacked_bytes(array.values) if hasattr(array, "values") else int(array.nbytes)
