"""The examples in the package's docstrings run, and print what they show.

An example may use `dc` for dualcat and `np` for NumPy without importing them.
"""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import dualcat as dc

PACKAGE = Path(dc.__file__).parent
MODULES = sorted(
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in PACKAGE.rglob("*.py")
    if ">>> " in path.read_text(encoding="utf-8")
)


@pytest.mark.parametrize("name", MODULES)
def test_a_modules_examples_print_what_they_show(name, tmp_path, monkeypatch):
    if name in ("dualcat.io.files", "dualcat.io.checkers.model"):
        pytest.importorskip("stormpy")
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(
        importlib.import_module(name),
        globs={"dc": dc, "np": np},
        verbose=False,
        optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS,
    )
    assert attempted
    assert not failed


def test_every_public_function_and_class_has_an_example():
    packages = [dc, *filter(inspect.ismodule, (getattr(dc, name) for name in dc.__all__))]
    public = [getattr(package, name) for package in packages for name in package.__all__]
    lacking = [
        f"{each.__module__}.{each.__name__}"
        for each in filter(callable, public)
        # Without the heading, the API page would show the example as prose.
        if not re.search(r"Examples:\n +>>> ", each.__doc__ or "")
    ]
    assert not lacking
