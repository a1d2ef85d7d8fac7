"""Inputs that are files: how each is decoded, and the format in which a run keeps that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from torch import Tensor

from longway.data.inputs import images
from longway.data.inputs.backbones import Backbone
from longway.errors import DataError


class InputFormat(BaseModel, frozen=True):
    """How one input becomes a tensor. A run keeps this, to read new data in the same way."""

    kind: Literal["image", "array", "columns", "tensor"]
    shape: tuple[int, ...]
    columns: tuple[str, ...] = ()
    backbone: str | None = None


@dataclass(frozen=True)
class Files:
    """A store that decodes its items each time that they are needed."""

    paths: Sequence[str]
    format: InputFormat
    backbone: str | None = None
    """Naming it here allows its download. One that only `format` names is never fetched."""
    device: str = "cpu"

    @property
    def dtype(self) -> type[np.generic]:
        arrays = self.format.kind == "array" or self.paths[0].lower().endswith(".npy")
        return np.float32 if arrays or self.format.backbone else np.uint8

    def decoder(self) -> Callable[[str], NDArray[Any]]:
        """From a file's path to its array. A backbone is loaded once, at its first use."""
        if not self.format.backbone:
            return self._decode
        name = self.backbone or self.format.backbone
        return Backbone(name, download=bool(self.backbone), device=self.device).features

    def _decode(self, path: str) -> NDArray[Any]:
        kind, shape = self.format.kind, self.format.shape
        if kind == "array" or (kind == "tensor" and path.lower().endswith(".npy")):
            return images.read_array(path)
        if len(shape) != 3:
            raise DataError(f"is not a .npy file, which inputs of the shape {shape} need.")
        return images.pixels(images.open_image(path), shape)

    def take(self, indices: NDArray[np.int64]) -> Tensor:
        decode = self.decoder()
        items = np.empty((len(indices), *self.format.shape), self.dtype)
        for row, index in enumerate(indices):
            try:
                items[row] = decode(self.paths[index])
            except DataError as error:
                raise DataError(f"{self.paths[index]} {error}") from None
        return torch.from_numpy(items)
