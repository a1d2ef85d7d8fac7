"""The usual training call, handed to the CPU kernel with as little Python as can be.

On a small task the kernel takes microseconds, and the time goes into checking arguments and joining
tensors. This path knows one kind of call: a dict of logits with one batch axis, and then `log_prob`
or `log_satisfied` of every label, as int64. Any other, and so any mistake, takes the general path.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from longway.knowledge import Knowledge
from longway.nn.reasoning.blocks import Blocks
from longway.nn.reasoning.codec import Tensors
from longway.nn.reasoning.concepts import logit_shape
from longway.nn.reasoning.diagrams.launching import is_available
from longway.nn.reasoning.diagrams.task_circuit import TaskCircuit
from longway.nn.reasoning.engines.base import Engine
from longway.nn.reasoning.engines.compiled import Layered
from longway.nn.reasoning.labels import LabelDistribution
from longway.nn.reasoning.logspace import is_traced

if TYPE_CHECKING:
    from longway.nn.reasoning.reasoner import Reasoner

_FLOATS = (torch.float32, torch.float64)


class Direct:
    def __init__(self, knowledge: Knowledge, engine: Layered) -> None:
        self.likelihood, self.models = engine.likelihood, engine.models
        self.names = tuple(knowledge.concepts)
        self._blocks = Blocks(map(logit_shape, knowledge.concepts.values()))
        self._latest: tuple[int, list[tuple[str, tuple[int, ...]]]] = 0, []
        """A number of rows, and the shape of each concept's logits for so many."""
        self._labels = [(name, variable.shape) for name, variable in knowledge.labels.items()]
        slots = (knowledge.slots[slot].domain for slot in knowledge.label_slots)
        self._lowest = np.array([own.values[0] if own.is_numeric else 0 for own in slots], np.int64)

    @classmethod
    def of(cls, knowledge: Knowledge, engine: Engine) -> Direct | None:
        """None if the task needs more than its logits and its labels, as they are."""
        numbers = [v.domain.values for v in knowledge.labels.values() if v.domain.is_numeric]
        if (
            not (isinstance(engine, Layered) and engine.has_likelihood)
            or not (engine.models.tables and engine.likelihood.tables)
            or engine.layout.kept
            or knowledge.given
            or knowledge.priors
            or any(variable.length for variable in knowledge.concepts.values())
            or not all(isinstance(own, range) and abs(own.start) < 2**62 for own in numbers)
        ):
            return None
        return cls(knowledge, engine)

    def inputs(self, logits: Tensors) -> list[Tensor] | None:
        """The logits of each concept in turn, if they are of the one kind."""
        if type(logits) is not dict or len(logits) != len(self.names):
            return None
        first = logits.get(self.names[0])
        if type(first) is not Tensor or (dtype := first.dtype) not in _FLOATS:
            return None
        if not (rows := first.ndim and first.shape[0]):
            return None
        known, shapes = self._latest
        if rows != known:
            pairs = zip(self.names, self._blocks.shapes, strict=True)
            shapes = [(name, (rows, *shape)) for name, shape in pairs]
            self._latest = rows, shapes
        inputs = []
        for name, shape in shapes:
            own = logits.get(name)
            if type(own) is not Tensor or not own.is_cpu or own.dtype is not dtype:
                return None
            if own.shape != shape:
                return None
            inputs.append(own)
        return inputs

    def log_sum(self, circuit: TaskCircuit, inputs: list[Tensor], labels: Tensors) -> Tensor | None:
        """None if the labels are of another kind, or if the kernel cannot tell."""
        if type(labels) is not dict or len(labels) != len(self._labels):
            return None
        if is_traced() or not is_available():
            return None
        rows, columns = inputs[0].shape[0], []
        for name, shape in self._labels:
            own = labels.get(name)
            if type(own) is not Tensor or not own.is_cpu or own.dtype is not torch.int64:
                return None
            if (array := own.numpy()).shape != (rows, *shape):
                return None
            columns.append(array.reshape(rows, -1))
        if len(columns) != 1:
            columns = [np.concatenate([np.empty((rows, 0), np.int64), *columns], 1)]
        return circuit.kernel_sum(self._blocks, inputs, columns[0], self._lowest)


class DirectDistribution(LabelDistribution):
    """It sets up its base class only when a query needs that."""

    def __init__(
        self,
        reasoner: Reasoner,
        direct: Direct,
        inputs: list[Tensor],
        generator: torch.Generator | None,
    ) -> None:
        self._direct, self._inputs, self._pending = direct, inputs, (reasoner, generator)

    def __getattr__(self, name: str) -> Any:
        if "_pending" not in vars(self):
            raise AttributeError(f"'LabelDistribution' object has no attribute {name!r}")
        reasoner, generator = vars(self).pop("_pending")
        logits = dict(zip(self._direct.names, self._inputs, strict=True))
        with torch.inference_mode(False), torch.enable_grad():  # as when it was made
            super().__init__(reasoner, logits, {}, generator)
        return getattr(self, name)

    def log_prob(self, labels: Tensors | None = None, *, mask: Tensors | None = None) -> Tensor:
        direct = self._direct
        total = None if mask else direct.log_sum(direct.likelihood, self._inputs, labels or {})
        return super().log_prob(labels, mask=mask) if total is None else total

    def log_satisfied(
        self, labels: Tensors | None = None, *, mask: Tensors | None = None
    ) -> Tensor:
        direct = self._direct
        total = None if mask else direct.log_sum(direct.models, self._inputs, labels or {})
        return super().log_satisfied(labels, mask=mask) if total is None else total
