"""Finding the file that a table's cell names."""

import os
import unicodedata
from functools import cache
from pathlib import Path, PureWindowsPath

from longway.errors import DataError
from longway.tables.table import tidy

_EXTENSIONS = (
    *(".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".pgm", ".ppm"),
    *(".wav", ".flac", ".ogg", ".mp3", ".npy"),
)


class Locator:
    """Resolves paths relative to `folder`, also as Windows writes them or with no extension."""

    def __init__(self, folder: Path) -> None:
        self._folder = os.fspath(folder)
        self._entries = cache(_entries)

    def __call__(self, cell: str) -> str:
        text = tidy(cell)
        if not text:
            raise DataError("is empty, but an input's file is needed.")
        if os.path.isfile(exact := os.path.join(self._folder, text)):
            return exact
        path = PureWindowsPath(text.removeprefix("'").strip('"'))
        if found := self._find(path):
            return found
        completed = (self._find(PureWindowsPath(f"{path}{ending}")) for ending in _EXTENSIONS)
        options = list(filter(None, completed))
        if len(options) == 1:
            return options[0]
        if options:
            names = " or ".join(repr(os.path.basename(option)) for option in options)
            raise DataError(f"could be {names}. Write it with its extension.")
        advice = "" if path.suffix else " Write the folder and the file, such as images/17.png."
        raise DataError(
            f"was not found. Paths are relative to {Path(self._folder).resolve()}.{advice}"
        )

    def _find(self, path: PureWindowsPath) -> str | None:
        parts = [part for part in path.as_posix().split("/") if part]
        if path.drive.endswith(":"):  # from another machine: keep a folder and the file
            tails = (self._follow(self._folder, parts[i:]) for i in range(1, len(parts) - 1))
            return next(filter(None, tails), None)
        return self._follow("/" if path.anchor else self._folder, parts)

    def _follow(self, path: str, parts: list[str]) -> str | None:
        """Follow `parts`, ignoring letter case where that leaves one choice."""
        for part in parts:
            if not os.path.exists(os.path.join(path, part)):
                matches = self._entries(path).get(part.casefold(), [])
                if len(matches) != 1:
                    return None
                part = matches[0]
            path = os.path.join(path, part)
        return path if os.path.isfile(path) else None


def _entries(folder: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else ():
        found.setdefault(unicodedata.normalize("NFC", name).casefold(), []).append(name)
    return found
