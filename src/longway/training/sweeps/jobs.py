"""Running many independent jobs: here, in local processes, or on a Dask cluster."""

from __future__ import annotations

import hashlib
import json
import multiprocessing
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from longway import files
from longway.errors import DataError, LongwayError
from longway.progress import Progress, silent

Job = Mapping[str, Any]
Result = dict[str, Any]
Work = Callable[[Job], Result]
"""A function that other processes can import. Jobs and results are plain JSON data."""

_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Runner:
    """Keeps each result in `folder`, so that an interrupted batch goes on where it stopped.

    A job that fails gives `{"error": message}`, which is not kept. Every job gets one thread, so
    that its result does not depend on where it runs.
    """

    folder: Path
    jobs: int = 1
    scheduler: str | None = None
    progress: Progress = silent

    def run(self, work: Work, jobs: Sequence[Job], stage: str = "runs") -> list[Result]:
        if self.jobs < 1:
            raise LongwayError(f"jobs must be at least 1, not {self.jobs}.")
        results = {i: found for i, job in enumerate(jobs) if (found := self._kept(job)) is not None}
        if pending := {i: job for i, job in enumerate(jobs) if i not in results}:
            self.progress(stage, len(results), len(jobs))
            for index, result in self._execute(work, pending):
                if "error" not in result:
                    files.write_text(
                        self._path(jobs[index]), json.dumps({"job": jobs[index], "result": result})
                    )
                results[index] = result
                self.progress(stage, len(results), len(jobs))
        return [results[index] for index in range(len(jobs))]

    def _path(self, job: Job) -> Path:
        digest = hashlib.sha256(json.dumps(job, sort_keys=True).encode()).hexdigest()
        return self.folder / f"{digest[:16]}.json"

    def _kept(self, job: Job) -> Result | None:
        try:
            return dict(json.loads(files.read_text(self._path(job), megabytes=64))["result"])
        except (DataError, ValueError, KeyError, TypeError):
            return None

    def _execute(self, work: Work, jobs: dict[int, Job]) -> Iterator[tuple[int, Result]]:
        if self.scheduler is not None:
            return _on_cluster(work, jobs, self.scheduler)
        if self.jobs > 1:
            return _in_processes(work, jobs, self.jobs)
        return ((index, _attempt(work, job)) for index, job in jobs.items())


def _attempt(work: Work, job: Job) -> Result:
    with _ONE_AT_A_TIME:  # a Dask worker's threads would share torch's generator
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            return dict(json.loads(json.dumps(work(job))))
        except Exception as error:
            return {"error": f"{type(error).__name__}: {error}"}
        finally:
            torch.set_num_threads(threads)


def _in_processes(work: Work, jobs: dict[int, Job], workers: int) -> Iterator[tuple[int, Result]]:
    """Each worker is a pool of its own, so that one that dies takes only its own job with it."""
    context = multiprocessing.get_context("spawn")
    waiting = list(reversed(jobs))
    idle = [futures.ProcessPoolExecutor(1, context) for _ in range(min(workers, len(jobs)))]
    running: dict[futures.Future[Result], tuple[int, futures.ProcessPoolExecutor]] = {}
    try:
        while waiting or running:
            while waiting and idle:
                index, pool = waiting.pop(), idle.pop()
                running[pool.submit(_attempt, work, jobs[index])] = index, pool
            future = next(futures.as_completed(running))
            index, pool = running.pop(future)
            idle.append(pool)
            try:
                result = future.result()
            except futures.BrokenExecutor:
                result = {"error": "its process died, perhaps for lack of memory"}
                idle.pop().shutdown()
                idle.append(futures.ProcessPoolExecutor(1, context))
            yield index, result
    finally:
        for pool in [*idle, *(pool for _, pool in running.values())]:
            pool.shutdown(wait=not running, cancel_futures=True)


def _on_cluster(work: Work, jobs: dict[int, Job], address: str) -> Iterator[tuple[int, Result]]:
    """The scheduler runs a job again if its worker dies. Workers need longway and the data."""
    try:
        import distributed
    except ImportError:
        raise LongwayError("--scheduler needs an extra: pip install '.[dask]'.") from None
    try:
        client = distributed.Client(address, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise LongwayError(f"there is no Dask scheduler at {address}: {error}") from None
    with client:
        submitted = {client.submit(_attempt, work, job, pure=False): i for i, job in jobs.items()}
        for future in distributed.as_completed(submitted, loop=client.loop):
            try:
                result = future.result()
            except Exception as error:
                result = {"error": f"{type(error).__name__}: {error}"}
            yield submitted.pop(future), result
