"""From a batch of inputs to the logits of every concept."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from longway.errors import DataError, TaskError, suggest
from longway.knowledge import Knowledge
from longway.knowledge.extractors import Architecture, encoders_of
from longway.knowledge.variables import Encoder
from longway.nn.encoders.modality import Modality, of_bare_tensors
from longway.nn.encoders.networks import Shape
from longway.nn.encoders.renaming import Renaming
from longway.nn.reasoning import codec
from longway.nn.reasoning.concepts import logit_width, split_log_probabilities, split_logits

Factory = Callable[[Shape, int], nn.Module]
"""Builds a network from the shape of one input and the number of outputs."""
Encoders = nn.Module | Factory | Mapping[str, nn.Module | Factory] | None


def require_inputs(knowledge: Knowledge) -> None:
    if not knowledge.shown:
        raise TaskError(
            f"{knowledge.source}: every concept has a prior, so there is no encoder to train. To "
            "learn the priors alone, optimise the parameters of a longway.nn.Reasoner."
        )
    if "inputs" not in knowledge.tables:
        example = next(iter(knowledge.shown))
        raise TaskError(
            f"{knowledge.source}: training needs an [inputs] table that says which input shows "
            f'which concepts, such as image = ["{example}"].'
        )


class Perception(nn.Module):
    """The task's encoders. Inputs that share one go through it together.

    A network maps `(N, *input_shape)` to `(N, outputs)`: the logits of the concepts that the input
    shows, in order, with one logit for a boolean.

    Args:
        encoders: a network or a factory `(shape, outputs)`, or a dict of them by encoder or input.
        shapes: the shape of one example of each input. Factories and defaults need it.
        extractor: `disentangled` gives each concept a network of its own, and `entangled` gives all
            inputs, joined along their last axis, to one.
        style: how many latent style dimensions each network also predicts, as means and then log
            variances after its logits. Only reconstruction uses them.
        augmented: whether to perturb the inputs in training mode.
        modalities: `Examples.modalities`, which decide the default networks and the augmentation.
            Without them, inputs of the shape `(channels, height, width)` are taken for images,
            and all others for features.
    """

    order: Tensor

    def __init__(
        self,
        knowledge: Knowledge,
        encoders: Encoders = None,
        *,
        shapes: Mapping[str, Shape] | None = None,
        extractor: Architecture = "declared",
        style: int = 0,
        augmented: bool = False,
        modalities: Mapping[str, Modality] | None = None,
    ) -> None:
        super().__init__()
        require_inputs(knowledge)
        self.knowledge, self.style, self.augmented = knowledge, style, augmented
        self.augmented_share: float = 1
        """The share of the inputs that are perturbed, if any are."""
        self.encoders = encoders_of(knowledge, extractor)
        shown_by = knowledge.declared.shown_by
        self.feeds = [
            [list(dict.fromkeys(shown_by[slot] for slot in item.slots)) for item in encoder.inputs]
            for encoder in self.encoders
        ]
        """For each input of each encoder, the keys of the batch that make it up."""
        self.widths = [[logit_width(d) for d in encoder.domains] for encoder in self.encoders]
        self.shapes = [self._shape(feeds, shapes) if shapes else None for feeds in self.feeds]
        self.modalities = [_common_modality(feeds, modalities or {}) for feeds in self.feeds]
        self.networks = nn.ModuleList(self._networks(encoders))
        self.renamings = nn.ModuleList(Renaming(encoder.domains) for encoder in self.encoders)
        """What teaching has made of each network's outputs. At first they are left as they are."""
        slots = [slot for e in self.encoders for item in e.inputs for slot in item.slots]
        widths = [logit_width(knowledge.slots[slot].domain) for slot in slots]
        owners = torch.tensor(slots).repeat_interleave(torch.tensor(widths))
        self.register_buffer("order", owners.argsort(stable=True), persistent=False)

    @staticmethod
    def _shape(feeds: list[list[str]], shapes: Mapping[str, Shape]) -> Shape:
        keys = list(itertools.chain(*feeds))
        joined = {(*shapes[feed[0]][:-1], sum(shapes[key][-1] for key in feed)) for feed in feeds}
        if len(joined) > 1 or len({shapes[key][:-1] for key in keys}) > 1:
            found = ", ".join(f"{key} is {shapes[key]}" for key in keys[:6])
            raise DataError(f"inputs that go through one network must match in shape, but {found}.")
        return joined.pop()

    def _networks(self, encoders: Encoders) -> list[nn.Module]:
        aliases = [[e.name, *(item.name for item in e.inputs)] for e in self.encoders]
        if isinstance(encoders, nn.ModuleDict):
            encoders = dict(encoders.items())
        if isinstance(encoders, Mapping):
            names = list(itertools.chain(*aliases))
            for key in encoders:
                if key not in names:
                    raise DataError(f"the task has no encoder {key!r}. {suggest(key, names)}")
        elif isinstance(encoders, nn.Module) and len(aliases) > 1:
            names = [encoder.name for encoder in self.encoders]
            raise DataError(f"the task has several encoders. Pass a dict with the keys {names}.")
        networks = []
        for index, names in enumerate(aliases):
            shape, widths = self.shapes[index], self.widths[index]
            offered = [encoders]
            if isinstance(encoders, Mapping):
                offered = list(
                    {id(encoders[n]): encoders[n] for n in names if n in encoders}.values()
                )
                if len(offered) > 1:
                    raise DataError(
                        f"{names[1:]} share the encoder {names[0]!r}. Pass one network."
                    )
            choice = offered[0] if offered else None
            if not isinstance(choice, nn.Module):
                if shape is None:
                    raise DataError(f"to build the encoder {names[0]!r}, pass its inputs' shapes.")
                factory = (self.modalities[index] or of_bare_tensors(shape)).network
                if choice is not None:
                    factory = choice  # type: ignore[assignment]
                choice = factory(shape, sum(widths) + 2 * self.style)
            if not isinstance(choice, nn.Module):
                raise DataError(f"the factory for {names[0]!r} must return a torch.nn.Module.")
            networks.append(choice)
        return networks

    def gather(self, batch: codec.Tensors) -> list[Tensor]:
        """For each encoder, all its inputs along the batch axis. Bytes become 0..1."""
        stacks = []
        for encoder, feeds in zip(self.encoders, self.feeds, strict=True):
            if missing := [key for feed in feeds for key in feed if key not in batch]:
                raise DataError(f"the batch has no input {missing[0]!r}. It has {list(batch)}.")
            stack = torch.cat([torch.cat([batch[key] for key in feed], -1) for feed in feeds])
            if stack.dtype == torch.uint8:
                stack = stack.to(self.precision) / 255
            elif stack.dtype in (torch.float16, torch.bfloat16):
                stack = stack.to(self.precision)
            stacks.append(stack if feeds[0][1:] else self._without_blanks(encoder, stack, batch))
        return stacks

    def _without_blanks(self, encoder: Encoder, stack: Tensor, batch: codec.Tensors) -> Tensor:
        """An input past the end of its array is replaced by one that is there.

        Nothing reads its logits, but batch normalisation and the guidance would count the blanks.
        """
        if not self.knowledge.declared.varying_inputs:
            return stack
        rows, flags = stack.shape[0] // len(encoder.inputs), []
        slots = [item.slots[0] for item in encoder.inputs]
        variables = [self.knowledge.slots[slot].variable for slot in slots]
        if not any(variable.length in batch for variable in variables):
            return stack
        for slot, variable in zip(slots, variables, strict=True):
            if variable.length is None:
                flags.append(stack.new_zeros(rows, dtype=torch.bool))
            else:
                flags.append(batch[variable.length].to(stack.device) <= variable.index_of(slot))
        absent = torch.cat(flags)
        present_first = absent.argsort(stable=True)
        count = (~absent).sum().clamp(min=1)
        spread = absent.cumsum(0) * count // absent.sum().clamp(min=1)
        own = torch.arange(len(stack), device=stack.device)
        return stack[present_first[spread % count].where(absent, own)]

    @property
    def precision(self) -> torch.dtype:
        """The floating-point type of the weights."""
        dtypes = (p.dtype for p in self.parameters() if p.is_floating_point())
        return next(dtypes, torch.get_default_dtype())

    def modality(self, index: int, inputs: Tensor) -> Modality:
        """That of one encoder, of which `inputs` are a batch."""
        return self.modalities[index] or of_bare_tensors(tuple(inputs.shape[1:]))

    def feed(self, index: int, inputs: Tensor) -> Any:
        """What one encoder's network is called with. In training, it may be augmented."""
        modality = self.modality(index, inputs)
        if not (self.augmented and self.training and len(inputs) > 1):
            return modality.feed(inputs)
        if self.augmented_share == 1:
            return modality.feed(modality.augment(inputs))
        draws = torch.rand(len(inputs), *[1] * (inputs.dim() - 1), device=inputs.device)
        return modality.feed(modality.augment(inputs).where(draws < self.augmented_share, inputs))

    def encode(self, index: int, inputs: Tensor) -> Tensor:
        """The outputs of one encoder."""
        renamed: Tensor = self.renamings[index](self.tell_apart(index, inputs))
        return renamed

    def tell_apart(self, index: int, inputs: Tensor) -> Tensor:
        """The outputs of one encoder's network, before they are renamed."""
        outputs = self.networks[index](self.feed(index, inputs))
        wanted = (inputs.shape[0], sum(self.widths[index]) + 2 * self.style)
        if isinstance(outputs, Tensor) and wanted[1] == 1 and outputs.dim() == 1:
            outputs = outputs[:, None]
        if not isinstance(outputs, Tensor) or outputs.flatten(1).shape != wanted:
            found = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
            raise DataError(
                f"the encoder {self.encoders[index].name!r} gives {found}, not {wanted}."
            )
        return outputs.flatten(1)

    def assemble(self, outputs: Sequence[Tensor]) -> dict[str, Tensor]:
        """From the outputs of each encoder to logits by concept."""
        parts = []
        for output, encoder, widths in zip(outputs, self.encoders, self.widths, strict=True):
            count = len(encoder.inputs)
            by_input = output[:, : sum(widths)].unflatten(0, (count, output.shape[0] // count))
            parts.append(by_input.transpose(0, 1).flatten(1))
        return split_logits(self.knowledge, torch.cat(parts, 1).index_select(1, self.order))

    @property
    def renamed(self) -> dict[tuple[int, int, tuple[int, ...]], Tensor]:
        """The tables of the `renamings`, by encoder, concept and the outputs that it comes from."""
        return {
            (index, *key): table
            for index, renaming in enumerate(self.renamings)
            for key, table in cast(Renaming, renaming).tables.items()
        }

    def rename(self, tables: Mapping[tuple[int, int, tuple[int, ...]], Any]) -> None:
        """Replace `renamed`. The networks stay as they are."""
        for index, renaming in enumerate(self.renamings):
            own = {key[1:]: table for key, table in tables.items() if key[0] == index}
            cast(Renaming, renaming).set(own)
        self.renamings.to(self.order.device)

    def named(self, outputs: Sequence[Tensor]) -> dict[str, Tensor]:
        """`assemble`, for outputs that come from `tell_apart`."""
        return self.assemble([r(own) for r, own in zip(self.renamings, outputs, strict=True)])

    def log_probabilities(self, index: int, outputs: Tensor) -> list[Tensor]:
        """From one encoder's outputs, each concept that it predicts: `(inputs, n_values)`."""
        runs = [(domain, 1) for domain in self.encoders[index].domains]
        return split_log_probabilities(runs, outputs[:, : sum(self.widths[index])])

    def forward(self, batch: codec.Tensors) -> dict[str, Tensor]:
        return self.assemble([self.encode(i, x) for i, x in enumerate(self.gather(batch))])


def _common_modality(feeds: list[list[str]], known: Mapping[str, Modality]) -> Modality | None:
    """That of the inputs of one encoder. None if they are not known to have the same."""
    own = [known.get(key) for feed in feeds for key in feed]
    if own[0] is None or len({type(modality) for modality in own}) > 1:
        return None
    return own[0].side_by_side() if len(feeds[0]) > 1 else own[0]


def default_encoded(knowledge: Knowledge, encoders: Encoders, extractor: Architecture) -> set[str]:
    """The inputs that go through none of the user's own `encoders`."""
    if not isinstance(encoders, Mapping | nn.ModuleDict | None):
        return set()
    passed = set(encoders or ())
    own_slots = {
        slot
        for encoder in encoders_of(knowledge, extractor)
        if passed & {encoder.name, *(item.name for item in encoder.inputs)}
        for item in encoder.inputs
        for slot in item.slots
    }
    return {item.name for item in knowledge.declared.inputs if own_slots.isdisjoint(item.slots)}


def per_input(encoder: Encoder, stacked: Tensor) -> Sequence[Tensor]:
    """Undo `Perception.gather`: the rows of each of the encoder's inputs."""
    count = len(encoder.inputs)  # slices would each get a gradient of the whole size
    return stacked.reshape(count, stacked.shape[0] // count, *stacked.shape[1:]).unbind()
