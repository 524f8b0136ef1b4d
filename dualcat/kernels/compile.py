"""Compiling kernels, and caching their machine code.

Numba's own cache sits inside the package, where pip leaves it behind, and it misses an edit to a
kernel that is called from another file. Ours sits in the user's cache folder, under a name that
changes with any source that a kernel can reach. The user's own Numba functions are unaffected.

Numba compiles `zeros`, `full` and `ravel` anew for each type, at a tenth of a second each. So the
kernels that every first solve needs prefer `empty` and plain loops.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
import platformdirs
from numba.core import caching

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""Gives an index the one integer type for which a kernel is compiled, and which can go below 0."""


def kernel(function: Function) -> Function:
    """Compile `function` on first use, and cache it on disk."""
    # Full fastmath would assume no infinities, and -inf marks a forbidden action.
    return _compiled(function, fastmath={"contract"})


def reduction(function: Function) -> Function:
    """Like `kernel`, but free to reorder sums, so that long ones use vector instructions."""
    return _compiled(function, fastmath={"contract", "reassoc"})


def inlined(function: Function) -> Function:
    """Like `kernel`, for a few lines in an inner loop, which cost less than a call would."""
    # Without Numba's runtime it can make no array, but counts no references to those it is given.
    # Only kernels call it, so the wrapper for Python is not worth compiling.
    options = {"forceinline": True, "_nrt": False, "no_cpython_wrapper": True}
    return _compiled(function, fastmath={"contract"}, **options)


def _compiled(function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(**options, **_OPTIONS)(function)
    # This is all that `cache=True` does; Numba has no option for one function's folder.
    dispatcher._cache = _Cache(function)
    return dispatcher


def _cache_folder() -> Path:
    kernels = Path(__file__).parent
    digest = hashlib.sha256(repr((kernels, numba.__version__, np.__version__)).encode())
    # The layers let a kernel import only other kernels and the modules at the package's top.
    for source in sorted([*kernels.rglob("[!.]*.py"), *kernels.parent.glob("[!.]*.py")]):
        digest.update(source.read_bytes())
    root = numba.config.CACHE_DIR or platformdirs.user_cache_dir()
    return Path(root, "dualcat", digest.hexdigest()[:16])


class _Locator(caching._SourceFileBackedLocatorMixin, caching._CacheLocator):
    folder = _cache_folder()

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        self._py_file, self._lineno = file, function.__code__.co_firstlineno

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "_Locator":
        return cls(function, file)

    def get_cache_path(self) -> str:
        return str(self.folder)


class _Cache(caching.FunctionCache):
    """A cache whose folder may be unusable or full, which costs only the time to compile."""

    class _impl_class(caching.CompileResultCacheImpl):
        _locator_classes = (_Locator,)

    def load_overload(self, *arguments: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(*arguments)
        return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError):
            super().save_overload(*arguments)
