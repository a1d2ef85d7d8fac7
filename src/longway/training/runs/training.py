"""`train`: from a task and data to a run."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from torch import nn

from longway import files
from longway.data.inputs.reader import InputReader
from longway.data.loading import Data, read_examples
from longway.nn.encoders.perception import Encoders
from longway.progress import Progress, silent
from longway.settings import Settings
from longway.knowledge.alignment import aligned
from longway.knowledge.task import Task
from longway.knowledge.task import as_knowledge
from longway.tables.opening import TableLike
from longway.training.runs import folder as stored
from longway.training.fitting import schedule
from longway.training.scoring.evaluation import evaluate
from longway.training.scoring.findings import training_problem
from longway.training.fitting.objective import Networks
from longway.training.fitting.preparing import new_record
from longway.training.fitting.preparing import prepare
from longway.training.fitting.preparing import read_support
from longway.training.runs.record import Record
from longway.training.runs.run import Run
from longway.training.fitting.trainer import new_trainer


def train(
    knowledge: Task,
    data: Data,
    *,
    encoders: Encoders = None,
    support: TableLike | None = None,
    out: files.StrPath | None = None,
    overwrite: bool = False,
    init: Run | files.StrPath | None = None,
    decoder: Callable[[int], nn.Module] | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> Run:
    """Train encoders through the rules. With annotations in the data, the training is guided.

    Only the training rows' concepts are annotations. Those of other splits are for scoring alone.

    Args:
        data: the path of a data table, or a data set whose items are dicts.
        encoders: a network, which is trained in place, or a factory `(shape, outputs)`, or a dict
            of those by encoder name. By default, a small CNN or an MLP.
        support: the combinations that occur. It sharpens the guidance and the run's audit.
        out: a run folder to write. If it holds this same run unfinished, training resumes.
        init: a run whose encoders to start from.
        decoder: for reconstruction, a factory that takes the number of latents.
        settings: `seed`, `method`, `epochs` and the other fields of `longway.training.Settings`.
    """
    task, chosen = as_knowledge(knowledge), Settings.checked(**settings)
    schedule.check_device(chosen.device)
    folder = None if out is None else stored.RunFolder(out)
    if folder is not None:
        folder.check_free(overwrite=overwrite)
    task.require_models()
    given = read_support(task, support, chosen)
    reader = InputReader({}, chosen.image_size, chosen.backbone, chosen.device, progress)
    initial = None
    if init is not None:
        earlier = init if isinstance(init, Run) else Run.load(init, encoders=encoders)
        aligned(earlier.knowledge, task)
        reader.formats = dict(earlier.record.inputs)
        initial = {name: t.clone() for name, t in earlier.model.perception.state_dict().items()}
    examples, warnings = prepare(read_examples(task, data, reader=reader), chosen)
    start = b"".join(t.cpu().double().sum().numpy().tobytes() for t in (initial or {}).values())
    record = new_record(examples, chosen, encoders, given, start)
    rows = None if given is None else given.rows
    trainer = new_trainer(examples, chosen, Networks(encoders, decoder), record, rows, initial)
    with folder.locked() if folder else contextlib.nullcontext():
        if folder is not None and folder.begin(task, record, overwrite=overwrite):
            state, note = stored.read_tensors(folder.checkpoint)
            trainer.restore(state, Record.model_validate_json(note))
        for _ in trainer.rounds(progress):
            if folder is not None:
                stored.write_tensors(folder.checkpoint, trainer.state(), record.model_dump_json())
        if warning := trainer.doubt():
            warnings.append(warning)
        record.warnings, model = warnings, trainer.objective.model
        run = Run(
            model,
            record,
            given,
            lambda: evaluate(model, examples, training_problem(examples, given, chosen.extractor)),
        )
        if folder is not None:
            run.finish(folder)
    return run
