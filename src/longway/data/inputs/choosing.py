"""Choosing the format of inputs that a run has not met yet."""

import contextlib
import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, cast

import numpy as np
from PIL import Image

from longway.data.inputs.decoding import sounds
from longway.data.inputs.decoding.arrays import arranged, as_array, as_tensor, is_npy
from longway.data.inputs.modalities.arrays import Arrays, bare_tensors
from longway.data.inputs.modalities.audio import Spectrograms, Waveforms
from longway.data.inputs.modalities.base import Access, InputFormat
from longway.data.inputs.modalities.columns import Features
from longway.data.inputs.modalities.embedded import Embedded
from longway.data.inputs.modalities.images import Images
from longway.data.inputs.modalities.text import Strings, Words
from longway.data.inputs.sources import FeatureColumns, Given, Source, sample
from longway.data.pretrained import Backbone
from longway.data.pretrained import Kind as Reads
from longway.errors import DataError, LongwayError, listing
from longway.knowledge.variables import Encoder, Input, InputKind
from longway.nn.encoders.modality import is_image
from longway.tables.table import matching

Kind = InputKind | Literal["tensor"]
_KINDS: tuple[Kind, ...] = ("audio", "image", "array", "tensor")
_LOOKED_AT = 9


@dataclass
class Wishes:
    """What the settings ask of the inputs. A name is that of an input, an encoder or a kind."""

    image_size: int | None = None
    backbones: Sequence[str] = ()
    """Each is `NAME=MODEL`, or a model for all the inputs that it can read."""
    raw: Collection[str] = ()
    built: Collection[str] = ()
    """The inputs that get a default network. The tensors of the others stay as they are."""
    spare: bool = False
    """Whether later tasks may bring new categories."""
    granted: set[str] = field(default_factory=set)
    """Those of `backbones` and `raw` that some input has taken."""

    def backbone_for(self, names: Collection[str], kind: Reads) -> str | None:
        """A model that is named for the input comes before one that can read it."""
        entries = {entry: split_backbone(entry) for entry in self.backbones}
        named = [entry for entry, (name, _) in entries.items() if name in names]
        able = (e for e, (name, _) in entries.items() if not name and kind in _kinds(e))
        entry = named[0] if named else next(able, None)
        self.granted.update([entry] if entry else [])
        return entry and entries[entry][1]


def _kinds(model: str) -> Collection[str]:
    return Backbone(model, download=True).kinds


def split_backbone(entry: str) -> tuple[str, str]:
    """`NAME=MODEL` as both. A model by itself has the name ""."""
    name, _, model = entry.partition("=")
    return (name, model) if model and not os.path.isdir(entry) else ("", entry)


def names_of(encoder: Encoder, inputs: Sequence[Input], kind: str) -> set[str]:
    """All that the settings may call these inputs."""
    own = [item.name for item in inputs]
    return {kind, encoder.name, *own, *(name.partition("[")[0] for name in own)}


def choose(
    encoder: Encoder, given: Mapping[str, Given], wishes: Wishes, access: Access
) -> dict[str, InputFormat]:
    """For some inputs of one encoder, which are given as items."""
    inputs = [item for item in encoder.inputs if item.name in given]
    kind = _common_kind(inputs, given, wishes)
    sources = list(dict.fromkeys(own.source for own in given.values()))
    names = names_of(encoder, inputs, kind)
    if kind == "tensor":
        return {name: _as_given(own.source) for name, own in given.items()}
    chosen: InputFormat
    if kind == "array":
        chosen = Arrays.choose(sources)
    elif raw := names.intersection(wishes.raw):
        if kind == "image" or any(name in wishes.built for name in given):
            raise LongwayError(
                f"raw = {min(raw)!r}: this is for text and audio that go to your own encoder."
            )
        wishes.granted |= raw
        chosen = (Strings if kind == "text" else Waveforms).choose(sources)
    elif model := wishes.backbone_for(names, kind):
        chosen = Embedded.choose(sources, kind, model, access)
    elif kind == "image":
        chosen = Images.choose(sources, wishes.image_size)
    else:
        chosen = Words() if kind == "text" else Spectrograms.choose(sources)
    return dict.fromkeys(given, chosen)


def _as_given(source: Source) -> InputFormat:
    shapes = sample([source], _LOOKED_AT, lambda value: tuple(as_tensor(value).shape) or (1,))
    return bare_tensors(max(shapes, key=shapes.count, default=(1,)))


def _common_kind(inputs: Sequence[Input], given: Mapping[str, Given], wishes: Wishes) -> Kind:
    """What the task declares, or what most items of each input are."""
    if inputs[0].kind:
        return inputs[0].kind
    found: dict[Kind, str] = {}
    for name, (source, items) in given.items():
        votes = Counter[Kind]()
        for value in source.fetch(items[:: 1 + len(items) // _LOOKED_AT]):
            with contextlib.suppress(DataError):
                votes[_kind_of(value, built=name in wishes.built)] += 1
        found |= {kind: name for kind, _ in votes.most_common(1)}
    if "audio" in found and len(found) > 1:
        other = next(name for kind, name in found.items() if kind != "audio")
        raise DataError(
            f"{found['audio']!r} is audio and {other!r} is not, but they share an encoder, since "
            f"their concepts have the same types. In the task, give {found['audio']!r} "
            'kind = "audio".'
        )
    return next((kind for kind in _KINDS if kind in found), "image")


def _kind_of(value: Any, *, built: bool) -> Kind:
    """An array is an image if it is laid out as one and holds integers, as pixels do.

    Floats might as well be a spectrogram, unless a data set lays them out as PyTorch's images.
    """
    if isinstance(value, DataError):
        raise value
    if sounds.is_recording(value):
        return "audio"
    in_memory = not isinstance(value, os.PathLike | Image.Image)
    if not in_memory and not is_npy(value):
        return "image"
    if in_memory and not built:
        return "tensor"
    array = as_array(value)
    if in_memory and is_image(array.shape) and array.dtype in (np.uint8, np.float32, np.float64):
        return "tensor"
    if not is_image(arranged(array).shape):
        return "array"
    if array.dtype.kind == "f":
        return "image" if in_memory and array.squeeze().ndim == 3 else "array"
    return "image" if built or array.dtype in (np.uint8, bool) else "array"


def choose_features(
    inputs: Sequence[Input], given: Mapping[str, Given], wishes: Wishes
) -> dict[str, InputFormat]:
    """For inputs of one encoder that are columns. Those with as many columns are read alike."""
    by_width: dict[int, dict[str, tuple[FeatureColumns, list[str]]]] = {}
    declared: dict[int, set[int]] = {}
    for item in inputs:
        source = cast(FeatureColumns, given[item.name].source)
        names = _matching(source, item, str(item.columns), source.table.header)
        by_width.setdefault(len(names), {})[item.name] = source, names
        for pattern in item.categorical:
            found = _matching(source, item, pattern, names)
            declared.setdefault(len(names), set()).update(map(names.index, found))
    formats: dict[str, InputFormat] = {}
    for width, alike in by_width.items():
        chosen = Features.choose([*alike.values()], declared.get(width, set()), spare=wishes.spare)
        formats |= {name: chosen.named(columns) for name, (_, columns) in alike.items()}
    return formats


def _matching(source: FeatureColumns, item: Input, pattern: str, among: list[str]) -> list[str]:
    allowed = set(among)
    if names := [name for name in matching(source.table, pattern) if name in allowed]:
        return names
    raise DataError(
        f"{source.table.name}: no column matches {pattern!r}, the pattern of the input "
        f"{item.name!r}. The columns are {listing(among)}."
    )
