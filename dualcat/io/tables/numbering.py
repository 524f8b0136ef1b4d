"""The order of a table's labels, and the index of each cell among them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dualcat.arrays import Array
from dualcat.model.labels import Labels

Numbering = tuple[Labels, list[Array]]


def label_order(labels: Array) -> Array:
    """Return the order of a table's labels: the numbers ascending, then the rest as they came."""
    if labels.dtype.kind != "O":
        return np.argsort(labels)
    is_number = np.array([isinstance(label, int | float | np.number) for label in labels])
    numbers = np.flatnonzero(is_number)
    return np.append(numbers[np.argsort(labels[numbers])], np.flatnonzero(~is_number))


def numbered(values: Array, columns: Sequence[Array]) -> Numbering:
    """Return the distinct `values` in order, and columns of indices into `values` to match."""
    codes, labels = pd.factorize(values)
    order = label_order(labels)
    rank = np.argsort(order)[codes]
    listed = labels[order].tolist()
    is_plain = listed == list(range(len(listed))) and set(map(type, listed)) == {int}
    return range(len(listed)) if is_plain else tuple(listed), [rank[column] for column in columns]


def numbered_directly(columns: Sequence[Array]) -> Numbering | None:
    """Number columns of whole numbers without hashing them, if they are small enough to index."""
    most = max(int(column.max()) for column in columns)
    if min(column.min() for column in columns) < 0 or most > 4 * len(columns[0]):
        return None
    is_used = np.zeros(most + 1, dtype=bool)
    for column in columns:
        is_used[column] = True
    if is_used.all():
        return range(most + 1), list(columns)
    rank = np.cumsum(is_used) - 1
    return tuple(np.flatnonzero(is_used).tolist()), [rank[column] for column in columns]
