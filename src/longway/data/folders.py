"""Where data sets are kept."""

import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from longway.errors import DataError


def cache_folder() -> Path:
    """Where downloads, renders and features go: `$LONGWAY_CACHE`, or the user's cache folder."""
    try:
        folder = os.environ.get("LONGWAY_CACHE") or platformdirs.user_cache_dir("longway")
        return Path(folder).expanduser()
    except RuntimeError:
        raise DataError("there is no home folder for the cache. Set LONGWAY_CACHE.") from None


def search_path(name: str) -> list[Path]:
    """The folders that may hold the data set `name`: under `$LONGWAY_DATA`, then the cache.

    They may be closed to this user. Look with `os.path.isfile`, as `Path.is_file` would raise.
    """
    roots = [Path(root).expanduser()] if (root := os.environ.get("LONGWAY_DATA")) else []
    with suppress(DataError):
        roots.append(cache_folder())
    return [root / name for root in roots]
