"""Reading image and `.npy` files of any size and mode as arrays of one shape."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from longway.errors import DataError

LONGEST_SIDE = 64
ARRAY_VALUES = 2**26
_BACKGROUND = (128, 128, 128, 255)  # behind transparency: both dark and light strokes show on it


def open_image(path: str) -> Image.Image:
    """The picture as a viewer shows it: upright, opaque, and in mode L or RGB."""
    try:
        with warnings.catch_warnings(action="ignore"):
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            with Image.open(path, formats=_formats()) as opened:
                image = ImageOps.exif_transpose(opened)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise DataError(f"is past the limit of {Image.MAX_IMAGE_PIXELS:,} pixels.") from None
    except UnidentifiedImageError:
        raise DataError("is not an image in a known format.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise DataError(f"cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        pixels = np.nan_to_num(np.asarray(image, np.float32))
        peak = (
            65535
            if image.mode.startswith("I;16")
            else next((top for top in (1, 255, 65535) if pixels.max() <= top), pixels.max())
        )
        return Image.fromarray((pixels.clip(0) / peak * 255).round().astype(np.uint8))
    if image.has_transparency_data:
        backdrop = Image.new("RGBA", image.size, _BACKGROUND)
        image = Image.alpha_composite(backdrop, image.convert("RGBA"))
    return image if image.mode == "L" else image.convert("RGB")


def _formats() -> list[str]:
    """All that Pillow decodes itself. EPS is a program, which it would hand to Ghostscript."""
    Image.init()
    return [name for name in Image.ID if name != "EPS"]


def pixels(image: Image.Image, shape: Sequence[int]) -> NDArray[np.uint8]:
    """`image` as bytes of shape `(channels, height, width)`."""
    channels, height, width = shape
    image = image.convert("L" if channels == 1 else "RGB")
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(height, width, channels).transpose(2, 0, 1)


def common_shape(paths: Sequence[str], size: int | None) -> tuple[int, int, int]:
    """A shape for images like `paths`: their median size, shrunk to fit, in colour if any is."""
    sizes, colour = [], False
    for path in paths:
        try:
            image = open_image(path)
        except DataError:
            continue  # reported with its row when all are read
        sizes.append(image.size)
        if image.mode == "RGB" and not colour:
            colour = int(np.ptp(pixels(image, (3, 32, 32)), axis=0).max()) > 8
    width, height = np.median(sizes or [(8, 8)], axis=0)
    scale = (size or min(LONGEST_SIDE, max(width, height))) / max(width, height)
    return 3 if colour else 1, max(8, round(height * scale)), max(8, round(width * scale))


def read_array(path: str) -> NDArray[np.float32]:
    """A `.npy` file's numbers, less any axes of length 1. Pickled objects are refused."""
    try:
        stored: Any = np.load(path, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError):
        raise DataError("is not a whole .npy file of plain numbers.") from None
    if not isinstance(stored, np.ndarray) or stored.dtype.kind not in "biuf":
        raise DataError("does not hold an array of real numbers.")
    if not 0 < math.prod(stored.shape) <= ARRAY_VALUES:
        raise DataError(f"must hold from 1 to {ARRAY_VALUES:,} numbers.")
    array = np.atleast_1d(np.array(stored, np.float32).squeeze())
    if not np.isfinite(array).all():
        raise DataError("holds NaN or infinity.")
    if array.ndim == 3 and array.shape[2] <= 4 < array.shape[0]:
        return array.transpose(2, 0, 1)
    return array[None] if array.ndim == 2 else array
