"""The reasoning layer's growth, its threads, its predictions, and its share of a training step.

python benchmarks/reasoning_scale.py
"""

import multiprocessing
import statistics
import time
import timeit
import tracemalloc
from functools import partial
from operator import attrgetter, methodcaller
from pathlib import Path

import torch

import longway as lw
from longway.experiments.multi_digit import addition


def inputs(digits, rows):
    logits = {name: torch.randn(rows, digits, 10, requires_grad=True) for name in "ab"}
    y = torch.randint(9, (rows, digits + 1))
    y[:, 0] %= 2
    return logits, {"y": y}


def step(reasoner, logits, labels):
    start = time.perf_counter()
    loss = -reasoner(logits).log_prob(labels).mean()
    gradients = torch.autograd.grad(loss, list(logits.values()))
    return time.perf_counter() - start, gradients


def compiling(digits):
    """In a new process: the seconds from the rule to the layer, and the process's peak in MB."""
    build = lw.nn.Reasoner
    start = time.perf_counter()
    build(addition(digits))
    status = Path("/proc/self/status").read_text().split("VmHWM:")[1]
    return time.perf_counter() - start, int(status.split()[0]) / 1024


def growth(digits, rows):
    """Milliseconds for a step, and the megabytes that the kernel allocates."""
    arguments = lw.nn.Reasoner(addition(digits)), *inputs(digits, rows)
    seconds = statistics.median(step(*arguments)[0] for _ in range(31))
    tracemalloc.start()
    step(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return 1000 * seconds, peak / 2**20


def medians(works, turns=5, repeats=5):
    """The median seconds of each. They take turns, so that a slow spell hits all alike."""
    times = [[] for _ in works]
    for _ in range(turns):
        for work, own in zip(works, times, strict=True):
            own += [timeit.timeit(work, number=1) for _ in range(repeats)][1:]
    return [statistics.median(own) for own in times]


def threads(digits=15, rows=1024):
    """The seconds of a step on one thread, and on two."""
    arguments = lw.nn.Reasoner(addition(digits)), *inputs(digits, rows)

    times = {2: [], 1: []}
    for _ in range(5):
        for count, own in times.items():
            torch.set_num_threads(count)
            own += [step(*arguments)[0] for _ in range(300)]
    return statistics.median(times[1]), statistics.median(times[2])


def predicting(digits=2, rows=256):
    """For each query of a prediction, its seconds with the kernel and without."""
    logits = {name: 4 * x.detach() for name, x in inputs(digits, rows)[0].items()}
    results = [lw.nn.Reasoner(addition(digits), kernel=on)(logits) for on in (True, False)]
    queries = {name: methodcaller(name) for name in ("best", "log_marginals", "log_confidences")}
    for name, query in (queries | {"mode": attrgetter("mode")}).items():
        yield name, *medians([partial(query, result) for result in results])


def share(digits, rows=64):
    """The part of a step of Adam on the default CNN that reasoning takes. The images are noise."""
    reasoner, network = lw.nn.Reasoner(addition(digits)), lw.nn.SmallCNN((1, 28, 28), 10)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    images, labels = torch.rand(2 * rows * digits, 1, 28, 28), inputs(digits, rows)[1]
    shares = []
    for _ in range(200 // digits):
        start = time.perf_counter()
        optimizer.zero_grad()
        a, b = network(images).view(2, rows, digits, 10)
        reasoning, gradients = step(reasoner, {"a": a, "b": b}, labels)
        torch.autograd.backward([a, b], gradients)
        optimizer.step()
        shares.append(reasoning / (time.perf_counter() - start))
    return statistics.median(shares)


def main():
    torch.set_num_threads(1)
    for digits in (100, 200, 400):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            seconds, megabytes = pool.apply(compiling, [digits])
        print(f"compiling {digits} digits: {seconds:.2f} s, {megabytes:.0f} MB with torch")
    base = growth(100, 64)
    for digits, rows in ((100, 64), (200, 64), (400, 64), (100, 256), (100, 1024)):
        milliseconds, megabytes = growth(digits, rows)
        print(
            f"{digits} digits, batch {rows}: {milliseconds:.1f} ms ({milliseconds / base[0]:.1f}x),"
            f" {megabytes:.1f} MB ({megabytes / base[1]:.1f}x)"
        )
    one, two = threads()
    print(f"15 digits, batch 1,024: {1000 * one:.2f} ms, and {one / two:.2f}x on two threads")
    for name, kernel, plain in predicting():
        print(f"{name}, 2 digits, batch 256: {1000 * kernel:.2f} ms, plain {1000 * plain:.2f} ms")
    for digits in (1, 15):
        print(f"{digits}-digit addition: reasoning is {share(digits):.1%} of a training step")


if __name__ == "__main__":
    main()
