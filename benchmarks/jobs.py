"""Running a benchmark's jobs, `KIND:TASK:SEED`, so that it resumes where it stopped."""

import itertools
import json
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import filelock
import torch


def built(root, name, build):
    folder = root / name
    with filelock.FileLock(root / f"{name}.lock"):
        if not (folder / "done").exists():
            folder.mkdir(exist_ok=True)
            build(folder)
            (folder / "done").touch()
    return folder


def result(kinds, root, kind, task, seed):
    path = root / "results" / f"{kind}:{task}:{seed}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.with_suffix(".lock")):
        if not path.exists():
            path.write_text(json.dumps(kinds[kind](root, task, seed)))
    return json.loads(path.read_text())


def run_job(kinds, root, job):
    torch.set_num_threads(1)
    kind, task, seed = job.split(":")
    print(job, json.dumps(result(kinds, Path(root), kind, task, int(seed))), flush=True)


def main(kinds, everything, root, *jobs):
    with ProcessPoolExecutor(1 if jobs else 2) as pool:
        list(pool.map(run_job, itertools.repeat(kinds), itertools.repeat(root), jobs or everything))
