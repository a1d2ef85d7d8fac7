"""Learning a stream of tasks with one strategy, and scoring every task after each."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from longway import continual
from longway.continual.replay import Replay
from longway.data.examples import Examples
from longway.errors import LongwayError
from longway.knowledge import Knowledge
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.nn.encoders.networks import Shape
from longway.nn.model import Model
from longway.nn.predictors.losses import entropy_loss
from longway.nn.reasoning.codec import Batch
from longway.progress import Progress, silent
from longway.settings import StreamSettings
from longway.training.fitting import schedule
from longway.training.runs.folder import load_weights
from longway.training.runs.folder import prefixed
from longway.training.runs.folder import under
from longway.training.fitting.objective import Networks
from longway.training.fitting.objective import Objective
from longway.training.fitting.objective import Pass
from longway.training.fitting.objective import build_model
from longway.training.fitting.objective import build_predictor
from longway.training.scoring.predictions import accuracies
from longway.training.scoring.predictions import predict
from longway.training.runs.record import Record
from longway.training.runs.record import StreamRecord
from longway.training.fitting.trainer import Trainer

_BUILD, _TASK = range(10, 12)
_WATCHED_ROWS = 200
_STRATEGIES: dict[str, tuple[type[continual.Strategy], tuple[str, ...]]] = {
    "naive": (continual.Naive, ()),
    "offline": (continual.Offline, ()),
    "restart": (continual.Restart, ()),
    "lwf": (continual.LwF, ("alpha",)),
    "ewc": (continual.EWC, ("alpha",)),
    "er": (continual.ER, ("replay_size",)),
    "der": (continual.DER, ("replay_size", "alpha")),
    "der++": (continual.DERPlusPlus, ("replay_size", "alpha", "beta")),
    "cool": (continual.COOL, ("replay_size", "alpha", "beta", "direction")),
}


def build_strategy(settings: StreamSettings) -> continual.Strategy:
    kind, names = _STRATEGIES[settings.strategy]
    options: dict[str, Any] = settings.model_dump(
        include={*names, "concept_weight", "smoothing"}, exclude_none=True
    )
    if issubclass(kind, Replay):
        options["memory"] = continual.Memory(settings.memory, seed=settings.seed)
    return kind(**options)


class StreamObjective(Objective):
    """The strategy's loss."""

    def __init__(
        self, model: Model, settings: StreamSettings, strategy: continual.Strategy
    ) -> None:
        super().__init__(model, settings, Networks())
        self.strategy = strategy

    def forward(self, batch: Batch, encode: Callable[[Batch], Pass] | None = None) -> Tensor:
        passes = []

        def logits(rows: Batch) -> Batch:
            passes.append(self.model.perception.assemble((encode or self.encode)(rows)[1]))
            return passes[-1]

        loss = self.strategy.loss(self.model, batch, forward=logits)
        if self.settings.entropy:
            loss = loss + self.settings.entropy * entropy_loss(self.model.knowledge, passes[0])
        return loss


class Stream:
    """One set of encoders, a predictor for each set of rules, and the account of the stream."""

    def __init__(
        self,
        knowledge: Knowledge,
        settings: StreamSettings,
        shapes: Mapping[str, Shape],
        networks: Networks,
        record: Record,
    ) -> None:
        if settings.reconstruction or settings.label_weight != 1:
            raise LongwayError("a stream takes neither reconstruction nor label_weight.")
        self.settings, self.record, self._networks, self._shapes = (
            settings,
            record,
            networks,
            shapes,
        )
        self.account = record.stream = record.stream or StreamRecord()
        self.strategy, self._pristine = build_strategy(settings), copy.deepcopy(networks)
        self._models = [self._new_model(knowledge, networks, 0)]
        self._first_readings: dict[str, Tensor] = {}

    def _new_model(self, knowledge: Knowledge, networks: Networks, number: int) -> Model:
        with schedule.seeded(self.settings, _BUILD, number):
            return build_model(knowledge, self.settings, self._shapes, networks)

    def model_for(self, knowledge: Knowledge) -> Model:
        """The shared encoders under these rules."""
        for model in self._models:
            if model.knowledge is knowledge or model.knowledge.tables == knowledge.tables:
                return model
        with schedule.seeded(self.settings, _BUILD):
            predictor = build_predictor(knowledge, self.settings, self._networks)
        self._models.append(Model(self._models[0].perception, predictor.to(self.settings.device)))
        return self._models[-1]

    def learn(
        self,
        name: str,
        examples: Examples,
        support: Rows | None = None,
        progress: Progress = silent,
    ) -> None:
        """Train on one task. Once any task has had annotations, every later one is guided too."""
        model, train, index = (
            self.model_for(examples.knowledge),
            examples.split("train"),
            len(self.account.tasks),
        )
        guided = self.settings.guided
        if guided is None:
            guided = train.annotated or bool(self.record.trials)
        seed = int(np.random.default_rng([self.settings.seed, _TASK, index]).integers(2**62))
        settings = self.settings.model_copy(update={"seed": seed, "guided": guided})
        self.strategy.begin_task(model)
        objective, own = (
            StreamObjective(model, settings, self.strategy),
            Record(settings={}, inputs={}),
        )
        before = copy.deepcopy(objective.state_dict())

        def start(number: int) -> Mapping[str, Tensor]:
            if index or not number:
                return before
            fresh = self._new_model(model.knowledge, copy.deepcopy(self._pristine), number)
            return prefixed("model", fresh.state_dict())

        trainer = Trainer(objective, start, examples, own, support)
        for _ in trainer.rounds(
            lambda stage, done, total: progress(f"task {name}: {stage}", done, total)
        ):
            pass
        with schedule.seeded(settings, _TASK) as random:
            shuffled = train.rows(random.permutation(len(train)))
            self.strategy.end_task(
                model, (schedule.on_device(b, settings.device) for b in shuffled.batches())
            )
        if warning := trainer.doubt():
            self.record.warnings.append(f"Task {name}: {warning}")
        done = len(self.record.history)
        self.record.history += [entry | {"epoch": done + entry["epoch"]} for entry in own.history]
        self.record.trials = own.trials or self.record.trials
        self.account.tasks.append(name)
        self.account.rules.append(examples.knowledge.tables)
        self.account.fingerprints.append(train.fingerprint())

    def score(self, held_out: Mapping[str, Examples]) -> None:
        """Add a row to the matrices, from the held-out rows of each task."""
        scores = {}
        for name, rows in held_out.items():
            model = self.model_for(rows.knowledge)
            found = predict(model, rows, among=_own_values(rows))
            scores[name] = {
                f"{setting}_il_{letter}": value
                for setting, positions in (("class", found.positions), ("task", found.restricted))
                for letter, value in accuracies(rows, positions).items()
            }
            if name in self.account.tasks:
                watched = predict(model, watched_rows(rows)).positions[
                    :, rows.knowledge.concept_slots
                ]
                first = self._first_readings.setdefault(name, torch.tensor(watched)).numpy()
                if first.shape == watched.shape:
                    scores[name]["stability"] = float((first == watched).mean())
        self.account.scores.append(scores)

    def state(self) -> dict[str, Tensor]:
        parts = {
            f"model{i}": model.predictor.state_dict()
            for i, model in enumerate(self.strategy.models)
        }
        parts |= {"perception": self._models[0].perception.state_dict()}
        parts |= {"strategy": self.strategy.state_dict(), "readings": self._first_readings}
        return {k: v for name, part in parts.items() for k, v in prefixed(name, part).items()}

    def restore(self, state: Mapping[str, Tensor], place: object) -> None:
        """Go on from the `state` that goes with this stream's record."""
        models: Sequence[Model] = [
            self.model_for(Knowledge.from_tables(t)) for t in self.account.rules
        ]
        load_weights(self._models[0].perception, under("perception", state), place)
        for index, model in enumerate(models):
            load_weights(model.predictor, under(f"model{index}", state), place)
        self.strategy.load_state_dict(under("strategy", state), models)
        self._first_readings = under("readings", state)


def watched_rows(held_out: Examples) -> Examples:
    """The few rows of a task that a run keeps, to go on scoring it without its data."""
    return held_out.spread(_WATCHED_ROWS)


def _own_values(rows: Examples) -> dict[str, list[int]]:
    """For Task-IL: the positions that each variable, or its type, takes in a task."""
    variables, found = rows.knowledge.concepts | rows.knowledge.labels, {}
    for name, variable in variables.items():
        alike = [
            v
            for v in variables.values()
            if v is variable or (v.type and (v.type, v.role) == (variable.type, variable.role))
        ]
        positions = np.unique(rows.values[:, [slot for v in alike for slot in v.slots]])
        found[name] = positions[positions != UNKNOWN].tolist() or list(range(len(variable.domain)))
    return found
