"""The data of `benchmarks/rules.py`, as tables of image files. All of it is simulated.

Digits are MNIST's, and operators are drawn here. With a negative seed, the test rows have images
from the training data. Settings were chosen on those.
"""

import math
import operator
import shutil
from fractions import Fraction

import numpy as np
from large_tasks import digit_pools
from PIL import Image, ImageDraw
from teach_tasks import ROOT, write

FORMULAS = {1: 1000, 2: 1000, 3: 2000, 4: 6000}
"""The training rows by their number of digits. A fifth as many are for testing."""
OPERATIONS = {"times": operator.mul, "over": operator.truediv}
HOUSE = {11: 0.2, 12: 0.4, 13: 0.15, 14: 0.25}
RANKS = {11: "jack", 12: "queen", 13: "king", 14: "ace"}
STROKES = {
    "plus": [0, 90],
    "minus": [0],
    "times": [45, 135],
    "over": [0],
}


class Digits:
    """Writes an image of a digit, from the images of the row's split."""

    def __init__(self, folder, seed):
        self.folder, self.random = folder, np.random.default_rng(abs(seed))
        self.pool, *parts = digit_pools(seed)
        self.items = {
            (split, digit): own[self.pool.classes[own] == digit]
            for split, own in zip(("train", "test"), parts, strict=True)
            for digit in range(10)
        }

    def __call__(self, digit, split):
        item = self.random.choice(self.items[split, digit])
        if not (path := self.folder / f"digit{item}.png").exists():
            Image.fromarray(self.pool.images[item, 0].numpy()).save(path)
        return path.name


def draw_operator(name, random):
    """Bent strokes of random slant, length, place and weight. `over` is a slash or an obelus."""
    picture = Image.new("L", (112, 112))
    pen, width = ImageDraw.Draw(picture), int(random.integers(6, 15))
    centre, slant = 56 + random.normal(0, 5, 2), random.normal(0, 7)
    is_slash = name == "over" and random.random() < 0.5
    for angle in [-60] if is_slash else STROKES[name]:
        turn = math.radians(angle + slant + random.normal(0, 5))
        along = np.array([math.cos(turn), math.sin(turn)])
        steps = np.linspace(-random.uniform(20, 40), random.uniform(20, 40), 9)[:, None]
        bend = random.normal(0, 0.003) * steps**2 * along[::-1] * [1, -1]
        points = (
            centre + random.normal(0, 3, 2) + steps * along + bend + random.normal(0, 0.7, (9, 2))
        )
        pen.line([tuple(point) for point in points], 255, width, joint="curve")
    if name == "over" and not is_slash:
        for side in (-1, 1):
            x, y = centre + np.array([0, side * 24]) + random.normal(0, 3, 2)
            radius = width * random.uniform(0.5, 0.8)
            pen.ellipse([x - radius, y - radius, x + radius, y + radius], 255)
    return picture.resize((28, 28), Image.Resampling.LANCZOS)


def result_of(digits, operators):
    terms = [Fraction(digits[0])]
    for name, digit in zip(operators, digits[1:], strict=True):
        if name in OPERATIONS:
            terms[-1] = OPERATIONS[name](terms[-1], digit)
        else:
            terms.append(Fraction(digit if name == "plus" else -digit))
    return sum(terms)


def formulas(folder, seed):
    """The results are written as decimals, rounded to 8 places. Only test rows have the symbols."""
    shutil.copy(ROOT / "examples" / "formulas.toml", folder / "task.toml")
    image, rows = Digits(folder, seed), []
    random = image.random
    for split, share in (("train", 1), ("test", 5)):
        for length in (n for n, count in FORMULAS.items() for _ in range(count // share)):
            digits = random.integers(1, 10, length).tolist()
            operators = random.choice(list(STROKES), length - 1).tolist()
            row = {f"numeral[{i}]": image(digit, split) for i, digit in enumerate(digits)}
            for index, name in enumerate(operators):
                row[f"sign[{index}]"] = file = f"sign{len(rows)}-{index}.png"
                draw_operator(name, random).save(folder / file)
            if split == "test":
                row |= {f"d[{i}]": digit for i, digit in enumerate(digits)}
                row |= {f"op[{i}]": name for i, name in enumerate(operators)}
            rows.append(row | {"y": f"{float(result_of(digits, operators)):.8f}", "split": split})
    write_rows(folder, rows)


def write_rows(folder, rows):
    columns = dict.fromkeys(key for row in reversed(rows) for key in row)
    write(folder / "data.csv", [{key: row.get(key, "") for key in columns} for row in rows])


def additions(folder, seed, broken):
    """10,000 training rows, of which a share `broken` has a label drawn from 0 to 18.

    The images are the same for every share. Test rows have true sums.
    """
    image, rows = Digits(folder, seed), []
    random = image.random
    for split in ["train"] * 10_000 + ["test"] * 5000:
        (a, b), other, draw = random.integers(10, size=2), random.integers(19), random.random()
        y = other if split == "train" and draw < broken else a + b
        row = {"left": image(a, split), "right": image(b, split), "y": y, "split": split}
        rows.append(row | ({"a": a, "b": b} if split == "test" else {}))
    write_rows(folder, rows)


def strength(cards):
    low, middle, high = sorted(cards)
    if low + 2 == middle + 1 == high:
        return 3, high
    if low == high:
        return 2, high
    return (1, middle) if middle in (low, high) else (0, high)


def games(seed, count):
    """The four cards that are shown, and whether the first two are ahead, level or behind."""
    random = np.random.default_rng(abs(seed))
    for _ in range(count):
        cards = random.choice(list(HOUSE), 4).tolist()
        house = int(random.choice(list(HOUSE), p=list(HOUSE.values())))
        mine, theirs = strength([*cards[:2], house]), strength([*cards[2:], house])
        yield cards, "win" if mine > theirs else "loss" if mine < theirs else "draw"


def poker(folder, seed, inputs, concepts, spell):
    """10,000 training games, in which the digits 1 to 4 stand for the ranks."""
    image, rows = Digits(folder, seed), []
    for number, (cards, outcome) in enumerate(games(seed, 12_000)):
        split = "train" if number < 10_000 else "test"
        row = {name: image(card - 10, split) for name, card in zip(inputs, cards, strict=True)}
        if split == "test":
            row |= {name: spell(card) for name, card in zip(concepts, cards, strict=True)}
        rows.append(row | {"outcome": outcome, "split": split})
    write_rows(folder, rows)
