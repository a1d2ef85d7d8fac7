"""`train_stream`: from a table with a `task` column to a run that can take more tasks later."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from longway import files
from longway.data.examples import Examples
from longway.data.inputs.reader import InputReader
from longway.data.loading import Data
from longway.errors import DataError
from longway.knowledge import Knowledge
from longway.nn.encoders.perception import Encoders, require_inputs
from longway.progress import Progress, silent
from longway.settings import StreamSettings
from longway.knowledge.task import Task
from longway.knowledge.task import as_knowledge
from longway.shortcuts.problem.support import Support
from longway.training.runs import folder as stored
from longway.training.fitting import schedule
from longway.training.runs import stream_data
from longway.training.scoring.evaluation import Evaluation
from longway.training.scoring.evaluation import evaluate
from longway.training.scoring.findings import training_problem
from longway.training.fitting.objective import Networks
from longway.training.fitting.preparing import new_record
from longway.training.runs.record import Record
from longway.training.runs.run import Run
from longway.training.runs.stream import Stream
from longway.training.runs.stream_data import ELSEWHERE
from longway.training.runs.stream_data import Rules
from longway.training.runs.stream_data import Tasks
from longway.tables.opening import TableLike


def train_stream(
    knowledge: Task,
    data: Data,
    *,
    rules: Rules = None,
    encoders: Encoders = None,
    support: TableLike | None = None,
    out: files.StrPath | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    **settings: Any,
) -> Run:
    """Learn the tasks of `data` one after another, in the order in which they first appear.

    The run predicts under the last task's rules. `run.record.stream` has the accuracy matrices.

    Args:
        rules: the task files of the tasks that have their own.
        support: the combinations that occur, with a `task` column.
        out: a run folder, saved after each task. If it holds a stream, that goes on with the tasks
            that are new to it, under the settings that it began with. Old rows are not needed.
        settings: the fields of `longway.training.StreamSettings`.
    """
    base, folder = as_knowledge(knowledge), None if out is None else stored.RunFolder(out)
    require_inputs(base)
    with contextlib.ExitStack() as stack:
        state: dict[str, Tensor] = {}
        record = None
        if folder is not None and folder.state.exists() and not overwrite:
            stack.enter_context(folder.locked())
            state, record = _earlier(folder, base, settings, encoders)
        elif folder is not None:
            folder.check_free(overwrite=overwrite)
        chosen = StreamSettings.checked(**(record.settings if record else {}) | settings)
        schedule.check_device(chosen.device)
        formats, backbone = dict(record.inputs) if record else {}, settings.get("backbone")
        reader = InputReader(formats, chosen.image_size, backbone, chosen.device, progress)
        tasks = stream_data.read_stream(base, data, rules, reader)
        first = next(iter(tasks.values()))
        record = record or new_record(first, chosen, encoders, None)
        stream = Stream(base, chosen, first.shapes, Networks(encoders), record)
        lessons = stream_data.still_to_learn(tasks, stream)
        supports = stream_data.read_supports(base, support, lessons, chosen)
        scored = stream_data.kept_rows(stream, state)
        scored |= {name: stream_data.held_out(rows) for name, rows in tasks.items()}
        if state:
            stream.restore(state, out)
        else:
            stream.score(scored)
            if folder is not None:
                stack.enter_context(folder.locked())
                folder.begin(base, record, overwrite=overwrite)
                _save_state(folder, stream, scored)
        for name, examples in lessons.items():
            given = supports.get(name)
            stream.learn(name, examples, given.rows if given else None, progress)
            stream.score(scored)
            if chosen.strategy == "offline":
                stream.account.spread_over(list(tasks))
            run = _conclude(stream, examples, given, scored)
            if folder is not None:
                run.knowledge.save(folder.task)
                run.finish(folder)
                _save_state(folder, stream, scored)
    return run


def _save_state(folder: stored.RunFolder, stream: Stream, scored: Tasks) -> None:
    """This one file says which tasks are done, so it is written after all the others."""
    tensors = stream.state() | stream_data.rows_to_keep(stream, scored)
    stored.write_tensors(folder.state, tensors, stream.record.model_dump_json())


def _earlier(
    folder: stored.RunFolder, base: Knowledge, settings: Mapping[str, Any], encoders: Encoders
) -> tuple[dict[str, Tensor], Record]:
    """The stream that a folder holds, if it may go on with these arguments."""
    folder.read_record(finished=False)
    state, note = stored.read_tensors(folder.state)
    record, stored_task = Record.model_validate_json(note), Knowledge.load(folder.task).tables
    asked = StreamSettings.checked(**record.settings | dict(settings)).model_dump(mode="json")
    differences = [
        f"{k} = {v!r}" for k, v in record.settings.items() if k != "device" and asked[k] != v
    ]
    if bool(record.encoder) != (encoders is not None):
        differences.append(
            f"the encoder {record.encoder}" if record.encoder else "default encoders"
        )
    differences += [
        f"other {t}" for t in ("concepts", "inputs") if stored_task[t] != base.tables[t]
    ]
    if differences:
        raise DataError(
            f"{folder.path} holds a stream with {differences[0]}. Keep that, {ELSEWHERE}."
        )
    if asked["strategy"] == "offline" and record.finished:
        raise DataError(f"{folder.path} holds an offline run, which takes no more: {ELSEWHERE}.")
    return state, record


def _conclude(stream: Stream, latest: Examples, support: Support | None, scored: Tasks) -> Run:
    """The run as it stands: evaluated on all tasks so far, with the audit of the latest."""
    model = stream.model_for(latest.knowledge)

    def evaluation() -> Evaluation:
        knowledge, parts = model.knowledge, (scored[name] for name in stream.account.tasks)
        usable = (p for p in parts if p.knowledge.given.keys() >= knowledge.given.keys())
        problem = training_problem(latest, support, stream.settings.extractor)
        found = evaluate(model, Examples.joined([p.under(knowledge) for p in usable]), problem)
        note = "This is the latest task alone. For the whole stream: longway audit --stream."
        found.verdict.assumptions.append(note)
        return found

    return Run(model, stream.record, None, evaluation)
