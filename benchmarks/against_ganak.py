"""The audit beside the exact model counter Ganak, on the same counts.

    pip install pyganak && python benchmarks/against_ganak.py [SECONDS]

Each case runs in a process of its own, since Ganak has no time-out, and both sides are timed inside
it. Ours is the whole of `audit`, evidence included, from the task file. Ganak's is the count alone:
building its formula is not timed.
"""

import itertools
import json
import multiprocessing
import sys
import time
from pathlib import Path

import pyganak

import longway as lw
from longway.shortcuts.problem.clock import Clock
from longway.shortcuts.problem.posing import pose
from longway.shortcuts.search.obligations import row_tables
from longway.shortcuts.search.relations import Relations
from longway.shortcuts.search.unknowns import Unknowns

CONFORMANCE = Path(__file__).parent.parent / "tests" / "conformance"
LARGE = ("xor100", "addition15", "sum-of-10", "sudoku4")  # their supports cannot be listed


def cases():
    """Every conformance case that needs no more than a task, a support and an extractor."""
    for case in json.loads((CONFORMANCE / "cases.json").read_text())["audit"]:
        task, *flags = case["args"]
        options = dict(zip((flag[2:] for flag in flags[::2]), flags[1::2], strict=False))
        plain = len(flags) == 2 * len(options) and options.keys() <= {"support", "extractor"}
        if plain and options.get("extractor") != "permuted" and Path(task).stem not in LARGE:
            yield task, options
    yield "tasks/sum-parity.toml", {"extractor": "disentangled"}
    yield "tasks/distance.toml", {"extractor": "disentangled"}
    yield "tasks/weighted-mod.toml", {"extractor": "disentangled"}
    yield "tasks/xor8.toml", {"extractor": "entangled"}


def formula(task, options):
    """One-hot variables for the map, and for each distinct row the clauses that keep its label.

    A row's relation is written as the prefixes that lead out of it, or for two variables as support
    clauses, whichever applies. There are no auxiliary variables, so models are maps.
    """
    problem = pose(task, options)
    unknowns, clock = Unknowns(problem), Clock(None)
    starts = list(itertools.accumulate(unknowns.sizes, initial=1))
    clauses = set()
    for start, stop in itertools.pairwise(starts):
        clauses.add(tuple(range(start, stop)))
        clauses.update((-a, -b) for a, b in itertools.combinations(range(start, stop), 2))
    for table in row_tables(problem.supports[0], unknowns, Relations(), clock):
        for relation, scope in table.constraints(clock):
            prefixes = [((), 0)]
            for variable, layer, size in zip(
                scope, relation.diagram.layers, relation.diagram.sizes, strict=True
            ):
                for literals, node in prefixes:
                    if len(layer[node]) < size:
                        clauses.add((*literals, *(starts[variable] + p for p in layer[node])))
                prefixes = [
                    ((*literals, -(starts[variable] + position)), child)
                    for literals, node in prefixes
                    for position, child in layer[node].items()
                ]
    kept = {tuple(sorted(set(c))) for c in clauses if not any(-literal in c for literal in c)}
    return starts[-1] - 1, sorted(kept)


def race(task, options, pipe):
    task = CONFORMANCE / task
    options = {k: CONFORMANCE / v if k == "support" else v for k, v in options.items()}
    start = time.perf_counter()
    ours = lw.audit(task, **options).optima
    seconds = time.perf_counter() - start
    variables, clauses = formula(task, options)
    pipe.send((ours, seconds))
    start = time.perf_counter()
    counter = pyganak.Counter()
    counter.new_vars(variables)
    for clause in clauses:
        counter.add_clause(list(clause))
    pipe.send((counter.count(), time.perf_counter() - start))


def main(limit=30.0):
    lead, ratios = [], []
    for task, options in cases():
        receiver, sender = multiprocessing.Pipe()
        process = multiprocessing.Process(target=race, args=(task, options, sender))
        process.start()
        ours, our_time = receiver.recv()
        theirs, their_time = receiver.recv() if receiver.poll(limit) else (None, limit)
        process.kill()
        process.join()
        assert theirs in (ours, None), (task, options, ours, theirs)
        lead.append(our_time - their_time)
        ratios += [their_time / our_time] * (their_time > 5)
        name = " ".join([Path(task).stem, *(Path(value).stem for value in options.values())])
        mark = ">" if theirs is None else " "
        print(f"{name:36} longway {our_time:6.3f} s   Ganak {mark}{their_time:7.3f} s", flush=True)
    print(f"{len(lead)} cases. We take at most {max(lead):.3f} s longer.")
    if ratios:
        print(f"Where Ganak needs over 5 s ({len(ratios)}), the least lead is {min(ratios):.0f}x.")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
