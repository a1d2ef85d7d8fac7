"""The files of a run folder. Each is replaced atomically, and none is ever unpickled."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import filelock
import safetensors.torch
import torch
from pydantic import BaseModel, ValidationError
from torch import Tensor

from longway import files
from longway.errors import DataError
from longway.knowledge import Knowledge
from longway.training.runs.record import FORMAT_VERSION
from longway.training.runs.record import Record

M = TypeVar("M", bound=BaseModel)
_OWN = (
    *("checkpoint.safetensors", "weights.safetensors", "state.safetensors", "evaluation.json"),
    *("support.csv", "report.html", "task.toml", "run.json"),
)


class RunFolder:
    def __init__(self, path: files.StrPath) -> None:
        self.path = Path(path)
        self.record, self.task = self.path / "run.json", self.path / "task.toml"
        self.weights = self.path / "weights.safetensors"
        self.state = self.path / "state.safetensors"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.evaluation, self.support = self.path / "evaluation.json", self.path / "support.csv"

    def read_record(self, *, finished: bool = True) -> Record:
        if not self.record.is_file():
            raise DataError(f"{self.path} is not a run folder: it has no run.json.")
        record = read_json(self.record, Record)
        if finished and not record.finished:
            raise DataError(
                f"{self.path}: training did not finish. Run the same command to resume."
            )
        return record

    def check_free(self, *, overwrite: bool) -> None:
        """Refuse a folder that holds a finished run, or files that are not a run's."""
        if self.path.exists() and not self.path.is_dir():
            raise DataError(f"{self.path} is a file. A run needs a folder.")
        if self.record.exists():
            if not overwrite and self.read_record(finished=False).finished:
                raise DataError(
                    f"{self.path} holds a finished run. Choose another folder, or pass --overwrite."
                )
        elif self.path.is_dir() and any(p.name[0] != "." for p in self.path.iterdir()):
            raise DataError(f"{self.path} holds files and is not a run folder. Choose another.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes from writing here. The lock ends with the process."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.path / ".lock").acquire(timeout=0)
        except filelock.Timeout:
            raise DataError(f"{self.path}: another process is training this run.") from None
        except OSError as error:
            raise DataError(f"{self.path}: cannot be written: {error.strerror}.") from None
        with lock:
            for leftover in self.path.glob(".*.partial.*"):
                leftover.unlink()
            yield

    def begin(self, knowledge: Knowledge, record: Record, *, overwrite: bool) -> bool:
        """Start a run here, or find the same run unfinished. True if it has a checkpoint."""
        self.check_free(overwrite=overwrite)
        if self.record.exists() and not overwrite:
            if difference := self._difference(knowledge, record):
                raise DataError(
                    f"{self.path} holds an unfinished run with {difference}. Resume it as it was "
                    "started, choose another folder, or pass --overwrite."
                )
            if self.checkpoint.exists():
                return True
        write_json(self.record, record)
        for name in _OWN[:-1]:
            (self.path / name).unlink(missing_ok=True)
        knowledge.save(self.task)
        return False

    def _difference(self, knowledge: Knowledge, record: Record) -> str:
        before = self.read_record(finished=False)
        for name, value in before.settings.items():
            if name != "device" and record.settings.get(name) != value:
                return f"{name} = {value!r}"
        if self.task.exists() and Knowledge.load(self.task).tables != knowledge.tables:
            return "another task"
        if before.encoder != record.encoder:
            return "another encoder"
        return "other data" if before.fingerprint != record.fingerprint else ""


def write_json(path: Path, content: BaseModel) -> None:
    files.write_text(path, content.model_dump_json(indent=1) + "\n")


def read_json(path: Path, kind: type[M]) -> M:
    try:
        content = json.loads(files.read_text(path, megabytes=256))
        if isinstance(content, dict) and content.get("format", FORMAT_VERSION) != FORMAT_VERSION:
            raise DataError(
                f"{path} has format {content['format']!r}, and this release reads format "
                f"{FORMAT_VERSION}. Upgrade longway."
            )
        return kind.model_validate(content)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise DataError(
            f"{path} is damaged: {'.'.join(map(str, error['loc']))}: {error['msg']}."
        ) from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise DataError(f"{path} is damaged: {error}.") from None


def write_tensors(path: Path, tensors: Mapping[str, Tensor], note: str = "") -> None:
    plain = {
        k: v.detach().cpu().clone(memory_format=torch.contiguous_format) for k, v in tensors.items()
    }
    with files.replacing(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(plain, {"note": note}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], str]:
    try:
        with safetensors.safe_open(path, "pt") as stored:
            names = stored.keys()
            tensors = {name: stored.get_tensor(name).clone() for name in names}
            return tensors, (stored.metadata() or {}).get("note", "")
    except (OSError, safetensors.SafetensorError) as error:
        raise DataError(f"{path} is missing or damaged: {error}.") from None


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The inverse of `prefixed`."""
    start = f"{prefix}."
    return {
        name[len(start) :]: tensor for name, tensor in tensors.items() if name.startswith(start)
    }


def load_weights(module: torch.nn.Module, tensors: Mapping[str, Tensor], place: object) -> None:
    try:
        module.load_state_dict(tensors)
    except RuntimeError as error:
        cause = " ".join(str(error).split("\n")[1:2]).strip()[:300]
        raise DataError(f"{place}: the weights do not fit these networks. {cause}") from None
