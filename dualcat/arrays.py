"""Array types, and the conversions that all input passes through."""

import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dualcat.errors import ModelError

Array = NDArray[Any]
EPSILON, TINY = float(np.finfo(float).eps), float(np.finfo(float).tiny)


def frozen(array: Array) -> Array:
    """Return a contiguous read-only view.

    Results are immutable, and kernels compile only once if their inputs are always read-only.
    """
    array = np.ascontiguousarray(array)
    if array.flags.writeable:
        array = array.view()
        array.setflags(write=False)
    return array


def as_floats(values: Any, name: str) -> Array:
    """Return `values` as an array of floats, which may share their memory."""
    try:
        array = np.asarray(values)
        if values is None or array.dtype.kind in "cUS":
            raise TypeError(f"found {type(values).__name__} of {array.dtype}")
        return array.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise ModelError(f"{name} must be a rectangular array of real numbers: {error}") from None


def as_number(value: Any, name: str) -> float:
    """Return `value` as a finite float."""
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ModelError(f"{name} must be a finite number, not {value!r}")
    return float(value)


def as_count(value: Any, name: str, least: int = 1) -> int:
    """Return `value` as a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ModelError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def extremes(array: Array) -> tuple[float, float]:
    """Return the least and the largest entry, or NaN if there is one."""
    if array.size < 1000:
        # On a small array, a reduction takes five times as long just to start.
        return float(array.item(array.argmin())), float(array.item(array.argmax()))
    return float(array.min()), float(array.max())


def largest(array: Array) -> float:
    """Return the largest magnitude in `array`, or 0 if it is empty."""
    low, high = extremes(array) if array.size else (0.0, 0.0)
    return max(high, -low)
