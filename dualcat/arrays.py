"""The array type, and what every layer does with arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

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


def densely(table: Any) -> Array:
    """Return a dense or sparse table as a dense one."""
    return table.toarray() if sparse.issparse(table) else table
