"""Text: as a bag of hashed words, or as strings for the user's own encoder."""

import itertools
import unicodedata
import zlib
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
import regex
import torch
from torch import Tensor, nn
from torch.nn import functional

from longway.data.inputs.modalities.base import InputFormat, Note, Shown
from longway.data.inputs.sources import Source, sample
from longway.errors import DataError, LongwayError
from longway.nn.encoders.modality import Modality
from longway.nn.encoders.networks import BagNet, Shape

LONGEST = 100_000
"""In characters."""
BUCKETS = 8192
_COMPARED, STEM = 1024, 4
_LEAST_BYTES = 2**13
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
TOKEN = regex.compile(rf"(?V1)[\w--{_UNSPACED}]+|\S")


def checked(value: Any) -> str:
    if not isinstance(value, str):
        raise DataError(f"must be a text, not a {type(value).__name__}.")
    if len(value) > LONGEST:
        raise DataError(f"is past the limit of {LONGEST:,} characters.")
    return value


def utf_8(text: str) -> bytes:
    return text.encode(errors="replace")


def written(value: Any) -> Shown:
    return Shown(text=value) if isinstance(value, str) else Shown()


def bag_of(text: str, buckets: int) -> Tensor:
    """Which buckets its words, their beginnings and their pairs fall in.

    In a script without spaces, each character is a word.
    """
    words = TOKEN.findall(unicodedata.normalize("NFKC", text).casefold())
    stems = [f"{word[:STEM]}-" for word in words if len(word) > STEM]
    terms = [*words, *stems, *map(" ".join, itertools.pairwise(words))]
    bag = np.zeros(buckets, bool)
    bag[[zlib.crc32(utf_8(term)) % buckets for term in terms]] = True
    return torch.from_numpy(bag)


class Words(InputFormat, frozen=True):
    """`(buckets,)`. Hashing needs no vocabulary, so that a later task may bring new words."""

    kind: Literal["text"] = "text"
    shape: tuple[int, ...] = (BUCKETS,)
    chunk: ClassVar[int] = 256

    def decode(self, value: Any, note: Note) -> Tensor:
        if not checked(value).strip():
            note("is empty.")
        return bag_of(value, self.shape[0]).byte().mul(255)

    def network(self, shape: Shape, outputs: int) -> nn.Module:
        return BagNet(shape, outputs)

    def augment(self, inputs: Tensor) -> Tensor:
        """Any word may be the one that counts."""
        return inputs

    def summary(self, inputs: Tensor) -> Tensor:
        return inputs.float().reshape(len(inputs), -1, _COMPARED).amax(1)

    def spaced(self, summaries: Tensor) -> Tensor:
        """For the cosine distance. Words that nearly all texts have count for nothing."""
        return functional.normalize(summaries - summaries.mean(0))

    def appearance(self, inputs: Tensor) -> Tensor:
        return self.spaced(self.summary(inputs))

    def show(self, value: Any, tensor: Tensor, *, whole: bool) -> Shown:
        return written(value)


class Strings(Words, frozen=True):
    """The bytes of UTF-8, followed by -1. The encoder gets a list of `str`."""

    kind: Literal["string"] = "string"  # type: ignore[assignment]

    @classmethod
    def choose(cls, sources: Sequence[Source]) -> Self:
        """Room for twice the longest."""
        sizes = sample(sources, None, lambda value: len(utf_8(checked(value))))
        return cls(shape=(max(_LEAST_BYTES, 2 * max(sizes, default=0)),))

    def decode(self, value: Any, note: Note) -> Tensor:
        content = np.frombuffer(utf_8(checked(value)), np.uint8).astype(np.int16)
        if len(content) > self.shape[0]:
            note(f"was cut to {self.shape[0]:,} bytes, which is all that fits.")
        return functional.pad(
            torch.from_numpy(content), (0, self.shape[0] - len(content)), value=-1
        )

    def feed(self, inputs: Tensor) -> list[str]:
        rows = inputs.cpu().numpy()
        return [row[row >= 0].astype(np.uint8).tobytes().decode(errors="ignore") for row in rows]

    def comparable(self, inputs: Tensor) -> bool:
        return True

    def summary(self, inputs: Tensor) -> Tensor:
        bags = [bag_of(text, _COMPARED) for text in self.feed(inputs)]
        return torch.stack(bags).to(inputs.device, torch.float32)

    def side_by_side(self) -> Modality:
        raise LongwayError("raw texts cannot be joined for one entangled encoder.")

    def show(self, value: Any, tensor: Tensor, *, whole: bool) -> Shown:
        return Shown(text=self.feed(tensor[None])[0])
