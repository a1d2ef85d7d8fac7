"""The data tables of `benchmarks/inputs.py`, in the layout of `teach_tasks.py`."""

import itertools
import os
from pathlib import Path

import numpy as np
from PIL import Image
from teach_tasks import read, unpacked, write

import longway as lw
from longway.experiments.catalogue import EVEN_ODD, task

ALL_PAIRS = list(itertools.product(range(10), repeat=2))
MUSHROOM_COLUMNS = """poisonous cap_shape cap_surface cap_colour bruises odor gill_attachment
gill_spacing gill_size gill_colour stalk_shape stalk_root stalk_surface_above stalk_surface_below
stalk_colour_above stalk_colour_below veil_type veil_colour ring_number ring_type spore_print
population habitat"""
CONDITIONS = {
    "bad_odor": lambda row: row["odor"] not in "aln",
    "green_spores": lambda row: row["spore_print"] == "r",
    "scaly_stalk": lambda row: (
        row["odor"] + row["stalk_surface_below"] == "ny" and row["stalk_colour_above"] != "n"
    ),
    "white_on_leaves": lambda row: row["habitat"] + row["cap_colour"] == "lw",
}
OTHER_CONDITIONS = {
    "large_ring": lambda row: row["ring_type"] == "l",
    "red_gills_on_waste": lambda row: row["gill_colour"] + row["habitat"] == "ew",
    "sunken_cap": lambda row: row["cap_shape"] == "s",
    "yellow_veil": lambda row: row["veil_colour"] == "y",
}
"""Our own, and never used while the teaching was developed. They have nothing to do with poison."""
ASPECTS = ["food", "service", "ambiance", "noise"]


def spoken(folder):
    """By split and digit, the paths of the recordings. The split is the data set's own."""
    paths = {}
    for row in unpacked("spoken-digits", folder):
        paths.setdefault((row["split"], int(row["digit"])), []).append(row["path"])
    return paths


def written(folder, seed, each=600):
    """The same for some MNIST images."""
    digits, random, paths = lw.data.load_mnist(full=True), np.random.default_rng(seed), {}
    (folder / "images").mkdir()
    for split, digit in itertools.product(("train", "test"), range(10)):
        pool = np.flatnonzero((digits.test == (split == "test")) & (digits.classes == digit))
        for item in random.choice(pool, each, replace=False):
            paths.setdefault((split, digit), []).append(name := f"images/{item}.png")
            Image.fromarray(digits.images[item, 0].numpy()).save(folder / name)
    return paths


def sums(folder, seed, left, right, pairs, inputs=None):
    """About 6,400 training rows and 3,200 test rows. Inputs are drawn with replacement."""
    random, rows = np.random.default_rng(seed), []
    for split, count in (("train", 6400), ("test", 3200)):
        for a, b in list(pairs) * (count // len(pairs)):
            cells = {"left": random.choice(left[split, a]), "right": random.choice(right[split, b])}
            rows.append(cells | {"a": a, "b": b, "y": a + b, "split": split})
    write(folder / "truth.csv", rows)
    tables = task("addition").tables
    lw.Knowledge(**tables | {"inputs": inputs or tables["inputs"]}).save(folder / "task.toml")


def spoken_sums(folder, seed, pairs=ALL_PAIRS):
    recordings = spoken(folder)
    sums(folder, seed, recordings, recordings, pairs)


def spoken_and_written(folder, seed):
    inputs = {"left": {"shows": ["a"], "kind": "audio"}, "right": ["b"]}
    sums(folder, seed, spoken(folder), written(folder, seed), ALL_PAIRS, inputs)


def mushroom(folder, seed, conditions=CONDITIONS):
    """The letters as they are. A quarter of the rows with each set of conditions are test rows."""
    lines = (Path(os.environ["LONGWAY_DATA"]) / "mushroom" / "agaricus-lepiota.data").read_text()
    rows = [dict(zip(MUSHROOM_COLUMNS.split(), n.split(","), strict=True)) for n in lines.split()]
    groups = {}
    for row in rows:
        holding = {name: holds(row) for name, holds in conditions.items()}
        label = row["poisonous"] == "p" if conditions is CONDITIONS else any(holding.values())
        row |= holding | {"poisonous": label}
        groups.setdefault(tuple(holding.values()), []).append(row)
    random = np.random.default_rng(seed)
    for group in groups.values():
        for place, row in zip(random.permutation(len(group)), group, strict=True):
            row["split"] = "test" if place < len(group) / 4 else "train"
    write(folder / "truth.csv", rows)
    lw.Knowledge(
        concepts=dict.fromkeys(conditions, "bool"),
        labels={"poisonous": "bool"},
        rules={"rule": f"poisonous == ({' or '.join(conditions)})"},
        inputs={"mushroom": {"shows": list(conditions), "columns": "*"}},
    ).save(folder / "task.toml")


def cebab(folder, seed):
    """Reviews of 1, 2, 4 or 5 stars, with the data set's splits. An aspect may have no label."""
    source, rows = Path(os.environ["LONGWAY_DATA"]) / "cebab", []
    for split, name in (("train", "train_inclusive"), ("val", "dev"), ("test", "test")):
        for row in read(source / f"{name}.csv"):
            if row["rating"] in ("1", "2", "4", "5"):
                aspects = {a: "" if row[a] == "no majority" else row[a].lower() for a in ASPECTS}
                cells = {"review": row["text"], "good": int(row["rating"]) > 3, "split": split}
                rows.append(cells | aspects)
    write(folder / "truth.csv", rows)
    count = f"sum(aspect == '{{}}' for aspect in [{', '.join(ASPECTS)}])"
    lw.Knowledge(
        types={"opinion": ["negative", "unknown", "positive"]},
        concepts=dict.fromkeys(ASPECTS, "opinion"),
        labels={"good": "bool"},
        rules={"rating": f"good == ({count.format('positive')} > {count.format('negative')})"},
        inputs={"review": {"shows": ASPECTS, "kind": "text"}},
    ).save(folder / "task.toml")


BUILDERS = {
    "spoken-sums": spoken_sums,
    "spoken-even-odd": lambda folder, seed: spoken_sums(folder, seed, EVEN_ODD),
    "spoken-and-written": spoken_and_written,
    "mushroom": mushroom,
    "mushroom-other": lambda folder, seed: mushroom(folder, seed, OTHER_CONDITIONS),
    "cebab": cebab,
}
