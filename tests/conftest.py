import os
import random
import tempfile
from pathlib import Path

import pytest
import torch

from longway.cli import main
from longway.data import ImagePool
from longway.knowledge.compiler import ordering
from longway.nn import Reasoner

torch.set_num_threads(1)
OUTSIDE_DATA = os.environ.get("LONGWAY_DATA")
STARTUP = str(Path(__file__).with_name("startup"))


@pytest.fixture(scope="session")
def caches(tmp_path_factory):
    return tmp_path_factory.mktemp("caches")


@pytest.fixture(autouse=True)
def environment(monkeypatch, caches):
    """No outside data and an empty cache. New processes get one thread, and start quickly."""
    monkeypatch.delenv("LONGWAY_DATA", raising=False)
    # Not mktemp, which lists the folders of all earlier tests to number a new one.
    monkeypatch.setenv("LONGWAY_CACHE", tempfile.mkdtemp(dir=caches))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("PYTHONPATH", STARTUP, prepend=os.pathsep)


@pytest.fixture
def outside():
    """The path of other people's data under $LONGWAY_DATA, or a skip."""

    def find(name):
        if not OUTSIDE_DATA or not os.path.exists(path := os.path.join(OUTSIDE_DATA, name)):
            pytest.skip(f"{name} is outside data, and is not under $LONGWAY_DATA")
        return os.path.abspath(path)

    return find


@pytest.fixture
def any_order(seed, monkeypatch):
    """For every third seed, the compiler gets a random order: no result may depend on it."""

    def shuffled(condition, variables, labels, blocks):
        yield ordering._together(random.Random(seed).sample(variables, len(variables)), blocks)

    if seed % 3 == 0:
        monkeypatch.setattr(ordering, "candidates", shuffled)


@pytest.fixture
def as_on_a_device(monkeypatch):
    """The CPU rounds and draws as the stand-in device does, so that whole runs can be compared.

    It takes the plain path, and its random numbers do not depend on their precision.
    """
    rand, exponential = torch.rand, torch.Tensor.exponential_

    def in_float32(tensor, **options):
        return tensor.copy_(exponential(tensor.float(), **options))

    monkeypatch.setattr(torch.Tensor, "exponential_", in_float32)
    monkeypatch.setattr(torch, "rand", lambda *a, dtype=None, **own: rand(*a, **own).to(dtype))
    monkeypatch.setitem(Reasoner.__init__.__kwdefaults__, "kernel", False)


@pytest.fixture
def rows_per_pair(monkeypatch):
    """Overrides the sizes of the splits that any code draws from a pool of images."""

    def override(**sizes):
        examples = ImagePool.examples
        monkeypatch.setattr(ImagePool, "examples", lambda *a, **own: examples(*a, **own | sizes))

    return override


@pytest.fixture
def cli(capsys):
    """Runs a command, and returns its exit status, stdout and stderr."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def write(tmp_path):
    def save(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save
