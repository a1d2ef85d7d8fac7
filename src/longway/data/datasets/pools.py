"""Building a task's examples from images whose classes are known."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from longway import files
from longway.data.examples import SPLITS, Examples
from longway.data.inputs.modalities.images import Images
from longway.data.inputs.sources import Indices
from longway.data.inputs.stores import Column, InMemory, Store
from longway.errors import DataError
from longway.knowledge import Knowledge
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.nn.encoders.perception import require_inputs
from longway.tables.consistency import with_labels
from longway.tables.opening import TableLike, open_table
from longway.tables.rows import read_values
from longway.tables.writer import write_table

_VALIDATION_EVERY = 10


@dataclass(frozen=True, eq=False)
class ImagePool:
    """Images, the class of each, and which are for testing."""

    source: str
    images: Tensor
    classes: Indices
    test: NDArray[np.bool_]

    def examples(
        self,
        knowledge: Knowledge,
        support: TableLike,
        *,
        train: int,
        val: int = 0,
        test: int = 0,
        seed: int = 0,
    ) -> Examples:
        """So many rows of each split for each row of `support`, with every concept filled in.

        Each input shows one concept, whose position in its domain is the image's class. Images are
        drawn with replacement, and no image is in two splits.
        """
        table = open_table(knowledge, support, "the support")
        observed = knowledge.concept_slots + knowledge.given_slots
        rows = with_labels(knowledge, read_values(knowledge, table, filled=observed))
        splits = np.repeat(np.arange(3, dtype=np.int8), np.array([train, val, test]) * len(rows))
        rows = np.tile(rows, (train + val + test, 1))
        random = np.random.default_rng(seed)
        owner = np.where(self.test, 2, 0)
        if val:
            owner[np.flatnonzero(~self.test)[::_VALIDATION_EVERY]] = 1
        items = np.zeros((len(rows), len(knowledge.concept_slots)), np.int64)
        wanted = splits[:, None].astype(np.int64) * 2**32 + rows[:, : items.shape[1]]
        for key in np.unique(wanted).tolist():
            split, position = divmod(key, 2**32)
            choices = np.flatnonzero((owner == split) & (self.classes == position))
            if not len(choices):
                raise DataError(f"{self.source} has no {SPLITS[split]} image of class {position}.")
            items[wanted == key] = random.choice(choices, int((wanted == key).sum()))
        return self.arrange(knowledge, items, rows, splits)

    def arrange(
        self, knowledge: Knowledge, items: Indices, rows: Rows, splits: NDArray[np.int8]
    ) -> Examples:
        """Examples in which concept slot j of row i is shown by the image `items[i, j]`.

        `rows` are positions. If they end before the labels, the rules fill those in.
        """
        require_inputs(knowledge)
        if rows.shape[1] < len(knowledge.slots):
            rows = with_labels(knowledge, rows)
        inputs = knowledge.declared.inputs
        if any(len(item.slots) > 1 for item in inputs):
            raise DataError(
                f"{knowledge.source}: an image of {self.source} shows one concept only."
            )
        store = InMemory(self.images)
        columns = {item.name: Column(store, items[:, item.slots[0]]) for item in inputs}
        formats = dict.fromkeys(columns, Images(shape=self.images.shape[1:]))
        return Examples(
            knowledge, columns, rows, splits, self.source, np.arange(len(rows)), formats
        )


def save_table(examples: Examples, path: files.StrPath) -> None:
    """Write examples of images as a data table, with PNG files in `images/` beside it."""
    folder = Path(path).parent
    stores: dict[int, int] = {}
    columns: dict[str, list[object]] = {}
    pictures: dict[Path, tuple[Store, int]] = {}
    for name, column in examples.inputs.items():
        prefix = f"images/{stores.setdefault(id(column.store), len(stores))}-"
        columns[name] = [None if i < 0 else f"{prefix}{i}.png" for i in column.items.tolist()]
        pictures |= {
            folder / f"{prefix}{i}.png": (column.store, i)
            for i in np.unique(column.items[column.items >= 0])
        }
    files.keep_apart([path, *pictures], [examples.source, *examples.files])
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for file, (store, item) in pictures.items():
        pixels = store.take(np.array([item]))[0].permute(1, 2, 0).squeeze(2).numpy()
        Image.fromarray(pixels).save(file)
    for slot, found in zip(examples.knowledge.slots, examples.values.T.tolist(), strict=True):
        columns[slot.name] = [None if p == UNKNOWN else slot.domain.values[p] for p in found]
    columns["split"] = [SPLITS[split] for split in examples.splits]
    if examples.tasks is not None:
        columns["task"] = examples.tasks.tolist()
    write_table(path, list(columns), zip(*columns.values(), strict=True))
