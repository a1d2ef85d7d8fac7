"""Images at their full depth, as files and in memory. All are simulated."""

import struct

import imagecodecs
import numpy as np
import pytest
import simulated
import tifffile
import torch
from PIL import Image

import longway as lw
from longway.data import read_examples
from longway.data.inputs.reader import InputReader
from longway.errors import DataError
from longway.nn.encoders.networks import SmallCNN

TASK = lw.Knowledge(
    concepts={"c": "0..3"}, labels={"y": "0..3"}, rules={"r": "y == c"}, inputs={"x": ["c"]}
)
RAMP = np.linspace(0, 1, 1024).reshape(32, 32)


@pytest.fixture
def table(write):
    return lambda *names: write("t.csv", "x,y\n" + "".join(f"{name},0\n" for name in names))


def inputs_of(examples):
    return examples.batch(range(len(examples)))["x"]


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("ending", ["png", "tif"])
@pytest.mark.parametrize(("low", "high"), [(0, 4095), (32768, 34815), (0, 65535)])
def test_sixteen_bits_fill_the_scale(tmp_path, table, low, high, ending, channels):
    samples = np.dstack([(low + (high - low) * RAMP).round().astype("u2")] * channels).squeeze()
    if ending == "png":
        (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(samples))
    else:
        tifffile.imwrite(tmp_path / "a.tif", samples, compression="lzw")
    assert np.allclose(inputs_of(read_examples(TASK, table(f"a.{ending}")))[0], RAMP, atol=3e-4)


def test_floats_have_one_scale_which_the_run_keeps(tmp_path, table):
    for peak in (0.99, 1.01, 0.5, 40):
        tifffile.imwrite(tmp_path / f"{peak}.tif", (peak * RAMP).astype("f4"))
    lw.train(TASK, table("0.99.tif", "1.01.tif"), epochs=1, out=tmp_path / "run")
    later = lw.Run.load(tmp_path / "run").read(table("0.99.tif", "1.01.tif", "0.5.tif", "40.tif"))
    assert inputs_of(later).amax((1, 2, 3))[:3] * 1.01 == pytest.approx([0.99, 1.01, 0.5])
    assert "'40.tif' lies largely outside" in later.warnings[0]


def test_a_format_1_run_reads_deep_images_as_it_did_and_says_so(tmp_path, table):
    Image.new("L", (32, 32)).save(tmp_path / "old.png")
    Image.fromarray((4095 * RAMP).astype("u2")).save(tmp_path / "a.png")
    formats = dict(read_examples(TASK, table("old.png")).formats)
    examples = read_examples(TASK, table("a.png"), reader=InputReader(formats))
    assert len(inputs_of(examples).unique()) == 17
    assert "Train anew" in examples.warnings[0]


FORMS = {
    "bytes": lambda pixels: pixels,
    "channels last": lambda pixels: np.dstack([pixels] * 3),
    "integers": lambda pixels: pixels.astype(np.int64),
    "bool": lambda pixels: pixels > 128,
    "half": lambda pixels: torch.from_numpy(pixels / 255).half()[None].expand(3, -1, -1),
    "PIL": Image.fromarray,
}


@pytest.mark.parametrize("form", FORMS)
def test_items_of_a_data_set_are_read_as_their_files_would_be(form):
    random = np.random.default_rng(0)
    images = [(255 * simulated.levels(n % 4, random)).astype("u1") for n in range(64)]
    items = [{"x": FORMS[form](pixels), "y": n % 4} for n, pixels in enumerate(images)]
    run = lw.train(TASK, items, epochs=25, learning_rate=0.01)
    assert isinstance(run.model.perception.networks[0], SmallCNN)
    assert run.predict(items)["c"] == [item["y"] for item in items]


def test_bytes_in_npy_files_and_in_a_data_set_are_the_same(tmp_path, table):
    pixels = np.random.default_rng(0).integers(256, size=(12, 12, 3), dtype=np.uint8)
    np.save(tmp_path / "a.npy", pixels)
    runs = [
        lw.train(TASK, d, epochs=1) for d in (table("a.npy", "a.npy"), [{"x": pixels, "y": 0}] * 2)
    ]
    assert runs[0].record.inputs == runs[1].record.inputs
    assert inputs_of(runs[0].read(table("a.npy")))[0].tolist() == pixels.transpose(2, 0, 1).tolist()


@pytest.mark.parametrize("array", [RAMP, np.arange(50)], ids=["spectrogram", "token ids"])
def test_other_arrays_are_not_augmented(tmp_path, table, array):
    np.save(tmp_path / "a.npy", array)
    examples = read_examples(TASK, table("a.npy", "a.npy"))
    assert torch.equal(examples.formats["x"].augment(inputs_of(examples)), inputs_of(examples))


def test_a_photo_with_a_mistyped_tag_is_upright(tmp_path, table):
    orientation = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72\0\0")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    Image.new("L", (32, 16)).save(tmp_path / "a.jpg", exif=exif)
    assert inputs_of(read_examples(TASK, table("a.jpg"))).shape == (1, 1, 32, 16)


def test_a_broken_npy_header_is_named(tmp_path, table):
    np.save(path := tmp_path / "a.npy", RAMP)
    path.write_bytes(path.read_bytes().replace(b"32), }", b"32,   "))
    with pytest.raises(DataError, match=r"row 2, column 'x': 'a\.npy' is not a whole \.npy"):
        read_examples(TASK, table("a.npy"))
