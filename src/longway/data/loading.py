"""Making `Examples` from a data table or from a PyTorch data set."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from longway import files
from longway.data.examples import Examples
from longway.data.inputs.files import InputFormat
from longway.data.inputs.reader import InputReader
from longway.data.inputs.stores import Column, Indices, OnDemand
from longway.errors import DataError, suggest
from longway.knowledge import Knowledge
from longway.nn.encoders.perception import require_inputs
from longway.nn.reasoning import codec
from longway.tables.opening import open_table, table_of
from longway.tables.reader import Table, refuse
from longway.tables.rows import misspelt, read_observations, read_splits, read_tasks, read_values


class Dataset(Protocol):
    """Items are dicts: each input, label and given by name, any annotated concepts, and
    optionally `split` and `task`. Leave out, or set to None, what a row lacks.
    """

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Mapping[str, Any]: ...


Data = files.StrPath | Examples | Dataset


def read_examples(
    knowledge: Knowledge, data: Data, *, labelled: bool = True, reader: InputReader | None = None
) -> Examples:
    """Read and check a data table or a data set. Every problem is reported with its row.

    Args:
        labelled: whether the rows need labels. If not, labels, concepts and splits are ignored.
    """
    require_inputs(knowledge)
    if isinstance(data, Examples):
        return data.under(knowledge)
    reader = reader or InputReader()
    if isinstance(data, str | os.PathLike):
        return read_table_examples(knowledge, open_table(knowledge, data), labelled, reader)
    if isinstance(data, Mapping) and 0 not in data:
        raise DataError("data is a dict. A data set has one for each row, so pass a list of them.")
    if not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise DataError("data must be the path of a table, or a data set with a length and items.")
    return _from_dataset(knowledge, data, labelled)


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
    inputs: dict[str, Column] = {}
    problems: list[str] = []
    try:
        examples = _observations(knowledge, table, labelled)
    except DataError as error:  # read the files too, so that one message has all that is wrong
        problems.append(str(error))
    for encoder in knowledge.encoders:
        inputs |= {i.name: reader.numeric(table, i) for i in encoder.inputs if i.columns}
        if names := [item.name for item in encoder.inputs if not item.columns]:
            inputs |= reader.files(table, names, problems)
    refuse(problems)
    optional = [knowledge.slots[slot].name for slot in knowledge.concept_slots] + ["split"]
    features = [name for chosen in reader.formats.values() for name in chosen.columns]
    warnings = tuple(f"{text} It was not used." for text in misspelt(table, optional, features))
    return replace(examples, inputs=inputs, formats=dict(reader.formats), warnings=warnings)


def _from_dataset(knowledge: Knowledge, dataset: Dataset, labelled: bool) -> Examples:
    source = f"the data set {type(dataset).__name__}"
    names = [item.name for item in knowledge.declared.inputs]
    shapes: dict[str, tuple[int, ...]] = {}
    records = []
    for row in range(len(dataset)):
        item, place = dataset[row], f"{source}, row {row}"
        if not isinstance(item, Mapping):
            keys = [*names, *knowledge.labels, *knowledge.given]
            raise DataError(f"{place}: an item must be a dict with the keys {keys}.")
        for name in names:
            shape = tuple(_input(item, name, place).shape)
            if shapes.setdefault(name, shape) != shape:
                raise DataError(f"{place}: {name!r} has the shape {shape}, not {shapes[name]}.")
        records.append(_record(knowledge, item))
    table = table_of(knowledge, records, source)
    items = _Items(dataset)
    inputs = {
        name: Column(OnDemand(partial(items.take, name)), np.arange(len(records))) for name in names
    }
    formats = {name: InputFormat(kind="tensor", shape=shape) for name, shape in shapes.items()}
    return replace(_observations(knowledge, table, labelled), inputs=inputs, formats=formats)


def _record(knowledge: Knowledge, item: Mapping[str, Any]) -> dict[str, Any]:
    record = {key: item[key] for key in ("split", "task") if key in item}
    names = [*knowledge.declared.variables, *knowledge.declared.slot_index]
    for name in filter(item.__contains__, names):
        value: Any = item[name].tolist() if hasattr(item[name], "tolist") else item[name]
        if (key := codec.companion(knowledge, name, "known")) in item:
            known = np.asarray(item[key], bool)
            value = np.where(known, np.array(value, object), None).tolist()  # type: ignore[call-overload]
        record[name] = value
    return record


def _input(item: Mapping[str, Any], name: str, place: str = "") -> Tensor:
    """An input of an item. The inputs of `each` may come as one stacked tensor."""
    base, index = _base_and_index(name)
    if name not in item and base not in item:
        raise DataError(f"{place}: there is no input {name!r}. {suggest(name, item)}")
    try:
        value = item[name if name in item else base]
        tensor = value if isinstance(value, Tensor) else torch.tensor(np.asarray(value))
        tensor = tensor if name in item else tensor[index]
    except (TypeError, ValueError, IndexError):
        raise DataError(f"{place}: the input {name!r} must be a tensor or an array.") from None
    return tensor.float() if tensor.dtype == torch.float64 else torch.atleast_1d(tensor)


def _base_and_index(name: str) -> tuple[str, tuple[int, ...]]:
    """`x[1][2]` is the element (1, 2) of `x`."""
    base, *index = name.replace("]", "").split("[")
    return base, tuple(map(int, index))


def as_batch(knowledge: Knowledge, collated: Mapping[str, Any]) -> codec.Batch:
    """What a DataLoader has made of a data set's items, as the tensors that a model takes."""
    if not isinstance(collated, Mapping):
        raise DataError(f"a batch must be a dict of tensors, not a {type(collated).__name__}.")
    batch = {key: value for key, value in collated.items() if isinstance(value, Tensor)}
    for item in knowledge.declared.inputs:
        base, index = _base_and_index(item.name)
        if item.name not in batch and base in batch:
            batch[item.name] = batch[base].movedim(0, len(index))[index]
    for name, variable in (knowledge.labels | knowledge.given).items():
        if name in collated and name not in batch and not variable.shape:  # such as names
            batch[name] = torch.as_tensor(knowledge.encode(name, collated[name]))
    return batch


class _Items:
    """Fetches the rows of a batch once, although its inputs are asked for one after another."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._latest: tuple[list[int], list[Mapping[str, Any]]] = [], []

    def take(self, name: str, rows: Indices) -> Tensor:
        cached, items = self._latest
        if rows.tolist() != cached:
            items = [self._dataset[row] for row in rows.tolist()]
            self._latest = rows.tolist(), items
        return torch.stack([_input(item, name) for item in items])
