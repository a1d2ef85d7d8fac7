"""Features from a pretrained Hugging Face vision model, cached by each file's content."""

import contextlib
import hashlib
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from longway import files
from longway.data.folders import cache_folder
from longway.data.inputs import images
from longway.errors import DataError, LongwayError


class Backbone:
    """A frozen model, such as `facebook/dinov2-small`, or a folder that holds one.

    Args:
        download: whether the model may be fetched if it is not on this machine.
    """

    def __init__(self, name: str, *, download: bool = False, device: str = "cpu") -> None:
        self.name, self._download, self._device = name, download, device
        identity = name
        if Path(name).is_dir():
            weights = sorted(Path(name).glob("*.safetensors"))
            identity = str([(str(w.resolve()), w.stat().st_mtime_ns) for w in weights])
        self._folder = (
            cache_folder() / "features" / hashlib.sha256(identity.encode()).hexdigest()[:16]
        )

    @cached_property
    def _loaded(self) -> tuple[Any, dict[str, Any]]:
        try:
            from transformers import AutoModel, ImageProcessingMixin
        except ImportError:
            raise LongwayError("a backbone needs an extra: pip install '.[pretrained]'.") from None
        cause = ""
        for local in (True, False) if self._download else (True,):
            try:
                config, _ = ImageProcessingMixin.get_image_processor_dict(
                    self.name, local_files_only=local
                )
                model = AutoModel.from_pretrained(
                    self.name, local_files_only=local, use_safetensors=True, trust_remote_code=False
                )
                return model.eval().to(self._device), config
            except (OSError, ValueError) as error:
                cause = str(error).partition("\n")[0]
        advice = "" if self._download else f" To download it, pass --backbone {self.name}."
        raise LongwayError(f"the backbone {self.name!r} cannot be loaded: {cause}{advice}")

    def features(self, path: str) -> NDArray[np.float32]:
        """The pooled last layer for the whole image, resized to the model's input."""
        try:
            with open(path, "rb") as stream:
                cached = self._folder / f"{hashlib.file_digest(stream, 'sha256').hexdigest()}.npy"
        except OSError as error:
            raise DataError(f"cannot be read: {error.strerror}.") from None
        with contextlib.suppress(DataError):
            return images.read_array(str(cached))
        features = self._compute(path)
        with contextlib.suppress(DataError), files.replacing(cached) as scratch:
            np.save(scratch, features)
        return features

    def _compute(self, path: str) -> NDArray[np.float32]:
        image = images.open_image(path)
        model, config = self._loaded
        size = config.get("crop_size") or config.get("size") or 224
        side = min(size.values()) if isinstance(size, dict) else size
        mean, deviation = (
            torch.tensor(config.get(key, [0.5] * 3)).view(3, 1, 1)
            for key in ("image_mean", "image_std")
        )
        scaled = torch.tensor(images.pixels(image, (3, side, side))) / 255
        with torch.no_grad():
            hidden = model(((scaled - mean) / deviation)[None].to(self._device)).last_hidden_state[
                0
            ]
        pooled = (
            hidden.mean((1, 2)) if hidden.dim() == 3 else torch.cat([hidden[0], hidden.mean(0)])
        )
        return np.asarray(pooled.float().cpu())
