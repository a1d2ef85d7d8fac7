"""Writing to a run folder, so that neither a run nor a user's file is ever lost.

A run that replaces another is trained in a hidden folder. Once it is finished, one rename to
`.whole` makes it the run that readers see. Only then do its files replace the old ones.
"""

import filecmp
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import filelock

from longway import files
from longway.errors import DataError
from longway.knowledge import Knowledge
from longway.shortcuts import Support
from longway.training.runs.fingerprint import digest
from longway.training.runs.folder import WHOLE, RunFolder, write_json
from longway.training.runs.record import Record, difference, settings_of

_STAGED = ".next-"


@dataclass(frozen=True)
class Start:
    """What a run begins with. One that resumes must begin with the same."""

    knowledge: Knowledge
    record: Record
    support: Support | None
    same_data: Callable[[str], bool]
    """Whether a stored fingerprint is that of this run's data."""
    inputs: Iterable[object] = ()
    """The files that it was read from."""


def check_free(path: files.StrPath, *, overwrite: bool) -> None:
    """Refuse a folder that holds a finished run, or files that are not a run's."""
    folder = RunFolder(path)
    if folder.path.exists() and not folder.path.is_dir():
        raise DataError(f"{path} is a file. A run needs a folder.")
    if not folder.record.exists():
        if folder.path.is_dir() and any(p.name[0] != "." for p in folder.path.iterdir()):
            raise DataError(f"{path} holds files and is not a run folder. Choose another.")
        return
    try:
        record = folder.read_record(finished=False)
    except DataError as error:
        raise DataError(f"{error} Nothing was replaced. Choose another folder.") from None
    if record.finished and not overwrite:
        raise DataError(f"{path} holds a finished run. Choose another folder, or pass --overwrite.")
    if folder.support.exists() and "+" not in record.fingerprint:
        raise DataError(f"{folder.support} was not written by the run there. Move it away first.")


def check_output(path: files.StrPath, inputs: Iterable[object], *, report: bool = False) -> None:
    """Refuse to write over one of `inputs`, or in the place of a file of any run."""
    files.keep_apart([path], inputs)
    target = Path(path).resolve()
    folder = RunFolder(target.parent)
    kept = [*folder.files, folder.answers]
    own = {file.name for file in kept if not (report and file == folder.report)}
    if target.name.casefold() in own and folder.record.exists():
        raise DataError(f"writing {path} would replace a file of a run. Choose another place.")


@contextmanager
def locked(path: files.StrPath) -> Iterator[RunFolder]:
    """Keep other processes from writing here. The lock ends with the process."""
    path = Path(path)
    with _writable(path):
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(path / ".lock").acquire(timeout=0)
        except filelock.Timeout:
            raise DataError(f"{path}: another process is training this run.") from None
    with lock:
        with _writable(path):
            for leftover in path.glob(".*.partial.*"):
                leftover.unlink()
            _install(path)
        yield RunFolder(path)


@contextmanager
def writing(path: files.StrPath, start: Start, *, overwrite: bool) -> Iterator[RunFolder]:
    """The folder in which to train a run. It may hold the same run, unfinished."""
    check_free(path, overwrite=overwrite)
    with locked(path) as folder:
        check_free(path, overwrite=overwrite)  # another process may have come first
        if not (overwrite and folder.record.exists()):
            _require_same_run(folder, start)
            yield _begun(folder, start)
            return
        staged = _begun(RunFolder(folder.path / _staging_name(start)), start)
        pairs = zip(folder.files, staged.files, strict=True)
        changed = [old for old, new in pairs if not _same_content(old, new)]
        files.keep_apart(changed, start.inputs)
        _remove_staged(folder.path, but=staged.path)
        yield staged
        with _writable(folder.path):
            staged.path.rename(folder.path / WHOLE)
            _install(folder.path)


def _require_same_run(folder: RunFolder, start: Start) -> None:
    if not folder.record.exists():
        return
    stored, record = folder.read_record(finished=False), start.record
    found = difference(stored, settings_of(record), record.own)
    if folder.task.exists() and Knowledge.load(folder.task).tables != start.knowledge.tables:
        found = found or "another task"
    if stored.encoder != record.encoder:
        found = found or "another encoder"
    if not start.same_data(stored.fingerprint):
        found = found or "other data"
    if found:
        raise DataError(
            f"{folder.path} holds an unfinished run with {found}. Resume it as it was "
            "started, choose another folder, or pass --overwrite."
        )


def _begun(folder: RunFolder, start: Start) -> RunFolder:
    if not folder.record.exists():
        write_json(folder.record, start.record.model_copy(update={"finished": False}))
    if not folder.task.exists():
        start.knowledge.save(folder.task)
    folder.write_support(start.support)
    return folder


def _staging_name(start: Start) -> str:
    """The same for the same run, so that it resumes. The user's code, though, may have changed."""
    record = start.record
    if record.encoder or record.own or record.finished:
        return _STAGED + uuid.uuid4().hex[:16]
    described = record.model_dump_json(include={"settings", "inputs", "fingerprint"})
    return _STAGED + digest(f"{described} {start.knowledge.tables}".encode())[:16]


def _install(path: Path) -> None:
    """Copy a whole run over the one that it replaces. This can be repeated after a crash."""
    whole = path / WHOLE
    if not whole.is_dir():
        return
    for name in (file.name for file in RunFolder(path).files):
        if (whole / name).exists():
            with files.replacing(path / name) as scratch:
                shutil.copyfile(whole / name, scratch)
        else:
            (path / name).unlink(missing_ok=True)
    whole.rename(path / f"{_STAGED}{uuid.uuid4().hex[:16]}")
    _remove_staged(path)


def _remove_staged(path: Path, but: Path | None = None) -> None:
    for folder in path.glob(_STAGED + "[0-9a-f]" * 16):
        if folder != but:
            shutil.rmtree(folder, ignore_errors=True)


def _same_content(one: Path, other: Path) -> bool:
    return one.exists() and other.exists() and filecmp.cmp(one, other, shallow=False)


@contextmanager
def _writable(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"{path}: cannot be written: {error.strerror}.") from None
