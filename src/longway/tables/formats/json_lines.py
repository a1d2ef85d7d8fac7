"""Reading JSON Lines: an object on each line. One array of objects is read too."""

import json
import re
from collections import Counter
from typing import Any

from longway.errors import DataError
from longway.tables.formats.limits import check_size
from longway.tables.table import Cells, Table, tidy

_ADVICE = 'Each row must be one object, such as {"a": 1, "b": 2}.'


def read_json_lines(text: str, name: str) -> Table:
    """The columns are the keys that any row has. The rows of an array count from 0."""
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_constant=_constant)
    if re.match(r"\s*\[\s*\{", text):
        records = dict(enumerate(_decoded(decoder, text, name)))
    else:
        lines = enumerate((line.lstrip("\ufeff").strip() for line in text.split("\n")), 1)
        records = {n: _decoded(decoder, line, f"{name}, row {n}") for n, line in lines if line}
    for number, record in records.items():
        if not isinstance(record, dict):
            raise DataError(f"{name}, row {number}: this is not an object. {_ADVICE}")
    keys = dict.fromkeys(key for record in records.values() for key in record)
    check_size(name, cells=len(keys) * len(records))
    columns: list[Cells] = [[record.get(key) for record in records.values()] for key in keys]
    return Table(name, list(map(tidy, keys)), columns, list(records))


def _decoded(decoder: json.JSONDecoder, text: str, place: str) -> Any:
    try:
        return decoder.decode(text)
    except (ValueError, RecursionError) as error:
        cause = error if "\n" in text else getattr(error, "msg", error)
        raise DataError(f"{place}: {cause}. {_ADVICE}") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"The key {key[:80]!r} is there twice")
    return record


def _constant(word: str) -> float | None:
    return None if word == "NaN" else float(word)
