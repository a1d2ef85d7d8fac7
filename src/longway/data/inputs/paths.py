"""Finding the file that a table's cell names."""

import os
import re
import unicodedata
from functools import cache
from pathlib import Path

from longway.errors import DataError
from longway.tables.reader import tidy


class Locator:
    """Resolves paths relative to `folder`, also as Windows writes them."""

    def __init__(self, folder: Path) -> None:
        self._folder = os.fspath(folder)
        self._entries = cache(_entries)

    def __call__(self, cell: str) -> str:
        text = tidy(cell)
        if not text:
            raise DataError("is empty, but an input's file is needed.")
        if os.path.isfile(exact := os.path.join(self._folder, text)):
            return exact
        text = text.removeprefix("'").strip('"').replace("\\", "/")
        parts = [part for part in text.split("/") if part]
        if re.match(r"[A-Za-z]:/", text):  # from another machine: keep a folder and the file
            tails = (self._follow(self._folder, parts[i:]) for i in range(1, len(parts) - 1))
            found = next(filter(None, tails), None)
        else:
            found = self._follow("/" if text.startswith("/") else self._folder, parts)
        if found is None:
            raise DataError(f"was not found. Paths are relative to {Path(self._folder).resolve()}.")
        return found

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
