"""`Run`: a trained model with all that is needed to use it, and to say what it learnt."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longway import files
from longway.data.examples import Examples
from longway.data.inputs.reader import InputReader
from longway.data.loading import Data, read_examples, read_table_examples
from longway.errors import DataError
from longway.knowledge import Knowledge
from longway.knowledge.diagram import Rows
from longway.nn.encoders.perception import Encoders
from longway.nn.model import Model
from longway.nn.predictors.predictor import DeepProbLog
from longway.progress import Progress, silent
from longway.settings import Settings, StreamSettings
from longway.shortcuts import Problem, pose
from longway.knowledge.task import Task
from longway.knowledge.task import as_knowledge
from longway.shortcuts.problem.support import Support
from longway.knowledge.alignment import with_inputs_of
from longway.tables.reader import Table
from longway.tables.rows import named
from longway.tables.opening import open_table
from longway.tables.writer import write_table
from longway.text import Readable, grid, section, wrapped
from longway.training.runs import folder as stored
from longway.training.fitting import schedule
from longway.training.scoring.evaluation import Evaluation
from longway.training.scoring.evaluation import evaluate
from longway.training.fitting.objective import Networks
from longway.training.fitting.objective import build_model
from longway.training.scoring.predictions import predict
from longway.training.scoring.predictions import scores
from longway.training.runs.record import Record


def _settings(record: Record) -> Settings:
    return (StreamSettings if record.stream else Settings).checked(**record.settings)


class Run(Readable):
    """What `train` returns and `Run.load` reads.

    Attributes:
        model: a `longway.nn.Model`, in evaluation mode.
        record: the settings, versions, trials, history and warnings.
        backbone: set it to allow the download of the run's backbone.
        progress: told how reading new data goes.
    """

    def __init__(
        self,
        model: Model,
        record: Record,
        support: Support | None,
        evaluation: Callable[[], Evaluation],
    ) -> None:
        self.model, self.record, self.knowledge = model, record, model.knowledge
        self.settings = _settings(record)
        self.backbone: str | None = None
        self.progress: Progress = silent
        self._support, self._evaluation = support, evaluation

    @cached_property
    def evaluation(self) -> Evaluation:
        """On the data that the run was trained with: what its report shows."""
        return self._evaluation()

    @property
    def metrics(self) -> dict[str, dict[str, float]]:
        """By split, then by name, such as `metrics["test"]["concept_accuracy"]`."""
        return self.evaluation.metrics

    @property
    def warnings(self) -> list[str]:
        return self.record.warnings

    def __str__(self) -> str:
        evaluation, names = (
            self.evaluation,
            ("label_accuracy", "label_f1", "concept_accuracy", "concept_f1"),
        )
        rows = [
            [
                split,
                f"{evaluation.rows[split]:,}",
                *(f"{found[n]:.1%}" if n in found else "-" for n in names),
            ]
            for split, found in evaluation.metrics.items()
        ]
        header = ["split", "scored", "label accuracy", "label F1", "concept accuracy", "concept F1"]
        summary = self.record.stream.summary() if self.record.stream else {}
        stream = [[name, f"{value:.1%}"] for name, value in summary.items()]
        findings = wrapped([evaluation.verdict.text, evaluation.learnt.text])
        return "\n".join(
            [
                grid([header, *rows]),
                *section("Stream", [grid(stream)] if stream else []),
                *section("Audit", findings),
                *section("Warnings", wrapped(self.warnings)),
            ]
        )

    # Storing

    @classmethod
    def load(cls, path: files.StrPath, *, encoders: Encoders = None, device: str = "cpu") -> Run:
        """Open a run folder. A run with your own networks needs them again, as `encoders`."""
        folder = stored.RunFolder(path)
        record, knowledge = folder.read_record(), Knowledge.load(folder.task)
        if record.encoder and encoders is None:
            raise DataError(
                f"{path} was trained with your own encoder, and a run folder never imports code. "
                f"Pass it again: --encoder {record.encoder}"
            )
        schedule.check_device(device)
        settings = _settings(record).model_copy(update={"device": device})
        shapes = {name: entry.shape for name, entry in record.inputs.items()}
        if missing := [
            i.name for e in knowledge.encoders for i in e.inputs if i.name not in shapes
        ]:
            raise DataError(
                f"{folder.record} is damaged: it does not describe the input {missing[0]!r}."
            )
        with schedule.seeded(settings):
            model = build_model(knowledge, settings, shapes, Networks(encoders))
        stored.load_weights(model, stored.read_tensors(folder.weights)[0], folder.weights)
        support = (
            Support.read(knowledge, open_table(knowledge, folder.support))
            if folder.support.exists()
            else None
        )
        return cls(
            model.eval(), record, support, lambda: stored.read_json(folder.evaluation, Evaluation)
        )

    def save(self, path: files.StrPath, *, overwrite: bool = False) -> None:
        """Write a run folder. `train(out=...)` does this itself."""
        folder, _ = stored.RunFolder(path), self.evaluation
        folder.check_free(overwrite=overwrite)
        with folder.locked():
            folder.begin(
                self.knowledge,
                self.record.model_copy(update={"finished": False}),
                overwrite=overwrite,
            )
            self.finish(folder)

    def finish(self, folder: stored.RunFolder) -> None:
        """Write the results. `run.json` comes last, so that a run is finished only when whole."""
        stored.write_tensors(folder.weights, self.model.state_dict())
        stored.write_json(folder.evaluation, self.evaluation)
        if self._support is not None and self._support.rows is not None:
            names = [slot.name for slot in self.knowledge.slots]
            rows = (named(self.knowledge, row) for row in self._support.rows.tolist())
            write_table(folder.support, names, ([row.get(name) for name in names] for row in rows))
        self.record.metrics, self.record.finished = self.metrics, True
        stored.write_json(folder.record, self.record)
        folder.checkpoint.unlink(missing_ok=True)

    # Using

    def reader(self) -> InputReader:
        """Reads inputs as the run's own were read."""
        device = str(self.model.perception.order.device)
        return InputReader(dict(self.record.inputs), None, self.backbone, device, self.progress)

    def _under(self, task: Task | None) -> Model:
        if task is None:
            return self.model
        other = with_inputs_of(self.knowledge, as_knowledge(task))
        return Model(
            self.model.perception, DeepProbLog(other).to(self.model.perception.order.device)
        )

    def _read(self, knowledge: Knowledge, data: Data, *, labelled: bool) -> Examples:
        examples = read_examples(knowledge, data, labelled=labelled, reader=self.reader())
        for name, shape in examples.shapes.items():
            if shape != self.record.inputs[name].shape:
                raise DataError(
                    f"{examples.source}: the input {name!r} has the shape {shape}, but the run was "
                    f"trained on {self.record.inputs[name].shape}."
                )
        return examples

    def predict(self, data: Data, *, task: Task | None = None) -> dict[str, list[Any]]:
        """A row for each of `data`, by column: each concept and label NAME, and `NAME_confidence`.

        Args:
            task: other rules on the same concepts, to apply in place of the run's own.
        """
        model = self._under(task)
        knowledge = model.knowledge
        found = predict(model, self._read(knowledge, data, labelled=False))
        columns: dict[str, list[Any]] = {}
        for slot in knowledge.concept_slots + knowledge.label_slots:
            name, values = knowledge.slots[slot].name, knowledge.slots[slot].domain.values
            columns[name] = [values[position] for position in found.positions[:, slot].tolist()]
            columns[f"{name}_confidence"] = found.confidence[:, slot].tolist()
        return columns

    def score(self, data: Data, *, task: Task | None = None) -> dict[str, float]:
        """Metrics over all rows of `data`, whatever their split."""
        model = self._under(task)
        examples = self._read(model.knowledge, data, labelled=True)
        return scores(examples, predict(model, examples))

    def evaluate(self, data: Data) -> Evaluation:
        """What a report shows, on other data. The audit's verdict stays that of the training."""
        examples = self._read(self.knowledge, data, labelled=True)
        if not examples.splits.any() and examples.fingerprint() not in self.record.fingerprint:
            examples = replace(examples, splits=np.full(len(examples), 2, np.int8))
        architecture = self.settings.extractor
        problem = pose(self.knowledge, {"support": self._support, "extractor": architecture})
        return evaluate(self.model, examples, problem, self.evaluation.verdict)

    def readings(self, table: Table) -> tuple[Rows, NDArray[np.float32]]:
        """For `plan(readings=...)`: each row's predicted positions, and their confidence."""
        found = predict(
            self.model, read_table_examples(self.knowledge, table, False, self.reader())
        )
        return found.positions, found.confidence
