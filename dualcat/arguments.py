"""The checks on plain arguments. Each returns its value, or refuses it by `name`."""

import difflib
import math
import numbers
from collections.abc import Collection, Hashable, Iterable
from typing import Any

import numpy as np
from scipy import sparse

from dualcat.arrays import Array, frozen
from dualcat.errors import ModelError


def as_floats(values: Any, name: str) -> Array:
    """Return `values` as an array of floats, which may share their memory."""
    check_unmasked(values, name)
    try:
        array = np.asarray(values)
        if values is None or array.dtype.kind in "cUS":
            raise TypeError(f"found {type(values).__name__} of {array.dtype}")
        return array.astype(float, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise ModelError(f"{name} must be a rectangular array of real numbers: {error}") from None


def check_unmasked(values: Any, name: str) -> None:
    """Refuse masked entries, since NumPy would drop the mask and use the numbers beneath it."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ModelError(
            f"{name} has masked entries; say what they stand for with .filled(value), such as 0 "
            "for a probability or -inf for the reward of a forbidden action"
        )
    if isinstance(values, list | tuple) and values and not np.isscalar(values[0]):
        for part in values:
            check_unmasked(part, name)


def as_sparse(matrix: Any, name: str) -> Any:
    """Return a checked copy of a SciPy sparse array, in floats.

    SciPy trusts stored indices, and one that is out of range can crash the process. It also adds
    repeated entries in their own type, in which a narrow integer would wrap.
    """
    try:
        if matrix.format == "lil":
            if list(map(len, matrix.rows)) != list(map(len, matrix.data)):
                raise ValueError("its rows and its data differ in length")
            matrix = matrix.tocsr()
        elif matrix.format == "dia":
            matrix = sparse.dia_array((matrix.data, matrix.offsets), matrix.shape).tocoo()
        elif matrix.format == "dok":
            matrix = matrix.tocoo()
        data = as_floats(matrix.data, "its data")
        if matrix.format == "coo":
            return sparse.coo_array((data, matrix.coords), matrix.shape, copy=True)
        build = getattr(sparse, f"{matrix.format}_array")
        checked = build((data, matrix.indices, matrix.indptr), matrix.shape, copy=True)
        checked.check_format(full_check=True)
        # SciPy skips this test when the last offset is 0.
        if (np.diff(checked.indptr) < 0).any():
            raise ValueError("indptr must not decrease")
    except (ValueError, OverflowError) as error:
        raise ModelError(
            f"{name} is not a valid sparse array of shape {matrix.shape}, whose indices count "
            f"from 0: {error}"
        ) from None
    return checked


def as_finite(values: Any, name: str) -> Array:
    """Return a read-only copy of an array of finite numbers."""
    table = as_floats(values, name)
    if not np.isfinite(table).all():
        place = np.argwhere(~np.isfinite(table))[0]
        raise ModelError(f"{name} must be finite, but entry {place.tolist()} is {table[*place]}")
    return frozen(table.copy())


def as_number(value: Any, name: str) -> float:
    """Return `value` as a finite float."""
    try:
        if isinstance(value, numbers.Real) and math.isfinite(value):
            return float(value)
    except OverflowError:
        raise ModelError(f"{name} must be a finite number, but is too large for a float") from None
    raise ModelError(f"{name} must be a finite number, not {value!r}")


def as_positive(value: Any, name: str) -> float:
    """Return `value` as a finite float above 0."""
    if (number := as_number(value, name)) <= 0:
        raise ModelError(f"{name} must be positive, not {number:g}")
    return number


def as_non_negative(value: Any, name: str) -> float:
    """Return `value` as a finite float of at least 0."""
    if (number := as_number(value, name)) < 0:
        raise ModelError(f"{name} must not be negative, but is {number:g}")
    return number


def as_share(value: Any, name: str) -> float:
    """Return `value` as a float in [0, 1]."""
    if not 0 <= (number := as_number(value, name)) <= 1:
        raise ModelError(f"{name} must lie in [0, 1], not {number:g}")
    return number


def as_strict_share(value: Any, name: str) -> float:
    """Return `value` as a float in (0, 1)."""
    if not 0 < (number := as_number(value, name)) < 1:
        raise ModelError(f"{name} must lie strictly between 0 and 1, not {number:g}")
    return number


def as_count(value: Any, name: str, least: int = 1) -> int:
    """Return `value` as a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ModelError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def as_choice(word: Any, valid: Collection[Any], name: str) -> Any:
    """Return `word` if it is valid, and else refuse it with the nearest one that is."""
    if isinstance(word, Hashable) and word in list(valid):
        return word
    words = list(map(str, valid))
    nearest = difflib.get_close_matches(str(word).lower(), words, 1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"use {', '.join(words) or 'none'}"
    raise ModelError(f"unknown {name} {word!r}; {hint}")


def listed(items: Iterable[Any], name: str) -> list[Any]:
    """Return `items` as a list of at least one."""
    if not isinstance(items, Iterable):
        raise ModelError(f"{name} must be a list, not {type(items).__name__}")
    if not (given := list(items)):
        raise ModelError(f"{name} is empty, but must hold at least one")
    return given
