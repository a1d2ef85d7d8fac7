"""Reading images of any size, mode and depth."""

import math
import os
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from longway.data.inputs.decoding.arrays import ARRAY_VALUES, arranged, as_array, is_npy
from longway.errors import DataError

Picture = Image.Image | NDArray[Any]
"""Of 8 bits and in mode L or RGB; or any other, as an array `(channels, height, width)`."""

_BACKGROUND = (128, 128, 128, 255)  # behind transparency: both dark and light strokes show on it
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_USUAL = ("PNG", "JPEG")
"""Pillow tries formats in turn, and several that have no signature would read the file first."""
_PNG_DEPTH = 24
"""The place of the byte that has a PNG's bits per sample."""


def read_picture(value: Any) -> Picture:
    """A file, a PIL image or an array, upright and at its full depth."""
    if is_npy(value) or not isinstance(value, os.PathLike | Image.Image):
        array = arranged(as_array(value))
        if array.ndim != 3:
            raise DataError(f"has the shape {array.shape}, which is not that of an image.")
        return array
    with _reading():
        if isinstance(value, os.PathLike) and (deep := _past_pillow(value)) is not None:
            return deep
        image = _upright(value)
    return np.asarray(image)[None] if _is_deep(image) else _opaque(image)


def read_in_8_bits(value: Any) -> Image.Image:
    """A file or a PIL image, where no scale is known: 16 bits are taken to be used in full."""
    with _reading():
        image = _upright(value)
    if not _is_deep(image):
        return _opaque(image)
    levels = np.nan_to_num(np.asarray(image, np.float32))
    tops = [65535] if image.mode.startswith("I;16") else [1, 255, 65535]
    peak = next((top for top in tops if levels.max() <= top), levels.max())
    return Image.fromarray((levels.clip(0) / peak * 255).round().astype(np.uint8))


@contextmanager
def _reading() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            yield
    except DataError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise DataError(f"is past the limit of {Image.MAX_IMAGE_PIXELS:,} pixels.") from None
    except UnidentifiedImageError:
        raise DataError("is not an image in a known format.") from None
    except (OSError, SyntaxError, ValueError, TypeError, LookupError, RuntimeError) as error:
        raise DataError(f"cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    except struct.error:
        raise DataError("cannot be read: it is cut short or damaged.") from None


def _upright(value: Any) -> Image.Image:
    if isinstance(value, Image.Image):
        return _turned(value)
    Image.init()
    formats = [*_USUAL, *(name for name in Image.ID if name != "EPS")]  # that runs Ghostscript
    with Image.open(value, formats=formats) as image:
        image.load()
        return _turned(image)


def _turned(image: Image.Image) -> Image.Image:
    """Unlike `ImageOps.exif_transpose`, it does not write the tags back, which may be mistyped."""
    orientation = str(image.getexif().get(ExifTags.Base.Orientation))
    turn = _TURNS.get(int(orientation)) if orientation.isdecimal() else None
    return image if turn is None else image.transpose(turn)


def _past_pillow(path: os.PathLike[str]) -> NDArray[Any] | None:
    """The samples of a PNG or TIFF that Pillow would cut to 8 bits, or cannot open."""
    with open(path, "rb", buffering=0) as stream:
        head = stream.read(_PNG_DEPTH + 2)
    if head.startswith(b"\x89PNG") and head[_PNG_DEPTH:] in (b"\x10\x02", b"\x10\x04", b"\x10\x06"):
        import imagecodecs

        Image.open(path).close()  # for its limit on the size
        with open(path, "rb") as stream:
            samples = np.moveaxis(imagecodecs.png_decode(stream.read()), 2, 0)
        return samples[: 3 if len(samples) >= 3 else 1]
    return _deep_tiff(path) if head.startswith((b"II", b"MM")) else None


def _deep_tiff(path: os.PathLike[str]) -> NDArray[Any] | None:
    """The first page, unless it has 8 bits in at most 4 channels."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        if page.bitspersample <= 8 and page.samplesperpixel <= 4:
            return None
        if math.prod(page.shape) > ARRAY_VALUES:
            raise DataError(f"is past the limit of {ARRAY_VALUES:,} samples for a deep image.")
        samples = page.asarray()
        samples = (
            np.moveaxis(samples, page.axes.index("S"), 0) if "S" in page.axes else samples[None]
        )
        if samples.ndim != 3 or samples.dtype.kind not in "iuf":
            raise DataError("is not a flat image of real numbers.")
        is_alpha = {tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA}
        return (
            samples[:-1] if is_alpha & {*page.extrasamples} and len(samples) in (2, 4) else samples
        )


def _is_deep(image: Image.Image) -> bool:
    return image.mode in ("I", "F") or image.mode.startswith("I;16")


def _opaque(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        backdrop = Image.new("RGBA", image.size, _BACKGROUND)
        image = Image.alpha_composite(backdrop, image.convert("RGBA"))
    return image if image.mode == "L" else image.convert("RGB")


def pixels(image: Image.Image, shape: Sequence[int]) -> NDArray[np.uint8]:
    """`image` as bytes of shape `(channels, height, width)`, with 1 or 3 channels."""
    channels, height, width = shape
    if image.mode != (mode := "L" if channels == 1 else "RGB"):
        image = image.convert(mode)
    if image.size != (width, height):
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.array(image).reshape(height, width, -1).transpose(2, 0, 1)


def resized(shares: NDArray[np.float32], shape: Sequence[int]) -> NDArray[np.float32]:
    """The same as `pixels`, for `(channels, height, width)` in floating point."""
    channels, height, width = shape
    if len(shares) != channels and {len(shares), channels} != {1, 3}:
        raise DataError(f"has {len(shares)} channel(s), not {channels} as the others.")
    if channels < len(shares):
        shares = shares.mean(axis=0, keepdims=True)
    planes = [Image.fromarray(p).resize((width, height), Image.Resampling.BILINEAR) for p in shares]
    return np.broadcast_to(np.array(planes), shape).copy()


def as_image(shares: NDArray[Any]) -> Image.Image:
    """`(channels, height, width)` in 0..1, to look at: its first three channels, or its first."""
    shown = (shares[: 3 if len(shares) >= 3 else 1] * 255).round().astype(np.uint8)
    return Image.fromarray(shown.transpose(1, 2, 0) if len(shown) == 3 else shown[0])
