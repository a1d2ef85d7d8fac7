"""What the strategies with a memory share."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import torch
from torch import Tensor

from longway.continual.memory import Memory
from longway.continual.strategy import Strategy, StrategyOptions
from longway.nn.model import Model, evaluating
from longway.nn.reasoning.codec import Batch, Tensors, on_device
from longway.nn.step import Forward, Step

_TASK = "stored:task"
Replayed = tuple[Tensors, Batch]
"""The logits of some rows, and the rows."""


class ReplayOptions(StrategyOptions, total=False):
    """The keywords of `Replay`, which its subclasses pass on."""

    replay_size: int | None


class Replay(Strategy):
    """Offers each task's rows to a reservoir once, when the task ends, in evaluation mode.

    Once the memory has rows, the `terms` of a subclass find some in `step.added["replay"]`.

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

    def add_rows(self, step: Step) -> None:
        self.draw(step, "replay")

    def draw(self, step: Step, name: str) -> None:
        """Add rows from the memory to `step` under `name`, unless the memory is empty."""
        if len(self.memory):
            like = step.batch[step.model.knowledge.declared.inputs[0].name]
            rows = self.memory.sample(self.replay_size or len(like))
            step.add_rows(name, on_device(rows, like.device))

    def together(
        self, model: Model, batch: Batch, forward: Forward, draws: int = 1
    ) -> list[Replayed]:
        """For a loss of your own: the batch and so many draws from the memory, in one pass."""
        step = Step(model, batch)
        for number in range(draws):
            self.draw(step, str(number))
        step.run(forward)
        return [(step.concepts, batch), *step.added.values()]

    def mean(self, replayed: Replayed, loss: Callable[[Model, Batch, Batch], Tensor]) -> Tensor:
        """The mean of `loss(model, logits, rows)`, with each row under its own task's rules."""
        logits, rows = replayed
        means = []
        for task in rows[_TASK].unique().tolist():
            own = rows[_TASK] == task
            own_logits = {name: value[own] for name, value in logits.items()}
            own_rows = {name: value[own] for name, value in rows.items()}
            means.append(loss(self.models[task], own_logits, own_rows) * own.float().mean())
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
