"""Reading recordings of any length, rate and number of channels, a block at a time."""

import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from longway.data.inputs.decoding.arrays import as_array
from longway.errors import DataError

Samples = NDArray[np.float32]

SUFFIXES = (".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".m4a")
LONGEST_SECONDS, RATES = 3600, range(1000, 768_001)
HOP_SECONDS, WINDOW_SECONDS = 0.01, 0.025
_BLOCK = 2**18
FLOOR_DB, RANGE_DB = -120.0, 127.5


class Recording(NamedTuple):
    rate: int
    seconds: float
    blocks: Iterator[Samples]
    """Each is `(samples, channels)`."""


def is_recording(value: object) -> bool:
    """Whether it is a sound file, `(waveform, rate)`, or a dict as Hugging Face data sets have."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value).lower().endswith(SUFFIXES)
    if isinstance(value, Mapping):
        return "array" in value and "sampling_rate" in value
    if not isinstance(value, tuple) or len(value) != 2:
        return False
    return isinstance(value[1], Real) and not isinstance(value[0], Real)


@contextmanager
def opened(value: Any) -> Iterator[Recording]:
    """Its length is checked before any of it is decoded."""
    import soundfile

    if not is_recording(value) and not isinstance(value, os.PathLike):
        raise DataError("must be a sound file, or a pair of a waveform and its sampling rate.")
    if not isinstance(value, os.PathLike):
        yield _checked(_in_memory(value))
        return
    try:
        with open(value, "rb") as stream, soundfile.SoundFile(stream) as sound:
            blocks = _blocks(sound, max(1, _BLOCK // sound.channels))
            yield _checked(Recording(sound.samplerate, sound.frames / sound.samplerate, blocks))
    except soundfile.LibsndfileError as error:
        cause = error.error_string.rstrip(".")
        raise DataError(f"is not a whole WAV, FLAC, OGG or MP3 file: {cause}.") from None
    except OSError as error:
        raise DataError(f"cannot be read: {error.strerror}.") from None


def _blocks(sound: Any, size: int) -> Iterator[Samples]:
    """Unlike `SoundFile.blocks`, it ends with the sound, and not where the header promised."""
    while len(block := sound.read(size, "float32", always_2d=True)):
        yield block


def _in_memory(value: Any) -> Recording:
    samples, rate = (
        (value["array"], value["sampling_rate"]) if isinstance(value, Mapping) else value
    )
    array = as_array(samples)
    if array.ndim > 2:
        raise DataError(f"has the shape {array.shape}, which is not that of a waveform.")
    if array.dtype.kind == "i":
        array = array / np.iinfo(array.dtype).max
    array = np.atleast_2d(array).astype(np.float32)
    array = array.T if len(array) <= array.shape[1] else array  # the longer axis is time
    return Recording(int(rate), len(array) / max(1, rate), iter([array]))


def _checked(recording: Recording) -> Recording:
    if recording.rate not in RATES:
        raise DataError(
            f"has a rate of {recording.rate:,} Hz, outside {RATES[0]:,}..{RATES[-1]:,}."
        )
    if recording.seconds > LONGEST_SECONDS:
        raise DataError(f"is past the limit of {LONGEST_SECONDS:,} seconds. Cut it into parts.")
    return recording


def waveform(value: Any, rate: int) -> Samples:
    """The mean of the channels, at `rate`."""
    import soxr

    with opened(value) as recording:
        resampler = soxr.ResampleStream(recording.rate, rate, 1)
        parts = [resampler.resample_chunk(block.mean(axis=1)) for block in recording.blocks]
    if not parts:
        raise DataError("holds no sound.")
    samples = np.concatenate([*parts, resampler.resample_chunk(np.zeros(0, np.float32), last=True)])
    if not np.isfinite(samples).all():
        raise DataError("holds NaN or infinity.")
    return samples


def log_mel(samples: Samples, rate: int, bands: int) -> NDArray[np.float32]:
    """`(bands, frames)` in 0..1, which span `RANGE_DB`. Silence is 0."""
    size, hop = round(WINDOW_SECONDS * rate), round(HOP_SECONDS * rate)
    padded = np.pad(samples, (size // 2, size - size // 2))
    frames = np.lib.stride_tricks.sliding_window_view(padded, size)[::hop]
    window, filters = np.hanning(size) / size, mel_filters(rate, 2 * size, bands)
    power = np.concatenate(
        [
            np.abs(np.fft.rfft(chunk * window, 2 * size)) ** 2 @ filters
            for chunk in np.array_split(frames, 1 + len(frames) // 1000)
        ]
    )
    decibels = 10 * np.log10(power.T + 1e-30)
    return np.asarray(((decibels - FLOOR_DB) / RANGE_DB).clip(0, 1), np.float32)


@cache
def mel_filters(rate: int, size: int, bands: int) -> NDArray[np.float64]:
    """`(frequencies, bands)`: triangles, evenly spaced on the mel scale up to half of `rate`."""
    mels = np.log1p(np.fft.rfftfreq(size, 1 / rate) / 700)
    step = mels[-1] / (bands + 1)
    return np.asarray((1 - np.abs(mels[:, None] / step - np.arange(1, bands + 1))).clip(min=0))


def encoded(samples: Samples, rate: int, form: str) -> bytes:
    """A file in the format `form`, such as WAV or MP3, for a browser to play."""
    import soundfile

    soundfile.write(stream := io.BytesIO(), samples.clip(-1, 1), rate, format=form)
    return stream.getvalue()
