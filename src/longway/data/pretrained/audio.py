"""Features of recordings."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from longway.data.pretrained import windows
from longway.data.pretrained.network import FROM_FOLDER, Network

_SHORTEST_SECONDS, _WINDOW_SECONDS, _BATCH_SECONDS = 0.1, 10, 30
_AST_FRAMES_A_SECOND = 100


class AudioFeatures:
    """The mean of the last layer's frames, averaged over windows."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._config = network.checkpoint.preprocessor or {}
        self.rate = int(self._config["sampling_rate"])
        self._shortest = round(_SHORTEST_SECONDS * self.rate)
        # Whisper and the Audio Spectrogram Transformer pad or cut their input to one length.
        self._is_whisper = network.checkpoint.json("config.json").get("model_type") == "whisper"
        self._fixed_length = 0
        if self._is_whisper:
            self._fixed_length = self._config.get("chunk_length", 30) * self.rate
        elif frames := self._config.get("max_length"):
            self._fixed_length = frames * self.rate // _AST_FRAMES_A_SECOND
        self._longest = self._fixed_length or _WINDOW_SECONDS * self.rate

    def preprocessing(self) -> dict[str, Any]:
        # Whisper's config may list its filters, thousands of numbers that follow from the rest.
        extractor = {key: value for key, value in self._config.items() if key != "mel_filters"}
        return {
            "sampling_rate": self.rate,
            "extractor": extractor,
            "min_samples": self._shortest,
            "max_samples": self._longest,
            "pooling": ["mean"],
        }

    def blank(self) -> NDArray[np.float32]:
        return np.zeros(0, np.float32)

    def __call__(self, recordings: Sequence[NDArray[np.float32]]) -> Tensor:
        return windows.averaged(
            [self._windows(recording) for recording in recordings],
            self._features,
            lambda length: _BATCH_SECONDS * self.rate // max(length, self._fixed_length),
        )

    @cached_property
    def _extractor(self) -> Any:
        from transformers import AutoFeatureExtractor

        return AutoFeatureExtractor.from_pretrained(self._network.checkpoint.path, **FROM_FOLDER)

    def _windows(self, recording: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        if len(recording) < self._shortest:
            recording = np.pad(recording, (0, self._shortest - len(recording)))
        return windows.split(recording, self._longest)

    def _features(self, batch: NDArray[np.float32]) -> Tensor:
        inputs = self._extractor(list(batch), sampling_rate=self.rate, return_tensors="pt")
        hidden: Tensor = self._network.encoder(**inputs.to(self._network.device)).last_hidden_state
        if self._is_whisper:
            heard = math.ceil(hidden.shape[1] * batch.shape[1] / self._fixed_length)
            hidden = hidden[:, :heard]
        return hidden.mean(1)
