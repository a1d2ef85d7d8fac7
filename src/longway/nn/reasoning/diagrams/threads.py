"""Running jobs that release the GIL on torch's own threads.

After any operation of torch's, its OpenMP threads spin for a while, and threads of our own would
have to compete with them for the cores. On two cores, that costs all that a second thread gains.
"""

import ctypes
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")

_Body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@cache
def _parallel_region() -> Any:
    """What `#pragma omp parallel` compiles to, in the runtime that torch links, if any."""
    region = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if region is not None:
        region.argtypes = _Body, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint
        region.restype = None
    return region


def run_together(jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    """Their results, from as many threads as there are jobs, or from those that OpenMP grants."""
    if (region := _parallel_region()) is None:
        with ThreadPoolExecutor(len(jobs)) as pool:
            return list(pool.map(lambda job: job(), jobs))

    futures: list[Future[Result]] = [Future() for _ in jobs]
    waiting = iter(list(zip(jobs, futures, strict=True)))

    def work(_: object) -> None:
        for job, future in waiting:
            try:
                future.set_result(job())
            except BaseException as error:  # it could not pass through C, and is raised below
                future.set_exception(error)

    region(_Body(work), None, len(jobs), 0)
    return [future.result(timeout=0) for future in futures]
