"""Predict with an exported model, and without longway. Take from it what your server needs.

    python examples/serve.py model.onnx table.csv [ROWS_PER_BATCH] > predictions.csv

All that it knows of the model comes from the file. It reads a plain UTF-8 CSV file, whose paths are
relative to it. It needs NumPy, and onnxruntime or torch; Pillow for images; soundfile and soxr for
audio; and regex for text.
"""

import csv
import itertools
import json
import sys
import unicodedata
import zlib
from fractions import Fraction
from pathlib import Path

import numpy as np

TRUTHS = dict.fromkeys(["true", "t", "yes", "y"], 1) | dict.fromkeys(["false", "f", "no", "n"], 0)


def load(path):
    """The model's signature, and a function from a dict of arrays to a dict of arrays."""
    if str(path).lower().endswith(".onnx"):
        import onnxruntime

        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        signature = session.get_modelmeta().custom_metadata_map["longway.json"]
        return json.loads(signature), lambda x: dict(zip(names, session.run(names, x), strict=True))

    import torch

    extra = {"longway.json": ""}
    module = torch.export.load(path, extra_files=extra).module()

    def predict(inputs):
        with torch.no_grad():
            outputs = module({name: torch.from_numpy(own) for name, own in inputs.items()})
        return {name: own.numpy() for name, own in outputs.items()}

    return json.loads(extra["longway.json"]), predict


# One item of each kind of input. `port` is an entry of the signature's `inputs`.


def image(path, port):
    from PIL import Image, ImageOps

    channels, height, width = port["shape"][-3:]
    with Image.open(path) as opened:
        picture = ImageOps.exif_transpose(opened)
    is_deep = picture.mode[0] in "IF"
    if is_deep:
        low, high = port["window"]
        levels = (np.asarray(picture, np.float64) - low) / (high - low)
        picture = Image.fromarray(np.nan_to_num(levels.clip(0, 1)).astype(np.float32))
    else:
        backdrop = Image.new("RGBA", picture.size, (128, 128, 128, 255))
        picture = Image.alpha_composite(backdrop, picture.convert("RGBA"))
        picture = picture.convert("L" if channels == 1 else "RGB")
    pixels = np.atleast_3d(picture.resize((width, height), Image.Resampling.BILINEAR))
    pixels = np.broadcast_to(pixels.transpose(2, 0, 1), (channels, height, width))
    if port["dtype"] == "uint8":
        return (pixels * 255).round() if is_deep else pixels
    return pixels if is_deep else pixels / 255


def recording(path, port):
    import soundfile
    import soxr

    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    samples = soxr.resample(samples.mean(axis=1), rate, port["rate"])
    if port["kind"] == "waveform":
        return np.pad(samples, (0, port["shape"][-1]))[: port["shape"][-1]]
    return samples


def array(path, port):
    numbers = np.load(path).squeeze()
    if numbers.ndim == 3 and numbers.shape[2] <= 4 < numbers.shape[0]:
        numbers = numbers.transpose(2, 0, 1)
    return numbers / 255 if port["kind"] == "tensor" and numbers.dtype == np.uint8 else numbers


def bag_of_words(text, port):
    import regex

    words = regex.findall(port["pattern"], unicodedata.normalize("NFKC", text).casefold())
    stems = [f"{word[:4]}-" for word in words if len(word) > 4]
    bag = np.zeros(port["shape"][-1], bool)
    for term in (*words, *stems, *map(" ".join, itertools.pairwise(words))):
        bag[zlib.crc32(term.encode()) % len(bag)] = True
    return bag


def number(cell):
    return TRUTHS[cell.lower()] if cell.lower() in TRUTHS else float(Fraction(cell))


def feature(cell, column):
    if "categories" not in column:
        return np.nan if cell.lower() in ("", "na", "nan") else number(cell)
    name = cell.casefold() if len(cell) > 1 else cell
    return column["categories"].index(name) if name in column["categories"] else -1


def given(cell, port):
    return port["values"].index(cell) if "values" in port else number(cell)


READERS = {"image": image, "audio": recording, "waveform": recording, "text": bag_of_words}
READERS |= {"array": array, "tensor": array, "given": given}


def tensor(rows, port, folder):
    """One input of the model, for some rows of a table."""
    kind = port["kind"]
    if kind == "columns":
        items = [[feature(row[c["name"]].strip(), c) for c in port["columns"]] for row in rows]
        return np.array(items, port["dtype"])
    cells = [row.get(name, "").strip() for row in rows for name in port["cells"]]
    items = {
        index: READERS[kind](cell if kind in ("given", "text") else folder / cell, port)
        for index, cell in enumerate(cells)
        if cell or "length" not in port  # or else it lies past the end of its array
    }
    shape = [len(rows), *port["shape"][1:]]
    if kind == "audio":
        shape[-1] = max(map(len, items.values()), default=1)
    found = np.full(shape, np.nan if kind == "audio" else 0, port["dtype"])
    for index, item in items.items():
        found.reshape(len(cells), -1)[index, : np.size(item)] = np.ravel(item)
    return found


def with_lengths(row, signature):
    """An array whose length varies ends with its last filled cell."""
    for port in signature["inputs"]:
        if "length" in port and not row.get(port["length"]):
            filled = np.reshape([bool(row.get(n)) for n in port["cells"]], (port["shape"][1], -1))
            row = row | {port["length"]: str(filled.any(axis=1).sum())}
    return row


def columns(outputs, signature):
    """The outputs as the columns of `longway predict`. A cell with no confidence is None."""
    found, ports = {}, signature["outputs"]
    for port, following in itertools.pairwise(ports):
        if following["kind"] == "confidence":
            values, chances = (outputs[own["name"]] for own in (port, following))
            values = np.array(port["values"])[values] if "values" in port else values
            for own, cells in ((port, values), (following, chances)):
                cells = np.where(np.isnan(chances), None, cells).reshape(len(cells), -1)
                found |= dict(zip(own["cells"], cells.T.tolist(), strict=True))
    return found


def predictions(model, table, size=100):
    """For each row of `table`, a dict. `model` is what `load` returns."""
    signature, predict = model
    with open(table, newline="", encoding="utf-8-sig") as stream:
        reader = csv.DictReader(stream)
        while rows := [with_lengths(row, signature) for row in itertools.islice(reader, size)]:
            inputs = {p["name"]: tensor(rows, p, Path(table).parent) for p in signature["inputs"]}
            found = columns(predict(inputs), signature)
            for cells in zip(*found.values(), strict=True):
                yield dict(zip(found, cells, strict=True))


if __name__ == "__main__":
    path, table, *size = sys.argv[1:]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for index, row in enumerate(predictions(load(path), table, *map(int, size))):
        writer.writerows([row.values()] if index else [row, row.values()])
