"""The items of a PyTorch data set: their inputs, and their other values as rows of a table."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from longway.data.inputs.paths import Locator
from longway.data.inputs.sources import Indices, located
from longway.errors import DataError, suggest
from longway.knowledge import Knowledge
from longway.knowledge.variables import Input
from longway.nn.reasoning import codec


class Dataset(Protocol):
    """Items are dicts: each input, label and given by name, any annotated concepts, and
    optionally `split` and `task`. Leave out, or set to None, what a row lacks.
    """

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Mapping[str, Any]: ...


def record_of(knowledge: Knowledge, item: Mapping[str, Any]) -> dict[str, Any]:
    record = {key: item[key] for key in ("split", "task") if key in item}
    names = [*knowledge.declared.variables, *knowledge.declared.slot_index]
    for name in filter(item.__contains__, names):
        value: Any = item[name].tolist() if hasattr(item[name], "tolist") else item[name]
        if (key := codec.companion(knowledge, name, "known")) in item:
            known = np.asarray(item[key], bool)
            value = np.where(known, np.array(value, object), None).tolist()  # type: ignore[call-overload]
        record[name] = value
    return record


def lengths_of(knowledge: Knowledge, item: Mapping[str, Any], place: str) -> dict[str, int]:
    """The length of each array of concepts that varies, as the item's inputs tell it."""
    found = {}
    for variable in knowledge.shown.values():
        if variable.length is not None and variable.length not in item:
            names = (knowledge.declared.shown_by[slot] for slot in variable.slots)
            pairs = zip(variable.slots, names, strict=True)
            there = {variable.index_of(slot) for slot, name in pairs if _is_there(item, name)}
            base = _base_and_index(knowledge.declared.shown_by[variable.start])[0]
            beyond = _is_there(item, f"{base}[{variable.shape[0]}]")
            if beyond or there != set(range(len(there))):
                raise DataError(
                    f"{place}: {base!r} needs at most {variable.shape[0]} inputs, with no gap."
                )
            found[variable.length] = len(there)
    return found


def _is_there(item: Mapping[str, Any], name: str) -> bool:
    try:
        return has_input(item, name) and input_of(item, name) is not None
    except DataError:
        return False


def has_input(item: Mapping[str, Any], name: str) -> bool:
    return name in item or _base_and_index(name)[0] in item


def input_of(item: Mapping[str, Any], name: str) -> Any:
    """The inputs of `each` may come as one stacked tensor, or as a list."""
    if name in item:
        return item[name]
    base, index = _base_and_index(name)
    if base not in item:
        raise DataError(f"there is no input {name!r}. {suggest(name, item)}")
    value = item[base]
    try:
        for position in index:
            value = value[position]
    except (TypeError, LookupError):
        raise DataError(f"{base!r} has no element {name!r}.") from None
    return value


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


class Items:
    """Fetches the rows of a batch once, although its inputs are asked for one after another."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._folder = dataset, Path.cwd()
        self._latest: tuple[list[int], list[Mapping[str, Any]]] = [], []

    def fetch(self, wanted: Input, rows: Indices) -> list[Any]:
        """A string is the path of a file, unless the input is text."""
        cached, items = self._latest
        if rows.tolist() != cached:
            items = [self._dataset[row] for row in rows.tolist()]
            self._latest = rows.tolist(), items
        values, locate = [input_of(item, wanted.name) for item in items], Locator(self._folder)
        if wanted.kind == "text":
            return values
        return [located(v, locate) if isinstance(v, str | Path) else v for v in values]
