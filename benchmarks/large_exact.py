"""What large rules cost, and whether exact inference on them is right. One thread.

    python benchmarks/large_exact.py [costs] [accuracy] [sum] [growth]

Each task runs in a process of its own. The DIMACS files must be under $LONGWAY_DATA.
"""

import itertools
import json
import multiprocessing
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from scipy.fft import next_fast_len

import longway as lw
from longway.knowledge.inference import needed
from longway.nn.reasoning.concepts import logit_shape
from longway.text import grid

ROOT = Path(__file__).parent.parent
CONFORMANCE = ROOT / "tests" / "conformance"
BATCH = 64


def alone(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measured, function, *arguments).result()


def measured(function, *arguments):
    torch.set_num_threads(1)
    return [*function(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024]


def seconds(function, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def random_logits(knowledge, rows, scale=1.0, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    shapes = {name: (rows, *logit_shape(v)) for name, v in knowledge.concepts.items()}
    draws = {n: torch.randn(shape, generator=generator, dtype=dtype) for n, shape in shapes.items()}
    return {name: (scale * own).requires_grad_() for name, own in draws.items()}


def random_labels(knowledge, rows, seed):
    """Of random concepts that admit one."""
    if not knowledge.labels:
        return {}
    random, sizes = np.random.default_rng(seed), knowledge.forms.sizes
    if "p" in knowledge.labels:
        return {"p": torch.from_numpy(random.random((rows, 8)).argsort())}
    vectors = random.integers(sizes, size=(rows, len(sizes)), dtype=np.int32)
    models = knowledge.forms.lister.completions(vectors, knowledge.label_slots)[1]
    found = torch.from_numpy(models if len(models) == rows else vectors).long()
    return {n: found[:, v.slots].reshape(rows, *v.shape) for n, v in knowledge.labels.items()}


def cost(path, models=None):
    """The time to be ready, and that of a step. Ten steps of descent must lower the loss."""
    start = time.perf_counter()
    knowledge = lw.Knowledge.load(path)
    inference = "factored" if "sudoku" in path.name else "exact"
    reasoner = lw.nn.Reasoner(knowledge, inference=inference)
    ready = time.perf_counter() - start
    assert models is None or knowledge.models == int(models)
    logits = random_logits(knowledge, BATCH)
    optimizer = torch.optim.Adam(logits.values(), 0.1)
    losses = []

    def step(labels):
        optimizer.zero_grad()
        loss = -reasoner(logits).log_prob(labels).mean()
        loss.backward()
        losses.append(loss.item())

    step(random_labels(knowledge, BATCH, 0))  # the kernel is loaded
    labels = random_labels(knowledge, BATCH, 1)
    new, again = seconds(lambda: step(labels)), seconds(lambda: step(labels), 3)
    for _ in range(10):
        optimizer.step()
        step(labels)
    assert losses[-1] < losses[1]
    cells = reasoner.engine.description, f"{ready:.1f}", f"{1e3 * new:.0f}", f"{1e3 * again:.0f}"
    return path.name, inference, *cells


def refusal(path):
    start = time.perf_counter()
    inference = needed(lw.Knowledge.load(path)).inference
    return path.name, inference, f"{time.perf_counter() - start:.1f}"


def costs():
    cases = json.loads((CONFORMANCE / "large.json").read_text())["check"]
    outside = Path(os.environ["LONGWAY_DATA"])
    counted = [
        (outside / name[len("../data/") :] if "../" in name else CONFORMANCE / name, case["models"])
        for case in cases
        for name in case["args"]
    ]
    names = "addition100", "sum-of-1024", "product3", "order8", "sudoku9"
    others = [(CONFORMANCE / "tasks" / f"{name}.toml",) for name in names]
    header = ["task", "inference", "form", "ready, s", "new labels, ms", "again, ms", "MB"]
    print(grid([header, *(alone(cost, *arguments) for arguments in counted + others)]))
    print("Finding that exact inference is out of reach:", alone(refusal, *others[-1]))


# Against independent code, which shares nothing with longway's


def sum_by_recurrence(logits, labels):
    log_probs, totals = logits["d"].log_softmax(-1), []
    for row, y in zip(log_probs, labels["y"].tolist(), strict=True):
        table = row[0]
        for count, digit in enumerate(row[1:], 1):
            shifted = (
                torch.nn.functional.pad(table + digit[v], (v, 9 - v), value=-1e30)
                for v in range(10)
            )
            table = torch.stack(list(shifted)).logsumexp(0)[: min(y, 9 * count + 9) + 1]
        totals.append(table[y])
    return torch.stack(totals)


def product_by_enumeration(logits, labels):
    a, b = (logits[name].log_softmax(-1) for name in "ab")
    a, b = ((x[:, 0, :, None, None] + x[:, 1, None, :, None] + x[:, 2, None, None]) for x in (a, b))
    products = torch.arange(1000)[:, None] * torch.arange(1000)
    wanted = labels["y"] @ 10 ** torch.arange(5, -1, -1)
    pairs = zip(a.flatten(1), b.flatten(1), wanted, strict=True)
    return torch.stack([(p[:, None] + q)[products == y].logsumexp(0) for p, q, y in pairs])


def order_by_enumeration(logits, labels):
    rising = torch.tensor(list(itertools.combinations(range(10), 8)))
    rows = zip(logits["d"].log_softmax(-1), labels["p"], strict=True)
    return torch.stack([own[order, rising].sum(1).logsumexp(0) for own, order in rows])


def errors(name, scale):
    knowledge = lw.Knowledge.load(CONFORMANCE / "tasks" / f"{name}.toml")
    labels = random_labels(knowledge, 6, 0)
    if name == "sum-of-1024":
        labels = {"y": torch.tensor([0, 3, 1500, 4608, 7000, 9216])}
    if name == "product3":
        labels["y"][:2] = torch.tensor([[9, 9, 8, 0, 0, 1], [0] * 6])
    reference = REFERENCES[name]
    logits = random_logits(knowledge, 6, scale, torch.float64)
    found = lw.nn.Reasoner(knowledge)(logits).log_prob(labels)
    ours, worst = torch.autograd.grad(found.sum(), list(logits.values())), [0.0, 0.0]
    for row in range(6):
        own = {key: value[row : row + 1] for key, value in (logits | labels).items()}
        expected = reference(own, own)[0]
        theirs = torch.autograd.grad(expected, list(logits.values()))
        gaps = [(a[row] - b[row]).abs().max().item() for a, b in zip(ours, theirs, strict=True)]
        worst = np.maximum(worst, [abs((found[row] - expected).item()), max(gaps)])
    return name, scale, f"{found.min():.0f}", *(f"{gap:.0e}" for gap in worst)


REFERENCES = {
    "sum-of-1024": sum_by_recurrence,
    "product3": product_by_enumeration,
    "order8": order_by_enumeration,
}


def accuracy():
    header = ["task", "logits' deviation", "least log p", "error", "of the gradient"]
    print(grid([header, *(alone(errors, n, s)[:-1] for n in REFERENCES for s in (1, 10, 300))]))


def bare_fft(logits, y):
    chances = logits.softmax(-1)
    while chances.shape[1] > 1:
        width = 2 * chances.shape[2] - 1
        size = next_fast_len(width, real=True)
        left, right = torch.fft.rfft(chances, size).unflatten(1, (-1, 2)).unbind(2)
        chances = torch.fft.irfft(left * right, size)[..., :width]
    return chances[:, 0].gather(1, y[:, None]).log()


def against_fft(scale):
    knowledge = lw.Knowledge.load(CONFORMANCE / "tasks" / "sum-of-1024.toml")
    reasoner, logits = lw.nn.Reasoner(knowledge), random_logits(knowledge, BATCH, scale)
    labels = random_labels(knowledge, BATCH, 0)
    ours = seconds(lambda: reasoner(logits).log_prob(labels).sum().backward(), 5)
    bare = seconds(lambda: bare_fft(logits["d"], labels["y"]).sum().backward(), 5)
    return scale, f"{1e3 * ours:.0f}", f"{1e3 * bare:.0f}", f"{ours / bare:.1f}"


def long_sum():
    header = ["logits' deviation", "longway, ms", "bare FFT in float32, ms", "ratio"]
    print(grid([header, *(alone(against_fft, scale)[:-1] for scale in (1, 10, 100))]))


def whole_run(digits, most):
    """One epoch, the run's evaluation, and `predict`, on 300 rows of simulated features."""
    knowledge = lw.Knowledge(
        types={"digit": "0..9"},
        concepts={"d": f"digit[{digits}]"},
        labels={"y": f"0..{most}"},
        rules={"sum": "y == sum(d)"},
        inputs={"x": {"each": ["d"]}},
    )
    truth = torch.randint(10, (300, digits), generator=torch.Generator().manual_seed(0))
    rows = [{f"x[{i}]": torch.eye(10)[v] for i, v in enumerate(d)} | {"y": d.sum()} for d in truth]
    data, runs = lw.data.read_examples(knowledge, rows), []
    torch.optim.Adam([torch.zeros(1)])  # its first use imports much
    trained = seconds(lambda: runs.append(lw.train(knowledge, data, epochs=1)))
    times = trained, seconds(runs[0].evaluated), seconds(lambda: runs[0].predict(data))
    return digits, f"0..{most}", *(f"{own:.1f}" for own in times)


def growth():
    tasks = (2, 18), (2, 999_999), (10, 90), (30, 270), (100, 900), (300, 2700)
    header = ["digits", "y", "train, s", "audit and readings, s", "predict, s", "MB"]
    print(grid([header, *(alone(whole_run, *task) for task in tasks)]))


PARTS = {"costs": costs, "accuracy": accuracy, "sum": long_sum, "growth": growth}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
