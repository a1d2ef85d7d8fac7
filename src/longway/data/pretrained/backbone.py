"""A frozen model as the rest of the library sees it."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel

from longway.data.pretrained.audio import AudioFeatures
from longway.data.pretrained.checkpoint import Kind, UnusableError, cause_of, resolve
from longway.data.pretrained.images import ImageFeatures, PixelsOf, format_1_features
from longway.data.pretrained.network import Network
from longway.data.pretrained.text import TextFeatures
from longway.errors import LongwayError

_Features = ImageFeatures | TextFeatures | AudioFeatures
_FEATURES: dict[Kind, type[_Features]] = {
    "image": ImageFeatures,
    "text": TextFeatures,
    "audio": AudioFeatures,
}
_NOUNS: dict[Kind, str] = {"image": "images", "text": "text", "audio": "audio"}


class Pin(BaseModel, frozen=True):
    """All that decides a backbone's features for one kind of input."""

    revision: str
    """The hub's commit, or a digest of the content of a folder's config and weights."""
    preprocessing: dict[str, Any]
    """The rest, as JSON."""


class Backbone:
    """A frozen model, such as `facebook/dinov2-small`, or a folder that holds one.

    Nothing is looked up or loaded until it is needed. Every failure is a `LongwayError`.

    Args:
        download: whether the model may be fetched if it is not on this machine.
        revision: that of a `Pin`. A model that differs is refused.
    """

    def __init__(
        self, name: str, *, download: bool = False, device: str = "cpu", revision: str | None = None
    ) -> None:
        self.name = name
        self._download, self._device, self._revision = download, device, revision
        self._features_by_kind: dict[Kind, _Features] = {}

    @cached_property
    def kinds(self) -> frozenset[Kind]:
        """What the model can read."""
        with self._working():
            return self._network.checkpoint.kinds

    @cached_property
    def rate(self) -> int:
        """The samples a second that recordings must have."""
        return int(self.pin("audio").preprocessing["sampling_rate"])

    def pin(self, kind: Kind) -> Pin:
        with self._working():
            preprocessing = self._features(kind).preprocessing()
            return Pin(revision=self._network.checkpoint.revision, preprocessing=preprocessing)

    def embed(self, kind: Kind, inputs: Sequence[Any]) -> NDArray[np.float32]:
        """Features of shape `(len(inputs), features)`. No row depends on another input.

        Args:
            inputs: strings; mono float32 arrays at `rate`; or PIL images of mode L or RGB, or of
                mode F with values in 0..1.
        """
        with self._working():
            features_of = self._features(kind)
            batch: list[Any] = list(inputs) or [features_of.blank()]  # to learn the width
            features = features_of(batch)
            self._network.check(features)
            return features[: len(inputs)].cpu().numpy()

    def embed_as_format_1(self, pixels_of: PixelsOf) -> NDArray[np.float32]:
        """One image's features, of shape `(features,)`, for a stored run of format 1.

        Args:
            pixels_of: gives the image as bytes of the shape `(3, side, side)` that it is passed.
        """
        with self._working():
            self._require("image")
            features = format_1_features(self._network, pixels_of)
            self._network.check(features)
            return features.cpu().numpy()

    @cached_property
    def _network(self) -> Network:
        return Network(resolve(self.name, self._revision, download=self._download), self._device)

    def _require(self, kind: Kind) -> None:
        if kind not in self.kinds:
            known = " and ".join(_NOUNS[other] for other in sorted(self.kinds))
            raise UnusableError(f"it reads {known}. Choose a model for {_NOUNS[kind]}.")

    def _features(self, kind: Kind) -> _Features:
        if kind not in self._features_by_kind:
            self._require(kind)
            self._features_by_kind[kind] = _FEATURES[kind](self._network)
        return self._features_by_kind[kind]

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        """Work with the model silently, leaving torch's random state as it was."""
        refusal = f"the backbone {self.name!r} cannot be used"
        with _silence(), torch.random.fork_rng(devices=[]), torch.inference_mode():
            try:
                yield
            except LongwayError:
                raise
            except UnusableError as error:
                raise LongwayError(f"{refusal}: {error}") from error
            except Exception as error:  # each of hundreds of architectures fails in its own way
                raise LongwayError(
                    f"{refusal}: {cause_of(error)}. Choose another model, or get a new copy."
                ) from error


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """Without transformers' warnings, load reports and progress bars."""
    with warnings.catch_warnings(action="ignore"):
        try:
            from transformers.utils import logging
        except ImportError:
            raise LongwayError("a backbone needs an extra: pip install '.[pretrained]'.") from None
        verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity(logging.CRITICAL)
        logging.disable_progress_bar()
        try:
            yield
        finally:
            logging.set_verbosity(verbosity)
            if had_bars:
                logging.enable_progress_bar()
