"""Making `Examples` from a data table, a data frame or a PyTorch data set."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from longway import files
from longway.data.examples import Examples
from longway.data.inputs.decoding import arrays, sounds
from longway.data.inputs.reader import Findings, InputReader
from longway.data.inputs.sources import ABSENT, Cells, FeatureColumns, Given, Mask, fetched
from longway.data.inputs.stores import Column
from longway.data.items import Dataset, Items, has_input, input_of, lengths_of, record_of
from longway.errors import DataError
from longway.knowledge import Knowledge
from longway.knowledge.diagram import Rows
from longway.knowledge.variables import Encoder
from longway.nn.encoders.perception import require_inputs
from longway.tables.formats.frames import plain
from longway.tables.opening import is_table, open_table, table_of
from longway.tables.rows import misspelt, read_observations, read_splits, read_tasks, read_values
from longway.tables.table import Table, refuse

Data = files.StrPath | Examples | Dataset
"""A data frame is one too."""
_TABLES = (".csv", ".tsv", ".xlsx", ".parquet", ".jsonl")


def read_examples(
    knowledge: Knowledge, data: Data, *, labelled: bool = True, reader: InputReader | None = None
) -> Examples:
    """Read and check a table, a data frame or a data set. Every problem is reported with its row.

    Args:
        labelled: whether the rows need labels. If not, labels, concepts and splits are ignored,
            and `data` may also be the file of a task's only input.
    """
    require_inputs(knowledge)
    if isinstance(data, Examples):
        examples = data.under(knowledge)
        return examples if reader is None else examples.read_by(reader)
    reader = reader or InputReader()
    if not labelled and is_an_input(data):
        return _from_dataset(knowledge, _only_input(knowledge, data), labelled, reader)
    if is_table(data):
        return read_table_examples(knowledge, table_in(knowledge, data), labelled, reader)
    if isinstance(data, Mapping) and 0 not in data:
        raise DataError("data is a dict. A data set has one for each row, so pass a list of them.")
    if not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise DataError("data must be a table's path, a data frame, or a data set of dicts.")
    return _from_dataset(knowledge, data, labelled, reader)


def table_in(knowledge: Knowledge, data: Any) -> Table:
    """`data` is a path or a data frame."""
    return open_table(knowledge, data, "the data frame")


def is_an_input(data: object) -> bool:
    if not isinstance(data, str | os.PathLike):
        return False
    path = Path(data)
    if files.suffix(path) in _TABLES:  # to list the suffixes of images, Pillow imports every reader
        return False
    is_image = path.suffix.lower() in Image.registered_extensions()
    return is_image or sounds.is_recording(path) or arrays.is_npy(path)


def _only_input(knowledge: Knowledge, path: Any) -> list[Mapping[str, Any]]:
    first, *others = knowledge.declared.inputs
    if others or knowledge.given or first.columns or first.kind == "text":
        raise DataError(
            f"{path} is one input, and this task needs a table with a row for each case."
        )
    return [{first.name: Path(path)}]


def _observations(knowledge: Knowledge, table: Table, labelled: bool) -> Examples:
    """Everything but the inputs."""
    if labelled:
        rows, splits = read_observations(knowledge, table), read_splits(table)
    else:
        given = knowledge.given_slots
        rows = read_values(knowledge, table, filled=given, slots=given)
        splits = np.zeros(len(table), np.int8)
    lines = np.array(table.lines)
    return Examples(knowledge, {}, rows, splits, table.name, lines, {}, read_tasks(table))


def read_table_examples(
    knowledge: Knowledge, table: Table, labelled: bool, reader: InputReader
) -> Examples:
    findings, training = Findings(), np.ones(len(table), bool)
    absent: dict[str, Mask] = {}
    try:
        examples = _observations(knowledge, table, labelled)
        training = (examples.splits == 0) & labelled
        absent = _absent_inputs(knowledge, examples.values)
    except DataError as error:  # read the files too, so that one message has all that is wrong
        if knowledge.declared.varying:
            raise
        findings.problems.append(str(error))
    inputs: dict[str, Column] = {}
    for encoder in knowledge.encoders:
        inputs |= reader.read(encoder, _given(encoder, table, training, absent), findings)
    refuse(findings.problems)
    if labelled:
        optional = [knowledge.slots[slot].name for slot in knowledge.concept_slots] + ["split"]
        used = [name for own in reader.formats.values() for name in getattr(own, "columns", ())]
        findings.warnings += (
            f"{text} It was not used." for text in misspelt(table, optional, used)
        )
    formats, warnings = dict(reader.formats), tuple(findings.warnings)
    return replace(examples, inputs=inputs, formats=formats, warnings=warnings)


def choose_formats(knowledge: Knowledge, table: Table, reader: InputReader) -> None:
    """From all the training rows of a table that will be read in parts."""
    for encoder in knowledge.encoders:
        if any(item.name not in reader.formats for item in encoder.inputs):
            lengths = [knowledge.declared.length_of(v).start for v in knowledge.declared.varying]
            absent = _absent_inputs(knowledge, read_values(knowledge, table, slots=lengths))
            reader.choose(encoder, _given(encoder, table, read_splits(table) == 0, absent))


def _absent_inputs(knowledge: Knowledge, rows: Rows) -> dict[str, Mask]:
    """For each input of an array whose length varies, the rows that end before it."""
    absent = knowledge.declared.absent(rows)
    return {item.name: absent[:, item.slots[0]] for item in knowledge.declared.varying_inputs}


def _features(table: Table, training: Mask, absent: Mask | None) -> Given:
    rows = np.arange(len(table))
    if absent is None:
        return Given(FeatureColumns(table, training), rows)
    return Given(FeatureColumns(table, training & ~absent), np.where(absent, ABSENT, rows))


def _given(
    encoder: Encoder, table: Table, training: Mask, absent: Mapping[str, Mask]
) -> dict[str, Given]:
    """A file or a text that several cells have is one item."""
    given = {
        i.name: _features(table, training, absent.get(i.name)) for i in encoder.inputs if i.columns
    }
    if names := [item.name for item in encoder.inputs if not item.columns]:
        cells = Cells(table, names, training, text=encoder.inputs[0].kind == "text", absent=absent)
        given |= {name: Given(cells, cells.items[name]) for name in names}
    return given


def _from_dataset(
    knowledge: Knowledge, dataset: Any, labelled: bool, reader: InputReader
) -> Examples:
    source = f"the data set {type(dataset).__name__}"
    names = [item.name for item in knowledge.declared.inputs]
    may_be_absent = {item.name for item in knowledge.declared.varying_inputs}
    tabular: set[str] = set()
    records, scalars = [], []
    for row in range(len(dataset)):
        item, place = dataset[row], f"{source}, row {row}"
        if not isinstance(item, Mapping):
            keys = [*names, *knowledge.labels, *knowledge.given]
            raise DataError(f"{place}: an item must be a dict with the keys {keys}.")
        if not row:  # an item may have an input's columns in place of the input
            inputs = knowledge.declared.inputs
            tabular = {i.name for i in inputs if i.columns and not has_input(item, i.name)}
        try:
            record = record_of(knowledge, item)
            for name in names:
                if name not in tabular and name not in may_be_absent:
                    input_of(item, name)
        except DataError as error:
            raise DataError(f"{place}: {error}") from None
        records.append(lengths_of(knowledge, item, place) | record)
        if tabular:
            scalars.append({key: value for key, value in item.items() if np.isscalar(value)})
    examples = _observations(knowledge, table_of(knowledge, records, source), labelled)

    training, absent = (examples.splits == 0) & labelled, _absent_inputs(knowledge, examples.values)
    nowhere = np.zeros(len(examples), bool)
    table, items = _table_of_scalars(knowledge, scalars, source), Items(dataset)
    findings = Findings()
    columns: dict[str, Column] = {}
    for encoder in knowledge.encoders:
        given = {}
        for own in encoder.inputs:
            if own.name in tabular:
                given[own.name] = _features(table, training, absent.get(own.name))
            else:
                read, gaps = partial(items.fetch, own), absent.get(own.name, nowhere)
                given[own.name] = fetched(read, training, source, own.name, gaps)
        columns |= reader.read(encoder, given, findings)
    refuse(findings.problems)
    formats, warnings = dict(reader.formats), tuple(findings.warnings)
    return replace(examples, inputs=columns, formats=formats, warnings=warnings)


def _table_of_scalars(knowledge: Knowledge, records: list[dict[str, Any]], name: str) -> Table:
    header = list(dict.fromkeys(key for record in records for key in record))
    columns: list[Any] = [[plain(record.get(key)) for record in records] for key in header]
    reserved = frozenset(
        [*knowledge.declared.names, *knowledge.declared.slot_index, "split", "task"]
    )
    return Table(name, list(map(str, header)), columns, range(len(records)), reserved)
