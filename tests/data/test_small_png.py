import numpy as np
import pytest
from PIL import ExifTags, Image

from longway.data.inputs.decoding.small_png import read_small_png


def noise(*shape, dtype=np.uint8):
    return Image.fromarray(np.random.default_rng(0).integers(256, size=shape).astype(dtype))


@pytest.mark.parametrize("shape", [(1, 1), (28, 28), (9, 31, 3), (120, 150, 3)])
@pytest.mark.parametrize("options", [{}, {"optimize": True, "dpi": (72, 72)}])
def test_the_pixels_are_pillows(tmp_path, shape, options):
    noise(*shape).save(path := tmp_path / "a.png", **options)
    assert np.array_equal(read_small_png(path), noise(*shape))


def test_other_files_are_left_to_the_general_reader(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    noise(8, 9).save(tmp_path / "turned.png", exif=exif)
    noise(8, 9).save(tmp_path / "transparent.png", transparency=3)
    noise(8, 9).save(tmp_path / "photo.jpg")
    noise(8, 9, 4).save(tmp_path / "alpha.png")
    noise(8, 9).convert("P").save(tmp_path / "palette.png")
    noise(8, 9, dtype=np.uint16).save(tmp_path / "deep.png")
    noise(200, 200, 3).save(tmp_path / "long.png")
    Image.new("L", (2000, 2000)).save(tmp_path / "wide.png")
    paths = [*tmp_path.iterdir(), tmp_path, tmp_path / "missing.png"]
    assert [read_small_png(path) for path in paths] == [None] * 10


def test_so_is_any_damaged_one(tmp_path):
    noise(4, 5).save(path := tmp_path / "a.png")
    whole = path.read_bytes()
    for place, byte in enumerate(whole):
        for damaged in (whole[:place], whole[:place] + bytes([byte ^ 16]) + whole[place + 1 :]):
            path.write_bytes(damaged)
            assert read_small_png(path) is None
