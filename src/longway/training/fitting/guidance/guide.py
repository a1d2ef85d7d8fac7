"""`Guide`: guided training in a loop that is the user's own."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor

from longway.data.loading import Data, read_examples
from longway.errors import DataError
from longway.nn import LossPart, Model
from longway.nn.reasoning.codec import on_device
from longway.nn.step import step_loss
from longway.settings import Settings
from longway.tables.opening import TableLike
from longway.training.fitting.components import materialise
from longway.training.fitting.guidance.terms import AnyBatch, Guidance
from longway.training.fitting.guidance.trials import Restarts, Trial
from longway.training.fitting.preparing import prepare
from longway.training.fitting.terms import Plain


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
        self._guidance = Guidance(model, prepare(examples, settings, support), settings)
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
        self.results = []
        rebuild = (lambda number: None) if redraw else None
        restarts = Restarts(
            self.model, self.model.perception, self._settings, self.results, rebuild
        )
        while not restarts.settled:
            number = restarts.begin()
            self.model.train()
            with contextlib.closing(self._guidance.trial(number, _endless(loader))) as batches:
                yield batches
            restarts.end(*self._guidance.examine())
        restarts.keep_best()

    def loss(self, batch: Mapping[str, Any], parts: Sequence[LossPart] | None = None) -> Tensor:
        """The loss for one step, in a trial or afterwards. `batch` is moved to the model's device.

        Args:
            parts: what to guide, such as `[strategy]`. By default, the label and concept losses.
        """
        if not isinstance(batch, Mapping):
            raise DataError(f"a batch must be a dict of tensors, not a {type(batch).__name__}.")
        if self._guidance.warming_up:
            parts = []
        elif parts is None:
            parts = [self._plain]
        tensors = on_device(batch, self.model.perception.order.device)
        return step_loss(self.model, tensors, [*parts, self._guidance])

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
