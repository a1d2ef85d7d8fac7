"""The rows of a stream: reading them by task, choosing the new ones, and keeping a few."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Subset

from longway.data.examples import Examples
from longway.data.inputs.reader import InputReader
from longway.data.inputs.stores import Column, InMemory
from longway.data.loading import Data, read_examples, read_table_examples
from longway.errors import DataError, LongwayError
from longway.knowledge import Knowledge
from longway.settings import StreamSettings
from longway.knowledge.task import Task
from longway.shortcuts.problem.support import Support
from longway.knowledge.alignment import rules_by_task
from longway.training.runs.folder import prefixed
from longway.training.runs.folder import under
from longway.training.fitting.preparing import prepare
from longway.training.fitting.preparing import read_support
from longway.training.runs.stream import Stream
from longway.training.runs.stream import watched_rows
from longway.tables.opening import TableLike
from longway.tables.rows import rows_by_task
from longway.tables.opening import open_table
from longway.tables.rows import read_tasks

Tasks = dict[str, Examples]
Rules = Mapping[str, Task] | None
ELSEWHERE = "choose another folder, or pass --overwrite"


def read_stream(base: Knowledge, data: Data, rules: Rules, reader: InputReader) -> Tasks:
    """Each task's rows, read under its own rules."""
    if isinstance(data, str | os.PathLike):
        table = open_table(base, data)
        rows = rows_by_task(table.name, read_tasks(table))
        tasks = rules_by_task(base, rows, rules, Path(data).parent).items()
        return {n: read_table_examples(own, table.rows(rows[n]), True, reader) for n, own in tasks}
    if rules and isinstance(data, Examples):
        raise LongwayError(
            "Examples hold one task's labels. With rules, pass a table or a data set."
        )
    examples = read_examples(base, data, labelled=not rules)
    rows = rows_by_task(examples.source, examples.tasks)
    if not rules:
        return {name: examples.rows(np.array(own)) for name, own in rows.items()}
    dataset: Any = data
    tasks = rules_by_task(base, rows, rules).items()
    return {name: read_examples(own, Subset(dataset, rows[name])) for name, own in tasks}


def still_to_learn(tasks: Tasks, stream: Stream) -> Tasks:
    """The tasks that are new to the stream, checked and prepared."""
    account, lessons = stream.account, {}
    for name, examples in tasks.items():
        if name in account.tasks and not len(examples.split("train")):
            continue
        source = f"{examples.source}, task {name}"
        prepared, warnings = prepare(replace(examples, source=source), stream.settings)
        if name not in account.tasks:
            lessons[name] = replace(prepared, source=examples.source)
            stream.record.warnings += [w for w in warnings if w not in stream.record.warnings]
        elif prepared.split("train").fingerprint() not in account.fingerprints:
            raise DataError(f"{source}: this was learnt from other rows. Give new rows a new task.")
    if not lessons:
        raise DataError(f"the run has learnt every task of this table. Add a task, {ELSEWHERE}.")
    if stream.settings.strategy == "offline":
        return {"all": Examples.joined(list(lessons.values()))}
    return lessons


def read_supports(
    base: Knowledge, support: TableLike | None, lessons: Tasks, settings: StreamSettings
) -> dict[str, Support | None]:
    if support is None:
        return {}
    table = open_table(base, support, "the support")
    rows = {"all": list(range(len(table)))} | rows_by_task(
        table.name, read_tasks(table)
    )
    return {
        name: read_support(examples.knowledge, table.rows(rows[name]), settings)
        for name, examples in lessons.items()
        if name in rows
    }


def held_out(examples: Examples) -> Examples:
    """The test rows, or else the validation rows, or else some training rows."""
    return next(filter(len, map(examples.split, ("test", "val"))), None) or examples.spread(1000)


def rows_to_keep(stream: Stream, scored: Tasks) -> dict[str, Tensor]:
    kept: dict[str, Tensor] = {}
    for index, name in enumerate(stream.account.tasks):
        rows = watched_rows(scored[name])
        inputs = {key: column.take(np.arange(len(rows))) for key, column in rows.inputs.items()}
        kept |= prefixed(f"inputs{index}", inputs)
        kept[f"rows{index}"] = torch.tensor(np.column_stack([rows.lines, rows.splits, rows.values]))
    return kept


def kept_rows(stream: Stream, state: Mapping[str, Tensor]) -> Tasks:
    """The inverse of `rows_to_keep`."""
    found = {}
    for index, name in enumerate(stream.account.tasks):
        knowledge = stream.model_for(Knowledge.from_tables(stream.account.rules[index])).knowledge
        rows, tensors = state[f"rows{index}"].numpy(), under(f"inputs{index}", state)
        inputs = {key: Column(InMemory(t), np.arange(len(t))) for key, t in tensors.items()}
        cells, splits = rows[:, 2:].astype(np.int32), rows[:, 1].astype(np.int8)
        found[name] = Examples(
            knowledge, inputs, cells, splits, "rows that the run kept", rows[:, 0]
        )
    return found
