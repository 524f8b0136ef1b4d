"""The user's methods and claims, from the Python file that `--define` names."""

from __future__ import annotations

import importlib.util
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dualcat as dc
from dualcat.errors import ModelError

if TYPE_CHECKING:
    from dualcat.theory.claims.claim import Claim

MODULE = "your_definitions"


def definitions(path: Path) -> dict[str, Any]:
    """Run a file, and return what it defines by name."""
    spec = importlib.util.spec_from_file_location(MODULE, path)
    if spec is None or spec.loader is None or not path.is_file():
        raise ModelError(f"--define needs a Python file, which {path} is not")
    module = sys.modules[MODULE] = importlib.util.module_from_spec(spec)
    # As when Python runs the file, it may import its neighbours.
    sys.path.insert(0, folder := str(path.resolve().parent))
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise ModelError(f"{path} raised {error!r}") from error
    finally:
        sys.path.remove(folder)
        # Left out of sys.modules, its functions travel to the workers by value.
        del sys.modules[MODULE]
    return vars(module)


def claims_in(defined: Mapping[str, Any]) -> list[Claim]:
    """Return the claims among some definitions."""
    return [value for value in defined.values() if isinstance(value, dc.Claim)]


def methods_in(defined: Mapping[str, Any]) -> Any:
    """Return the dict `transfers`, or else the file's public functions that look like methods."""
    if "transfers" in defined:
        return defined["transfers"]
    return {name: value for name, value in defined.items() if name[0] != "_" and _is_method(value)}


def _is_method(value: Any) -> bool:
    if not (inspect.isfunction(value) and value.__module__ == MODULE):
        return False
    parameters = inspect.signature(value).parameters
    needed = sum(each.default is each.empty for each in parameters.values())
    return needed == 3 or list(parameters)[:1] == ["library"]
