"""The README's example of guidance in your own loop, over several seeds, on one thread.

python benchmarks/own_loop.py [SEED ...]    from the project's root; by default seeds 0 to 9
"""

import re
import statistics
import sys
import time
from pathlib import Path

import torch

torch.set_num_threads(1)
blocks = re.findall(r"```python\n(.*?)```", Path("README.md").read_text("utf-8"), re.DOTALL)
(example,) = (block for block in blocks if "seed := 0" in block)
accuracies = []
for seed in map(int, sys.argv[1:] or range(10)):
    names = {}
    start = time.perf_counter()
    exec(example.replace("seed := 0", f"seed := {seed}"), names)
    accuracies.append(float(names["accuracy"]))
    print(f"seed {seed}: {accuracies[-1]:.2%} in {time.perf_counter() - start:.0f} s", flush=True)
print(f"{min(accuracies):.1%} to {max(accuracies):.1%}, mean {statistics.fmean(accuracies):.1%}")
