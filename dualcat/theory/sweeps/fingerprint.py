"""A digest of everything that decides what some claims, or a study, compute."""

import builtins
import dis
import hashlib
import importlib.util
import inspect
import io
import pickle
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import joblib
from scipy import sparse

from dualcat.arrays import Immutable
from dualcat.theory.claims.claim import Claim

LIBRARIES = re.compile(
    r"(dualcat|numpy|scipy|builtins|copyreg|types|_?(math|operator|functools|itertools|collections))"
    r"(\..*)?"
)
"""The modules whose functions are taken to depend only on their arguments."""
EXCEPTIONS = re.compile(
    r"load.*|from(file|regex|_log|_gymnasium)|genfromtxt|.*memmap|io|compare_problem"
    r"|__\w+__|eval|exec|input|getattr|globals|vars"
)
"""Their functions that read files, or that look things up by a name known only when they run."""
_MODULE_HEADER = {*vars(ModuleType("")), "__builtins__", "__cached__", "__file__", "__path__"}
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def fingerprint(claims: tuple[Claim, ...]) -> str | None:
    """Return the claims' digest, or None if they use anything that might change unseen."""
    digest, is_complete = describe(claims)
    return digest if is_complete else None


def describe(code: object) -> tuple[str | None, bool]:
    """Return a digest of dualcat's source, of `code` and of all it refers to; None if that fails.

    The flag says whether the digest is complete. It is not if the code reads a file, or uses a
    class of the user's or another package, which may keep state of their own.
    """
    describer = _Describer(description := io.BytesIO())
    try:
        describer.dump(code)
    except Exception:
        # Pickling runs the objects' own code, so a refusal may take any form.
        return None, False
    digest = hashlib.sha256(description.getvalue())
    digest.update(_own_source())
    return digest.hexdigest(), describer.is_complete


@cache
def _own_source() -> bytes:
    sources = sorted(Path(__file__).parents[2].rglob("[!.]*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).digest()


class _Describer(pickle.Pickler):
    """Pickles data as usual, and describes functions and modules by what they hold."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=4)
        # Without the memo, equal values give equal bytes whether or not they are one object.
        self.fast, self.is_complete = True, True
        self._places: dict[int, tuple[int, object]] = {}

    def persistent_id(self, value: Any) -> object:
        if isinstance(value, CodeType):
            # Line numbers are left out, so that a new comment changes nothing.
            names = value.co_names, value.co_varnames, value.co_freevars
            counts = value.co_argcount, value.co_kwonlyargcount, value.co_flags
            return value.co_code, value.co_exceptiontable, value.co_consts, names, counts
        if type(value) in (set, frozenset):
            return sorted(value, key=repr)
        if isinstance(value, Claim | FunctionType | ModuleType):
            return self._once(value, self._contents)
        home = getattr(value, "__module__", None) or type(value).__module__
        if not LIBRARIES.fullmatch(home):
            self.is_complete = False
            return self._once(value, _foreign)
        self._require(not EXCEPTIONS.fullmatch(getattr(value, "__name__", "")))
        return _without_caches(value)

    def _once(self, value: object, contents: Callable[[Any], object]) -> object:
        """Return a value's contents the first time, and then its number, which ends any cycle."""
        if id(value) in self._places:
            return self._places[id(value)][0]
        # Holding the value keeps its id from being reused.
        self._places[id(value)] = len(self._places), value
        return contents(value)

    def _contents(self, value: Claim | FunctionType | ModuleType) -> object:
        if isinstance(value, Claim):
            return type(value), vars(value)
        scope = vars(value) if isinstance(value, ModuleType) else value.__globals__
        if is_known := LIBRARIES.fullmatch(home := scope.get("__name__", "")):
            self._require(not any(map(EXCEPTIONS.fullmatch, value.__name__.split("."))))
        elif _is_installed(home):
            self.is_complete = False
            return value.__name__, _release(home), getattr(value, "__wrapped__", None)
        if isinstance(value, ModuleType):
            return home if is_known else {k: v for k, v in scope.items() if k not in _MODULE_HEADER}
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        own = value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), cells
        if is_known:
            return own, home
        return own, dict(self._used(value.__code__, vars(builtins) | scope))

    def _used(self, code: CodeType, scope: dict[str, Any]) -> Iterator[tuple[str, object]]:
        """Yield by name what a function of the user's reads or imports, in its inner ones too."""
        self._require(not any(map(EXCEPTIONS.fullmatch, code.co_names)))
        for step in dis.get_instructions(code):
            if step.opname == "IMPORT_NAME":
                self._require(LIBRARIES.fullmatch(step.argval))
                yield f"import {step.argval}", _own_module(step.argval)
            elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield step.argval, scope.get(step.argval)
            elif isinstance(step.argval, CodeType):
                yield from self._used(step.argval, scope)

    def _require(self, is_followed: object) -> None:
        self.is_complete &= bool(is_followed)


def _without_caches(value: Any) -> object:
    """Describe a value that would pickle differently once it has been used; else return None."""
    if isinstance(value, property):
        return "property", value.fget
    if isinstance(value, staticmethod | classmethod | cached_property):
        return type(value).__name__, getattr(value, "__func__", None) or getattr(
            value, "func", None
        )
    if sparse.issparse(value):
        entries = value.tocoo(copy=True)
        entries.sum_duplicates()
        return entries.shape, entries.coords, entries.data
    return (type(value), _fields(value)) if isinstance(value, Immutable) else None


def _foreign(value: Any) -> object:
    """Describe a class or an object of the user's by its fields, and a package's by its pickle."""
    if hasattr(value, "__wrapped__") and _is_installed(type(value).__module__):
        return ("wrapped", value.__wrapped__)
    home = getattr(value, "__module__", None) or type(value).__module__
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, type) and not _is_installed(home):
        members = {k: v for k, v in vars(value).items() if callable(v) or not k.startswith("__")}
        return value.__name__, value.__bases__, members
    has_fields = hasattr(value, "__dict__") or hasattr(value, "__slots__")
    if has_fields and not _is_installed(home):
        items = (kind(value) for kind in (dict, list, tuple, set) if isinstance(value, kind))
        return type(value), _fields(value), *items
    with suppress(Exception):
        return joblib.hash(value), _release(home)
    return type(value).__name__


def _fields(value: object) -> dict[str, object]:
    kind = type(value)
    slots = (k for k, v in inspect.getmembers_static(kind) if isinstance(v, MemberDescriptorType))
    fields = [*getattr(value, "__dict__", {}).items()]
    fields += [(k, getattr(value, k, None)) for k in slots if not k.startswith("__")]
    return {k: v for k, v in fields if not isinstance(getattr(kind, k, None), cached_property)}


def _own_module(name: str) -> ModuleType | None:
    """Return a module of the user's, and None for a package's or a missing one."""
    with suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(name.partition(".")[0])
        if spec and spec.has_location and not str(spec.origin).startswith(_INSTALLED):
            return importlib.import_module(name)
    return None


def _is_installed(module: str) -> bool:
    path = getattr(sys.modules.get(module), "__file__", None) or ""
    return module in sys.builtin_module_names or (
        module != "__main__" and path.startswith(_INSTALLED)
    )


def _release(module: str) -> str:
    package = sys.modules.get(module.partition(".")[0])
    return f"{module} {getattr(package, '__version__', '')}"
