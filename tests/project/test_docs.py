"""The code and the task files in the README and the manual."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import tasks
import torch

import longway as lw
from longway.experiments import demo

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]


def marks_of(code):
    if "mnist" not in code:
        return []
    return [pytest.mark.long if "accuracy =" in code else pytest.mark.slow]


BLOCKS = [
    pytest.param(language, code, id=f"{page.name} {language}", marks=marks_of(code))
    for page in PAGES
    for language, code in re.findall(
        r"```(python|toml)\n(.*?)```", page.read_text("utf-8"), re.DOTALL
    )
]


@pytest.fixture
def run_block(monkeypatch, tmp_path):
    """Runs Python code beside a copy of the examples, and returns the names that it leaves."""

    def run(code):
        shutil.copytree(tasks.EXAMPLES, tmp_path / "examples")
        monkeypatch.chdir(tmp_path)
        names = {}
        exec(code, names)
        return names

    return run


@pytest.mark.parametrize(("language", "code"), BLOCKS)
def test_code_in_the_docs_runs(language, code, write, run_block):
    if language == "toml":
        assert lw.Knowledge.load(write("task.toml", code)).models
        return
    names = run_block(code)
    if "accuracy" in names:
        assert names["accuracy"] >= 0.97
    else:
        assert torch.as_tensor(names["loss"]).isfinite()


@pytest.mark.slow
def test_the_own_loop_of_the_readme_in_brief(run_block, rows_per_pair, monkeypatch):
    rows_per_pair(train=40, test=30)
    brief = partial(lw.training.Guide, restarts=2, trial_steps=40)
    monkeypatch.setattr(lw.training, "Guide", brief)
    (code,) = (block.values[1] for block in BLOCKS if "guide.trials(" in block.values[1])
    assert run_block(code)["accuracy"] > 0.5


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("path", sorted(tasks.EXAMPLES.rglob("*.toml")), ids=lambda path: path.name)
def test_example_tasks_are_deterministic(path):
    knowledge = lw.Knowledge.load(path)
    if knowledge.function is not None:
        module, name = knowledge.function.split(":")
        knowledge = knowledge.with_function(runpy.run_path(path.with_name(f"{module}.py"))[name])
    assert knowledge.deterministic


def checked_demo(cli, picture):
    """The demo's results, once they have been seen to tell its story."""
    status, out, err = cli("demo", "--json", "--out", picture)
    result = json.loads(out)
    assert (status, result["optima"]) == (0, "36")
    assert 2 <= result["annotations"] <= 8
    assert result["untaught"]["concept_log_loss"] < 2.1 < result["plain"]["concept_log_loss"]
    assert "MNIST's own labels" in err
    assert result["plain"]["concept_accuracy"] < 0.5
    assert result["guided"]["concept_accuracy"] > 0.94
    assert "mlxtend" in err
    assert picture.read_bytes().startswith(b"\x89PNG")
    return result


@pytest.mark.long
def test_the_demo(cli, tmp_path):
    assert checked_demo(cli, tmp_path / "demo.png")["plain"]["label_accuracy"] > 0.9


@pytest.mark.slow
def test_the_demo_in_brief(cli, tmp_path, rows_per_pair, monkeypatch):
    rows_per_pair(train=100, val=5, test=30)
    monkeypatch.setattr(demo, "_PLAIN_RUNS", 1)
    monkeypatch.setattr(lw, "train", partial(lw.train, restarts=2, trial_steps=80))
    assert checked_demo(cli, tmp_path / "demo.png")["plain"]["label_accuracy"] > 0.5


@pytest.mark.slow
def test_two_processes_at_once_write_nothing_where_they_run(tmp_path):
    code = (
        f"import torch, longway as lw; k = lw.Knowledge.load({str(tasks.path('addition'))!r});"
        "print(lw.nn.Reasoner(k)(dict(a=torch.zeros(10), b=torch.zeros(10))).mode['y'].item())"
    )
    tmp_path.chmod(0o555)
    both = [
        subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, stdout=subprocess.PIPE)
        for _ in range(2)
    ]
    assert [process.communicate()[0].strip() for process in both] == [b"9", b"9"]
    assert os.listdir(tmp_path) == []
