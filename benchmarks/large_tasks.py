"""The data of `benchmarks/large.py`.

With a negative seed, the test rows are taken from the training data. Settings were chosen on those.
"""

import dataclasses
import io
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image
from teach_tasks import ROOT, hide_truth, read, write
from torch.nn import functional

import longway as lw

HIERARCHIES = {
    "imclef": ("ImCLEF07A_Train", None, "ImCLEF07A_Test"),
    "diatoms": ("Diatoms_train", None, "Diatoms_test"),
    "cellcycle": ("cellcycle_FUN.train", "cellcycle_FUN.valid", "cellcycle_FUN.test"),
}
SUDOKU = ROOT / "examples" / "sudoku.toml"
CELLS = [(r, c) for r in range(9) for c in range(9)]


def outside(name):
    return Path(os.environ["LONGWAY_DATA"]) / name


def digit_pools(seed):
    """MNIST, and the numbers of its images for training and for testing."""
    pool = lw.data.load_mnist(full=True)
    training, test = np.flatnonzero(~pool.test), np.flatnonzero(pool.test)
    return (pool, training, test) if seed >= 0 else (pool, training[:50_000], training[50_000:])


def digit_rows(knowledge, seed, rows, test_rows=None, halved=False):
    """Training images are drawn with replacement. By default, each test image is in one row."""
    pool, training, test = digit_pools(seed)
    if halved:  # as --image-size 14 would read them
        images = functional.avg_pool2d(pool.images.float(), 2).round().byte()
        pool = dataclasses.replace(pool, images=images)
    random, width = np.random.default_rng(abs(seed)), len(knowledge.concept_slots)
    tested = random.permutation(test)[: len(test) // width * width].reshape(-1, width)
    if test_rows is not None:
        tested = random.choice(test, (test_rows, width))
    items = np.concatenate([random.choice(training, (rows, width)), tested])
    splits = np.array([0, 2], np.int8).repeat([rows, len(tested)])
    return pool.arrange(knowledge, items, pool.classes[items].astype(np.int32), splits)


def write_grids(folder, grids):
    """`grids` have a split, 81 file names and 81 digits."""
    shutil.copy(SUDOKU, folder / "task.toml")
    rows = [
        {f"cell[{r}][{c}]": file for (r, c), file in zip(CELLS, files, strict=True)}
        | {f"g[{r}][{c}]": digit for (r, c), digit in zip(CELLS, digits, strict=True)}
        | {"split": split}
        for split, files, digits in grids
    ]
    write(folder / "truth.csv", rows)
    hide_truth(folder)


def sudoku_photos(folder, seed):
    """The filled puzzles, cut into cells, with the data set's own split."""
    photos = read(outside("sudoku-photos/labels.csv"))
    if seed < 0:
        photos = [photo for photo in photos if photo["split"] == "train"]
        photos = [p | {"split": "train" if i % 5 else "test"} for i, p in enumerate(photos)]
    grids = []
    with zipfile.ZipFile(outside("sudoku-photos/files.zip")) as archive:
        for number, photo in enumerate(photos):
            picture = Image.open(io.BytesIO(archive.read(photo["filled"])))
            files = [f"{number}-{r}{c}.png" for r, c in CELLS]
            for (r, c), file in zip(CELLS, files, strict=True):
                picture.crop((32 * c, 32 * r, 32 * c + 32, 32 * r + 32)).save(folder / file)
            grids.append((photo["split"], files, photo["filled_digits"]))
    write_grids(folder, grids)


def solved_grid(random):
    """A pattern, with its digits, bands, stacks, rows and columns shuffled."""
    rows, columns = (
        np.concatenate([3 * band + random.permutation(3) for band in random.permutation(3)])
        for _ in range(2)
    )
    pattern = (3 * (rows[:, None] % 3) + rows[:, None] // 3 + columns) % 9
    return 1 + random.permutation(9)[pattern].ravel()


def sudoku_mnist(folder, seed):
    pool, training, test = digit_pools(seed)
    random, grids = np.random.default_rng(abs(seed)), []
    for split, images, count in (("train", training, 300), ("test", test, 100)):
        by_digit = [images[pool.classes[images] == digit] for digit in range(10)]
        for _ in range(count):
            digits = solved_grid(random)
            items = [random.choice(by_digit[digit]) for digit in digits]
            for item in items:
                Image.fromarray(pool.images[item, 0].numpy()).save(folder / f"{item}.png")
            grids.append((split, [f"{item}.png" for item in items], digits.tolist()))
    write_grids(folder, grids)


def read_arff(archive, name):
    """The classes as paths from the root, and each row's features and classes."""
    lines = archive.read(f"{name}.arff").decode().splitlines()
    declared = next(line for line in lines if "hierarchical" in line).split()[-1]

    def with_ancestors(paths):
        steps = [tuple(path.split("/")) for path in paths]
        return {path[: length + 1] for path in steps for length in range(len(path))}

    cells = (line.strip().split(",") for line in lines if line.strip() and line[0] not in "@%")
    rows = [(features, with_ancestors(classes.split("@"))) for *features, classes in cells]
    return sorted(with_ancestors(declared.split(","))), rows


def hierarchy(name, folder):
    """Where there is no validation file, every seventh training row is for validation."""
    table = []
    with zipfile.ZipFile(outside("hierarchies/files.zip")) as archive:
        for split, file in zip(("train", "val", "test"), HIERARCHIES[name], strict=True):
            if file is None:
                table = [
                    row | {"split": "train" if i % 7 else "val"} for i, row in enumerate(table)
                ]
                continue
            classes, rows = read_arff(archive, file)
            table += [
                {f"x{i}": cell.replace("?", "") for i, cell in enumerate(features)}
                | {f"c[{i}]": int(path in own) for i, path in enumerate(classes)}
                | {"split": split}
                for features, own in rows
            ]
    write(folder / "truth.csv", table)
    links = [(i, classes.index(path[:-1])) for i, path in enumerate(classes) if len(path) > 1]
    lw.Knowledge(
        concepts={"c": f"bool[{len(classes)}]"},
        rules={"is_a": f"all(implies(c[child], c[parent]) for child, parent in {links})"},
        inputs={"features": {"shows": ["c"], "columns": "x*"}},
    ).save(folder / "task.toml")
