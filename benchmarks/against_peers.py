"""The reasoning layer beside KLay and DeepProbLog: -log p(y|x) from logits, forward and backward.

    pip install klaycircuits pysdd problog && pip install --no-deps deepproblog
    python benchmarks/against_peers.py ROAD-R.cnf [SECONDS]

One thread, float32. DeepProbLog gets SECONDS for each batch (60 by default; 0 leaves it out),
compiling included, though only its evaluation is timed. Every peer's values and gradients are
checked against ours. Operations are those that reach torch's dispatcher in one step, less views.
Ours are counted on the CPU and on the `meta` device, which takes an accelerator's path, and the
larger count is given. KLay's path is the same on a CPU and on CUDA.
"""

import multiprocessing
import statistics
import sys
import time
from pathlib import Path

import peer_deepproblog as problog
import peer_klay as klay
import torch
from pysat.formula import CNF
from torch.utils._python_dispatch import TorchDispatchMode

import longway as lw
from longway.experiments.multi_digit import addition
from longway.nn.reasoning.concepts import logit_shape

TASKS = Path(__file__).parent.parent / "tests" / "conformance" / "tasks"
BATCHES = (64, 256)


def resized(name, **variables):
    tables = lw.Knowledge.load(TASKS / f"{name}.toml").tables
    for role in ("concepts", "labels"):
        tables[role] = {key: variables.get(key, kind) for key, kind in tables[role].items()}
    return lw.Knowledge(**tables)


def cases(road):
    """A name, the knowledge, KLay's circuit, any that is wired by hand, and a ProbLog program."""
    yield "addition", resized("addition"), klay.digit_sum(2), None, problog.DIGIT_SUM
    for n in (2, 4, 15):
        circuits = klay.ripple_carry(n), klay.wired_adder(n)
        yield f"addition, {n} digits", addition(n), *circuits, problog.addition(n)
    yield "sum of 10 digits", resized("sum-of-10"), klay.digit_sum(10), None, problog.DIGIT_SUM
    for n in (20, 100):
        knowledge = resized("xor100", g=f"bit[{n}]")
        yield f"parity, {n} bits", knowledge, klay.parity(n), None, problog.PARITY
    yield "4x4 Sudoku", resized("sudoku4"), klay.sudoku(), None, problog.sudoku()
    formula = CNF(from_file=road)
    formula = formula.nv, formula.clauses
    yield "ROAD-R", lw.Knowledge.load(road), klay.cnf(*formula), None, problog.cnf(*formula)


def batch_for(reasoner, rows):
    """Normal logits, and the labels of uniformly drawn concepts. Every Sudoku is called valid."""
    generator = torch.Generator().manual_seed(rows)
    logits = {
        name: torch.randn(rows, *logit_shape(v), generator=generator).requires_grad_()
        for name, v in reasoner.concepts.items()
    }
    drawn = reasoner({k: torch.zeros_like(x) for k, x in logits.items()}).sample(
        generator=generator
    )
    return logits, {name: drawn[name] | (name == "valid") for name in reasoner.labels}


def step_of(loss, logits, labels):
    def step():
        losses = loss(logits, labels)
        return losses.detach(), torch.autograd.grad(losses.mean(), list(logits.values()))

    return step


def milliseconds(steps, turns=7, seconds=0.05):
    """The median time of each step. They take turns, so that a slow spell hits all alike."""
    times = {name: [] for name in steps}
    for _ in range(turns):
        for name, step in steps.items():
            step()
            end = time.perf_counter() + seconds
            while (start := time.perf_counter()) < end:
                step()
                times[name].append(time.perf_counter() - start)
    return {name: 1000 * statistics.median(found) for name, found in times.items()}


class Counting(TorchDispatchMode):
    launched = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.launched += not operation.is_view
        return operation(*args, **kwargs or {})


def operations(loss, batch, device="cpu"):
    logits = {name: x.detach().to(device).requires_grad_() for name, x in batch[0].items()}
    step = step_of(loss, logits, {name: y.to(device) for name, y in batch[1].items()})
    with Counting() as counting:
        step()
    return counting.launched


def loss_of(reasoner):
    return lambda logits, labels: -reasoner(logits).log_prob(labels)


def agree(found, expected):
    torch.testing.assert_close(found, expected, rtol=2e-3, atol=2e-6)


def deepproblog(program, logits, labels, expected, limit):
    y = next(iter(labels.values()), torch.zeros(len(expected[0]), dtype=torch.long))
    numbers = [int("".join(map(str, row))) for row in y.reshape(len(y), -1).tolist()]
    receiver, sender = multiprocessing.Pipe()
    arguments = program, [x.detach().numpy() for x in logits.values()], numbers, sender
    process = multiprocessing.Process(target=problog.run, args=arguments)
    process.start()
    sender.close()
    result = receiver.recv() if receiver.poll(limit) else None
    process.kill()
    process.join()
    if result is None:
        return None
    agree((torch.from_numpy(result[1]), tuple(map(torch.from_numpy, result[2]))), expected)
    return 1000 * result[0]


def race(knowledge, circuit, wired, rows):
    reasoner, plain = (lw.nn.Reasoner(knowledge, kernel=on) for on in (True, False))
    losses = {"kernel": loss_of(reasoner), "plain": loss_of(plain)}
    for title, (built, *encoding) in {"KLay": circuit, "wired": wired or (None,)}.items():
        for semiring in ("real", "log") if built else ():
            losses[f"{title} {semiring}"] = klay.loss_of(built, semiring, *encoding)
    batch = batch_for(reasoner, rows)
    steps = {name: step_of(loss, *batch) for name, loss in losses.items()}
    expected = steps["kernel"]()
    for step in steps.values():
        agree(step(), expected)
    times = milliseconds(steps)
    counts = {name: operations(loss, batch) for name, loss in losses.items() if "log" in name}
    on_cpu = operations(losses["plain"], batch)
    counts["plain"] = max(on_cpu, operations(loss_of(plain.to("meta")), batch, "meta"))
    return times, counts, batch, expected


def summary(title, leads):
    least = min(leads, key=leads.get)
    mean = statistics.geometric_mean(leads.values())
    print(f"{title}: {mean:.1f} times in the geometric mean, least {leads[least]:.2f} ({least})")


def main(road, limit="60"):
    torch.set_num_threads(1)
    timed = ["kernel", "plain", "KLay real", "KLay log", "wired real", "wired log"]
    counted = ["plain", "KLay log", "wired log"]
    headers = [*timed, "DeepProbLog", *(f"operations, {name}" for name in counted)]
    print(f"| task | batch | {' | '.join(headers)} |")
    results = {rows: {} for rows in BATCHES}
    for name, knowledge, circuit, wired, program in cases(road):
        seconds = float(limit)
        for rows in BATCHES:
            times, counts, batch, expected = race(knowledge, circuit, wired, rows)
            slow = deepproblog(program, *batch, expected, seconds) if seconds else None
            seconds *= bool(slow)
            cells = [f"{times[key]:.3f}" if key in times else "" for key in timed]
            cells += [f"{slow:,.0f}" if slow else "-", *(str(counts.get(k, "")) for k in counted)]
            print(f"| {name} | {rows} | {' | '.join(cells)} |", flush=True)
            results[rows][name] = times
    for rows, found in results.items():
        kernel = {n: min(t["KLay real"], t["KLay log"]) / t["kernel"] for n, t in found.items()}
        summary(f"Batch {rows}, the kernel over KLay's faster mode", kernel)
        plain = {n: t["KLay log"] / t["plain"] for n, t in found.items()}
        summary(f"Batch {rows}, the plain path over KLay's log mode", plain)


if __name__ == "__main__":
    main(*sys.argv[1:])
