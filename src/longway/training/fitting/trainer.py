"""Training as a sequence of rounds: guided trials, then epochs. It can stop after any round."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor, nn

from longway.data.examples import Examples
from longway.knowledge.diagram import Rows
from longway.nn.reasoning.codec import Batch
from longway.progress import Progress, silent
from longway.settings import Settings
from longway.training.fitting import schedule
from longway.training.fitting.guidance.guide import LEAST_TRIALS, Guide
from longway.training.fitting.objective import Networks, Objective, build_model
from longway.training.runs.folder import load_weights, prefixed, under
from longway.training.runs.record import Record
from longway.training.scoring.predictions import predict, scores

_BUILD, _TRIAL, _EPOCH = range(3)
_SAME_CONCEPTS, _CONVINCING = 0.9, 0.8
_FOLLOWED, _GENERALISED = 0.9, 0.6
_CURVE_ROWS = 1000


class Trainer:
    """Trains `objective`, and keeps its account in `record`.

    Args:
        start: gives the weights from which a trial starts, by its number.
    """

    def __init__(
        self,
        objective: Objective,
        start: Callable[[int], Mapping[str, Tensor]],
        examples: Examples,
        record: Record,
        support: Rows | None = None,
    ) -> None:
        self.objective, self.settings, self.record = objective, objective.settings, record
        self._start, self._train, self._val = start, examples.split("train"), examples.split("val")
        probe = self._val if len(self._val) >= 100 else self._train
        guided = self._train.annotated if self.settings.guided is None else self.settings.guided
        self.guide = Guide(objective, self._train, probe, support) if guided else None
        self._optimizer = schedule.adam(objective)
        self._best: dict[str, Tensor] = {}
        self._concepts: dict[str, Tensor] = {}

    def rounds(self, progress: Progress) -> Iterator[None]:
        """Train to the end, pausing after each round. `state` may then be saved."""
        if self.guide is not None and not self.record.history:
            while not self._settled():
                self._trial(self.guide, progress)
                yield
            self.objective.load_state_dict(self._best)
            self._best = {}
        while len(self.record.history) < self.settings.epochs_for(len(self._train)):
            self._epoch(progress)
            yield
        self.objective.eval()

    def _confirmed(self) -> bool:
        """Whether a second trial has found the concepts of the best one."""
        trials = self.record.trials
        best = self._concepts[str(min(range(len(trials)), key=lambda i: trials[i].score))]
        return (
            sum(bool((c == best).float().mean() >= _SAME_CONCEPTS) for c in self._concepts.values())
            >= 2
        )

    def _settled(self) -> bool:
        trials = self.record.trials
        if len(trials) >= self.settings.restarts or len(trials) < LEAST_TRIALS:
            return len(trials) >= self.settings.restarts
        return self._confirmed() and min(trials, key=lambda t: t.score).agreement >= _CONVINCING

    def doubt(self) -> str | None:
        """A warning, if the trained model does not follow its annotations."""
        if self.guide is None:
            return None
        final = self.guide.examine()[0]
        advice = (
            "Its concepts may be wrong: look at the report. "
            "If annotations are few, add some on typical inputs."
        )
        if final.annotations is not None and final.annotations < _FOLLOWED:
            share = f"{1 - final.annotations:.0%} of the annotations, or of what they imply"
            return f"The model disagrees with {share}. {advice}"
        if final.neighbours is not None and final.neighbours < _GENERALISED:
            share = f"{1 - final.neighbours:.0%} of the inputs that look most like them"
            return f"The model fits the annotated inputs, but disagrees with {share}. {advice}"
        return None

    def _trial(self, guide: Guide, progress: Progress) -> None:
        number, steps = len(self.record.trials), self.settings.trial_steps
        self.objective.load_state_dict(self._start(number))
        with schedule.seeded(self.settings, _TRIAL, number) as random:
            guide.trial(
                number, random, lambda step: progress(f"guided trial {number + 1}", step, steps)
            )
            trial, self._concepts[str(number)] = guide.examine()
        if all(trial.score < other.score for other in self.record.trials):
            self._best = copy.deepcopy(self.objective.state_dict())
        self.record.trials.append(trial)

    def _epoch(self, progress: Progress) -> None:
        settings, objective, train = self.settings, self.objective, self._train
        epoch, epochs = len(self.record.history), settings.epochs_for(len(train))
        size = settings.steps_per_epoch(len(train))
        with schedule.seeded(settings, _EPOCH, epoch) as random:

            def loss(batch: Batch, step: int) -> Tensor:
                objective.advance(step / (epochs * size))
                value: Tensor = self.guide.loss(batch, random) if self.guide else objective(batch)
                return value

            objective.train()
            rows = schedule.epoch_rows(train, settings, random)
            mean = schedule.descend(
                self._optimizer,
                (schedule.on_device(train.batch(part), settings.device) for part in rows),
                loss,
                schedule.schedule(settings, epochs, size),
                first_step=epoch * size,
                tick=lambda step: progress("training", step, epochs * size),
            )
            entry = {"epoch": epoch + 1, "loss": mean}
            if len(val := self._val.spread(_CURVE_ROWS)):
                found = scores(val, predict(objective.model, val))
                entry |= {f"val_{k}": v for k, v in found.items() if k.endswith("accuracy")}
        self.record.history.append(entry)

    def state(self) -> dict[str, Tensor]:
        moments = {
            f"{index}.{name}": torch.as_tensor(value)
            for index, entry in self._optimizer.state_dict()["state"].items()
            for name, value in entry.items()
        }
        parts = {"objective": self.objective.state_dict(), "best": self._best}
        parts |= {"concepts": self._concepts, "optimizer": moments}
        return {k: v for name, part in parts.items() for k, v in prefixed(name, part).items()}

    def restore(self, state: Mapping[str, Tensor], record: Record) -> None:
        """Go on from a `state`, and the record as it was then."""
        self.record.trials, self.record.history = record.trials, record.history
        load_weights(self.objective, under("objective", state), "the checkpoint")
        self._best, self._concepts = under("best", state), under("concepts", state)
        parameters = self._optimizer.param_groups[0]["params"]
        moments: dict[int, dict[str, Tensor]] = {}
        for key, value in under("optimizer", state).items():
            index, name = key.split(".")
            like = parameters[int(index)]  # the fused step needs the parameter's memory layout
            moments.setdefault(int(index), {})[name] = (
                torch.empty_like(like).copy_(value) if value.dim() else value
            )
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})


def new_trainer(
    examples: Examples,
    settings: Settings,
    networks: Networks,
    record: Record,
    support: Rows | None = None,
    initial: Mapping[str, Tensor] | None = None,
) -> Trainer:
    """A trainer of a new model. Each trial draws fresh weights, or starts from `initial` ones."""

    def build(own: Networks, number: int) -> Objective:
        with schedule.seeded(settings, _BUILD, number):
            objective = Objective(
                build_model(examples.knowledge, settings, examples.shapes, own), settings, own
            )
        if initial is not None:
            # The initial run may have learnt a shortcut, so restarts keep its features alone.
            encoders = objective.model.perception.networks
            last = [[m for m in n.modules() if isinstance(m, nn.Linear)][-1:] for n in encoders]
            heads = nn.ModuleList(itertools.chain(*last) if number else ())
            fresh = copy.deepcopy(heads.state_dict())
            load_weights(objective.model.perception, initial, "the initial run")
            heads.load_state_dict(fresh)
        return objective

    def start(number: int) -> Mapping[str, Tensor]:
        return build(copy.deepcopy(pristine), number).state_dict()

    pristine = copy.deepcopy(networks)
    return Trainer(build(networks, 0), start, examples, record, support)


def fit(
    examples: Examples, settings: Settings, networks: Networks, support: Rows | None = None
) -> Objective:
    """Train to the end, and keep no account: for experiments, which score the model themselves."""
    trainer = new_trainer(examples, settings, networks, Record(settings={}, inputs={}), support)
    for _ in trainer.rounds(silent):
        pass
    return trainer.objective
