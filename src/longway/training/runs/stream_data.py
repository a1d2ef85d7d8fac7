"""The rows of a stream: reading them by task, and choosing the new ones."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Subset

from longway.data.examples import Examples
from longway.data.inputs.modalities.base import InputFormat
from longway.data.inputs.reader import InputReader
from longway.data.inputs.stores import Column, InMemory
from longway.data.loading import Data, choose_formats, read_examples, read_table_examples, table_in
from longway.errors import DataError, LongwayError
from longway.knowledge import Knowledge
from longway.knowledge.alignment import rules_by_task
from longway.knowledge.task import Task
from longway.settings import Settings
from longway.tables.opening import is_table
from longway.tables.reader import Table
from longway.tables.rows import read_tasks, rows_by_task
from longway.training.fitting.preparing import Lesson, prepare, read_support
from longway.training.fitting.states import State, nested, part_of
from longway.training.runs.fingerprint import Fingerprint
from longway.training.scoring.streams import StreamRecord

StreamData = Data | Mapping[str, Data]
Tasks = dict[str, Examples]
Rules = Mapping[str, Task] | None


def read_stream(base: Knowledge, data: StreamData, rules: Rules, reader: InputReader) -> Tasks:
    """Each task's rows, read under its own rules. All have the categories of the last."""
    tasks = _read_tasks(base, data, rules, reader)
    return {name: replace(rows, formats=dict(reader.formats)) for name, rows in tasks.items()}


def _read_tasks(base: Knowledge, data: StreamData, rules: Rules, reader: InputReader) -> Tasks:
    if isinstance(data, Mapping):
        if not data:
            raise DataError("the stream has no task.")
        parts = {str(name): part for name, part in data.items()}
        tasks = rules_by_task(base, parts, rules).items()
        return {name: read_examples(own, parts[name], reader=reader) for name, own in tasks}
    if is_table(data):
        table = table_in(base, data)
        rows = rows_by_task(table.name, read_tasks(table))
        tasks = rules_by_task(base, rows, rules, table.folder).items()
        choose_formats(base, table, reader)
        return {n: read_table_examples(own, table.rows(rows[n]), True, reader) for n, own in tasks}
    if rules and isinstance(data, Examples):
        raise LongwayError(
            "Examples hold one task's labels. With rules, pass a dict of them by task."
        )
    examples = read_examples(base, data, labelled=not rules, reader=reader)
    rows = rows_by_task(examples.source, examples.tasks)
    if not rules:
        return {name: examples.rows(np.array(own)) for name, own in rows.items()}
    dataset: Any = data
    tasks = rules_by_task(base, rows, rules).items()
    return {
        name: read_examples(own, Subset(dataset, rows[name]), reader=reader) for name, own in tasks
    }


def new_lessons(
    tasks: Tasks, support: Table | None, account: StreamRecord, settings: Settings, offline: bool
) -> list[Lesson]:
    """The tasks that are not in `account` yet, checked and prepared. Offline, they become one."""
    lessons = []
    for name, examples in tasks.items():
        if name in account.tasks and not (examples.splits == 0).any():
            continue
        source = f"{examples.source}, task {name}"
        lesson = prepare(replace(examples, source=source), settings)
        if name not in account.tasks:
            prepared = replace(lesson.examples, source=examples.source)
            lessons.append(replace(lesson, examples=prepared, task=name))
        elif not any(
            map(Fingerprint(lesson.examples.split("train")).matches, account.fingerprints)
        ):
            raise DataError(f"{source}: this was learnt from other rows. Give new rows a new task.")
    if offline:
        examples = Examples.joined([lesson.examples for lesson in lessons])
        warnings = [warning for lesson in lessons for warning in lesson.warnings]
        return [
            Lesson(examples, read_support(examples.knowledge, support, settings), warnings, "all")
        ]
    if support is not None:
        rows = rows_by_task(support.name, read_tasks(support))
        for index, lesson in enumerate(lessons):
            if lesson.task in rows:
                own = support.rows(rows[lesson.task])
                found = read_support(lesson.examples.knowledge, own, settings)
                lessons[index] = replace(lesson, support=found)
    return lessons


def held_out(examples: Examples) -> Examples:
    """The test rows, or else the validation rows, or else some training rows."""
    for name in ("test", "val"):
        if len(rows := examples.split(name)):
            return rows
    return examples.spread(1000)


def packed(rows: Examples, index: int) -> dict[str, Tensor]:
    """The rows that a stream keeps of its `index`-th task, as a part of its state."""
    inputs = {name: column.take(np.arange(len(rows))) for name, column in rows.inputs.items()}
    cells = torch.tensor(np.column_stack([rows.lines, rows.splits, rows.values]))
    return nested(**{f"inputs{index}": inputs}) | {f"rows{index}": cells}


def unpacked(
    state: State, index: int, knowledge: Knowledge, formats: Mapping[str, InputFormat]
) -> Examples:
    cells = state[f"rows{index}"].numpy()
    inputs = {
        name: Column(InMemory(items), np.arange(len(items)))
        for name, items in part_of(state, f"inputs{index}").items()
    }
    values, splits = cells[:, 2:].astype(np.int32), cells[:, 1].astype(np.int8)
    return Examples(
        knowledge, inputs, values, splits, "rows that the run kept", cells[:, 0], formats
    )
