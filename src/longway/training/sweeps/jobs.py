"""Running many independent jobs: here, in local processes, or on a Dask cluster."""

import contextlib
import hashlib
import json
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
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
Finished = Generator[tuple[int, Result], None, None]
"""The index and the result of each job, as it ends."""

_ONE_AT_A_TIME = threading.Lock()
_SECONDS_TO_NOTICE = 2


@dataclass(frozen=True)
class Runner:
    """Keeps each result in `folder`, so that an interrupted batch goes on where it stopped.

    A job that fails gives `{"error": message}`, which is not kept. Every job gets one thread, so
    that its result does not depend on where it runs.

    Args:
        jobs: how many local processes to use.
        scheduler: the address of a Dask scheduler to use instead.
    """

    folder: Path
    jobs: int = 1
    scheduler: str | None = None
    progress: Progress = silent

    def run(self, work: Work, jobs: Sequence[Job], stage: str = "runs") -> list[Result]:
        """`work(job)` for each job. Both are JSON data, and other processes import `work`."""
        if self.jobs < 1:
            raise LongwayError(f"jobs must be at least 1, not {self.jobs}.")
        results = {i: found for i, job in enumerate(jobs) if (found := self._kept(job)) is not None}
        if pending := {i: job for i, job in enumerate(jobs) if i not in results}:
            self.progress(stage, len(results), len(jobs))
            with contextlib.closing(self._execute(work, pending)) as finished:
                for index, result in finished:
                    if "error" not in result:
                        kept = json.dumps({"job": jobs[index], "result": result})
                        files.write_text(self._path(jobs[index]), kept)
                    results[index] = result
                    self.progress(stage, len(results), len(jobs))
        return [results[index] for index in range(len(jobs))]

    def _path(self, job: Job) -> Path:
        digest = hashlib.sha256(json.dumps(job, sort_keys=True).encode()).hexdigest()
        return Path(self.folder) / f"{digest[:16]}.json"

    def _kept(self, job: Job) -> Result | None:
        try:
            return dict(json.loads(files.read_text(self._path(job), megabytes=64))["result"])
        except (DataError, ValueError, KeyError, TypeError):
            return None

    def _execute(self, work: Work, jobs: dict[int, Job]) -> Finished:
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


class _Worker:
    """A local process. It is a pool of its own, so that if it dies, it takes only its own job."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pool = futures.ProcessPoolExecutor(1, context, _end_with_parent)
        self._pid = self._pool.submit(os.getpid)

    def submit(self, work: Work, job: Job) -> futures.Future[Result]:
        if self._pid.exception() is not None:
            raise LongwayError(
                "a worker process could not start. Each imports your script, so put the call "
                "under `if __name__ == '__main__':` in a file, or pass jobs=1."
            )
        return self._pool.submit(_attempt, work, job)

    def stop(self, *, busy: bool = False) -> None:
        if busy:
            with contextlib.suppress(OSError):  # it may have ended by itself
                os.kill(self._pid.result(), signal.SIGTERM)
        self._pool.shutdown(cancel_futures=True)


def _end_with_parent() -> None:
    """Even a parent that is killed, and so cannot stop its workers, leaves none behind."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _in_processes(work: Work, jobs: dict[int, Job], workers: int) -> Finished:
    waiting = list(reversed(jobs))
    idle = [_Worker() for _ in range(min(workers, len(jobs)))]
    running: dict[futures.Future[Result], tuple[int, _Worker]] = {}
    try:
        while waiting or running:
            while waiting and idle:
                future = idle[-1].submit(work, jobs[waiting[-1]])
                running[future] = waiting.pop(), idle.pop()
            future = next(futures.as_completed(running))
            index, worker = running.pop(future)
            if isinstance(future.exception(), futures.BrokenExecutor):
                worker.stop()
                idle.append(_Worker())
                yield index, {"error": "its process died, perhaps for lack of memory"}
            else:
                idle.append(worker)
                yield index, future.result()
    finally:
        for _, worker in running.values():
            worker.stop(busy=True)
        for worker in idle:
            worker.stop()


def _on_cluster(work: Work, jobs: dict[int, Job], address: str) -> Finished:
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
        executor = client.get_executor(pure=False)
        running = {executor.submit(_attempt, work, job): index for index, job in jobs.items()}
        had_workers = True
        while running:
            done, _ = futures.wait(running, _SECONDS_TO_NOTICE, futures.FIRST_COMPLETED)
            for future in done:
                try:
                    result = future.result()
                except Exception as error:
                    result = {"error": f"{type(error).__name__}: {error}"}
                yield running.pop(future), result
            has_workers = bool(done or client.nthreads())
            if had_workers and not has_workers:
                message = "The scheduler at %s has no workers. Waiting for one: dask worker %s"
                logging.getLogger("longway").warning(message, address, address)
            had_workers = has_workers
