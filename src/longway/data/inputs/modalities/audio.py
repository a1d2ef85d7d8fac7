"""Recordings: as log-mel spectrograms, or as waveforms for the user's own encoder."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from longway.data.inputs.decoding import sounds
from longway.data.inputs.modalities.base import InputFormat, Note, Shown
from longway.data.inputs.modalities.images import picture_of
from longway.data.inputs.sources import Source, sample
from longway.nn.encoders import augmentation
from longway.nn.encoders.modality import Modality
from longway.nn.encoders.networks import Shape, SoundNet

_SAMPLE = 2000
_BANDS, _HIGHEST_RATE = 40, 32_000
_LEAST_FRAMES, _MOST_FRAMES = 16, 1000
_RAW_RATE, _RAW_SECONDS = 16_000, 60
_SEGMENTS, _AUDIBLE, _DEPTH = 6, 25 / sounds.RANGE_DB, 50 / sounds.RANGE_DB


def _headers(sources: Sequence[Source], most: int | None) -> tuple[Sequence[int], Sequence[float]]:
    """The rates and the lengths in seconds of some recordings."""

    def header(value: Any) -> tuple[int, float]:
        with sounds.opened(value) as recording:
            return recording.rate, recording.seconds

    rates, lengths = zip(*sample(sources, most, header) or [(_RAW_RATE, 1.0)], strict=True)
    return rates, lengths


def heard(value: Any) -> Shown:
    return Shown(sound=partial(sounds.waveform, value))


class Spectrograms(InputFormat, frozen=True):
    """`(bands, frames)` as bytes, in steps of half a decibel.

    Silence follows a short recording. A longer one is squeezed in time, so that none of it is lost.
    """

    kind: Literal["audio"] = "audio"
    rate: int

    @classmethod
    def choose(cls, sources: Sequence[Source]) -> Self:
        """Their median rate, and room for 19 in 20 of them."""
        rates, lengths = _headers(sources, _SAMPLE)
        frames = math.ceil(np.quantile(lengths, 0.95) / sounds.HOP_SECONDS) + 1
        rate = min(_HIGHEST_RATE, int(np.quantile(rates, 0.5, method="lower")))
        return cls(shape=(_BANDS, min(max(frames, _LEAST_FRAMES), _MOST_FRAMES)), rate=rate)

    def decode(self, value: Any, note: Note) -> Tensor:
        levels = _spectrogram(sounds.waveform(value, self.rate), self.rate, self.shape)
        return (levels * 255).round().byte()

    def network(self, shape: Shape, outputs: int) -> nn.Module:
        return SoundNet(shape, outputs)

    def augment(self, inputs: Tensor) -> Tensor:
        return augmentation.retimed(inputs)

    def summary(self, inputs: Tensor) -> Tensor:
        """The spectrum of each sixth of what is audible, whatever its length, place and level."""
        relative = inputs.float() - inputs.amax((1, 2), keepdim=True)
        audible = (1 + relative.amax(1) / _AUDIBLE).clamp(min=0).sqrt()
        elapsed = (audible.cumsum(1) - audible / 2) / audible.sum(1, keepdim=True)
        centres = torch.arange(_SEGMENTS).to(elapsed) + 0.5
        weights = (1 - (_SEGMENTS * elapsed[:, :, None] - centres).abs()).clamp(min=0)
        weights = functional.normalize(weights * audible[:, :, None], p=1, dim=1)
        spectra = functional.avg_pool1d((relative.clamp(min=-_DEPTH) @ weights).mT, 2)
        # A voice and a microphone shape all segments alike, so what they share counts for less.
        spectra = spectra - spectra.mean((1, 2), keepdim=True)
        return functional.normalize((spectra - 0.7 * spectra.mean(1, keepdim=True)).flatten(1))

    def appearance(self, inputs: Tensor) -> Tensor:
        return self.summary(inputs)

    def spaced(self, summaries: Tensor) -> Tensor:
        return summaries

    def side_by_side(self) -> Modality:
        """The default network would not know which recording a sound came from."""
        return Modality()

    def show(self, value: Any, tensor: Tensor, *, whole: bool) -> Shown:
        return Shown(picture=picture_of(tensor.flip(0)[None])) if value is None else heard(value)


def _spectrogram(samples: sounds.Samples, rate: int, shape: Shape) -> Tensor:
    bands, frames = shape
    levels = torch.from_numpy(sounds.log_mel(samples, rate, bands))
    if levels.shape[1] > frames:
        return functional.adaptive_max_pool1d(levels, frames)
    return functional.pad(levels, (0, frames - levels.shape[1]))


class Waveforms(Spectrograms, frozen=True):
    """`(samples,)` of one channel at 16 kHz, followed by zeros."""

    kind: Literal["waveform"] = "waveform"  # type: ignore[assignment]

    @classmethod
    def choose(cls, sources: Sequence[Source]) -> Self:
        """Room for the longest."""
        _, lengths = _headers(sources, None)
        samples = math.ceil(min(max(lengths), _RAW_SECONDS) * _RAW_RATE)
        return cls(shape=(max(1, samples),), rate=_RAW_RATE)

    def decode(self, value: Any, note: Note) -> Tensor:
        samples = torch.from_numpy(sounds.waveform(value, self.rate))
        if len(samples) > self.shape[0]:
            note(f"was cut to {self.shape[0] / self.rate:.3g} seconds, which is all that fits.")
        return functional.pad(samples, (0, self.shape[0] - len(samples)))

    def augment(self, inputs: Tensor) -> Tensor:
        return inputs

    def summary(self, inputs: Tensor) -> Tensor:
        levels = [sounds.log_mel(own, self.rate, _BANDS) for own in inputs.float().cpu().numpy()]
        return super().summary(torch.from_numpy(np.stack(levels)).to(inputs.device))

    def show(self, value: Any, tensor: Tensor, *, whole: bool) -> Shown:
        return heard((tensor, self.rate) if value is None else value)
