"""Images: files, PIL images, and arrays of pixels."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from longway.data.inputs.decoding import pixels
from longway.data.inputs.decoding.arrays import is_npy
from longway.data.inputs.decoding.pixels import Picture
from longway.data.inputs.modalities.base import InputFormat, Note, Shown
from longway.data.inputs.sources import Source, sample
from longway.errors import DataError
from longway.nn.encoders.modality import Pictures

Window = tuple[float, float]

LONGEST_SIDE = 64
_SAMPLE = 400
_TOPS = (1, 255, 1023, 4095, 16383, 65535)
_CLIPPED = 0.25


class Images(InputFormat, Pictures, frozen=True):
    """`(channels, height, width)`: bytes, or floats in 0..1 if most of them are `deep`."""

    kind: Literal["image"] = "image"
    window: Window | None = None
    """For images of more than 8 bits, the levels that become 0 and 1."""
    deep: bool = False

    @classmethod
    def choose(cls, sources: Sequence[Source], size: int | None) -> Self:
        """Their median size, in colour if any is. Files shrink to fit; arrays only if asked to."""
        traits = sample(sources, _SAMPLE, _traits)
        if not traits:
            return cls(shape=(1, 8, 8))
        height, width = np.median([own.size for own in traits], axis=0)
        longest = max(height, width)
        arrays = 2 * sum(own.is_array for own in traits) > len(traits)
        scale = (size or (longest if arrays else min(LONGEST_SIDE, longest))) / longest
        counts = [own.channels for own in traits]
        channels = max(counts) if {*counts} <= {1, 3} else max({*counts}, key=counts.count)
        shape = channels, max(8, round(height * scale)), max(8, round(width * scale))
        deep = 2 * sum(own.extremes is not None for own in traits) > len(traits)
        return cls(shape=shape, window=_window(traits), deep=deep)

    def decode(self, value: Any, note: Note) -> Tensor:
        picture = pixels.read_picture(value)
        if isinstance(picture, Image.Image) and self.shape[0] in (1, 3):
            tensor = torch.from_numpy(pixels.pixels(picture, self.shape))
            return tensor / 255 if self.deep else tensor
        if self.window is None and not isinstance(picture, Image.Image):
            if _is_file_or_image(value):
                note(
                    "has more than 8 bits, but this run keeps no scale for such images, and so "
                    "reads it in 8. Train anew to use its full depth."
                )
                return torch.from_numpy(pixels.pixels(pixels.read_in_8_bits(value), self.shape))
            as_given = picture.dtype == np.uint8 or (
                picture.dtype.kind == "f" and not is_npy(value)
            )
            if as_given and picture.shape == self.shape:
                tensor = torch.from_numpy(picture)
                return tensor.float() if tensor.is_floating_point() else tensor
        tensor = torch.from_numpy(pixels.resized(shares(picture, self.window, note), self.shape))
        return tensor if self.deep else (tensor * 255).round().byte()

    def show(self, value: Any, tensor: Tensor, *, whole: bool) -> Shown:
        if whole and value is not None:
            with contextlib.suppress(DataError):
                return Shown(picture=viewed(value, self.window))
        return Shown(picture=picture_of(tensor, stretched=not self.deep))


def _is_file_or_image(value: object) -> bool:
    return isinstance(value, os.PathLike | Image.Image) and not is_npy(value)


def picture_of(tensor: Tensor, *, stretched: bool = True) -> Image.Image:
    """`(channels, height, width)` to look at. Floats may be `stretched` to fill 0..1."""
    levels = tensor.detach().float()
    if tensor.dtype == torch.uint8:
        levels = levels / 255
    elif stretched:
        levels = (levels - levels.min()) / (levels.max() - levels.min()).clamp(min=1e-12)
    return pixels.as_image(levels.numpy())


def viewed(value: Any, window: Window | None) -> Image.Image:
    """An input at its own size, in 8 bits."""
    picture = pixels.read_picture(value)
    if isinstance(picture, Image.Image):
        return picture.copy()
    return pixels.as_image(shares(picture, window, lambda _: None))


def shares(picture: Picture, window: Window | None, note: Note) -> NDArray[np.float32]:
    """`(channels, height, width)` in 0..1. NaN, as for a pixel with no data, becomes 0."""
    if isinstance(picture, Image.Image):
        picture = np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)
    if not _is_deep(picture):
        return np.asarray(picture / np.float32(1 if picture.dtype == bool else 255), np.float32)
    low, high = window or (0, 1 if picture.dtype.kind == "f" else 255)
    levels = (picture.astype(np.float64) - low) / (high - low)
    if ((levels < -0.1) | (levels > 1.1)).mean() > _CLIPPED:
        note(f"lies largely outside {low:g}..{high:g}, the scale of its column, and was clipped.")
    return np.asarray(np.nan_to_num(levels.clip(0, 1)), np.float32)


def _is_deep(array: NDArray[Any]) -> bool:
    return array.dtype not in (np.uint8, bool)


class _Traits(NamedTuple):
    size: tuple[int, ...]
    channels: int
    is_array: bool
    extremes: Window | None
    """Of an image of more than 8 bits."""


def _traits(value: Any) -> _Traits:
    picture = pixels.read_picture(value)
    if isinstance(picture, Image.Image):
        small = pixels.pixels(picture, (3, 32, 32))
        return _Traits(picture.size[::-1], 3 if np.ptp(small, axis=0).max() > 8 else 1, False, None)
    known = picture[np.isfinite(picture)]
    extremes = (
        (float(known.min()), float(known.max())) if _is_deep(picture) and known.size else None
    )
    return _Traits(picture.shape[1:], len(picture), not _is_file_or_image(value), extremes)


def window_of(sources: Sequence[Source]) -> Window | None:
    return _window(sample(sources, _SAMPLE, _traits))


def _window(traits: Sequence[_Traits]) -> Window | None:
    """The range of the deep images, less the few whose extremes lie far from the others'.

    Beside 8-bit images, or where they fill most of a usual range, it is that range.
    """
    extremes = np.array([own.extremes for own in traits if own.extremes])
    if not len(extremes):
        return None
    lows, highs = extremes.T
    low, high = np.quantile(lows, 0.1, method="lower"), np.quantile(highs, 0.9, method="higher")
    reach = 3 * (high - low) or np.inf
    low, high = lows[lows >= low - reach].min(), highs[highs <= high + reach].max()
    top = next((top for top in _TOPS if high <= top), None)
    if top and low >= 0 and (len(extremes) < len(traits) or high - low > top / 2):
        return 0.0, float(top)
    return float(low), float(high if high > low else low + 1)
