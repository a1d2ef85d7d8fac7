"""The data tables of `benchmarks/teach.py`. Each builder writes a task, a table and its images.

`data.csv` has no concept in its training rows. `truth.csv` is the same table with all of them, from
the data set's own labels: the script that answers reads it, and longway never does.
"""

import csv
import itertools
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

import longway as lw
from longway.experiments.catalogue import EVEN_ODD, both_orders, task

ROOT = Path(__file__).parent.parent
TASKS = ROOT / "tests" / "conformance" / "tasks"
FASHION = os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")
INKS = {"red": (230, 40, 40), "green": (40, 170, 60), "blue": (50, 80, 240)}
PAPERS = {"dark": 25, "light": 225}
CELL_TYPES = {"pink": "Neutrophil", "red": "Eosinophil", "purple": "Basophil"}


def write(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def read(path):
    with open(path, newline="", encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


def hide_truth(folder):
    knowledge = lw.Knowledge.load(folder / "task.toml")
    blank = {knowledge.slots[slot].name: "" for slot in knowledge.concept_slots}
    rows = read(folder / "truth.csv")
    write(folder / "data.csv", [row | blank if row["split"] == "train" else row for row in rows])


def pairs_of(pool, knowledge, pairs, folder, seed, **sizes):
    knowledge.save(folder / "task.toml")
    lw.data.save_table(pool.examples(knowledge, pairs, seed=seed, **sizes), folder / "truth.csv")


def even_odd(folder, seed):
    digits = lw.data.load_mnist(full=True)
    pairs_of(digits, task("addition"), EVEN_ODD, folder, seed, train=420, test=120)


def half(folder, seed):
    tables = task("addition").tables | {"types": {"digit": "0..4"}, "labels": {"y": "0..8"}}
    pairs = both_orders((0, 0), (0, 1), (2, 3), (2, 4))
    digits = lw.data.load_mnist(full=True)
    pairs_of(digits, lw.Knowledge(**tables), pairs, folder, seed, train=420, test=120)


def fashion(folder, seed):
    knowledge = lw.Knowledge.load(ROOT / "examples" / "fashion" / "basket.toml")
    pairs = list(itertools.product(range(10), repeat=2))
    photos = lw.data.read_idx(FASHION, "Fashion-MNIST")
    pairs_of(photos, knowledge, pairs, folder, seed, train=100, val=10, test=30)


def composed(folder, seed, per_photo, compose):
    """10,000 training and 2,000 test photos, each made of so many MNIST images."""
    digits, random, rows = lw.data.load_mnist(full=True), np.random.default_rng(seed), []
    (folder / "images").mkdir()
    for split, count in (("train", 10_000), ("test", 2000)):
        pool = np.flatnonzero(digits.test == (split == "test"))
        for items in random.choice(pool, (count, per_photo)):
            images = digits.images[items, 0].numpy()
            pixels, cells = compose(images, digits.classes[items].tolist(), random)
            name = f"images/{len(rows)}.png"
            Image.fromarray(pixels).save(folder / name)
            rows.append({"photo": name, **cells, "split": split})
    write(folder / "truth.csv", rows)


def price_tag(folder, seed):
    """Simulated: an MNIST digit in one of three inks, on dark or light paper."""

    def compose(images, classes, random):
        ink, paper = random.choice(list(INKS)), random.choice(list(PAPERS))
        cover = images[0, :, :, None] / 255
        colour = np.array(INKS[ink]) + random.normal(0, 12, 3)
        pixels = cover * colour + (1 - cover) * (PAPERS[paper] + random.normal(0, 8))
        price = classes[0] * (1 + list(INKS).index(ink)) + 5 * (paper == "dark")
        cells = {"digit": classes[0], "ink": ink, "paper": paper, "price": price}
        return pixels.clip(0, 255).astype(np.uint8), cells

    shutil.copy(TASKS / "price-tag.toml", folder / "task.toml")
    composed(folder, seed, 1, compose)


def three_digits(folder, seed):
    """Simulated: three MNIST digits side by side."""

    def compose(images, classes, random):
        cells = {f"d[{place}]": digit for place, digit in enumerate(classes)}
        return np.hstack(images), cells | {"y": sum(classes)}

    shutil.copy(TASKS / "three-digits.toml", folder / "task.toml")
    composed(folder, seed, 3, compose)


def unpacked(name, folder):
    source = Path(os.environ["LONGWAY_DATA"]) / name
    zipfile.ZipFile(source / "files.zip").extractall(folder)
    return read(source / "labels.csv")


def set_cards(folder, seed):
    """Random triples, half of them sets. The test cards come from a fifth of the photographs."""
    shutil.copy(TASKS / "set.toml", folder / "task.toml")
    cards, random, rows = unpacked("set-cards", folder), np.random.default_rng(seed), []
    columns = {"n": "number", "c": "colour", "f": "shading", "s": "shape"}
    values = [sorted({card[column] for card in cards}) for column in columns.values()]
    codes = np.array(
        [
            [v.index(card[c]) for v, c in zip(values, columns.values(), strict=True)]
            for card in cards
        ]
    )
    photos = random.permutation(sorted({card["photo"] for card in cards}))
    held_out = np.isin([card["photo"] for card in cards], photos[: len(photos) // 5])
    for split, count in (("train", 10_000), ("test", 1000)):
        usable = held_out == (split == "test")
        for number in range(count):
            triple = random.integers(3, size=(3, 4))
            while (triple[0] == triple[1]).all() or not (triple.sum(0) % 3).any():
                triple = random.integers(3, size=(3, 4))
            if number % 2:
                triple[2] = -triple[:2].sum(0) % 3
            row = {"is_set": bool(number % 2), "split": split}
            for place, code in enumerate(triple):
                card = cards[random.choice(np.flatnonzero(usable & (codes == code).all(1)))]
                row[f"card[{place}]"] = card["path"]
                row |= {f"{name}[{place}]": card[column] for name, column in columns.items()}
            rows.append(row)
    write(folder / "truth.csv", rows)


def blood_cells(folder, seed):
    """WBCAtt with its official splits. The rule is ours, and fits 97% of the rows."""
    rows = unpacked("wbcatt", folder)
    attributes = [name for name in rows[0] if name not in ("label", "path", "split")]
    domains = {name: sorted({row[name] for row in rows}) for name in [*attributes, "label"]}
    stained = [f"'{kind}' if granule_colour == '{c}' else" for c, kind in CELL_TYPES.items()]
    clear = "'Lymphocyte' if nuclear_cytoplasmic_ratio == 'high' else 'Monocyte'"
    knowledge = lw.Knowledge(
        concepts={name: domains[name] for name in attributes},
        labels={"label": domains["label"]},
        rules={"cell_type": f"label == ({' '.join(stained)} {clear})"},
        inputs={"path": attributes},
    )
    knowledge.save(folder / "task.toml")
    write(folder / "truth.csv", rows)


BUILDERS = {
    "even-odd": even_odd,
    "set": set_cards,
    "price-tag": price_tag,
    "three-digits": three_digits,
    "fashion": fashion,
    "half": half,
    "wbcatt": blood_cells,
}


def build(name, folder, seed):
    """Write a task's files into `folder`, unless they are there."""
    if not (folder / "data.csv").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        BUILDERS[name](folder, seed)
        hide_truth(folder)
    return folder
