"""The checks on plain arguments. Each returns its value, or refuses it by `name`."""

import difflib
import math
import numbers
from collections.abc import Collection, Hashable, Iterable
from typing import Any

import numpy as np

from dualcat.arrays import Array, frozen
from dualcat.errors import ModelError


def as_floats(values: Any, name: str) -> Array:
    """Return `values` as an array of floats, which may share their memory."""
    try:
        array = np.asarray(values)
        if values is None or array.dtype.kind in "cUS":
            raise TypeError(f"found {type(values).__name__} of {array.dtype}")
        return array.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise ModelError(f"{name} must be a rectangular array of real numbers: {error}") from None


def as_finite(values: Any, name: str) -> Array:
    """Return a read-only copy of an array of finite numbers."""
    table = as_floats(values, name)
    if not np.isfinite(table).all():
        place = np.argwhere(~np.isfinite(table))[0]
        raise ModelError(f"{name} must be finite, but entry {place.tolist()} is {table[*place]}")
    return frozen(table.copy())


def as_number(value: Any, name: str) -> float:
    """Return `value` as a finite float."""
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ModelError(f"{name} must be a finite number, not {value!r}")
    return float(value)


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
