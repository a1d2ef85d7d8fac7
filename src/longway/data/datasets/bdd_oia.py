"""BDD-OIA (Xu et al., 2020): driving frames, each with 4 actions and 21 reasons."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from longway import files
from longway.data.examples import SPLITS, Examples
from longway.data.folders import search_path
from longway.data.inputs.choosing import Wishes
from longway.data.inputs.reader import Findings, InputReader
from longway.data.inputs.sources import Cells, Given
from longway.data.inputs.stores import Column, InMemory
from longway.errors import DataError
from longway.knowledge import Knowledge
from longway.knowledge.diagram import Rows
from longway.progress import Progress, silent
from longway.tables.reader import Table, refuse

_REASONS, _ACTIONS = 21, 4
_FEATURES, _NUISANCES = 256, 32


@dataclass(frozen=True, eq=False)
class BddOia:
    """The annotations, and where each frame would be. The frames need not be there."""

    folder: Path
    frames: list[Path]
    values: Rows
    """The reasons in the data set's own order, then forward, stop, left and right."""
    splits: NDArray[np.int8]

    def with_frames(self) -> BddOia:
        """The rows whose frame is on this machine."""
        present = np.array([frame.is_file() for frame in self.frames])
        if not present.any():
            raise DataError(f"{self.folder}: there are no frames, such as {self.frames[0]}.")
        frames = [frame for frame, here in zip(self.frames, present, strict=True) if here]
        return replace(
            self, frames=frames, values=self.values[present], splits=self.splits[present]
        )

    def features(
        self, knowledge: Knowledge, backbone: str, *, progress: Progress = silent
    ) -> Examples:
        """The rows that have frames, with a pretrained backbone's features as the input."""
        own, name = self.with_frames(), _input_name(knowledge)
        cells = [str(frame.resolve()) for frame in own.frames]
        table = Table(str(self.folder / "frames"), [name], [cells], range(len(cells)))
        source, findings = Cells(table, [name], own.splits == 0, text=False), Findings()
        reader = InputReader(wishes=Wishes(backbones=[backbone]), progress=progress)
        columns = reader.read(
            knowledge.encoders[0], {name: Given(source, source.items[name])}, findings
        )
        refuse(findings.problems)
        reader.require_wishes_met()
        examples = own._examples(knowledge, columns[name], f"BDD-OIA, features from {backbone}")
        return replace(examples, formats=reader.formats)

    def simulated(self, knowledge: Knowledge) -> Examples:
        """Every row, with features SIMULATED from its reasons. They say nothing about real frames.

        Each reason is seen through noise, so that it is misread about 5% of the time. Those
        readings and 32 nuisance factors are mixed linearly.
        """
        random = np.random.default_rng(0)
        factors = random.normal(0, 1, (len(self.values), _REASONS + _NUISANCES))
        factors[:, :_REASONS] += 3.3 * self.values[:, :_REASONS]
        features = factors @ random.normal(
            0, factors.shape[1] ** -0.5, (factors.shape[1], _FEATURES)
        )
        column = Column(InMemory(torch.from_numpy(features).float()), np.arange(len(features)))
        return self._examples(knowledge, column, "real BDD-OIA annotations with SIMULATED features")

    def _examples(self, knowledge: Knowledge, column: Column, source: str) -> Examples:
        inputs, lines = {_input_name(knowledge): column}, np.arange(len(self.values))
        return Examples(knowledge, inputs, self.values, self.splits, source, lines)


def _input_name(knowledge: Knowledge) -> str:
    inputs = [item.name for item in knowledge.declared.inputs]
    shape = (
        len(inputs),
        len(knowledge.concept_slots),
        len(knowledge.given_slots),
        len(knowledge.label_slots),
    )
    if shape != (1, _REASONS, 0, _ACTIONS) or any(len(s.domain) != 2 for s in knowledge.slots):
        raise DataError(
            f"{knowledge.source}: BDD-OIA needs one input of 21 booleans, and 4 boolean labels."
        )
    return inputs[0]


def load_bdd_oia(folder: files.StrPath | None = None) -> BddOia:
    """Read the original layout, or `gt_4a_21r_SPLIT.json` files beside a `frames` folder.

    Frames that the original marks with a fifth action, "confusing", are left out.
    """
    roots = search_path("bdd-oia") if folder is None else [Path(folder)]
    for place in (
        root / inner for root in roots for inner in (".", "lastframe", "data", "lastframe/data")
    ):
        for marker, read in (
            ("gt_4a_21r_train.json", _merged),
            ("train_25k_images_actions.json", _original),
        ):
            if os.path.isfile(place / marker):
                try:
                    rows = [
                        (*row, index)
                        for index, split in enumerate(SPLITS)
                        for row in read(place, split)
                    ]
                    frames, values, splits = zip(*rows, strict=True)
                except DataError:
                    raise
                except (KeyError, IndexError, TypeError, AttributeError, ValueError) as error:
                    raise DataError(
                        f"{place}: the annotations are not in BDD-OIA's format: {error!r}."
                    ) from None
                return BddOia(
                    place, list(frames), np.array(values, np.int32), np.array(splits, np.int8)
                )
    raise DataError(
        f"BDD-OIA's annotations were not found in {' or '.join(map(str, roots))}. Set LONGWAY_DATA."
    )


def _json(path: Path) -> Any:
    try:
        return json.loads(files.read_text(path, megabytes=256))
    except json.JSONDecodeError as error:
        raise DataError(f"{path}, line {error.lineno}: {error.msg}.") from None


def _bits(reasons: list[int], actions: list[int], place: str) -> list[int]:
    if len(reasons) != _REASONS or len(actions) < _ACTIONS or not {*reasons, *actions} <= {0, 1}:
        raise DataError(f"{place}: expected 21 reasons and 4 actions, each 0 or 1.")
    return [*reasons, *actions[:_ACTIONS]]


def _merged(folder: Path, split: str) -> list[tuple[Path, list[int]]]:
    path = folder / f"gt_4a_21r_{split}.json"
    frames = {
        frame.stem.partition("_")[0]: frame
        for frame in sorted(folder.glob("frames/*.jpg"), reverse=True)
    }
    return [
        (
            frames.get(name, folder / "frames" / f"{name}.jpg"),
            _bits(row["reason"], row["actions"], f"{path}, {name}"),
        )
        for name, row in _json(path).items()
    ]


def _original(folder: Path, split: str) -> list[tuple[Path, list[int]]]:
    path = folder / f"{split}_25k_images_actions.json"
    listed = _json(folder / f"{split}_25k_images_reasons.json")
    actions, reasons = _json(path), {row["file_name"]: row["reason"] for row in listed}
    frames, rows = folder / "data" if (folder / "data").is_dir() else folder, []
    for image in actions["images"]:
        name, bits = image["file_name"], actions["annotations"][image["id"]]["category"]
        if not any(bits[_ACTIONS:]):
            rows.append((frames / name, _bits(reasons[name], bits, f"{path}, {name}")))
    return rows
