"""The audit on large and real inputs, each as a whole process: seconds and peak memory.

    LONGWAY_DATA=... python benchmarks/audit_scale.py

Real files that are not under $LONGWAY_DATA are skipped.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import longway as lw
from longway.experiments import catalogue
from longway.shortcuts import Clock, pose
from longway.shortcuts.optima.engines import optima_of
from longway.tables.writer import write_table

CONFORMANCE = Path(__file__).parent.parent / "tests" / "conformance"
DATA = Path(os.environ.get("LONGWAY_DATA", "")).resolve()
MUSHROOM = """cap_shape cap_surface cap_colour bruises odor gill_attachment gill_spacing gill_size
gill_colour stalk_shape stalk_root surface_above surface_below colour_above colour_below veil_type
veil_colour rings ring_type spores population habitat"""
POISONOUS = """poisonous == (odor not in ('a', 'l', 'n') or spores == 'r'
    or (odor == 'n' and surface_below == 'y' and colour_above != 'n')
    or (habitat == 'l' and cap_colour == 'w'))"""
#: Runs the command, and reports its own peak memory: that of a child would include its parent's.
CHILD = """import atexit, sys
from longway.cli import main
peak = lambda: next(l for l in open('/proc/self/status') if l.startswith('VmHWM')).split()[1]
atexit.register(lambda: print(peak(), file=sys.stderr))
main()"""


def measure(*arguments):
    start = time.perf_counter()
    command = [sys.executable, "-c", CHILD, *map(str, arguments), "--json"]
    done = subprocess.run(command, cwd=CONFORMANCE, capture_output=True, text=True, check=True)
    return json.loads(done.stdout), time.perf_counter() - start, int(done.stderr) / 1024


def show(title, *arguments):
    result, seconds, megabytes = measure("audit", *arguments)
    count = result["optima"] if len(result["optima"] or "") in range(1, 16) else None
    count = count or (f"10^{result['log10_optima']:.1f}" if result["exact"] else "a bound")
    verdict = f"shortcut_free={result['shortcut_free']}, left out {result['left_out']}"
    print(f"{title}: {count}, {verdict}, {seconds:.1f} s, {megabytes:.0f} MB", flush=True)
    return seconds, megabytes


def conformance():
    cases, times = json.loads((CONFORMANCE / "cases.json").read_text()), []
    for command, key in (("audit", "optima"), ("plan", "cost")):
        for case in cases[command]:
            result, seconds, _ = measure(command, *case["args"])
            assert result[key] == case[key], case
            times.append(seconds)
    print(f"{len(times)} cases: median {statistics.median(times):.2f} s, most {max(times):.2f} s")


def large():
    """Each case to its end, and how long its verdict alone takes, relative to a trivial audit."""
    cases = json.loads((CONFORMANCE / "large.json").read_text())
    trivial = measure("audit", "tasks/xor3.toml")[1]
    for case in cases["audit"] + cases["verdict"]:
        seconds, _ = show(case["args"][0], *case["args"])
        start = time.perf_counter()
        space = optima_of(pose(CONFORMANCE / case["args"][0], {}), Clock(None))
        assert next(space.shortcuts())
        verdict = time.perf_counter() - start
        print(f"  {seconds / trivial:.1f} trivial audits; the verdict alone takes {verdict:.2f} s")
    for case in cases["plan"]:
        result, seconds, megabytes = measure("plan", *case["args"])
        assert (result["cost"], result["optimal"]) == (case["cost"], True)
        print(f"plan {case['args'][0]}: {case['cost']}, {seconds:.1f} s, {megabytes:.0f} MB")


def long_addition(folder):
    names, costs = [f"{name}[{i}]" for name in "ab" for i in range(100)], []
    for rows in (3000, 30_000, 300_000):
        digits = np.random.default_rng(0).integers(10, size=(rows, 200))
        np.savetxt(folder / "rows.csv", digits, "%d", ",", header=",".join(names), comments="")
        costs.append(
            show(
                f"{rows} rows",
                "tasks/addition100.toml",
                "--support",
                folder / "rows.csv",
                "--time-limit",
                "inf",
            )
        )
    print(
        "the last tenfold: {:.1f} times the time, {:.1f} the memory".format(
            *np.divide(*costs[:0:-1])
        )
    )


def bdd_oia(folder):
    rows = lw.data.load_bdd_oia().values.tolist()
    for name in ("bdd-oia", "bdd-oia-paper"):
        knowledge = catalogue.task(name)
        write_table(folder / "bdd.csv", [slot.name for slot in knowledge.slots], rows)
        options = [knowledge.source, "--support", folder / "bdd.csv", "--contradictions", "drop"]
        for extra in ([], ["--extractor", "disentangled"]):
            show(" ".join([name, *extra]), *options, *extra)
            show(" ".join([name, *extra, "--reconstruction"]), *options, *extra, "--reconstruction")


def mushroom(folder):
    lines = (DATA / "mushroom" / "agaricus-lepiota.data").read_text().split()
    rows, names = [line.split(",") for line in lines], MUSHROOM.split()
    concepts = {name: sorted({row[i] for row in rows}) for i, name in enumerate(names, 1)}
    task = lw.Knowledge(concepts=concepts, labels={"poisonous": "bool"}, rules={"rule": POISONOUS})
    task.save(folder / "mushroom.toml")
    write_table(
        folder / "mushroom.csv", ["poisonous", *names], ([r[0] == "p", *r[1:]] for r in rows)
    )
    for extractor in ("declared", "entangled"):
        options = ["--support", folder / "mushroom.csv", "--extractor", extractor]
        show(f"mushroom, {extractor}", folder / "mushroom.toml", *options)


def road_r(folder):
    show("road-r --labels holds", DATA / "knowledge" / "road-r.cnf", "--labels", "holds")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name, job in (("bdd-oia", bdd_oia), ("mushroom", mushroom), ("knowledge", road_r)):
            job(Path(scratch)) if (DATA / name).exists() else print(f"{name}: skipped")
        long_addition(Path(scratch))
    large()
    conformance()
