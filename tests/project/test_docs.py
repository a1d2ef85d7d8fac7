"""The code and the task files in the README and the manual."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import tasks

import longway as lw

ROOT = Path(__file__).parents[2]
BLOCKS = [
    pytest.param(language, code, id=f"{page.name} {language}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for language, code in re.findall(
        r"```(python|toml)\n(.*?)```", page.read_text("utf-8"), re.DOTALL
    )
]


@pytest.mark.parametrize(("language", "code"), BLOCKS)
def test_code_in_the_docs_runs(language, code, write, monkeypatch):
    if language == "toml":
        assert lw.Knowledge.load(write("task.toml", code)).models
        return
    monkeypatch.chdir(ROOT)
    names = {}
    exec(code, names)
    assert names["loss"].isfinite()


@pytest.mark.parametrize("path", sorted(tasks.EXAMPLES.rglob("*.toml")), ids=lambda path: path.name)
def test_example_tasks_are_deterministic(path):
    assert lw.Knowledge.load(path).deterministic


def test_the_demo(cli, tmp_path):
    status, out, err = cli("demo", "--json", "--out", tmp_path / "demo.png")
    result = json.loads(out)
    assert (status, result["optima"], result["annotations"]) == (0, "36", 2)
    assert result["plain"]["concept_accuracy"] < 0.5 < 0.9 < result["plain"]["label_accuracy"]
    assert result["guided"]["concept_accuracy"] > 0.94
    assert "mlxtend" in err
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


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
