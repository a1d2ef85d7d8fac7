"""`Stream`: a learner, the account of its tasks, and the rows on which they are scored."""

from collections.abc import Callable, Mapping
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from longway.continual import Offline
from longway.data.examples import Examples
from longway.data.inputs.modalities.base import InputFormat
from longway.errors import DataError
from longway.knowledge import Knowledge
from longway.training.fitting.learner import Learner
from longway.training.fitting.preparing import Lesson, with_annotations_used
from longway.training.fitting.states import nested, part_of
from longway.training.fitting.trainer import Observers
from longway.training.runs import folder as stored
from longway.training.runs.answers import Answers, doubt_of
from longway.training.runs.fingerprint import Fingerprint
from longway.training.runs.learning import learn
from longway.training.runs.record import Record
from longway.training.runs.run import Run
from longway.training.runs.stream_data import held_out, packed, unpacked
from longway.training.scoring.evaluation import Evaluation, audit_training, evaluate
from longway.training.scoring.predictions import predict
from longway.training.scoring.rivals import Doubt
from longway.training.scoring.streams import StreamRecord, task_scores
from longway.training.scoring.verdicts import Method

_KEPT_ROWS = 200
"""Of each task's held-out rows, so that it can still be scored without its data."""


class Stream:
    """Learns lessons one after another, and scores every task after each.

    Args:
        tasks: the rows of each task of the data.
        answers: those that the run's folder has from earlier.
    """

    def __init__(
        self, learner: Learner, record: Record, tasks: Mapping[str, Examples], answers: Answers
    ) -> None:
        self.learner, self.record = learner, record
        self._tasks, self._answers = tasks, answers
        self._held_out = {name: held_out(rows) for name, rows in tasks.items()}
        self._first_readings: dict[str, Tensor] = {}
        """By task: the concepts that were predicted on its kept rows when it had been learnt."""
        self._seen = np.zeros(0, np.int64)

    @property
    def account(self) -> StreamRecord:
        assert self.record.stream is not None
        return self.record.stream

    @property
    def offline(self) -> bool:
        return isinstance(self.learner.strategy, Offline)

    def learn(
        self,
        lesson: Lesson,
        fingerprint: Fingerprint,
        folder: stored.RunFolder | None,
        observers: Observers,
    ) -> Run:
        """Train on one task, and return the run as it then stands."""
        if not self.account.scores:
            self._score()
            if folder is not None:
                stored.write_tensors(folder.state, self._state(), self.record.model_dump_json())
        learn(self.learner, lesson, fingerprint, self.record, folder, observers)
        knowledge, training = lesson.examples.knowledge, fingerprint.of_training_rows()
        self.account.tasks.append(str(lesson.task))
        self.account.rules.append(knowledge.tables)
        self.account.fingerprints.append(training.text)
        self._seen = np.union1d(self._seen, training.input_digests)
        self._score()
        if self.offline:
            self.account.spread_over(list(self._held_out))
        model = self.learner.model_for(knowledge)
        method = Method.of(model.predictor, self.learner.settings, self.record.own)
        doubt = cache(partial(doubt_of, model, self._learnt(lesson), method, None, self._answers))
        evaluation = partial(self._evaluate, lesson, method, doubt)
        run = Run(model, self.record, None, evaluation, self._seen, self._state, doubt)
        run.answers = self._answers
        if folder is not None:
            run.knowledge.save(folder.task)
            run.finish(folder)
        return run

    def _learnt(self, latest: Lesson) -> list[Examples]:
        """The tasks so far whose training rows are at hand. Fewer of them leave more readings."""
        names = [] if self.offline else self.account.tasks[:-1]
        earlier = (self._tasks[name].split("train") for name in names if name in self._tasks)
        used = (with_annotations_used(rows, self.learner.settings) for rows in earlier if len(rows))
        return [*used, latest.examples]

    def _score(self) -> None:
        """Add a row to the matrices."""
        scores = {}
        for name, rows in self._held_out.items():
            model = self.learner.model_for(rows.knowledge)
            scores[name] = task_scores(model, rows)
            if name in self.account.tasks:
                positions = predict(model, rows.spread(_KEPT_ROWS)).positions
                now = positions[:, rows.knowledge.concept_slots]
                first = self._first_readings.setdefault(name, torch.tensor(now)).numpy()
                if first.shape == now.shape:
                    scores[name]["stability"] = float((first == now).mean())
        self.account.scores.append(scores)

    def _evaluate(self, latest: Lesson, method: Method, doubt: Callable[[], Doubt]) -> Evaluation:
        """On all tasks so far, with the audit of the latest."""
        model = self.learner.model_for(latest.examples.knowledge)
        knowledge = model.knowledge
        parts = [self._held_out[name] for name in self.account.tasks]
        usable = [p for p in parts if p.knowledge.given.keys() >= knowledge.given.keys()]
        problem, verdict = audit_training(model, latest.examples, latest.support, method)
        if len(self.account.tasks) > 1 and not self.offline:
            if verdict.unseen:
                verdict = verdict.doubted("some values are not in the latest task, and may be lost")
            verdict.assumptions.append(
                "This is the latest task alone. For the whole stream: longway audit --stream."
            )
        rows = Examples.joined([part.under(knowledge) for part in usable])
        return evaluate(model, rows, problem, verdict, doubt())

    def _state(self) -> dict[str, Tensor]:
        """All that later tasks need of the earlier ones."""
        state = self.learner.state_dict() | nested(readings=self._first_readings)
        for index, name in enumerate(self.account.tasks):
            state |= packed(self._held_out[name].spread(_KEPT_ROWS), index)
        return state

    def restore(self, folder: stored.RunFolder, formats: Mapping[str, InputFormat]) -> None:
        """Go on from the folder's tasks. `formats` are its own, with any new categories."""
        state, record = folder.read_state()
        self.record = record.model_copy(update={"inputs": dict(formats)})
        if self.offline and self.account.tasks:
            raise DataError(
                f"{folder.path} holds an offline run, which takes no more: choose another folder, "
                "or pass --overwrite."
            )
        rules = [Knowledge.from_tables(tables, str(folder.state)) for tables in self.account.rules]
        with stored.interpreting(folder.state):
            self.learner.load_state_dict(state, rules, folder.state)
            kept = {
                name: unpacked(
                    state, index, self.learner.model_for(rules[index]).knowledge, formats
                )
                for index, name in enumerate(self.account.tasks)
            }
        self._held_out = kept | self._held_out
        self._first_readings = part_of(state, "readings")
        if (seen := folder.read_seen()) is not None:
            self._seen = seen
