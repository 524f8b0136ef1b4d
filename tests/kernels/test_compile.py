"""The cache of compiled kernels, tried in fresh processes on a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dualcat

INNER = """
from dualcat.arrays import TINY
from dualcat.kernels.compile import kernel

@kernel
def inner():
    return 1 + int(TINY)
"""
OUTER = """
from dualcat.kernels.compile import kernel
from dualcat.kernels.inner import inner

@kernel
def outer():
    return 10 * inner()
"""
CALL = "from dualcat.kernels.outer import outer; print(outer(), len(outer.stats.cache_hits))"


@pytest.fixture
def package(tmp_path):
    copy = tmp_path / "site" / "dualcat"
    source = Path(dualcat.__file__).parent
    shutil.copytree(source, copy, ignore=shutil.ignore_patterns("__pycache__"))
    (copy / "kernels" / "inner.py").write_text(INNER)
    (copy / "kernels" / "outer.py").write_text(OUTER)
    return copy


def run(package, script=CALL, **variables):
    """Return the words that a script prints. `CALL` prints a value, and 1 if it was cached."""
    home = str(package.parents[1] / "home")
    environment = os.environ | {"NUMBA_CACHE_DIR": "", "HOME": home, "XDG_CACHE_HOME": home}
    command = [sys.executable, "-B", "-c", script]
    return subprocess.check_output(
        command, cwd=package.parent, env=environment | variables, text=True
    ).split()


def test_the_cache_is_outside_the_package_and_follows_every_edit(package):
    installed = set(package.rglob("*"))
    assert run(package) == ["10", "0"]
    assert run(package) == ["10", "1"]
    (package / "kernels" / "inner.py").write_text(INNER.replace("1 +", "2 +"))
    assert run(package) == ["20", "0"]
    with (package / "arrays.py").open("a") as constants:
        constants.write("TINY = 5.0\n")
    assert run(package) == ["70", "0"]
    assert set(package.rglob("*")) == installed


def test_kernels_run_without_a_writable_folder(package):
    # Nobody, root included, can make a folder where a file is.
    for blocked in (package.parents[1] / "home", package / "kernels" / "__pycache__"):
        blocked.touch()
    assert run(package) == ["10", "0"]


def test_numbas_cache_folder_is_used_where_it_is_set(package, tmp_path):
    run(package, NUMBA_CACHE_DIR=str(tmp_path / "chosen"))
    assert list(tmp_path.glob("chosen/dualcat/*/outer.*.nbi"))
    assert not (tmp_path / "home").exists()


def test_the_users_own_functions_are_cached_as_usual(package):
    mine = "import numba\n@numba.njit(cache=True)\ndef mine():\n    return 1\n"
    (package.parent / "own.py").write_text(mine)
    run(package, f"{CALL}; import own; own.mine()")
    assert list(package.parent.glob("__pycache__/own.mine-*.nbi"))
