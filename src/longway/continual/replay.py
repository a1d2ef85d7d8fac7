"""What the strategies with a memory share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import torch
from torch import Tensor

from longway.continual.memory import Memory
from longway.continual.strategy import Forward, Strategy
from longway.nn.model import Model, evaluating
from longway.nn.reasoning.codec import Batch, Tensors

_TASK = "stored:task"
Replayed = tuple[Batch, Batch]
"""The logits of some rows, and the rows."""


class Replay(Strategy):
    """Offers each task's rows to a reservoir once, when the task ends, in evaluation mode.

    Args:
        memory: how many rows to keep, or a `Memory`.
        replay_size: the rows to replay in each step. By default, as many as the batch has.
    """

    def __init__(
        self,
        memory: int | Memory = 1000,
        *,
        replay_size: int | None = None,
        concept_weight: float = 1.0,
        smoothing: float = 0.0,
    ) -> None:
        super().__init__(concept_weight=concept_weight, smoothing=smoothing)
        self.memory = Memory(memory) if isinstance(memory, int) else memory
        self.replay_size = replay_size

    def remember(self, model: Model, batch: Tensors) -> Batch:
        """The model's outputs to store beside the rows."""
        return {}

    def end_task(self, model: Model, batches: Iterable[Tensors]) -> None:
        with evaluating(model), torch.no_grad():
            for batch in batches:
                rows = {name: value for name, value in batch.items() if isinstance(value, Tensor)}
                task = torch.full((len(next(iter(rows.values()))),), self.rules_of(model))
                self.memory.add(rows | {_TASK: task}, more=partial(self.remember, model))

    def together(
        self, model: Model, batch: Batch, forward: Forward, draws: int = 1
    ) -> list[Replayed]:
        """The batch and so many draws from the memory, if it has rows.

        They share one pass, so that batch normalisation sees old and new tasks at once.
        """
        inputs = [item.name for encoder in model.knowledge.encoders for item in encoder.inputs]
        like, parts = batch[inputs[0]], [batch]
        for _ in range(draws if len(self.memory) else 0):
            drawn = self.memory.sample(self.replay_size or len(like))
            parts.append({name: value.to(like.device) for name, value in drawn.items()})
        logits = forward({name: torch.cat([part[name] for part in parts]) for name in inputs})
        sizes = [len(part[inputs[0]]) for part in parts]
        pieces = {name: value.split(sizes) for name, value in logits.items()}
        return [
            ({name: own[i] for name, own in pieces.items()}, part) for i, part in enumerate(parts)
        ]

    def mean(self, replayed: Replayed, loss: Callable[[Model, Batch, Batch], Tensor]) -> Tensor:
        """The mean of `loss(model, logits, rows)`, with each row under its own task's rules."""
        tasks, means = replayed[1][_TASK], []
        for task in tasks.unique().tolist():
            logits, rows = (
                {name: value[tasks == task] for name, value in part.items()} for part in replayed
            )
            means.append(loss(self.models[task], logits, rows) * (tasks == task).float().mean())
        return torch.stack(means).sum()

    def state_dict(self) -> dict[str, Tensor]:
        return super().state_dict() | {
            f"memory.{k}": v for k, v in self.memory.state_dict().items()
        }

    def load_state_dict(self, state: Tensors, models: Model | Sequence[Model]) -> None:
        own = {k.removeprefix("memory."): v for k, v in state.items() if k.startswith("memory.")}
        self.memory.load_state_dict(own)
        super().load_state_dict(
            {k: v for k, v in state.items() if not k.startswith("memory.")}, models
        )
