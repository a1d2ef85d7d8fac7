"""A home or a cache folder that cannot be used, as in a container."""

import os

import pytest

from longway import files
from longway.data.datasets import bdd_oia, cle4evr, mnist
from longway.data.folders import cache_folder
from longway.errors import DataError
from longway.experiments import catalogue


@pytest.fixture(params=["closed", "a file", "no home"])
def cause(request, tmp_path, monkeypatch):
    if request.param == "no home":
        monkeypatch.setenv("LONGWAY_CACHE", "~/cache")
        monkeypatch.setattr(os.path, "expanduser", lambda path: path)
        return "Set LONGWAY_CACHE"
    (tmp_path / "a file").touch()
    # Permissions do not stop root, but nobody can look into a folder with so long a name.
    name = "x" * 300 if request.param == "closed" else "a file"
    monkeypatch.setenv("LONGWAY_CACHE", str(tmp_path / name))
    return "cannot be written"


def test_reading_finds_nothing_and_writing_is_refused_clearly(cause):
    with pytest.raises(DataError, match="not on this machine"):
        mnist.load_mnist(full=True)
    with pytest.raises(DataError, match="not rendered yet"):
        cle4evr.load_cle4evr(catalogue.task("cle4evr"))
    with pytest.raises(DataError, match="not found"):
        bdd_oia.load_bdd_oia()
    with pytest.raises(DataError, match=cause):
        files.write_text(cache_folder() / "mnist" / "file", "")
