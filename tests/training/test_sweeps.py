import csv
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tasks

import longway as lw
from longway.experiments import multi_digit
from longway.experiments.reproduce import BENCHMARKS
from longway.settings import StreamSettings
from longway.training import Runner, select


def fragile(job):
    with open(job["log"], "a") as log:
        log.write(f"{job['n']}\n")
    if job["n"] == 1:
        raise RuntimeError("no luck")
    if job["n"] == job.get("fatal"):
        os._exit(1)
    return {"square": job["n"] ** 2}


def test_finished_jobs_are_kept_and_failed_ones_are_tried_again(tmp_path):
    jobs = [{"n": n, "log": str(tmp_path / "log")} for n in range(3)]
    expected = [{"square": 0}, {"error": "RuntimeError: no luck"}, {"square": 4}]
    assert Runner(tmp_path).run(fragile, jobs) == Runner(tmp_path).run(fragile, jobs) == expected
    assert (tmp_path / "log").read_text().split() == ["0", "1", "2", "1"]


@pytest.mark.slow
def test_a_process_that_dies_takes_only_its_own_job(tmp_path):
    jobs = [{"n": n, "log": str(tmp_path / "log"), "fatal": 2} for n in (2, 3, 4)]
    died, *others = Runner(tmp_path, jobs=2).run(fragile, jobs)
    assert ("died" in died["error"], others) == (True, [{"square": 9}, {"square": 16}])


def test_selection_is_by_validation_labels_then_by_mitigation_loss():
    def runs(f1, loss):
        return [{"val_label_f1": f1, "mitigation_loss": loss, "concept_f1": 1 - f1}]

    assert select([runs(0.8, 0.0), runs(0.99, 0.5), runs(0.985, 0.1), [{"error": "x"}]]) == 2
    assert select([[{"error": "x"}]]) is None


@pytest.fixture
def cluster(tmp_path):
    """A real scheduler with two workers, all on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address, dask = f"tcp://127.0.0.1:{port}", [sys.executable, "-m", "dask"]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = [*dask, "worker", address, "--no-nanny", "--nthreads", "1", *local]
    commands = [[*dask, "scheduler", "--port", str(port), *local], worker, worker]
    processes = [
        subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) for command in commands
    ]
    yield address, processes[1:]
    for process in processes:
        process.kill()
        process.wait()


@pytest.mark.slow
def test_a_cluster_gives_the_local_results_although_a_worker_is_killed(cli, tmp_path, cluster):
    from distributed import Client

    (address, workers), task, data = cluster, tmp_path / "task.toml", tmp_path / "data.csv"
    tasks.adding().save(task)
    lw.data.save_table(tasks.biased_examples().keep_annotations(rate=0), data)
    flags = [
        "--grid",
        "learning-rate=1e-6,0.01",
        "--grid",
        "entropy=0,0.1",
        "--seeds",
        2,
        "--epochs",
        8,
    ]
    status, out, _ = cli(
        "sweep", task, "--data", data, "--out", tmp_path / "here", *flags, "--json"
    )
    assert (status, json.loads(out)["best"]["learning_rate"]) == (0, 0.01)
    with Client(address, timeout=60, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=60)

    def kill_one(stage, done, total):
        if done == 2:
            workers[0].kill()

    grid = {"learning_rate": [1e-6, 0.01], "entropy": [0, 0.1]}
    lw.training.sweep(
        task,
        data,
        grid,
        out=tmp_path / "there",
        seeds=2,
        epochs=8,
        scheduler=address,
        progress=kill_one,
    )
    assert workers[0].wait(10) != 0
    assert (tmp_path / "there" / "results.csv").read_text() == (
        tmp_path / "here" / "results.csv"
    ).read_text()


@pytest.mark.parametrize("name", BENCHMARKS)
@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_every_cell_has_at_most_six_valid_settings(name, preset):
    for cell in BENCHMARKS[name].cells(preset):
        assert 1 <= len([StreamSettings.checked(**settings) for settings in cell.candidates]) <= 6


@pytest.mark.slow
def test_reproduce_writes_its_tables(cli, tmp_path):
    status, out, err = cli(
        "reproduce", "xor", "--out", tmp_path, "--seeds", 1, "--only", "method=dpl"
    )
    assert status == 0, err
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    optimal = {row["mitigation"]: row["shortcut"] for row in rows if row["converged"] == "1"}
    assert optimal == {"none": "1", "DIS": "0"}
    assert {"method", "seed", "label_f1", "concept_f1"} <= rows[0].keys()
    assert out.strip() == (tmp_path / "table.md").read_text().strip()
    assert len(list(Path(tmp_path, "confusions").glob("*.png"))) == 4
    assert "Did you mean 'even-odd'" in cli("reproduce", "evenodd", "--out", tmp_path)[2]


@pytest.mark.parametrize(
    ("name", "mitigation", "preset"),
    [("even-odd", "R+H+C", "paper"), ("addition", "none", "fast"), ("add-mul", "multiop", "fast")],
)
def test_the_digit_experiments_run(name, mitigation, preset, rows_per_pair):
    rows_per_pair(train=2, val=1, test=1)
    (cell,) = (c for c in BENCHMARKS[name].cells(preset) if c.name == f"ltn {mitigation}")
    job = {
        **cell.keys,
        "preset": preset,
        "seed": 0,
        "settings": {**cell.candidates[0], "epochs": 1},
    }
    result = BENCHMARKS[name].work(job)
    assert all(
        0 <= result[key] <= 1 for key in ("label_f1", "concept_f1", "val_label_f1", "likelihood")
    )


@pytest.mark.parametrize(
    ("encoder", "digits"), [pytest.param("cnn", 15, marks=pytest.mark.long), ("lenet", 2)]
)
@pytest.mark.slow
def test_multi_digit_uses_each_image_once_and_learns_from_sums(encoder, digits):
    pool = lw.data.load_mnist()
    examples = multi_digit.numbers(multi_digit.addition(digits), pool, seed=0)
    items = np.stack([column.items for column in examples.inputs.values()], 1)
    assert len(np.unique(items)) == items.size > len(pool.test) - 4 * digits
    assert (pool.test[items] == (examples.splits == 2)[:, None]).all()
    assert (pool.classes[items] == examples.values[:, : 2 * digits]).all()
    benchmark = BENCHMARKS["multi-digit"]
    (cell,) = (c for c in benchmark.cells("fast") if c.name == f"dpl none {encoder} {digits}")
    result = benchmark.work(
        {**cell.keys, "seed": 0, "settings": cell.candidates[0] | {"epochs": 5}}
    )
    assert result["concept_accuracy"] > 0.8


SCRIPT = """
import os, sys, time
from pathlib import Path
from longway.training import Runner

def wait(job):
    Path(f"{os.getpid()}.pid").touch()
    time.sleep(300)

if sys.argv[1] == "unguarded" or __name__ == "__main__":
    Runner(Path("kept"), jobs=2).run(wait, [{"n": 1}, {"n": 2}])
"""


@pytest.mark.slow
def test_a_script_with_no_main_guard_is_told_so(write, tmp_path):
    command = [sys.executable, write("script.py", SCRIPT), "unguarded"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert "__name__ == '__main__'" in done.stderr.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_no_worker_outlives_a_sweep_that_is_stopped(write, tmp_path, stop):
    command = [sys.executable, write("script.py", SCRIPT), "guarded"]
    # A shell that starts the tests in the background would have the script ignore SIGINT.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, preexec_fn=listen
    ) as sweep:
        while len(list(tmp_path.glob("*.pid"))) < 2 and sweep.poll() is None:
            time.sleep(0.1)
        sweep.send_signal(stop)
        sweep.communicate(timeout=100)  # the workers hold the same pipe open until they end
    assert (sweep.returncode, len(list(tmp_path.glob("*.pid")))) == (-stop, 2)


@pytest.mark.slow
def test_a_scheduler_with_no_workers_is_reported(tmp_path, cluster, monkeypatch):
    address, workers = cluster
    for worker in workers:
        worker.kill()

    def give_up(message, *arguments):
        raise TimeoutError(message % arguments)

    monkeypatch.setattr(logging.getLogger("longway"), "warning", give_up)
    with pytest.raises(TimeoutError, match=f"{address} has no workers"):
        Runner(tmp_path, scheduler=address).run(dict, [{"n": 1}])
