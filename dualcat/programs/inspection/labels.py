"""Which state, action or step each entry of a CVXPY expression belongs to."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import cvxpy as cp
import numpy as np

from dualcat.arrays import Array
from dualcat.cautions.own.expressions import substituted, variables_in
from dualcat.model.labels import Labels

Label = tuple[Hashable, ...]
"""A label on each of some axes, such as a state and an action."""


def labels_at(axes: Sequence[Labels], mask: Array | bool = True) -> list[Label]:
    """Return the labels of a table's entries in NumPy's order, or of those in a mask."""
    places = np.nonzero(np.broadcast_to(mask, tuple(map(len, axes))))
    columns = [map(axis.__getitem__, own.tolist()) for axis, own in zip(axes, places, strict=True)]
    return list(zip(*columns, strict=True))


def numbered(shape: tuple[int, ...]) -> list[Label]:
    """Return the indices of a table's entries; a single entry needs none."""
    return [()] if np.prod(shape) == 1 else list(np.ndindex(shape))


def value_of(expression: cp.Expression, variable: cp.Variable, x: Array) -> Array:
    """Return an expression's flat value where `variable` is x, and any other variable is 1."""
    fixed = {id(v): cp.Constant(np.ones(v.shape)) for v in variables_in(expression)}
    with np.errstate(all="ignore"):
        return np.ravel(substituted(expression, fixed | {id(variable): cp.Constant(x)}).value)


def row_labels(
    expression: cp.Expression, variable: cp.Variable, axes: Sequence[Labels]
) -> list[Label]:
    """Label each entry by the part of the variable that it reads, or else number the entries.

    The shape would not do: `d[[2, 0, 1]]` has a row for each state, but in another order. So the
    variable is moved on half of an axis at a time, which spells out each entry's place in binary.
    """
    if expression.size == 1:
        return [()]
    shape, generator = tuple(map(len, axes)), np.random.default_rng(0)
    # Entries this close together all count, even in a maximum.
    x, step = 1 + 0.1 * generator.random(shape), 1 + generator.random(shape)
    before = value_of(expression, variable, x.reshape(variable.shape))

    def reads(part: Array) -> Array:
        return value_of(expression, variable, (x + step * part).reshape(variable.shape)) != before

    found = []
    for axis, index in zip(axes, np.indices(shape, sparse=True), strict=True):
        places = np.zeros(expression.size, dtype=int)
        for bit in range((len(axis) - 1).bit_length()):
            is_set = reads(index >> bit & 1)
            if (is_set == reads(~index >> bit & 1)).any():
                break
            places += is_set.astype(int) << bit
        else:
            if len(axis) > 1:
                found.append([axis[place] for place in places.tolist()])
    labels = list(zip(*found, strict=True))
    return labels if len(set(labels)) == expression.size else numbered(expression.shape)
