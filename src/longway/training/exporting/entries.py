"""For each modality, what a server passes, and how the graph makes an encoder's input of that."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from longway.data.inputs.decoding import sounds
from longway.data.inputs.decoding.scales import KNEE, Scales
from longway.data.inputs.modalities import text
from longway.data.inputs.modalities.arrays import Arrays, Tensors
from longway.data.inputs.modalities.audio import Spectrograms, Waveforms
from longway.data.inputs.modalities.base import InputFormat
from longway.data.inputs.modalities.columns import Features
from longway.data.inputs.modalities.embedded import Embedded
from longway.data.inputs.modalities.images import Images
from longway.errors import LongwayError
from longway.training.exporting.signature import Column


class Entry(nn.Module):
    """From `(items, *shape)` to what `InputFormat.decode` gives. This one changes nothing.

    Args:
        shape: of one item. An axis that may have any length has a name.
        details: more fields for its `Port`.
    """

    def __init__(
        self,
        kind: str,
        dtype: torch.dtype,
        shape: tuple[int | str, ...],
        description: str,
        **details: Any,
    ) -> None:
        super().__init__()
        self.kind, self.dtype, self.shape = kind, dtype, shape
        self.description, self.details = description, details

    def forward(self, items: Tensor) -> Tensor:
        return items

    def example(self, count: int, generator: torch.Generator) -> Tensor:
        """Random items, to trace and to check with."""
        noise = torch.rand(count, *map(int, self.shape), generator=generator)
        if self.dtype == torch.uint8:
            return (256 * noise).byte()
        return (
            noise.to(self.dtype) if self.dtype.is_floating_point else noise.round().to(self.dtype)
        )


def entry_for(name: str, own: InputFormat, *, integers: bool) -> Entry:
    """`integers` says that the encoder takes no floats, which a run does not record."""
    if isinstance(own, Embedded):
        raise LongwayError(
            f"the input {name!r} goes through the backbone {own.backbone!r}, which is no part of "
            "the run. To export, train on its features as .npy files or columns, or make the "
            "backbone part of your own encoder."
        )
    if isinstance(own, text.Strings):
        raise LongwayError(
            f"the encoder of {name!r} takes Python strings, which a graph cannot hold. To export, "
            "train on token ids as .npy files or tensors, or without `raw`."
        )
    if isinstance(own, Features):
        return _Columns(own)
    if isinstance(own, Images):
        return _images(own)
    if isinstance(own, text.Words):
        return _Words(own)
    if isinstance(own, Waveforms):
        recipe = f"{_waveform(own.rate)} Cut it to this length, or pad it with zeros."
        return Entry("waveform", torch.float32, own.shape, recipe, rate=own.rate)
    if isinstance(own, Spectrograms):
        return _Sounds(own)
    if isinstance(own, Arrays):
        return _Numbers(own)
    if isinstance(own, Tensors):
        recipe = "A tensor as the training data had it."
        if integers:
            return Entry("tensor", torch.int64, own.shape, recipe)
        return Entry("tensor", torch.float32, own.shape, f"{recipe} Divide bytes by 255.")
    raise LongwayError(f"the input {name!r} has a modality that no graph is known for.")


def _images(own: Images) -> Entry:
    channels, height, width = own.shape
    resizing = f"resize it to {width} wide and {height} high with Pillow's BILINEAR"
    levels = ""
    if own.window is not None:
        low, high = own.window
        levels = f"map the levels {low:.9g}..{high:.9g} to 0..1 and clip them"
    if own.deep:
        recipe = f"An image, channels first: {levels}, and {resizing}. Divide 8-bit ones by 255."
        return Entry("image", torch.float32, own.shape, recipe, window=own.window)
    mode = {1: "grey (L)", 3: "RGB"}.get(channels, f"{channels} channels")
    recipe = (
        "An image in 0..255, channels first: turn it upright, put grey 128 behind any "
        f"transparency, convert it to {mode}, and {resizing}."
    )
    if levels:
        recipe += f" With more than 8 bits, {levels}, resize, multiply by 255 and round."
    return Entry("image", torch.uint8, own.shape, recipe, window=own.window)


class _Words(Entry):
    def __init__(self, own: text.Words) -> None:
        recipe = (
            "A text as a bag of words. Normalise it by NFKC, casefold it, and find its words with "
            "the stored `pattern` and the regex package. Its terms are each word, the first "
            f'{text.STEM} letters of each longer word followed by "-", and each two neighbours '
            f"joined by a space. For each term, set the place crc32(UTF-8) % {own.shape[0]}."
        )
        super().__init__("text", torch.bool, own.shape, recipe, pattern=text.TOKEN.pattern)

    def forward(self, items: Tensor) -> Tensor:
        return items.float()

    def example(self, count: int, generator: torch.Generator) -> Tensor:
        return torch.rand(count, int(self.shape[0]), generator=generator) < 0.005


class _Scaling(nn.Module):
    """`Scales.apply`, in float64."""

    offsets: Tensor
    lows: Tensor
    highs: Tensor
    knees: Tensor

    def __init__(self, scales: Scales) -> None:
        super().__init__()
        offsets, lows, highs = torch.tensor(
            [scales.offsets, scales.lows, scales.highs], dtype=torch.float64
        )
        bounded = lows < highs
        self.register_buffer("offsets", offsets.clone())
        self.register_buffer("lows", lows.where(bounded, -math.inf))
        self.register_buffer("highs", highs.where(bounded, math.inf))
        self.register_buffer("knees", KNEE * (highs - lows).where(bounded, 1))

    def forward(self, numbers: Tensor) -> Tensor:
        inside = numbers.maximum(self.lows).minimum(self.highs)
        excess = numbers - inside
        squashed = excess.sign() * self.knees * (excess.abs() / self.knees).log1p()
        return inside - self.offsets + squashed

    def spread(self, shares: Tensor) -> Tensor:
        """Numbers about the middle of each feature's range for shares in 0..1, and few beyond."""
        middles = ((self.lows + self.highs) / 2).where(self.lows.isfinite(), self.offsets)
        return middles + self.knees * torch.tan(3 * (shares - 0.5))


class _Numbers(Entry):
    def __init__(self, own: Arrays) -> None:
        recipe = "The numbers of an array, as they are."
        if len(own.shape) == 3:
            recipe += " If it has up to 4 channels, they come first."
        dtype = torch.float32 if own.scales is None else torch.float64
        super().__init__("array", dtype, own.shape, recipe)
        self.scaling = None if own.scales is None else _Scaling(own.scales)

    def forward(self, items: Tensor) -> Tensor:
        return items if self.scaling is None else self.scaling(items).float()

    def example(self, count: int, generator: torch.Generator) -> Tensor:
        shares = super().example(count, generator)
        return shares if self.scaling is None else self.scaling.spread(shares)


class _Columns(Entry):
    """`Features.encode` and `expand`, on a row with a number for each column."""

    numeric: Tensor
    gaps: Tensor
    medians: Tensor
    owners: Tensor
    codes: Tensor

    def __init__(self, own: Features) -> None:
        recipe = "A table's row: these columns in order, with the numbers as they are."
        if own.scales is not None and len(own.categories) < len(own.columns):
            recipe += " An empty number is NaN."
        if own.categories:
            recipe += (
                " A category is its code, or -1 if it has none. Look it up trimmed, and casefolded "
                "if it is longer than one letter."
            )
        columns = [Column(name=name) for name in own.columns]
        for index in own.flags:
            columns[index].boolean = True
        for index, categories in own.categories.items():
            columns[index].categories = list(categories.names)
        super().__init__("columns", torch.float64, (len(columns),), recipe, columns=columns)
        self.scaling = None if own.scales is None else _Scaling(own.scales)
        self._counts = {index: len(found.names) for index, found in own.categories.items()}

        numeric = [index for index in range(len(columns)) if index not in own.categories]
        owners = [index for index, found in own.categories.items() for _ in range(found.room)]
        for name, indices in (("numeric", numeric), ("gaps", own.gaps), ("owners", owners)):
            self.register_buffer(name, torch.tensor(indices, dtype=torch.long))
        codes = [  # a stream's spare places match no code
            code if code < len(names) else math.nan
            for names, room in own.categories.values()
            for code in range(room)
        ]
        for name, numbers in (("medians", own.medians), ("codes", codes)):
            self.register_buffer(name, torch.tensor(numbers, dtype=torch.float64))

    def forward(self, items: Tensor) -> Tensor:
        parts = []
        if len(self.numeric):
            numbers = items.index_select(1, self.numeric)
            empty = numbers.isnan()
            if self.scaling is not None:
                numbers = torch.where(empty, self.medians, self.scaling(numbers))
            parts += [numbers, empty.index_select(1, self.gaps)] if len(self.gaps) else [numbers]
        if len(self.owners):
            parts.append(items.index_select(1, self.owners) == self.codes)
        return torch.cat([part.float() for part in parts], 1)

    def example(self, count: int, generator: torch.Generator) -> Tensor:
        rows = super().example(count, generator)
        if self.scaling is not None:
            shares = rows[:, self.numeric]
            rows[:, self.numeric] = self.scaling.spread(shares).where(shares % 0.1 > 0.01, math.nan)
        for index, categories in self._counts.items():
            rows[:, index] = (rows[:, index] * (categories + 1)).floor() - 1
        return rows


def _waveform(rate: int) -> str:
    return f"A recording in -1..1: the mean of its channels, resampled to {rate:,} Hz with soxr."


class _Sounds(Entry):
    """`Spectrograms.decode`, for waveforms of several lengths at once."""

    waves: Tensor
    filters: Tensor

    def __init__(self, own: Spectrograms) -> None:
        recipe = f"{_waveform(own.rate)} It may have any length. Pad the shorter ones with NaN."
        super().__init__("audio", torch.float32, ("samples",), recipe, rate=own.rate)
        self.bands, self.frames = own.shape
        self.size = size = round(sounds.WINDOW_SECONDS * own.rate)
        self.hop = round(sounds.HOP_SECONDS * own.rate)
        window = torch.hann_window(size, periodic=False, dtype=torch.float64) / size
        transform = torch.fft.rfft(torch.diag(window), 2 * size)  # runtimes differ on FFTs
        filters = torch.from_numpy(sounds.mel_filters(own.rate, 2 * size, self.bands))
        self.register_buffer("waves", torch.cat([transform.real, transform.imag], 1))
        self.register_buffer("filters", filters.repeat(2, 1))

    def forward(self, items: Tensor) -> Tensor:
        padding = items.isnan()
        counts = (~padding).sum(1, keepdim=True) // self.hop + 1
        before, after = self.size // 2, self.size + self.hop
        samples = functional.pad(items.masked_fill(padding, 0), (before, after)).double()
        numbers = torch.arange(items.shape[1] // self.hop + 2)
        frames = samples[:, numbers[:, None] * self.hop + torch.arange(self.size)]
        power = (frames @ self.waves).square() @ self.filters
        decibels = 10 / math.log(10) * (power + 1e-30).log()
        levels = ((decibels - sounds.FLOOR_DB) / sounds.RANGE_DB).float().clamp(0, 1)
        levels = levels.masked_fill((numbers >= counts)[..., None], 0)

        # Adaptive max pooling, where a recording is too long: a frame falls in one place or two.
        counts = counts.clamp(min=self.frames)
        first = numbers * self.frames // counts
        last = ((numbers + 1) * self.frames - 1) // counts
        pooled = levels.new_zeros(items.shape[0], self.frames, self.bands)
        for places in (first, last):
            places = places.clamp(max=self.frames - 1)[..., None].expand_as(levels)
            pooled = pooled.scatter_reduce(1, places, levels, "amax")
        return (pooled.transpose(1, 2) * 255).round() / 255

    def example(self, count: int, generator: torch.Generator) -> Tensor:
        """Each batch size gets another length, and some recordings are too long to fit."""
        longest = self.hop * self.frames * 3 // 2 + count
        noise = torch.rand(count, longest + 1, generator=generator)
        return (noise[:, 1:] - 0.5).where(torch.arange(longest) < longest * noise[:, :1], math.nan)
