"""Simulated inputs of each modality, that show a digit from 0 to 3, and tables of them."""

import csv

import numpy as np
import soundfile
import tasks
import tifffile

import longway as lw

WORDS = ["none", "one", "two", "three"]
FILLERS = ["well,", "surely", "<b>", "I think", '"so"', "naïve", "猫", "=1+1"]
ALL_PAIRS = [(a, b) for a in range(4) for b in range(4)]
SOUND_FILES = ["wav", "flac", "ogg", "mp3"]


def tone(digit, random, rate=8000):
    times = np.arange(int(rate * random.uniform(0.15, 0.3))) / rate
    wave = np.sin(2 * np.pi * 350 * (digit + 1) * random.uniform(0.97, 1.03) * times)
    return (0.4 * wave + random.normal(0, 0.01, len(times))).astype(np.float32)


def levels(digit, random):
    """An 8 x 8 image in 0..1: one bright quarter, under noise."""
    quarters = np.kron(np.eye(4)[digit].reshape(2, 2), np.ones((4, 4)))
    return (0.2 + 0.6 * quarters + random.normal(0, 0.04, (8, 8))).clip(0, 1)


def text(digit, random, stem):
    return {"": f"{random.choice(FILLERS)} {WORDS[digit]} {random.choice(FILLERS)}"}


def audio(digit, random, stem):
    rate, channels = random.choice([8000, 16000, 44100]), random.integers(1, 3)
    path = stem.with_suffix(f".{random.choice(SOUND_FILES)}")
    soundfile.write(path, np.tile(tone(digit, random, rate)[:, None], channels), rate)
    return {"": path.name}


def deep(digit, random, stem):
    tifffile.imwrite(stem.with_suffix(".tif"), (32768 + 900 * levels(digit, random)).astype("u2"))
    return {"": f"{stem.name}.tif"}


def columns(digit, random, stem):
    size = "" if random.random() < 0.1 else round(1_700_000_000 + digit + random.normal(0, 0.1), 2)
    return {"_letter": "tfyn"[digit], "_colour": WORDS[digit], "_size": size}


MAKERS = {"text": text, "audio": audio, "deep": deep, "columns": columns}
DECLARED = {"text": "text", "audio": "audio"}


def declaration(modality, name, concept):
    """The entry `name` of a task's `[inputs]`."""
    entry = {"shows": [concept]}
    if modality == "columns":
        entry["columns"] = f"{name}_*"
    elif modality in DECLARED:
        entry["kind"] = DECLARED[modality]
    return entry


def task(left, right=None):
    """`tasks.adding`, with inputs of two modalities."""
    inputs = {
        "left": declaration(left, "left", "a"),
        "right": declaration(right or left, "right", "b"),
    }
    return lw.Knowledge.from_tables(tasks.adding().tables | {"inputs": inputs})


def rows(folder, left, right=None, pairs=ALL_PAIRS, count=192):
    """Every fourth round of `pairs` is for testing. Each digit has 12 inputs on each side."""
    random, made = np.random.default_rng(0), {}
    for side, modality in (("left", left), ("right", right or left)):
        for digit, copy in np.ndindex(4, 12):
            cells = MAKERS[modality](digit, random, folder / f"{side}{digit}-{copy}")
            made[side, digit, copy] = {side + key: cell for key, cell in cells.items()}
    found = []
    for row in range(count):
        (a, b), is_test = pairs[row % len(pairs)], row // len(pairs) % 4 == 3
        copies = random.integers(9, 12, 2) if is_test else random.integers(9, size=2)
        cells = made["left", a, copies[0]] | made["right", b, copies[1]]
        found.append(cells | {"a": a, "b": b, "y": a + b, "split": "test" if is_test else "train"})
    return found


def hidden(truth):
    return [row | {"a": "", "b": ""} if row["split"] == "train" else row for row in truth]


def write(path, table):
    with open(path, "w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, list(table[0]))
        writer.writeheader()
        writer.writerows(table)
    return path


def read(path):
    with open(path, newline="", encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))
