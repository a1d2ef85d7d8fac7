"""Where data sets are kept."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """Where downloads, renders and features go: `$LONGWAY_CACHE`, or the user's cache folder."""
    return Path(
        os.environ.get("LONGWAY_CACHE") or platformdirs.user_cache_dir("longway")
    ).expanduser()


def search_path(name: str) -> list[Path]:
    """The folders that may hold the data set `name`: under `$LONGWAY_DATA`, then the cache."""
    roots = [Path(root).expanduser()] if (root := os.environ.get("LONGWAY_DATA")) else []
    return [root / name for root in (*roots, cache_folder())]
