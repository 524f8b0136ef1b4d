"""The compiler's options."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile `function` on first use, and cache it on disk."""
    # Full fastmath would assume no infinities, and -inf marks a forbidden action.
    return numba.njit(fastmath={"contract"}, **_OPTIONS)(function)


def reduction(function: Function) -> Function:
    """Like `kernel`, but free to reorder sums, so that long ones use vector instructions."""
    return numba.njit(fastmath={"contract", "reassoc"}, **_OPTIONS)(function)
