"""Images, texts or recordings as the features of a frozen backbone, cached by their content."""

import contextlib
import hashlib
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from longway import files
from longway.data.folders import cache_folder
from longway.data.inputs.decoding import pixels, sounds
from longway.data.inputs.decoding.arrays import as_array, as_tensor, finite
from longway.data.inputs.modalities import audio, images, text
from longway.data.inputs.modalities.base import Access, Decoded, Decoder, InputFormat, Note, Shown
from longway.data.inputs.sources import Source, sample
from longway.data.pretrained import Backbone, Kind, Pin
from longway.errors import DataError, LongwayError
from longway.nn.encoders.networks import MLP, Shape, TextHead


class Embedded(InputFormat, frozen=True):
    """`(features,)`."""

    kind: Literal["backbone"] = "backbone"
    reads: Kind
    backbone: str
    pin: Pin | None = None
    """The model's revision and preprocessing. A run that began in format 1 has none."""
    window: images.Window | None = None

    @classmethod
    def choose(cls, sources: Sequence[Source], reads: Kind, name: str, access: Access) -> Self:
        window = images.window_of(sources) if reads == "image" else None
        pin = Backbone(name, download=True, device=access.device).pin(reads)
        chosen = cls(shape=(1,), reads=reads, backbone=name, pin=pin, window=window)
        decoded = chosen.decoder(access)(sample(sources, 8, lambda value: value))
        shapes = (tuple(found.shape) for found, _ in decoded if isinstance(found, Tensor))
        return chosen.model_copy(update={"shape": next(shapes, (1,))})

    @property
    def chunk(self) -> int:  # type: ignore[override]
        return 256 if self.reads == "text" else 16

    def decoder(self, access: Access) -> Decoder:
        """The backbone is loaded once, when the first input is not in the cache."""
        backbone = Backbone(
            access.named.get(self.backbone, self.backbone),
            download=self.backbone in access.named,
            device=access.device,
            revision=self.pin.revision if self.pin else None,
        )
        return partial(self._decode_all, backbone, self._cache(backbone.name))

    def _cache(self, name: str) -> Path:
        identity = self.model_dump_json(include={"reads", "pin", "window"}) if self.pin else name
        if self.pin is None and Path(name).is_dir():
            weights = sorted(Path(name).glob("*.safetensors"))
            identity = str([(str(w.resolve()), w.stat().st_mtime_ns) for w in weights])
        return cache_folder() / "features" / hashlib.sha256(identity.encode()).hexdigest()[:16]

    def _decode_all(self, backbone: Backbone, cache: Path, values: Sequence[Any]) -> list[Decoded]:
        found: dict[int, Tensor | DataError] = {}
        notes: list[list[str]] = [[] for _ in values]
        missing: dict[int, tuple[Path, Any]] = {}
        for index, value in enumerate(values):
            try:
                if isinstance(value, DataError):
                    raise value
                if self._is_features(value):
                    found[index] = finite(as_array(value))
                elif (kept := _read(path := cache / f"{self._digest(value)}.npy")) is not None:
                    found[index] = kept
                else:
                    missing[index] = path, self._loaded(value, backbone, notes[index].append)
            except DataError as error:
                found[index] = error
        computed = self._embed(backbone, [loaded for _, loaded in missing.values()])
        for (index, (path, _)), features in zip(missing.items(), computed, strict=True):
            found[index] = torch.tensor(features)
            if not notes[index]:  # or the warning would come only once
                with contextlib.suppress(DataError), files.replacing(path) as scratch:
                    np.save(scratch, features)
        return [(found[index], own) for index, own in enumerate(notes)]

    def _is_features(self, value: Any) -> bool:
        """A data set may hold what the backbone has made of its inputs."""
        return isinstance(value, Tensor | np.ndarray) and tuple(value.shape) == self.shape

    def _digest(self, value: Any) -> str:
        if self.reads == "text":
            return hashlib.sha256(text.utf_8(text.checked(value))).hexdigest()
        if isinstance(value, os.PathLike):
            try:
                with open(value, "rb") as stream:
                    return hashlib.file_digest(stream, "sha256").hexdigest()
            except OSError as error:
                raise DataError(f"cannot be read: {error.strerror}.") from None
        if self.reads == "audio":
            with sounds.opened(value) as recording:
                rate, content = recording.rate, next(recording.blocks)
        else:
            rate, content = 0, as_tensor(pixels.read_picture(value)).numpy()
        layout = f"{rate} {content.dtype} {content.shape}"
        return hashlib.sha256(layout.encode() + content.tobytes()).hexdigest()

    def _loaded(self, value: Any, backbone: Backbone, note: Note) -> Any:
        """What the backbone takes."""
        if self.reads == "text":
            return value
        if self.reads == "audio":
            return sounds.waveform(value, backbone.rate)
        if self.pin is None:
            return pixels.read_in_8_bits(value)
        if isinstance(picture := pixels.read_picture(value), Image.Image):
            return picture
        shares = images.shares(picture, self.window, note)
        return Image.fromarray(shares[0]) if len(shares) == 1 else pixels.as_image(shares)

    def _embed(self, backbone: Backbone, loaded: list[Any]) -> Sequence[NDArray[np.float32]]:
        if self.pin is None:
            return [backbone.embed_as_format_1(partial(pixels.pixels, image)) for image in loaded]
        if not loaded:
            return []
        if backbone.pin(self.reads) != self.pin:
            raise LongwayError(
                f"the backbone {backbone.name!r} prepares its inputs otherwise than when this run "
                "was trained. Restore its tokenizer's or processor's files, or train again."
            )
        return list(backbone.embed(self.reads, loaded))

    def worth_keeping(self, value: Any) -> bool:
        return True

    def network(self, shape: Shape, outputs: int) -> nn.Module:
        return (TextHead if self.reads == "text" else MLP)(shape, outputs)

    def show(self, value: Any, tensor: Tensor, *, whole: bool) -> Shown:
        if value is None or self._is_features(value):
            return Shown()
        if self.reads == "image":
            return Shown(picture=images.viewed(value, self.window))
        return audio.heard(value) if self.reads == "audio" else text.written(value)


def _read(path: Path) -> Tensor | None:
    try:
        return finite(as_array(path))
    except DataError:
        return None
