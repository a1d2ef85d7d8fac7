"""Inputs by the value predicted for them. A shortcut shows here with no annotation at all."""

import base64
import io
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field

from longway.data.examples import Examples
from longway.data.inputs.decoding import sounds
from longway.knowledge import Knowledge
from longway.knowledge.diagram import UNKNOWN
from longway.knowledge.variables import show
from longway.training.scoring.predictions import Predictions, kinds

_PER_VALUE, _WORDY_PER_VALUE, _MOST_VALUES = 16, 6, 100
_SIDE, _CHARACTERS, _SECONDS, _RATE = 64, 600, 8, 22_050
_BASE_64 = r"^[A-Za-z0-9+/=]*$"


class Exhibit(BaseModel):
    """An input as a picture, as the start of a sound, or in words."""

    caption: str
    png: str = Field(default="", pattern=_BASE_64)
    mp3: str = Field(default="", pattern=_BASE_64)
    text: str = ""


class Shelf(BaseModel):
    concept: str
    value: str
    inputs: int
    exhibits: list[Exhibit]


def shelved(knowledge: Knowledge) -> dict[str, list[int]]:
    """The concept slots that share shelves. Two that one input shows could not be told apart."""
    shown_by = knowledge.declared.shown_by
    groups = {}
    for name, slots in kinds(knowledge, knowledge.shown_slots).items():
        if len({shown_by[slot] for slot in slots}) == len(slots):
            groups[name] = slots
        else:
            groups |= {knowledge.slots[slot].name: [slot] for slot in slots}
    return groups


def gallery(examples: Examples, predictions: Predictions) -> list[Shelf]:
    """A random sample for each value, not the surest inputs, which would hide a merge."""
    knowledge, random = examples.knowledge, np.random.default_rng(0)
    shown_by = knowledge.declared.shown_by
    positions = np.where(knowledge.declared.absent(examples.values), UNKNOWN, predictions.positions)
    shelves: list[Shelf] = []
    for concept, slots in shelved(knowledge).items():
        for position, value in enumerate(
            knowledge.slots[slots[0]].domain.values[: _MOST_VALUES - len(shelves)]
        ):
            cells = random.permutation(np.argwhere(positions[:, slots] == position))
            exhibits = _cut(
                _exhibit(examples, row, shown_by[slots[i]], predictions.confidence[row, slots[i]])
                for row, i in cells[:_PER_VALUE].tolist()
            )
            shelves.append(
                Shelf(concept=concept, value=show(value), inputs=len(cells), exhibits=exhibits)
            )
    return shelves


def _exhibit(examples: Examples, row: int, name: str, confidence: float) -> Exhibit:
    column = examples.inputs[name]
    path = column.paths[column.items[row]] if column.paths else ""
    caption = f"row {examples.lines[row]}, {Path(path).name or name}: {confidence:.0%}"
    shown = examples.show(name, row)
    if shown.picture is not None:
        shown.picture.thumbnail((_SIDE, _SIDE))
        shown.picture.save(stream := io.BytesIO(), "PNG")
        return Exhibit(caption=caption, png=base64.b64encode(stream.getvalue()).decode())
    if shown.sound is not None:
        mp3 = sounds.encoded(shown.sound(_RATE)[: _SECONDS * _RATE], _RATE, "MP3")
        return Exhibit(caption=caption, mp3=base64.b64encode(mp3).decode())
    return Exhibit(caption=caption, text=shown.in_words(_CHARACTERS))


def _cut(exhibits: Iterator[Exhibit]) -> list[Exhibit]:
    """Pictures are taken in at a glance. Of anything else a shelf has fewer."""
    first = list(itertools.islice(exhibits, _WORDY_PER_VALUE))
    return first + list(exhibits) if all(exhibit.png for exhibit in first) else first
