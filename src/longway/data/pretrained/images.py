"""Features of images."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from longway.data.pretrained.network import Network

PixelsOf = Callable[[tuple[int, int, int]], NDArray[np.uint8]]

_BATCH_PIXELS = 8 * 224 * 224


def _size(config: Mapping[str, Any]) -> tuple[int, int]:
    """The height and width that reach the model."""
    crop = config.get("crop_size") if config.get("do_center_crop") is not False else None
    size = crop or config.get("size") or 224
    if isinstance(size, dict):
        if size.get("height") and size.get("width"):
            return size["height"], size["width"]
        size = size.get("shortest_edge") or size.get("longest_edge") or 224
    height, width = np.broadcast_to(size, 2).tolist()
    return height, width


def _pooled(hidden: Tensor) -> Tensor:
    """The mean of a convolutional map; or a transformer's first token beside the mean of all."""
    if hidden.dim() == 4:
        return hidden.mean((2, 3))
    return torch.cat([hidden[:, 0], hidden.mean(1)], dim=1)


class ImageFeatures:
    """The pooled last layer, or a dual encoder's projection, of the whole image.

    The image is resized and not cropped, since a concept may show at its edge.
    """

    def __init__(self, network: Network) -> None:
        self._network, self._is_dual = network, network.checkpoint.is_dual_encoder
        config = network.checkpoint.preprocessor or {}
        self._height, self._width = _size(config)
        self._resample = Image.Resampling(config.get("resample", Image.Resampling.BILINEAR))
        self._channels = network.checkpoint.json("config.json").get("num_channels", 3)
        self._white = 255.0
        if config.get("do_rescale") is not False:
            self._white *= config.get("rescale_factor", 1 / 255)
        self._mean, self._deviation = 0.0, 1.0
        if config.get("do_normalize") is not False:
            self._mean, self._deviation = (
                config.get("image_mean", 0.5),
                config.get("image_std", 0.5),
            )

    def preprocessing(self) -> dict[str, Any]:
        return {
            "size": [self._height, self._width],
            "resample": self._resample.name.lower(),
            "white": self._white,
            "mean": self._mean,
            "std": self._deviation,
            "pooling": ["projection" if self._is_dual else "mean, after the first token if any"],
        }

    def blank(self) -> Image.Image:
        return Image.new("L", (1, 1))

    def __call__(self, images: Sequence[Image.Image]) -> Tensor:
        step = max(1, _BATCH_PIXELS // (self._height * self._width))
        starts = range(0, len(images), step)
        return torch.cat([self._features(images[start : start + step]) for start in starts])

    def _pixels(self, image: Image.Image) -> NDArray[np.float32]:
        """`(channels, height, width)`, as the model expects them."""
        if image.mode == "RGB" and self._channels == 1:
            image = image.convert("L")
        resized = image.resize((self._width, self._height), self._resample)
        shares = np.atleast_3d(np.asarray(resized, np.float32)) / (1 if image.mode == "F" else 255)
        scaled = shares.clip(0, 1) * self._white  # bicubic resampling overshoots
        normalised = (scaled - np.asarray(self._mean)) / np.asarray(self._deviation)
        shape = (self._height, self._width, self._channels)
        return np.broadcast_to(normalised, shape).transpose(2, 0, 1).astype(np.float32, order="C")

    def _features(self, images: Sequence[Image.Image]) -> Tensor:
        pixels = torch.from_numpy(np.stack([self._pixels(image) for image in images]))
        pixels = pixels.to(self._network.device)
        if self._is_dual:
            projected: Tensor = self._network.model.get_image_features(pixels).pooler_output
            return projected
        return _pooled(self._network.encoder(pixels).last_hidden_state)


def format_1_features(network: Network, pixels_of: PixelsOf) -> Tensor:
    """One image's features as runs of format 1 were trained on them. This must never change."""
    config = network.checkpoint.preprocessor or {}
    size = config.get("crop_size") or config.get("size") or 224
    side = min(size.values()) if isinstance(size, dict) else size
    mean, deviation = (
        torch.tensor(config.get(key, [0.5] * 3)).view(3, 1, 1)
        for key in ("image_mean", "image_std")
    )
    scaled = torch.tensor(pixels_of((3, side, side))) / 255
    pixels = ((scaled - mean) / deviation)[None].to(network.device)
    return _pooled(network.model(pixels).last_hidden_state)[0]
