"""Numbers that are not known to be anything else: `.npy` files, and the tensors of a data set."""

import math
import os
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from longway.data.inputs.decoding import pixels
from longway.data.inputs.decoding.arrays import arranged, as_array, as_tensor, finite, is_npy
from longway.data.inputs.decoding.scales import Scales
from longway.data.inputs.modalities.base import InputFormat, Note, Shown
from longway.data.inputs.modalities.images import picture_of
from longway.data.inputs.sources import Source, sample
from longway.errors import DataError
from longway.nn.encoders.modality import Modality, Pictures, is_image
from longway.nn.encoders.networks import Shape, SmallCNN

_SAMPLE = 25
_SCALED_ROWS, _SCALED_VALUES, _SCALED_FEATURES = 20_000, 2**23, 4096


class Tensors(InputFormat, frozen=True):
    """Items that reach the encoder as they were given. Files are read to match them."""

    kind: Literal["tensor"] = "tensor"
    arranged: bool = False
    """Whether they are floats laid out as for `Arrays`, as format 1 read `.npy` files."""

    def decode(self, value: Any, note: Note) -> Tensor:
        if is_npy(value) or (self.arranged and isinstance(value, os.PathLike)):
            array = arranged(as_array(value))
            pictured = array.dtype == np.uint8 and not self.arranged
            return torch.from_numpy(array) if pictured else finite(array)
        if isinstance(value, os.PathLike | Image.Image):
            if len(self.shape) != 3:
                raise DataError(f"is not a .npy file, which inputs of the shape {self.shape} need.")
            if isinstance(value, os.PathLike) or as_tensor(value).shape != self.shape:
                return torch.from_numpy(pixels.pixels(pixels.read_in_8_bits(value), self.shape))
        tensor: Tensor = torch.atleast_1d(as_tensor(value))
        return tensor.float() if tensor.dtype == torch.float64 else tensor


class PictureTensors(Tensors, Pictures, frozen=True):
    """`Tensors` that follow PyTorch's convention for images."""

    kind: Literal["picture-tensor"] = "picture-tensor"  # type: ignore[assignment]

    def show(self, value: Any, tensor: Tensor, *, whole: bool) -> Shown:
        return Shown(picture=picture_of(tensor))


def bare_tensors(shape: Shape, *, arranged: bool = False) -> Tensors:
    """The format of tensors of which nothing is known but their shape."""
    return (PictureTensors if is_image(shape) else Tensors)(shape=shape, arranged=arranged)


class Arrays(InputFormat, frozen=True):
    """Floats, less any axes of length 1. Only vectors of real features are augmented."""

    kind: Literal["numbers"] = "numbers"
    real_features: bool = False
    """Unlike token ids, and unlike a spectrogram or any other array of several axes."""
    scales: Scales | None = None
    """Only for a vector with outliers or large offsets."""

    @classmethod
    def choose(cls, sources: Sequence[Source]) -> Self:
        forms = sample(sources, _SAMPLE, _form)
        shape, is_real = max(forms, key=forms.count, default=((1,), True))
        scales = None
        if len(shape) == 1 and shape[0] <= _SCALED_FEATURES:
            most = min(_SCALED_ROWS, _SCALED_VALUES // shape[0])
            vectors = [v.ravel() for v in sample(sources, most, as_array) if v.size == shape[0]]
            matrix = np.array(vectors, np.float64).reshape(-1, *shape)
            matrix[~np.isfinite(matrix)] = np.nan  # reported with its row when all are read
            fitted = Scales.fit(matrix)
            if any(fitted.offsets) or (is_real and fitted.far(matrix).any()):
                scales = fitted
        return cls(shape=shape, real_features=is_real and len(shape) == 1, scales=scales)

    def decode(self, value: Any, note: Note) -> Tensor:
        array = arranged(as_array(value))
        if self.scales is None or array.shape != self.shape or not np.isfinite(array).all():
            return finite(array)
        for index in np.flatnonzero(self.scales.far(array.astype(np.float64)))[:1]:
            note(f"has an outlier in feature {index}, which was moved towards the other values.")
        return finite(self.scales.apply(array.astype(np.float64)))

    def network(self, shape: Shape, outputs: int) -> nn.Module:
        """Convolutions suit any grid, be it an image or not."""
        return SmallCNN(shape, outputs) if is_image(shape) else super().network(shape, outputs)

    def augment(self, inputs: Tensor) -> Tensor:
        return super().augment(inputs) if self.real_features else inputs

    def appearance(self, inputs: Tensor) -> Tensor:
        return self._compared_as.appearance(inputs)

    def summary(self, inputs: Tensor) -> Tensor:
        return self._compared_as.summary(inputs)

    def spaced(self, summaries: Tensor) -> Tensor:
        return self._compared_as.spaced(summaries)

    @property
    def _compared_as(self) -> Modality:
        return Pictures() if is_image(self.shape) else Modality()

    def show(self, value: Any, tensor: Tensor, *, whole: bool) -> Shown:
        if len(self.shape) == 3 and math.prod(self.shape[1:]) >= 64:
            return Shown(picture=picture_of(tensor))
        return super().show(value, tensor, whole=whole)


def _form(value: Any) -> tuple[Shape, bool]:
    array = arranged(as_array(value))
    return array.shape, array.dtype.kind == "f"
