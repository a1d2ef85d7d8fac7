"""A model's files: where they are, and what they say before any weights are loaded."""

import hashlib
import json
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

Kind = Literal["image", "text", "audio"]

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")
_TOKENIZER = (
    *_VOCABULARIES,
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
)
_NEEDED = (
    "config.json",
    _WEIGHTS,
    _INDEX,
    "model*-of-*.safetensors",
    "preprocessor_config.json",
    "processor_config.json",
    "modules.json",
    "sentence_bert_config.json",
    "*Pooling/config.json",
    *_TOKENIZER,
)
_DIGEST = "sha256:"


class UnusableError(Exception):
    """Why a model cannot be used, and what to do about it."""


class Checkpoint:
    """A folder that holds a model.

    Args:
        commit: the hub's commit, if the folder is the hub's copy of one.
    """

    def __init__(self, path: Path, commit: str | None = None) -> None:
        self.path, self._commit = path, commit

    def json(self, name: str) -> Any:
        """A file's content, or an empty dict if there is no such file."""
        path = self.path / name
        try:
            return json.loads(path.read_bytes()) if path.is_file() else {}
        except ValueError as error:
            raise UnusableError(f"{path} is not valid JSON ({error}). Get a new copy.") from None

    @cached_property
    def revision(self) -> str:
        return self._commit or _digest([self.path / "config.json", *self._weights()])

    @cached_property
    def preprocessor(self) -> dict[str, Any] | None:
        """How images or recordings are prepared, if the model reads either."""
        processor = self.json("processor_config.json")
        for part in ("image_processor", "feature_extractor", "audio_processor"):
            if part in processor:
                return dict(processor[part])
        name = "preprocessor_config.json"
        return self.json(name) if (self.path / name).is_file() else None

    @cached_property
    def is_dual_encoder(self) -> bool:
        """Whether a text tower and another project into one space, as in CLIP."""
        return "text_config" in self.json("config.json") and self.preprocessor is not None

    @cached_property
    def kinds(self) -> frozenset[Kind]:
        text: frozenset[Kind] = frozenset(["text"] if self._matching(_VOCABULARIES) else [])
        if self.preprocessor is None:
            return text
        own: Kind = "audio" if "sampling_rate" in self.preprocessor else "image"
        # A speech or captioning model's tokenizer is for what it writes.
        return text | {own} if self.is_dual_encoder else frozenset([own])

    def tokenizer_digest(self) -> str:
        return _digest(self._matching(_TOKENIZER))

    def lack(self) -> str | None:
        """What the folder lacks to be a model, if anything."""
        if not (self.path / "config.json").is_file():
            return "it has no config.json"
        if not all(path.suffix == ".safetensors" and path.is_file() for path in self._weights()):
            return "it lacks safetensors weights, and pickled ones are never loaded"
        if not self.kinds:
            return "it has neither a tokenizer nor a preprocessor_config.json"
        return None

    def _weights(self) -> list[Path]:
        if (self.path / _WEIGHTS).is_file():
            return [self.path / _WEIGHTS]
        shards = set(self.json(_INDEX).get("weight_map", {}).values())
        return [self.path / name for name in sorted(shards) or [_WEIGHTS]]

    def _matching(self, patterns: Iterable[str]) -> list[Path]:
        return sorted(path for pattern in patterns for path in self.path.glob(pattern))


def _digest(paths: Iterable[Path]) -> str:
    total = hashlib.sha256()
    for path in paths:
        with path.open("rb") as stream:
            total.update(hashlib.file_digest(stream, "sha256").digest())
    return _DIGEST + total.hexdigest()


def resolve(name: str, revision: str | None, *, download: bool) -> Checkpoint:
    """The folder that `name` is, or else the hub's model of that name."""
    if Path(name).is_dir():
        return _from_folder(Path(name).absolute(), revision)
    if revision and revision.startswith(_DIGEST):
        raise UnusableError("there is no such folder. Put back the one that the run was made with.")
    return _from_hub(name, revision, download=download)


def _from_folder(path: Path, revision: str | None) -> Checkpoint:
    checkpoint = Checkpoint(path)
    if lack := checkpoint.lack():
        raise UnusableError(f"{lack}. Save the model and its processor with save_pretrained().")
    if revision and checkpoint.revision != revision:
        raise UnusableError(
            "its config or weights are not those that the run was made with. "
            "Put those back, or train again."
        )
    return checkpoint


def _from_hub(name: str, revision: str | None, *, download: bool) -> Checkpoint:
    from huggingface_hub import errors, snapshot_download

    def snapshot(*, local: bool) -> Checkpoint:
        path = snapshot_download(
            name, revision=revision, allow_patterns=list(_NEEDED), local_files_only=local
        )
        return Checkpoint(Path(path), commit=Path(path).name)

    subject = f"its revision {revision}" if revision else "it"
    try:
        checkpoint = snapshot(local=True)
        lack = checkpoint.lack()
    except errors.HFValidationError:
        raise UnusableError(
            "it is neither a folder nor a name such as facebook/dinov2-small."
        ) from None
    except errors.LocalEntryNotFoundError:
        lack = f"{subject} is not on this machine"
    if not lack:
        return checkpoint
    if not download:
        raise UnusableError(f"{lack}. To download it, pass --backbone {name}.")
    try:
        checkpoint = snapshot(local=False)
    except Exception as error:  # the HTTP client's errors share no base with the hub's
        raise UnusableError(
            f"{subject} could not be downloaded ({cause_of(error)}). "
            "Check the name and the connection, or give a folder that holds the model."
        ) from error
    if lack := checkpoint.lack():
        raise UnusableError(f"{lack}. Choose another model.")
    return checkpoint


def cause_of(error: Exception) -> str:
    """The first sentence of a library's error, to be quoted in one of ours."""
    sentence = str(error).strip().partition("\n")[0].partition(". ")[0]
    return sentence[:300].rstrip(".: ") or type(error).__name__
