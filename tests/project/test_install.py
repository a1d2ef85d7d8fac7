"""The Makefile's virtual environment, and the versions that it installs. Nothing is downloaded."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import lowest
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[2]
needs_make = pytest.mark.skipif(os.name != "posix" or not shutil.which("make"), reason="no make")

OLD_PYTHON = '#!/bin/sh\n[ "$1" = --version ] && echo Python 3.9.2\n'
#: As Debian's, without python3-venv.
NO_ENSUREPIP = '#!/bin/sh\n[ "$1" != -m ] || { mkdir -p "$3/bin"; exit 1; }\n'


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "a checkout"
    shutil.copytree(ROOT / ".ci", folder / ".ci")
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, folder)
    return folder


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def installed(checkout):
    """Gives it a `.venv` as `make demo` leaves one, in which pip and longway only print."""
    folder = checkout / ".venv"
    venv.create(folder, symlinks=True)
    says = f"pip 25.0 from {folder}/lib/python3.11/site-packages/pip (python 3.11)"
    script(folder / "bin/pip", f'#!/bin/sh\n"{folder}/bin/python" -Sc "" && echo "{says}"\n')
    script(folder / "bin/longway", "#!/bin/sh\necho the demo ran\n")
    (folder / ".installed").touch()
    return folder


def make_demo(checkout, *variables):
    own = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    own.pop("PIP_EXTRA_INDEX_URL", None)
    command = ["make", "demo", "INSTALL=@echo pip got", *variables]
    return subprocess.run(command, cwd=checkout, env=own, capture_output=True, text=True)


@needs_make
@pytest.mark.parametrize(
    ("python", "cause"),
    [
        (OLD_PYTHON, "is Python 3.9.2. longway needs Python 3.11 or later"),
        (NO_ENSUREPIP, "install python3-venv"),
        (None, "cannot be run"),
    ],
    ids=["old", "without venv", "missing"],
)
def test_a_python_that_will_not_do_leaves_nothing_behind(checkout, python, cause):
    if python:
        script(checkout / "python3", python)
    result = make_demo(checkout, f"PYTHON={checkout / 'python3'}")
    assert result.returncode and cause in result.stderr
    assert not (checkout / ".venv").exists()


DAMAGE = {
    "has Python 3.9.2": lambda folder: script(folder / "bin/python", OLD_PYTHON),
    "has no Python": lambda folder: (folder / "bin/python").unlink(),
    "half made": lambda folder: (folder / "bin/pip").unlink(),
}


@needs_make
@pytest.mark.parametrize("cause", [*DAMAGE, "was moved", "is a copy of"])
def test_a_stale_venv_is_neither_used_nor_deleted(checkout, tmp_path, cause):
    folder = installed(checkout)
    assert "the demo ran" in make_demo(checkout).stdout
    if cause in DAMAGE:
        DAMAGE[cause](folder)
    elif cause == "was moved":
        checkout = checkout.rename(tmp_path / "other")
    else:
        checkout = shutil.copytree(checkout, tmp_path / "other", symlinks=True)
    result = make_demo(checkout)
    assert result.returncode and not result.stdout
    assert cause in result.stderr and "rm -rf .venv" in result.stderr
    assert (checkout / ".venv/.installed").exists()


@needs_make
@pytest.mark.skipif(sys.platform != "linux", reason="only there does torch bring CUDA")
def test_a_first_install_says_how_to_get_the_cpu_build(checkout):
    (installed(checkout) / ".installed").unlink()
    assert "whl/cpu make demo\npip got --editable ." in make_demo(checkout).stdout
    assert "pip got" not in make_demo(checkout).stdout


def test_every_requirement_has_a_lower_bound_and_a_pin_that_is_not_below_it():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pairs = (line.split("==") for line in lines if not line.startswith("#"))
    pins = {canonicalize_name(name): Version(version) for name, version in pairs}
    bounds = list(map(Requirement, lowest.lower_bounds()))
    assert len({bound.name for bound in bounds}) == len(bounds), "two extras differ in a bound"
    for bound in bounds:
        (lowest_allowed,) = bound.specifier
        assert Version(lowest_allowed.version) <= pins[canonicalize_name(bound.name)]
