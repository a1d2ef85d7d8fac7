"""What a process imports, and what it leaves alone."""

import subprocess
import sys

import pytest

import longway as lw


def python(code, *arguments, folder=None):
    command = [sys.executable, "-c", f"import gc, sys; gc.enable()\n{code}", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True, cwd=folder).stdout


@pytest.mark.slow
def test_the_library_imports_little_and_leaves_the_collector_alone():
    code = """
import longway as lw
print("numpy" in sys.modules)
frozen = gc.get_freeze_count()
lw.knowledge.Knowledge, lw.audit, lw.diagnose
print(sorted({"scipy.sparse", "scipy.special", "torch"} & sys.modules.keys()))
print(gc.isenabled(), gc.callbacks, gc.get_freeze_count() - frozen)
"""
    assert python(code).splitlines() == ["False", "[]", "True [] 0"]


def test_a_name_that_is_no_part_of_the_library():
    assert not any(hasattr(lw, name) for name in ("nothing", "__wrapped__", "a.b", ""))


def test_the_command_line_still_collects_garbage_and_flushes_a_users_file(tmp_path):
    (tmp_path / "own.py").write_text("log = open('log', 'w')\ndef say(): log.write('said')\n")
    code = """
import contextlib, weakref
from longway.cli import main
with contextlib.suppress(SystemExit):
    main()
from longway.cli.common import import_function
import_function("own:say")()
gc.collect()
class Node: pass
node = Node()
node.next, gone = node, weakref.ref(node)
del node
kept = [[] for _ in range(50_000)]
print(gc.get_freeze_count() > 10_000, gone())
"""
    assert python(code, "--version", folder=tmp_path).splitlines()[-1] == "True None"
    assert (tmp_path / "log").read_text() == "said"
