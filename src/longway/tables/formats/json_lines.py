"""Reading JSON Lines: an object on each line."""

import json
from collections import Counter
from typing import Any

from longway.errors import DataError
from longway.tables.formats.limits import check_size
from longway.tables.table import Cells, Table, tidy


def read_json_lines(text: str, name: str) -> Table:
    """The columns are the keys that any line has."""
    decode = json.JSONDecoder(object_pairs_hook=_object, parse_constant=_constant).decode
    advice = 'Each line must hold one object, such as {"a": 1, "b": 2}.'
    records, lines = [], []
    for number, line in enumerate(text.split("\n"), 1):
        if not (line := line.lstrip("\ufeff").strip()):
            continue
        try:
            record = decode(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise DataError(f"{name}, row {number}: {cause}. {advice}") from None
        if not isinstance(record, dict):
            raise DataError(f"{name}, row {number}: this is not an object. {advice}")
        records.append(record)
        lines.append(number)
    keys = dict.fromkeys(key for record in records for key in record)
    check_size(name, cells=len(keys) * len(records))
    columns: list[Cells] = [[record.get(key) for record in records] for key in keys]
    return Table(name, list(map(tidy, keys)), columns, lines)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"The key {key[:80]!r} is there twice")
    return record


def _constant(word: str) -> float | None:
    return None if word == "NaN" else float(word)
