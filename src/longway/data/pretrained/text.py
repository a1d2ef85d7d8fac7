"""Features of texts."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longway.data.pretrained import windows
from longway.data.pretrained.checkpoint import Checkpoint, UnusableError
from longway.data.pretrained.network import FROM_FOLDER, Network

_USUAL_TOKENS, _MOST_TOKENS = 512, 2048
_BATCH_TOKENS = 2048
_UNLIMITED = 10**9  # a tokenizer with no limit states a larger one
# A tokenizer needs hundreds of bytes a token, so it gets passages that end at a space if they can.
_PASSAGE = re.compile(r".{1,50000}(?=\s|\Z)|.{50000}", re.DOTALL)


def _weighted_mean(hidden: Tensor) -> Tensor:
    weights = torch.arange(1, hidden.shape[1] + 1).to(hidden)
    return (weights / weights.sum()) @ hidden


# The poolings of sentence-transformers, in its order, from `(batch, tokens, features)`.
_POOLINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "cls": lambda hidden: hidden[:, 0],
    "max": lambda hidden: hidden.amax(1),
    "mean": lambda hidden: hidden.mean(1),
    "mean_sqrt_len_tokens": lambda hidden: hidden.sum(1) / hidden.shape[1] ** 0.5,
    "weightedmean": _weighted_mean,
    "lasttoken": lambda hidden: hidden[:, -1],
}


def _poolings(checkpoint: Checkpoint) -> list[str]:
    """Those that a sentence-transformers model names, in either of its formats, or the mean."""
    for module in checkpoint.json("modules.json"):
        if module["type"].endswith(".Pooling"):
            config = checkpoint.json(f"{module['path']}/config.json")
            named = config.get("pooling_mode") or [
                name
                for name in _POOLINGS
                if any(config.get(f"pooling_mode_{name}{end}") for end in ("", "_token", "_tokens"))
            ]
            names = [named] if isinstance(named, str) else named
            if not names or not set(names) <= _POOLINGS.keys():
                raise UnusableError(
                    f"{module['path']}/config.json names no known pooling. Get a new copy."
                )
            return list(names)
    return ["mean"]


def _max_tokens(network: Network) -> int:
    checkpoint = network.checkpoint
    stated = (
        checkpoint.json("sentence_bert_config.json").get("max_seq_length")
        or checkpoint.json("tokenizer_config.json").get("model_max_length")
        or _UNLIMITED
    )
    config = getattr(network.config, "text_config", network.config)
    positions = getattr(config, "max_position_embeddings", None) or 0
    limit = min(stated, _MOST_TOKENS) if stated < _UNLIMITED else _USUAL_TOKENS
    return int(min(limit, positions) if positions > 0 else limit)


class TextFeatures:
    """The pooled last layer, or a dual encoder's projection, averaged over windows of tokens."""

    def __init__(self, network: Network) -> None:
        self._network, self._checkpoint = network, network.checkpoint
        self._is_dual = self._checkpoint.is_dual_encoder
        self._poolings = ["projection"] if self._is_dual else _poolings(self._checkpoint)
        self._max_tokens = _max_tokens(network)
        self._lower = bool(self._checkpoint.json("sentence_bert_config.json").get("do_lower_case"))
        # SigLIP was trained on padded texts with no mask, and pools the last position.
        self._padded = network.config.model_type.startswith("siglip")

    def preprocessing(self) -> dict[str, Any]:
        return {
            "tokenizer": self._checkpoint.tokenizer_digest(),
            "lower_case": self._lower,
            "max_tokens": self._max_tokens,
            "pooling": self._poolings,
        }

    def blank(self) -> str:
        return ""

    def __call__(self, texts: Sequence[str]) -> Tensor:
        return windows.averaged(
            [self._windows(text) for text in texts],
            self._features,
            lambda length: _BATCH_TOKENS // (self._max_tokens if self._padded else length),
        )

    @cached_property
    def _tokenizer(self) -> Any:
        from transformers import AutoTokenizer, PreTrainedTokenizerFast

        # tokenizer.json is complete in itself, where the model's own class may need SentencePiece.
        is_complete = (self._checkpoint.path / "tokenizer.json").is_file()
        loader = PreTrainedTokenizerFast if is_complete else AutoTokenizer
        return loader.from_pretrained(self._checkpoint.path, **FROM_FOLDER)

    @cached_property
    def _special_tokens(self) -> tuple[list[int], list[int]]:
        """Those that the tokenizer puts before a text, and those after it."""
        probe = self._tokenizer("a", return_special_tokens_mask=True)
        own = np.flatnonzero(np.logical_not(probe["special_tokens_mask"]))
        return probe["input_ids"][: own[0]], probe["input_ids"][own[-1] + 1 :]

    def _windows(self, text: str) -> Iterator[NDArray[np.int64]]:
        before, after = self._special_tokens
        text = text.strip().encode(errors="replace").decode()  # without lone surrogates
        for passage in _PASSAGE.findall(text.lower() if self._lower else text) or [""]:
            tokens = np.array(self._tokenizer.encode(passage, add_special_tokens=False), np.int64)
            for window in windows.split(tokens, self._max_tokens - len(before) - len(after)):
                framed = [*before, *window.tolist(), *after]
                yield np.array(framed or [self._tokenizer.eos_token_id or 0], np.int64)

    def _features(self, batch: NDArray[np.int64]) -> Tensor:
        tokens = torch.from_numpy(batch).to(self._network.device)
        if self._padded:
            padding = (0, self._max_tokens - tokens.shape[1])
            tokens = torch.nn.functional.pad(tokens, padding, value=self._tokenizer.pad_token_id)
        inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
        if self._is_dual:
            projected: Tensor = self._network.model.get_text_features(**inputs).pooler_output
            return projected
        hidden = self._network.encoder(**inputs).last_hidden_state
        return torch.cat([_POOLINGS[name](hidden) for name in self._poolings], dim=1)
