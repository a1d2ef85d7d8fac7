"""The files of a run folder. Each is replaced atomically, and none is ever unpickled."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError
from torch import Tensor

from longway import files
from longway.errors import DataError, LongwayError
from longway.knowledge import Knowledge
from longway.shortcuts import Support, Tables
from longway.tables.opening import open_table
from longway.tables.rows import named
from longway.tables.writer import write_table
from longway.training.fitting.states import State
from longway.training.runs.answers import Answers, Ledger
from longway.training.runs.record import FORMAT_VERSION, READABLE_FORMATS, Record
from longway.training.scoring.rivals import NOT_SEARCHED, Doubt, Rivals

Content = TypeVar("Content", bound=BaseModel)
WHOLE = ".whole"
"""Where a finished run lies while its files are copied over those of the run that it replaces."""


class RunFolder:
    def __init__(self, path: files.StrPath) -> None:
        self.path = Path(path)
        home = self.path / WHOLE if (self.path / WHOLE).is_dir() else self.path
        self.record = home / "run.json"
        self.task = home / "task.toml"
        self.support = home / "support.csv"
        self.weights = home / "weights.safetensors"
        self.evaluation = home / "evaluation.json"
        self.seen = home / "seen.safetensors"
        self.state = home / "state.safetensors"
        """A stream, after its latest whole task."""
        self.checkpoint = home / "checkpoint.safetensors"
        """The task that is being trained, after its latest round."""
        self.readings = home / "readings.safetensors"
        self.answers = self.path / "answers.safetensors"
        """People's work, and so not among the `files` that another run replaces."""
        self.report = self.path / "report.html"

    @property
    def files(self) -> list[Path]:
        """All that a run may write, with the record last."""
        tensors = [self.checkpoint, self.weights, self.state, self.seen, self.readings]
        return [*tensors, self.evaluation, self.support, self.report, self.task, self.record]

    def read_record(self, *, finished: bool = True) -> Record:
        if not self.record.is_file():
            raise DataError(f"{self.path} is not a run folder: it has no run.json.")
        record = read_json(self.record, Record)
        if finished and not record.finished:
            raise DataError(
                f"{self.path}: training did not finish. Run the same command to resume."
            )
        return record

    def read_support(self, knowledge: Knowledge, record: Record) -> Support | None:
        if "+" not in record.fingerprint or not self.support.exists():
            return None
        return Support.read(knowledge, open_table(knowledge, self.support))

    def write_support(self, support: Support | None) -> None:
        if support is not None and support.rows is not None and not self.support.exists():
            names = [slot.name for slot in support.knowledge.slots]
            rows = (named(support.knowledge, row) for row in support.rows.tolist())
            write_table(self.support, names, ([row.get(name) for name in names] for row in rows))

    def read_state(self) -> tuple[dict[str, Tensor], Record]:
        """A stream's tensors, and its record as it was when they were written."""
        with interpreting(self.state):
            state, note = read_tensors(self.state)
            record = Record.model_validate_json(note)
            if record.stream is None:
                raise ValueError("not a stream")
        return state, record

    def read_seen(self) -> NDArray[np.int64] | None:
        """The digests of the training rows' inputs, if the run has kept them."""
        if not self.seen.exists():
            return None
        with interpreting(self.seen):
            return read_tensors(self.seen)[0]["digests"].numpy()

    def write_seen(self, digests: NDArray[np.int64] | None) -> None:
        if digests is not None:
            write_tensors(self.seen, {"digests": torch.from_numpy(digests)})

    def read_doubt(self) -> Doubt:
        if not self.readings.exists():
            return Doubt(Rivals(cautions=[NOT_SEARCHED]))
        with interpreting(self.readings):
            tensors, note = read_tensors(self.readings)
            readings: dict[int, Tables] = defaultdict(dict)
            for name, table in tensors.items():
                number, encoder, target, *sources = map(int, name.split("."))
                readings[number][encoder, target, tuple(sources)] = table.numpy()
            mean, *samples = (readings[number] for number in range(max(1, len(readings))))
            return Doubt(Rivals.model_validate_json(note), mean, samples)

    def write_doubt(self, doubt: Doubt) -> None:
        tensors = {
            ".".join(map(str, [number, encoder, target, *sources])): torch.from_numpy(table)
            for number, tables in enumerate([doubt.mean, *doubt.samples])
            for (encoder, target, sources), table in tables.items()
        }
        write_tensors(self.readings, tensors, doubt.rivals.model_dump_json())

    def read_answers(self) -> Answers:
        if not self.answers.exists():
            return Answers()
        with interpreting(self.answers):
            inputs, note = read_tensors(self.answers)
            return Answers(Ledger.model_validate_json(note), inputs)

    def write_answers(self, answers: Answers) -> None:
        write_tensors(self.answers, answers.inputs, answers.ledger.model_dump_json())


def write_json(path: Path, content: BaseModel) -> None:
    files.write_text(path, content.model_dump_json(indent=1) + "\n")


def read_json(path: Path, kind: type[Content]) -> Content:
    try:
        content = json.loads(files.read_text(path, megabytes=256))
        if isinstance(content, dict) and content.get("format", 1) not in READABLE_FORMATS:
            raise DataError(
                f"{path} has format {content['format']!r}, and this release reads format "
                f"{FORMAT_VERSION} and earlier ones. Upgrade longway."
            )
        return kind.model_validate(content)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        place = "".join(f"{part}: " for part in error["loc"])
        cause = error["msg"].removeprefix("Value error, ").rstrip(". ")
        raise DataError(f"{path} is damaged, or is not longway's: {place}{cause}.") from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise DataError(f"{path} is damaged, or is not longway's: {error}.") from None


def write_tensors(path: Path, tensors: State, note: str = "") -> None:
    plain = {
        k: v.detach().cpu().clone(memory_format=torch.contiguous_format) for k, v in tensors.items()
    }
    with files.replacing(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(plain, {"note": note}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], str]:
    """The tensors, and the note that was written with them."""
    try:
        with safetensors.safe_open(path, "pt") as stored:
            names = stored.keys()
            tensors = {name: stored.get_tensor(name).clone() for name in names}
            return tensors, (stored.metadata() or {}).get("note", "")
    except (OSError, safetensors.SafetensorError) as error:
        raise DataError(f"{path} is missing or damaged: {error}.") from None


@contextmanager
def interpreting(path: Path) -> Iterator[None]:
    """One message for a file that can be read, but does not hold what its name says."""
    try:
        yield
    except LongwayError:
        raise
    except (LookupError, ValueError, RuntimeError):
        raise DataError(
            f"{path} is damaged, or was written by another run or other code."
        ) from None
