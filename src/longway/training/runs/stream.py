"""`Stream`: a learner, the account of its tasks, and the rows on which they are scored."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from longway.continual import Offline
from longway.data.examples import Examples
from longway.data.inputs.stores import Column, InMemory
from longway.errors import DataError
from longway.knowledge import Knowledge
from longway.training.fitting.learner import Learner
from longway.training.fitting.preparing import Lesson
from longway.training.fitting.states import State, nested, part_of
from longway.training.fitting.trainer import Observers
from longway.training.runs import folder as stored
from longway.training.runs.fingerprint import Fingerprint
from longway.training.runs.learning import learn
from longway.training.runs.record import Record
from longway.training.runs.run import Run
from longway.training.scoring.evaluation import Evaluation, audit_training, evaluate
from longway.training.scoring.predictions import predict
from longway.training.scoring.streams import StreamRecord, task_scores
from longway.training.scoring.verdicts import Method

_KEPT_ROWS = 200
"""Of each task's held-out rows, so that it can still be scored without its data."""


class Stream:
    """Learns lessons one after another, and scores every task after each.

    Args:
        held_out: the rows on which to score each task of the data.
    """

    def __init__(self, learner: Learner, record: Record, held_out: Mapping[str, Examples]) -> None:
        self.learner, self.record = learner, record
        self._held_out = dict(held_out)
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
        run = Run(model, self.record, None, lambda: self._evaluate(lesson), self._seen, self._state)
        if folder is not None:
            run.knowledge.save(folder.task)
            run.finish(folder)
        return run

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

    def _evaluate(self, latest: Lesson) -> Evaluation:
        """On all tasks so far, with the audit of the latest."""
        model = self.learner.model_for(latest.examples.knowledge)
        knowledge = model.knowledge
        parts = [self._held_out[name] for name in self.account.tasks]
        usable = [p for p in parts if p.knowledge.given.keys() >= knowledge.given.keys()]
        method = Method.of(model.predictor, self.learner.settings, self.record.own)
        problem, verdict = audit_training(model, latest.examples, latest.support, method)
        if len(self.account.tasks) > 1 and not self.offline:
            if verdict.unseen:
                verdict = verdict.doubted("some values are not in the latest task, and may be lost")
            verdict.assumptions.append(
                "This is the latest task alone. For the whole stream: longway audit --stream."
            )
        rows = Examples.joined([part.under(knowledge) for part in usable])
        return evaluate(model, rows, problem, verdict)

    def _state(self) -> dict[str, Tensor]:
        """All that later tasks need of the earlier ones."""
        state = self.learner.state_dict() | nested(readings=self._first_readings)
        for index, name in enumerate(self.account.tasks):
            state |= _packed(self._held_out[name].spread(_KEPT_ROWS), index)
        return state

    def restore(self, folder: stored.RunFolder) -> None:
        """Go on from the tasks that the folder's stream has learnt."""
        state, self.record = folder.read_state()
        if self.offline and self.account.tasks:
            raise DataError(
                f"{folder.path} holds an offline run, which takes no more: choose another folder, "
                "or pass --overwrite."
            )
        rules = [Knowledge.from_tables(tables, str(folder.state)) for tables in self.account.rules]
        with stored.interpreting(folder.state):
            self.learner.load_state_dict(state, rules, folder.state)
            kept = {
                name: _unpacked(state, index, self.learner.model_for(rules[index]).knowledge)
                for index, name in enumerate(self.account.tasks)
            }
        self._held_out = kept | self._held_out
        self._first_readings = part_of(state, "readings")
        if (seen := folder.read_seen()) is not None:
            self._seen = seen


def _packed(rows: Examples, index: int) -> dict[str, Tensor]:
    inputs = {name: column.take(np.arange(len(rows))) for name, column in rows.inputs.items()}
    cells = torch.tensor(np.column_stack([rows.lines, rows.splits, rows.values]))
    return nested(**{f"inputs{index}": inputs}) | {f"rows{index}": cells}


def _unpacked(state: State, index: int, knowledge: Knowledge) -> Examples:
    cells = state[f"rows{index}"].numpy()
    inputs = {
        name: Column(InMemory(items), np.arange(len(items)))
        for name, items in part_of(state, f"inputs{index}").items()
    }
    values, splits = cells[:, 2:].astype(np.int32), cells[:, 1].astype(np.int8)
    return Examples(knowledge, inputs, values, splits, "rows that the run kept", cells[:, 0])
