"""Running the kernel's queries: Numba's cache, scratch memory, and torch's number of threads."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache, partial
from types import ModuleType
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[Any]

_LANES = 64
_SCRATCH_CELLS = 2**23
_EDGES_PER_THREAD = 400_000
"""Times the rows. A smaller share would not repay the handing over."""

_is_wanted = ContextVar("longway_kernel", default=True)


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
    from longway.nn.reasoning import kernel

    return kernel


@cache
def _compiled(name: str, dtype: np.dtype[Any]) -> "_Query":
    return _Query(getattr(_kernel(), name))


class _Query:
    """It compiles on its first call, and goes without a cache that cannot be read or written."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._ready: Callable[..., bool] | None = None

    def ready_for(self, arguments: tuple[Any, ...]) -> Callable[..., bool]:
        if self._ready is None:
            import numba

            compile_ = partial(numba.jit, self._function.py_func, **self._function.targetoptions)
            signature = tuple(map(numba.typeof, arguments))
            try:
                (function := compile_(cache=True)).compile(signature)
            except Exception:  # a full disk, a damaged file, or no folder at all
                (function := compile_()).compile(signature)
            self._ready = function
        return self._ready


@cache
def _workers(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads, and so gets its own."""
    return ThreadPoolExecutor(os.cpu_count(), "longway-kernel")


def launch(name: str, tables: tuple[Array, ...], arrays: tuple[Array, ...], *options: bool) -> bool:
    """Run a query of `kernel.py`. `arrays` are its logits, its evidence and its results."""
    kernel = _kernel()
    assert kernel is not None
    rows, height = len(arrays[0]), kernel.scratch_rows(tables[0])
    lanes = max(1, min(_LANES, rows, _SCRATCH_CELLS // height))

    def arguments(own: tuple[Array, ...]) -> tuple[Any, ...]:
        scratch = torch.empty(height, lanes, dtype=torch.float64, device="cpu")  # which aligns it
        return tables, *own[:2], scratch.numpy(), *own[2:], *options

    query = _compiled(name, arrays[0].dtype)
    threads = min(torch.get_num_threads(), rows * len(tables[1]) // _EDGES_PER_THREAD)
    if threads < 2:
        whole = arguments(arrays)
        return query.ready_for(whole)(*whole)

    size = lanes * -(-rows // (lanes * threads))
    first, *others = (
        arguments(tuple(array[start : start + size] for array in arrays))
        for start in range(0, rows, size)
    )
    function = query.ready_for(first)
    futures = [_workers(os.getpid()).submit(function, *own) for own in others]
    results = [function(*first)]
    for future, own in zip(futures, others, strict=True):  # what no thread has begun is done here
        results.append(function(*own) if future.cancel() else future.result())
    return all(results)
