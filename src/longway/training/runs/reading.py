"""Reading rows to predict: with their filled concept cells, or just one of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from longway.data.examples import Examples
from longway.data.inputs.reader import InputReader
from longway.data.items import lengths_of, record_of
from longway.data.loading import Data, is_an_input, read_examples, table_in
from longway.errors import DataError
from longway.knowledge import Knowledge
from longway.knowledge.diagram import UNKNOWN
from longway.tables.opening import is_table, table_of
from longway.tables.rows import misspelt, read_values
from longway.tables.table import Table


def _opened(knowledge: Knowledge, data: Any) -> Any:
    """`data`, as a `Table` if it is one, so that it is parsed only once."""
    return table_in(knowledge, data) if is_table(data) and not is_an_input(data) else data


def with_concepts(knowledge: Knowledge, data: Data, reader: InputReader) -> Examples:
    """The rows' inputs, givens and filled concept cells. Labels are not needed."""
    source = _opened(knowledge, data)
    examples = read_examples(knowledge, source, labelled=False, reader=reader)
    if isinstance(source, Table):
        examples = _filled_from(source, examples)
    elif not isinstance(source, Examples | str | Path):
        items = ((source[row], examples.place(row)) for row in range(len(examples)))
        records = (lengths_of(knowledge, *own) | record_of(knowledge, own[0]) for own in items)
        examples = _filled_from(table_of(knowledge, records, examples.source), examples)
    empty = f"{examples.source}: no concept cell is filled in, so nothing was taken as true."
    filled = examples.values[:, knowledge.concept_slots] != UNKNOWN
    if filled.any() or empty in examples.warnings:
        return examples
    return replace(examples, warnings=(*examples.warnings, empty))


def _filled_from(table: Table, examples: Examples) -> Examples:
    knowledge = examples.knowledge
    slots, given = knowledge.concept_slots, knowledge.given_slots
    values = read_values(knowledge, table, filled=given, slots=slots + given)
    used = [name for own in examples.formats.values() for name in getattr(own, "columns", ())]
    near = misspelt(table, [knowledge.slots[slot].name for slot in slots], used)
    warnings = (*examples.warnings, *(f"{text} It was not used." for text in near))
    return replace(examples, values=values, warnings=warnings)


def one_row(
    knowledge: Knowledge, data: Data, row: int, reader: InputReader, *, concepts: bool
) -> Examples:
    """The row that `data` knows by the number `row`. No other row's inputs are read."""
    source, name = _opened(knowledge, data), None
    if isinstance(source, Table):
        source = source.rows([_index(source.name, list(source.lines), row)])
    elif isinstance(source, Examples):
        source = source.rows([_index(source.source, source.lines.tolist(), row)])
    elif hasattr(source, "__getitem__") and not isinstance(source, str | Mapping):
        name = f"the data set {type(source).__name__}"
        source = [source[_index(name, range(len(source)), row)]]
    if concepts:
        examples = with_concepts(knowledge, source, reader)
    else:
        examples = read_examples(knowledge, source, labelled=False, reader=reader)
    if name is not None:
        return replace(examples, source=name, lines=np.array([row]))
    return examples.rows([_index(examples.source, examples.lines.tolist(), row)])


def _index(source: str, lines: Sequence[int], row: int) -> int:
    if row in lines:
        return lines.index(row)
    if not lines:
        raise DataError(f"{source} has no rows.")
    first, last = min(lines), max(lines)
    if 0 < row < first:
        cause = f"row {row} is not a row of data: the header is above row {first}"
    else:
        cause = f"row {row} is empty" if first < row < last else f"there is no row {row}"
    raise DataError(f"{source}: {cause}. The rows of data are numbered {first} to {last}.")
