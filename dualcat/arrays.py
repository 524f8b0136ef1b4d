"""The array type, and what every layer does with arrays."""

from typing import Any, Self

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


def freeze(value: Any) -> None:
    """Make a dense or CSR array read-only in place, or those that a tuple, list or dict holds."""
    if isinstance(value, np.ndarray):
        value.setflags(write=False)
    elif isinstance(value, sparse.csr_array):
        # SciPy would otherwise try to sort the entries in place, when it first needs that.
        value.sum_duplicates()
        freeze((value.data, value.indices, value.indptr))
    elif isinstance(value, tuple | list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            freeze(part)


class Immutable:
    """A value whose arrays stay read-only, though NumPy unpickles and deep-copies them writable."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        freeze(state)
        self.__dict__.update(state)

    def __copy__(self) -> Self:
        # A shallow copy shares its arrays, so it need not search a million labels for them.
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin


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
