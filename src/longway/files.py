"""Reading users' text in whichever encoding it was saved, and writing files atomically."""

import codecs
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from longway.errors import DataError, LimitError

StrPath = str | os.PathLike[str]

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_text(path: StrPath, *, megabytes: int) -> str:
    """The text of a UTF-8, UTF-16, UTF-32 or Windows-1252 file, with `\\n` line ends."""
    limit = megabytes * 2**20
    try:
        with open(path, "rb") as stream:
            too_large = os.fstat(stream.fileno()).st_size > limit
            raw = b"" if too_large else stream.read(limit + 1)
    except OSError as error:
        raise DataError(f"{path}: cannot be read: {error.strerror}.") from None
    if too_large or len(raw) > limit:
        raise LimitError(f"{path}: the file is larger than the limit of {megabytes:,} MB.")
    if raw.startswith(_WORKBOOKS):
        raise DataError(f"{path}: this is a workbook or an archive. Save it as CSV or plain text.")
    for encoding in _likely_encodings(raw):
        try:
            text = raw.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    raise DataError(f"{path}: this is not text in a known encoding. Save it as UTF-8.")


def _likely_encodings(raw: bytes) -> tuple[str, ...]:
    for mark, encoding in _MARKS:
        if raw.startswith(mark):
            return (encoding,)
    head = raw[:1024]
    if head.count(0) > len(head) // 4:
        return ("utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be",)
    return ("utf-8", "cp1252")


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block has succeeded."""
    target = Path(path)
    scratch = target.with_name(f".{target.stem}.{uuid.uuid4().hex[:8]}.partial{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with open(scratch, "rb+") as stream:
            os.fsync(stream.fileno())
        scratch.replace(target)
    except OSError as error:
        raise DataError(f"{path}: cannot be written: {error.strerror}.") from None
    finally:
        if scratch.exists():
            scratch.unlink()


def write_text(path: StrPath, text: str) -> None:
    """Write UTF-8 text, so that a reader finds the old file or the whole new one."""
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def keep_apart(outputs: Iterable[StrPath], inputs: Iterable[object]) -> None:
    """Refuse an output that is one of the inputs, by any name. What is no path is passed over."""
    existing = {_identity(path): path for path in outputs if os.path.isfile(path)}
    for path in inputs:
        named = existing and isinstance(path, str | os.PathLike) and os.path.isfile(path)
        if named and (output := existing.get(_identity(path))):
            raise DataError(f"writing {output} would replace an input. Choose another place.")


def _identity(path: Any) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino
