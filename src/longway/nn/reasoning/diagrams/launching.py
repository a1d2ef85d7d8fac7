"""Compiling the kernel's queries, and sharing their rows among as many threads as torch has."""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache, partial
from types import ModuleType
from typing import Any, cast

import numpy as np
import torch

from longway.nn.reasoning.diagrams.threads import run_together

TOTALS, GRADIENT, MASSES, ROUGH_MASSES = range(4)
"""What `log_sums` is to give: no more than the totals, their `(outputs, rows)` gradient, or the
`(rows, potentials)` log masses, of which the tiniest need not be exact if they are rough."""

_EDGES_PER_THREAD = 400_000
"""Times the rows. A smaller share would not repay the handing over."""
_ALONE = np.zeros(0, np.int64)

_is_wanted = ContextVar("longway_kernel", default=True)
_compiled: dict[tuple[str, int], Callable[..., bool]] = {}
"""By the query's name, and the size of a logit."""


@contextlib.contextmanager
def without_kernel() -> Iterator[None]:
    """For a process with so little to reason about that loading Numba would take longer."""
    token = _is_wanted.set(False)
    try:
        yield
    finally:
        _is_wanted.reset(token)


def is_available() -> bool:
    return _is_wanted.get() and _kernel() is not None


@cache
def _kernel() -> ModuleType | None:
    """None where Numba cannot compile. It is imported only now, which takes half a second."""
    try:
        import numba
    except (ImportError, OSError) as error:
        message = f"Numba cannot be imported, so reasoning uses plain torch: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return None
    if numba.config.DISABLE_JIT:
        return None
    from longway.nn.reasoning.diagrams import kernel

    # glibc hands freed memory back once that exceeds twice the largest block freed so far. Beside a
    # small network, each step would fault its arrays in anew. One untouched block lifts that bar.
    torch.empty(2**24, dtype=torch.uint8, device="cpu")
    return kernel


def _compile(name: str, arguments: tuple[Any, ...]) -> Callable[..., bool]:
    """For arguments of just these types, which a call does not check. Two may have any strides."""
    import numba

    kernel: Any = _kernel()
    types = [numba.typeof(argument) for argument in (_ALONE, 0, *arguments)]
    types[5:7] = [own.copy(layout="A") for own in types[5:7]]
    function, options = getattr(kernel, name), {"nogil": True, **kernel.OPTIONS}
    try:
        compiled = numba.njit(function, cache=True, **options).compile(tuple(types))
    except Exception:  # the cache has no folder, a full disk, or a damaged file
        compiled = numba.njit(function, **options).compile(tuple(types))
    return cast(Callable[..., bool], compiled)


def launch(name: str, *arguments: Any) -> bool:
    """Run a query of `kernel.py` on all rows. `arguments` are those from `layers` on."""
    edges, logits = arguments[2].shape[1], arguments[3]
    if (query := _compiled.get((name, logits.itemsize))) is None:
        query = _compiled[name, logits.itemsize] = _compile(name, arguments)
    rows = len(logits)
    shares = rows * edges // _EDGES_PER_THREAD
    if shares < 2 or (threads := min(shares, torch.get_num_threads(), rows)) < 2:
        return query(_ALONE, rows, *arguments)
    job = partial(query, np.zeros(1, np.int64), math.ceil(rows / threads), *arguments)
    return all(run_together([job] * threads))
