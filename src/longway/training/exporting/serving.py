"""`Serving`: all that `predict` does to a batch, as one module for a tracer."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from longway.data.inputs.modalities.arrays import Tensors
from longway.data.inputs.modalities.base import InputFormat
from longway.knowledge.variables import Input, Variable, show
from longway.nn import Model, Perception
from longway.nn.reasoning import codec
from longway.nn.reasoning.codec import Batch
from longway.training.exporting.entries import Entry, entry_for
from longway.training.exporting.signature import Port, dtype_of, name_of, values_port
from longway.training.scoring.rivals import Doubt
from longway.training.scoring.spreading import Spread


class _Stack(NamedTuple):
    """The inputs that come as one tensor: those of an `each`, or a single one."""

    name: str
    shape: tuple[int, ...]
    inputs: list[Input]
    entry: Entry


class Serving(nn.Module):
    """From a dict of the `inputs` to a dict of the `outputs`.

    A graph cannot raise an error. So where `predict` would refuse a row, all its confidences are
    NaN, as are those of a cell past the end of its array.
    """

    def __init__(
        self,
        model: Model,
        formats: Mapping[str, InputFormat],
        doubt: Doubt,
        *,
        probabilities: bool,
    ) -> None:
        super().__init__()
        self.model, self.knowledge = model, model.knowledge
        self._spread = Spread(model, doubt) if doubt.mean else None
        self._probabilities = probabilities
        self._stacks = _stacks(model.perception, formats)
        self.entries = nn.ModuleList(dict.fromkeys(stack.entry for stack in self._stacks))
        self.predicted = self.knowledge.concepts | self.knowledge.labels

    # What it takes and gives

    @property
    def inputs(self) -> list[Port]:
        ports = []
        for name, shape, inputs, entry in self._stacks:
            length = self.knowledge.slots[inputs[0].slots[0]].variable.length
            ending = f" Past {length} elements, pass zeros." if length else ""
            port = Port(
                name=name,
                kind=entry.kind,
                dtype=name_of(entry.dtype),
                shape=["batch", *shape, *(_axis(name, size) for size in entry.shape)],
                description=entry.description + ending,
                cells=None if entry.kind == "columns" else [item.name for item in inputs],
                length=length,
                **entry.details,
            )
            ports.append(port)
        return ports + [self._port(variable) for variable in self.knowledge.given.values()]

    def _port(self, variable: Variable) -> Port:
        return values_port(variable, [self.knowledge.slots[slot].name for slot in variable.slots])

    @property
    def outputs(self) -> list[Port]:
        ports = []
        for name, variable in self.predicted.items():
            ports.append(own := self._port(variable))
            ending = " It is NaN past the end of the array." if variable.length else ""
            ports.append(
                Port(
                    name=codec.companion(self.knowledge, name, "confidence"),
                    kind="confidence",
                    dtype="float32",
                    shape=own.shape,
                    description=f"The probability of that value.{ending}",
                    cells=[
                        codec.companion(self.knowledge, n, "confidence") for n in own.cells or ()
                    ],
                )
            )
            if self._probabilities:
                ports.append(
                    Port(
                        name=self._probabilities_of(name),
                        kind="probabilities",
                        dtype="float32",
                        shape=[*own.shape, len(variable.domain)],
                        description=f"The probability of each value.{ending}",
                        cells=own.cells,
                        values=[*map(show, variable.domain.values)],
                    )
                )
        return ports

    def _probabilities_of(self, name: str) -> str:
        key = f"{name}_probabilities"
        return f"{name}:probabilities" if key in self.knowledge.declared.names else key

    def example(self, rows: int) -> Batch:
        """Random inputs. They are the same every time."""
        generator, batch = torch.Generator().manual_seed(rows), {}
        for name, shape, inputs, entry in self._stacks:
            batch[name] = entry.example(rows * len(inputs), generator).unflatten(0, (rows, *shape))
        for name, variable in self.knowledge.given.items():
            found = torch.randint(
                len(variable.domain), (rows, len(variable.slots)), generator=generator
            )
            batch[name] = codec.values_at(variable, found, (rows,)).to(dtype_of(variable))
        return batch

    # Predicting

    def forward(self, inputs: Batch) -> Batch:
        model, rows = self.model, inputs[self._stacks[0].name].shape[:1]
        given, decoded = self.given(inputs), self._decoded(inputs)
        outputs = self._told_apart(decoded)
        logits = model.perception.named(outputs)
        values = model.predictor.predict(model.with_given(logits, given))
        wanted = None if self._probabilities else values
        if self._spread is not None:
            marginals = self._spread.log_marginals(outputs, given, wanted)
        else:
            marginals = model.log_marginals(logits, given, wanted)

        refused, result = self._refused(decoded, given), {}
        for name, variable in self.predicted.items():
            own = values[name]
            chances = marginals[name].reshape(*rows, len(variable.slots), -1).exp().clamp(max=1)
            void = refused | self._absent(variable, given | values) if variable.length else refused
            chances = chances.float().masked_fill(void[..., None], math.nan)
            confidence = chances
            if variable.role == "concept" or self._probabilities:
                found = codec.positions(variable, own, tuple(rows), own)
                confidence = chances.gather(2, found[..., None])
            result[name] = own.to(dtype_of(variable))
            result[codec.companion(self.knowledge, name, "confidence")] = confidence.reshape(
                own.shape
            )
            if self._probabilities:
                result[self._probabilities_of(name)] = chances.reshape(*own.shape, -1)
        return result

    def given(self, inputs: Batch) -> Batch:
        """The givens among `inputs`, as a predictor takes them."""
        found = {name: inputs[name] for name in self.knowledge.given}
        return {name: own.long() if own.dtype == torch.bool else own for name, own in found.items()}

    def logits(self, inputs: Batch) -> Batch:
        """What the predictor chooses its values from."""
        return self.model.perception.named(self._told_apart(self._decoded(inputs)))

    def _decoded(self, inputs: Batch) -> list[Tensor]:
        """For each stack, `(rows, inputs, *shape)`."""
        rows = inputs[self._stacks[0].name].shape[0]
        return [
            entry(inputs[name].flatten(0, len(shape))).unflatten(0, (rows, len(items)))
            for name, shape, items, entry in self._stacks
        ]

    def _told_apart(self, decoded: list[Tensor]) -> list[Tensor]:
        """With no lengths in the batch, no blank is replaced. That matters only in training."""
        perception, batch = self.model.perception, Batch()
        for stack, own in zip(self._stacks, decoded, strict=True):
            own = own.to(perception.precision) / 255 if own.dtype == torch.uint8 else own
            batch |= {item.name: own[:, index] for index, item in enumerate(stack.inputs)}
        return [perception.tell_apart(i, x) for i, x in enumerate(perception.gather(batch))]

    def _absent(self, variable: Variable, values: Batch) -> Tensor:
        lengths = values[str(variable.length)]
        return codec.absent(self.knowledge, variable, values, tuple(lengths.shape), lengths)

    def _refused(self, decoded: list[Tensor], given: Batch) -> Tensor:
        """`(rows, 1)`: whether an input is not finite, or a given lies outside its domain."""
        rows = tuple(decoded[0].shape[:1])
        faults = [torch.zeros(*rows, 1, dtype=torch.bool)]
        for stack, own in zip(self._stacks, decoded, strict=True):
            if own.is_floating_point():
                fault = (own * 0).flatten(2).sum(2).isnan()
                slots = [item.slots[0] for item in stack.inputs]
                if (variable := self.knowledge.slots[slots[0]].variable).length:
                    elements = [slot - variable.start for slot in slots]
                    fault = fault & ~self._absent(variable, given)[:, elements]
                faults.append(fault)
        for name, variable in self.knowledge.given.items():
            fault = codec.positions(variable, given[name], rows, faults[0]) == len(variable.domain)
            faults.append(fault)
        return torch.cat(faults, 1).any(1, keepdim=True)


def _axis(name: str, size: int | str) -> int | str:
    return f"{name}_{size}" if isinstance(size, str) else size


def _stacks(perception: Perception, formats: Mapping[str, InputFormat]) -> list[_Stack]:
    knowledge, stacks = perception.knowledge, []
    integers = _taking_integers(perception, formats)
    entries: list[tuple[object, Entry]] = []

    def entry_of(item: Input) -> Entry:
        """Inputs that are read alike share one, whose tables may be large."""
        key = formats[item.name], item.name in integers
        if (entry := next((entry for own, entry in entries if own == key), None)) is None:
            entries.append((key, entry := entry_for(item.name, key[0], integers=key[1])))
        return entry

    by_key: dict[str, list[Input]] = {}
    for item in knowledge.declared.inputs:
        is_element = item.name not in knowledge.tables["inputs"]
        by_key.setdefault(item.name.rpartition("[")[0] if is_element else item.name, []).append(
            item
        )
    for name, items in by_key.items():
        if name != items[0].name and len({*map(entry_of, items)}) == 1:
            shape = knowledge.slots[items[0].slots[0]].variable.shape
            stacks.append(_Stack(name, shape, items, entry_of(items[0])))
        else:
            stacks += [_Stack(item.name, (), [item], entry_of(item)) for item in items]
    return stacks


def _taking_integers(perception: Perception, formats: Mapping[str, InputFormat]) -> set[str]:
    """The inputs whose network takes integers but no floats, as an embedding does."""

    def takes(index: int, dtype: torch.dtype) -> bool:
        try:
            perception.tell_apart(
                index, torch.zeros(2, *perception.shapes[index] or (), dtype=dtype)
            )
        except Exception:  # a user's network may raise anything
            return False
        return True

    return {
        name
        for index, feeds in enumerate(perception.feeds)
        if isinstance(formats[feeds[0][0]], Tensors)
        if not takes(index, torch.float32) and takes(index, torch.int64)
        for feed in feeds
        for name in feed
    }
