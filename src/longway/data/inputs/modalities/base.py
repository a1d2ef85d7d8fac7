"""`InputFormat`: one object for each modality. A run keeps it, to read new data in the same way."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from PIL import Image
from pydantic import BaseModel
from torch import Tensor

from longway.data.inputs.decoding.arrays import is_npy
from longway.data.inputs.decoding.sounds import Samples
from longway.errors import DataError
from longway.nn.encoders.modality import Modality

Note = Callable[[str], None]
"""Takes a warning about the input that is being decoded, as a sentence without its subject."""
Decoded = tuple[Tensor | DataError, list[str]]
"""An input or why it cannot be read, and its notes."""
Decoder = Callable[[Sequence[Any]], list[Decoded]]

_SHOWN_NUMBERS = 200


@dataclass(frozen=True)
class Access:
    """How backbones may be loaded. It is no part of a run."""

    device: str = "cpu"
    named: Mapping[str, str] = field(default_factory=dict)
    """From a format's backbone to the name that the user gave now, which allows its download."""


@dataclass(frozen=True)
class Shown:
    """An input for a person. It has at most one of these."""

    picture: Image.Image | None = None
    sound: Callable[[int], Samples] | None = None
    """From a sampling rate to the waveform."""
    text: str | None = None
    features: list[tuple[str, str]] | None = None

    def in_words(self, most: int) -> str:
        """The text or the features, in at most so many characters."""
        words = self.text or ", ".join(f"{name}={cell}" for name, cell in self.features or ())
        return words if len(words) <= most else f"{words[: most - 1]}…"


class InputFormat(BaseModel, Modality, frozen=True):
    """Reads and shows one kind of input. As a `Modality`, it also says how to train on it.

    Every input of one format becomes a tensor of one `shape`, so that any of them can be stacked,
    hashed and stored. Bytes stand for 0..1.
    """

    shape: tuple[int, ...]
    chunk: ClassVar[int] = 16
    """How many inputs are decoded at once."""

    def decode(self, value: Any, note: Note) -> Tensor:
        """One item of a `Source`."""
        raise NotImplementedError

    def decoder(self, access: Access) -> Decoder:
        return lambda values: [self._attempt(value) for value in values]

    def _attempt(self, value: Any) -> Decoded:
        if isinstance(value, DataError):
            return value, []
        notes: list[str] = []
        try:
            return self.decode(value, notes.append), notes
        except DataError as error:
            return error, []

    def worth_keeping(self, value: Any) -> bool:
        """Whether decoding `value` again would cost more than keeping a copy on disk."""
        return not is_npy(value) or torch.Size(self.shape).numel() <= 2**14

    def show(self, value: Any, tensor: Tensor, *, whole: bool) -> Shown:
        """`value` is None where only the decoded `tensor` has been kept.

        Args:
            whole: show the original, where the network gets a smaller copy.
        """
        numbers = tensor.flatten()[:_SHOWN_NUMBERS].tolist()
        return Shown(features=[(str(index), f"{n:.6g}") for index, n in enumerate(numbers)])
