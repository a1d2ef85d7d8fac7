"""Inputs by the value predicted for them. A shortcut shows here with no annotation at all."""

import base64
import contextlib
import io
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

from longway.data.examples import Examples
from longway.data.inputs import images
from longway.data.inputs.stores import Column
from longway.errors import DataError
from longway.knowledge.variables import show
from longway.nn.encoders.networks import is_image
from longway.training.scoring.predictions import Predictions, kinds

_PER_VALUE, _MOST_VALUES, _SIDE = 16, 100, 64


class Exhibit(BaseModel):
    caption: str
    png: str = Field(default="", pattern=r"^[A-Za-z0-9+/=]*$")
    """In base 64. Empty for an input that is no image."""


class Shelf(BaseModel):
    concept: str
    value: str
    inputs: int
    exhibits: list[Exhibit]


def gallery(examples: Examples, predictions: Predictions) -> list[Shelf]:
    """A random sample for each value, not the surest inputs, which would hide a merge."""
    knowledge, random = examples.knowledge, np.random.default_rng(0)
    shown_by = {slot: item.name for item in knowledge.declared.inputs for slot in item.slots}
    shelves: list[Shelf] = []
    for concept, slots in kinds(knowledge, knowledge.concept_slots).items():
        for position, value in enumerate(
            knowledge.slots[slots[0]].domain.values[: _MOST_VALUES - len(shelves)]
        ):
            cells = random.permutation(np.argwhere(predictions.positions[:, slots] == position))
            exhibits = [
                _exhibit(examples, row, shown_by[slots[i]], predictions.confidence[row, slots[i]])
                for row, i in cells[:_PER_VALUE].tolist()
            ]
            shelves.append(
                Shelf(concept=concept, value=show(value), inputs=len(cells), exhibits=exhibits)
            )
    return shelves


def _exhibit(examples: Examples, row: int, name: str, confidence: float) -> Exhibit:
    column = examples.inputs[name]
    path = column.paths[column.items[row]] if column.paths else ""
    caption = f"row {examples.lines[row]}, {Path(path).name or name}: {confidence:.0%}"
    if (picture := picture_of(column, row)) is None:
        return Exhibit(caption=caption)
    picture.thumbnail((_SIDE, _SIDE))
    picture.save(stream := io.BytesIO(), "PNG")
    return Exhibit(caption=caption, png=base64.b64encode(stream.getvalue()).decode())


def picture_of(column: Column, row: int, *, original: bool = False) -> Image.Image | None:
    """An input as the network gets it, or with `original` as its file has it. None if no image."""
    tensor = column.take(np.array([row]))[0]
    pixels = is_image(tuple(tensor.shape))
    if column.paths and (original or not pixels):  # features may come from an image, too
        with contextlib.suppress(DataError):
            return images.open_image(column.paths[column.items[row]])
    if not pixels:
        return None
    tensor = tensor[: 3 if len(tensor) >= 3 else 1].permute(1, 2, 0).squeeze(2)
    if tensor.dtype.itemsize > 1:
        tensor = tensor.float() - tensor.min()
        tensor = tensor / tensor.max().clamp(min=1e-12) * 255
    return Image.fromarray(tensor.byte().numpy())
