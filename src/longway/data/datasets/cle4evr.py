"""CLE4EVR: five tasks of two objects each, where task k has shapes and colours 2k and 2k + 1."""

import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from longway import files
from longway.data.examples import SPLITS, Examples
from longway.data.folders import cache_folder, search_path
from longway.data.inputs.stores import Column, InMemory
from longway.errors import DataError
from longway.knowledge import Knowledge
from longway.progress import Progress, silent
from longway.tables.consistency import with_labels

TASKS = 5
SCENES = {"train": 1100, "val": 100, "test": 500}
OUT_OF_DISTRIBUTION = {"mixed": 300, "novel": 600}
"""`mixed`: known objects from two tasks, so the label is always 0. `novel`: unseen objects."""
CHUNK = 50
_FOLDER = "renders-1"


def _sets() -> dict[str, int]:
    tasks = {f"task{k}-{split}": size for k in range(TASKS) for split, size in SCENES.items()}
    return tasks | OUT_OF_DISTRIBUTION


def _draw_concepts(name: str, random: np.random.Generator) -> list[int]:
    """(shape, colour, shape, colour)"""
    if name == "novel":  # all four labels are equally likely
        same = random.random(2) < 0.5
        while True:
            first, second = random.integers(2 * TASKS, size=(2, 2))
            if ((first == second) == same).all() and all(
                s // 2 != c // 2 for s, c in (first, second)
            ):
                return [*first.tolist(), *second.tolist()]
    tasks = random.choice(TASKS, 2, replace=False) if name == "mixed" else np.full(2, int(name[4]))
    return list((2 * tasks.repeat(2) + random.integers(2, size=4)).tolist())


def _chunks(name: str) -> list[str]:
    return [f"{name}-{start}" for start in range(0, _sets()[name], CHUNK)]


def _find(chunk: str) -> Path | None:
    paths = (folder / _FOLDER / f"{chunk}.npz" for folder in search_path("cle4evr"))
    return next(filter(os.path.isfile, paths), None)


def render_cle4evr(*, progress: Progress = silent) -> Path:
    """Render what the cache still lacks, and return its folder. Every scene has its own seed."""
    from longway.data.datasets.rendering import render_pair

    folder = cache_folder() / "cle4evr" / _FOLDER
    missing = [
        (i, name, c) for i, name in enumerate(_sets()) for c in _chunks(name) if not _find(c)
    ]
    for done, (number, name, chunk) in enumerate(missing):
        start, concepts, crops = int(chunk.rpartition("-")[2]), [], []
        for scene in range(start, start + CHUNK):
            random = np.random.default_rng([number, scene])
            concepts.append(_draw_concepts(name, random))
            crops.append(render_pair(concepts[-1], random))
            progress("rendering", done * CHUNK + len(crops), len(missing) * CHUNK)
        with files.replacing(folder / f"{chunk}.npz") as scratch:
            np.savez_compressed(scratch, images=np.stack(crops), concepts=concepts)
    return folder


def _arrays(path: Path) -> tuple[NDArray[Any], NDArray[Any]]:
    try:
        with np.load(path, allow_pickle=False) as stored:
            return stored["images"], stored["concepts"]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        raise DataError(f"{path} is damaged. Delete it, and it will be made again.") from None


def _examples(
    knowledge: Knowledge, source: str, split: str, crops: NDArray[Any], concepts: NDArray[Any]
) -> Examples:
    store, rows = InMemory(torch.from_numpy(crops.copy()).flatten(0, 1)), np.arange(len(crops))
    names = [item.name for item in knowledge.declared.inputs]
    inputs = {name: Column(store, 2 * rows + side) for side, name in enumerate(names)}
    splits = np.full(len(rows), SPLITS.index(split), np.int8)
    return Examples(knowledge, inputs, with_labels(knowledge, concepts), splits, source, rows)


def load_cle4evr(knowledge: Knowledge) -> tuple[dict[str, Examples], dict[str, Examples]]:
    """The five tasks, and the out-of-distribution sets: ours, and the authors' if it is there."""

    def rendered(name: str, split: str = "test") -> Examples:
        paths = [path for chunk in _chunks(name) if (path := _find(chunk))]
        if len(paths) < len(_chunks(name)):
            raise DataError("CLE4EVR is not rendered yet. Run: longway data render cle4evr")
        arrays = map(np.concatenate, zip(*map(_arrays, paths), strict=True))
        return _examples(knowledge, "CLE4EVR, our own renders", split, *arrays)

    tasks = {
        str(k + 1): Examples.joined([rendered(f"task{k}-{s}", s) for s in SPLITS])
        for k in range(TASKS)
    }
    others = {name: rendered(name) for name in OUT_OF_DISTRIBUTION}
    for path in (folder / "ood_test.npz" for folder in search_path("cle4evr")):
        if os.path.isfile(path):
            pairs, concepts = _arrays(path)
            crops = np.stack(np.split(pairs, 2, axis=2), axis=1).transpose(0, 1, 4, 2, 3)
            others["authors"] = _examples(knowledge, str(path), "test", crops, concepts)
    return tasks, others
