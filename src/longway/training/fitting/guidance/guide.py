"""`Guide`: guided training in a loop that is the user's own."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from longway.continual import Strategy
from longway.data.examples import Examples
from longway.data.items import as_batch
from longway.data.loading import Data, read_examples
from longway.errors import DataError
from longway.knowledge.diagram import UNKNOWN
from longway.nn import LossPart, Model
from longway.nn.model import frozen_parts, set_training
from longway.nn.reasoning.codec import on_device
from longway.nn.step import step_loss
from longway.settings import Settings
from longway.tables.opening import TableLike
from longway.training.fitting.components import materialise
from longway.training.fitting.guidance.terms import AnyBatch, Guidance
from longway.training.fitting.guidance.trials import Restarts, Trial
from longway.training.fitting.preparing import prepare
from longway.training.fitting.terms import Plain, strategy_part


class Guide:
    """Makes a few annotations decide among the optima. The loop and the optimiser are yours:

        for trial in guide.trials(loader):
            fit(trial)  # with a new optimiser, and `guide.loss(batch)` at each step
        fit(loader)  # goes on from the best trial, for as long as you like

    Args:
        model: on its device already. It is trained in place.
        data: the training set that `loader` draws from. Concepts in its items are annotations.
        annotations: more of them, by the index of the item, such as `{17: {"a": 4}}`.
        support: the combinations that occur.
        restarts: the most trials. Three are enough if two of them agree.
        trial_steps: the length of each trial, after a short warm-up.
        concept_weight: the weight of the annotations.
        seed: decides which annotated inputs are drawn, and each trial's last layer.
    """

    def __init__(
        self,
        model: Model,
        data: Data,
        *,
        annotations: Mapping[int, Mapping[str, object]] | None = None,
        support: TableLike | None = None,
        restarts: int = 8,
        trial_steps: int = 250,
        concept_weight: float = 1.0,
        seed: int = 0,
    ) -> None:
        if not isinstance(model, Model):
            raise DataError("a Guide takes a Model(Perception(task, network), DeepProbLog(task)).")
        settings = Settings.checked(
            restarts=restarts,
            trial_steps=trial_steps,
            concept_weight=concept_weight,
            seed=seed,
            contradictions="noise" if model.predictor.label_noise else "refuse",
        )
        examples = read_examples(model.knowledge, data).annotate(annotations or {})
        materialise(model, examples.shapes)
        self.model = model
        self.results: list[Trial] = []
        """How each trial did."""
        self._plain = Plain(concept_weight=concept_weight)
        self._plain.begin_task(model)
        self._guidance = Guidance(model, prepare(examples, settings, support, advice=""), settings)
        self._frozen = frozen_parts(model)
        known = (examples.split("train").values != UNKNOWN).any(axis=0)
        self._labels = [name for name, v in model.knowledge.labels.items() if known[v.slots].any()]
        self._settings = settings

    def trials(
        self, loader: Iterable[AnyBatch], *, redraw: bool = True
    ) -> Iterator[Iterator[AnyBatch]]:
        """The batches of each trial. Afterwards, the model has the weights of the best.

        The first trial starts from the model as it is. The others get a new last layer in each
        encoder, unless that is frozen, so that pretrained features are kept.

        Args:
            loader: any iterable of batches. It is started again whenever it ends.
            redraw: turn it off to keep the last layers too, as after the first task of a stream.
        """
        if isinstance(loader, Dataset | Examples) and not isinstance(loader, IterableDataset):
            raise DataError("trials takes batches, not a data set. Pass a DataLoader.")
        self.results = []
        rebuild = (lambda number: None) if redraw else None
        restarts = Restarts(
            self.model, self.model.perception, self._settings, self.results, rebuild
        )
        while not restarts.settled:
            number = restarts.begin()
            set_training(self.model, but=self._frozen)
            with contextlib.closing(self._guidance.trial(number, _endless(loader))) as batches:
                yield batches
            restarts.end(*self._guidance.examine())
        restarts.keep_best()

    def loss(self, batch: Mapping[str, Any], parts: Sequence[LossPart] | None = None) -> Tensor:
        """The loss for one step, in a trial or afterwards. `batch` is moved to the model's device.

        Args:
            parts: what to guide, such as `[strategy]`. By default, the label and concept losses.
        """
        tensors = as_batch(self.model.knowledge, batch)
        for name in self._labels:
            if name not in tensors:  # it would be summed over, and teach nothing
                raise DataError(
                    f"the batch needs the label {name!r}, under that key, as one tensor."
                )
        parts = [self._plain] if parts is None else parts
        if not isinstance(parts, Sequence):
            raise DataError("parts must be a list, such as [strategy].")
        parts = [strategy_part(part) if isinstance(part, Strategy) else part for part in parts]
        parts = [self._guidance] if self._guidance.warming_up else [*parts, self._guidance]
        return step_loss(self.model, on_device(tensors, self.model.perception.order.device), parts)

    def doubt(self) -> str | None:
        """A warning, if the model as it stands does not follow its annotations."""
        return self._guidance.doubt()


def _endless(loader: Iterable[AnyBatch]) -> Iterator[AnyBatch]:
    while True:
        empty = True
        for batch in loader:
            empty = False
            yield batch
        if empty:
            raise DataError("the loader gives no batch. Pass one that can be run through again.")
