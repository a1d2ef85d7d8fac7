"""Reading ProbLog and DeepProbLog programs as tasks. Start at `translating.py`."""

import importlib.util
import os
from collections.abc import Sequence

from longway import files
from longway.errors import TaskError
from longway.knowledge.formats.problog import limits
from longway.knowledge.formats.problog.writing.translation import Build, Imported

__all__ = ["Imported", "read"]


def read(path: files.StrPath, queries: str | Sequence[str], build: Build) -> Imported:
    """The task of a program, with labels for `queries`, or with none, for the program's own.

    `build` is `Knowledge.from_tables`, which lies above this package.
    """
    name = os.fspath(path)
    if importlib.util.find_spec("problog") is None:
        raise TaskError(f'{name}: a ProbLog program needs problog: pip install "longway[problog]".')
    from longway.knowledge.formats.problog.translating import imported

    text = files.read_text(path, megabytes=limits.FILE_MEGABYTES)
    return imported(text, name, [queries] if isinstance(queries, str) else queries, build)
