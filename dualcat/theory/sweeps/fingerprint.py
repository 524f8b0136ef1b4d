"""A digest of everything that decides what some claims compute."""

import builtins
import dis
import hashlib
import io
import pickle
import re
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from dualcat.theory.claims.claim import Claim

LIBRARIES = re.compile(
    r"(dualcat|numpy|scipy|builtins|copyreg|_?(math|operator|functools|itertools))(\..*)?"
)
"""The modules whose functions are taken to depend only on their arguments."""
EXCEPTIONS = re.compile(
    r"load.*|from(file|regex|_log|_gymnasium)|genfromtxt|.*memmap|io|compare_problem"
    r"|__\w+__|eval|exec|input|getattr|globals|vars"
)
"""Their functions that read files, or that look things up by a name known only when they run."""
_MODULE_HEADER = {*vars(ModuleType("")), "__builtins__", "__cached__", "__file__", "__path__"}


def fingerprint(claims: tuple[Claim, ...]) -> str | None:
    """Return a digest of dualcat's source, the claims' code, and all that this code refers to.

    Returns None if the claims use anything that might change unseen, such as a file.
    """
    description = io.BytesIO()
    try:
        _Describer(description).dump(claims)
    except Exception:
        # Pickling runs the objects' own code, so a refusal may take any form.
        return None
    digest = hashlib.sha256(description.getvalue())
    for source in sorted(Path(__file__).parents[2].rglob("[!.]*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


class _Describer(pickle.Pickler):
    """Pickles data as usual, and describes functions and modules by what they hold."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=4)
        # Without the memo, equal values give equal bytes whether or not they are one object.
        self.fast = True
        self._places: dict[object, int] = {}

    def persistent_id(self, value: Any) -> object:
        if isinstance(value, Claim | FunctionType | ModuleType):
            if value in self._places:
                return self._places[value]
            self._places[value] = len(self._places)
            return _contents(value)
        if isinstance(value, CodeType):
            # Line numbers are left out, so that a new comment changes nothing.
            names = value.co_names, value.co_varnames, value.co_freevars
            counts = value.co_argcount, value.co_kwonlyargcount, value.co_flags
            return value.co_code, value.co_exceptiontable, value.co_consts, names, counts
        if type(value) in (set, frozenset):
            return sorted(value, key=repr)
        _require(LIBRARIES.fullmatch(getattr(value, "__module__", None) or type(value).__module__))
        _require(not EXCEPTIONS.fullmatch(getattr(value, "__name__", "")))
        return None


def _contents(value: Claim | FunctionType | ModuleType) -> object:
    if isinstance(value, Claim):
        return type(value), vars(value)
    if isinstance(value, ModuleType):
        if LIBRARIES.fullmatch(value.__name__):
            _require(not any(map(EXCEPTIONS.fullmatch, value.__name__.split("."))))
            return value.__name__
        return {name: item for name, item in vars(value).items() if name not in _MODULE_HEADER}
    cells = [cell.cell_contents for cell in value.__closure__ or ()]
    own = value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), cells
    if LIBRARIES.fullmatch(home := value.__globals__.get("__name__", "")):
        _require(not EXCEPTIONS.fullmatch(value.__name__))
        return own, home
    scope = vars(builtins) | value.__globals__
    return own, {name: scope[name] for name in _global_names(value.__code__)}


def _global_names(code: CodeType) -> Iterator[str]:
    """Yield the global names that a function of the user's reads, in its inner functions too."""
    _require(not any(map(EXCEPTIONS.fullmatch, code.co_names)))
    for step in dis.get_instructions(code):
        if step.opname == "IMPORT_NAME":
            _require(LIBRARIES.fullmatch(step.argval))
        elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield step.argval
        elif isinstance(step.argval, CodeType):
            yield from _global_names(step.argval)


def _require(is_followed: object) -> None:
    if not is_followed:
        raise pickle.PicklingError("the claim depends on something that cannot be followed")
