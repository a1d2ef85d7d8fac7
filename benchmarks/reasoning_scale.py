"""How the reasoning layer grows with digits and with the batch, and its share of a training step.

python benchmarks/reasoning_scale.py
"""

import multiprocessing
import statistics
import time
import tracemalloc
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
    for digits in (1, 15):
        print(f"{digits}-digit addition: reasoning is {share(digits):.1%} of a training step")


if __name__ == "__main__":
    main()
