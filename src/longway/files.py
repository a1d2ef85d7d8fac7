"""Reading users' text in whichever encoding it was saved, and writing files atomically."""

import gzip
import io
import os
import re
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import chardet

from longway.errors import DataError, LimitError

StrPath = str | os.PathLike[str]

WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
"""How a workbook or an archive starts."""

_GZIP = b"\x1f\x8b"
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# Windows-1251 has to be earned by a word: given the choice, chardet reads a lone "café" as "cafй".
_CYRILLIC_WORD = re.compile(rb"[\xc0-\xff]{3}(?<![A-Za-z]...)(?![A-Za-z])")
# One Ctrl-Z or colour code is enough for chardet to call a short file binary.
_CONTROLS_AS_SPACES = bytes.maketrans(bytes([*range(1, 9), *range(14, 32)]), b" " * 26)


def read_text(path: StrPath, *, megabytes: int) -> str:
    """The text of a file, which may be gzipped, with `\\n` line ends."""
    content = read_bytes(path, megabytes=megabytes)
    if content.startswith(WORKBOOKS):
        raise DataError(f"{path}: this is a workbook or an archive. Save it as plain text.")
    return decode(content, os.fspath(path))


def read_bytes(path: StrPath, *, megabytes: int) -> bytes:
    """The content of a file, unpacked if it is gzipped. The limit holds before and after."""
    limit = megabytes * 2**20
    try:
        with open(path, "rb") as stream:
            too_large = os.fstat(stream.fileno()).st_size > limit
            content = b"" if too_large else stream.read(limit + 1)
    except OSError as error:
        raise DataError(f"{path}: cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise DataError(f"{path!r}: cannot be read: {error}.") from None
    if too_large or len(content) > limit:
        raise LimitError(f"{path}: the file is larger than the limit of {megabytes:,} MB.")
    if not content.startswith(_GZIP):
        return content
    try:
        with gzip.open(io.BytesIO(content)) as packed:
            if packed.seek(limit + 1) > limit:  # seeking measures it, and keeps none of it
                raise LimitError(
                    f"{path}: unpacked, it is larger than the limit of {megabytes:,} MB."
                )
            packed.seek(0)
            return packed.read()
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path}: this gzip file is damaged or cut short: {error}.") from None


def decode(content: bytes, name: str) -> str:
    """UTF-8, UTF-16, UTF-32, Windows-1252 or Windows-1251 as text, with `\\n` line ends."""
    has_cyrillic = not content.isascii() and _CYRILLIC_WORD.search(content)
    encodings = (*_ENCODINGS, "cp1251") if has_cyrillic else _ENCODINGS
    sample = content.translate(_CONTROLS_AS_SPACES)
    found = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=encodings)
    with suppress(UnicodeDecodeError):
        if found["encoding"] and "\0" not in (text := content.decode(found["encoding"])):
            text = text.lstrip("\ufeff").rstrip("\x1a")
            return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    advice = ", with no NUL characters" if b"\0" in content else ""
    raise DataError(f"{name}: this is not text in a known encoding. Save it as UTF-8{advice}.")


def suffix(path: StrPath) -> str:
    """The ending that tells a file's format, in lower case: `.csv` for `DATA.CSV.gz`."""
    return Path(os.fspath(path).lower().removesuffix(".gz")).suffix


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
        if os.path.exists(scratch):  # unlike Path.exists, it does not raise in a closed folder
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
