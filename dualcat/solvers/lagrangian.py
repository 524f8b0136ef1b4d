"""The user's own CVXPY constraints, priced into the reward."""

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from dualcat.arrays import Array


def tangent(
    variable: cp.Variable, constraints: Sequence[cp.Constraint], duals: list[Any]
) -> tuple[Array, float]:
    """Return c and b such that ⟨x, c⟩ ≤ b wherever the constraints hold.

    It is the sum of their tangents at the variable's value, weighted by `duals`. A constraint
    without a tangent is left out, which only weakens the statement.
    """
    costs, offset = np.zeros(variable.size), 0.0
    # CVXPY flattens by columns.
    point = variable.value.ravel(order="F")
    for constraint, dual in zip(constraints, duals, strict=True):
        if (slopes := slopes_of(variable, constraint)) is not None:
            weights = np.ravel(dual, order="F")
            if isinstance(constraint, cp.constraints.Inequality):
                weights = weights.clip(0)
            costs += (cost := slopes @ weights)
            offset += cost @ point - np.ravel(constraint.expr.value, order="F") @ weights
    return costs.reshape(variable.shape, order="F"), float(offset)


def is_met(
    variable: cp.Variable, value: Array, constraints: Sequence[cp.Constraint], tolerance: float
) -> bool:
    """Return whether `value` meets each constraint, to `tolerance` times the size of its terms."""
    variable.save_value(np.array(value))
    for constraint in constraints:
        slopes = slopes_of(variable, constraint)
        size = (1.0 if slopes is None else abs(slopes).max()) * max(value.sum(), 1.0)
        if not np.max(constraint.violation()) <= tolerance * size:
            return False
    return True


def slopes_of(variable: cp.Variable, constraint: cp.Constraint) -> sparse.csr_array | None:
    """Return the gradient of each row of a constraint on `variable` alone, as a column."""
    is_plain = isinstance(constraint, cp.constraints.Inequality | cp.constraints.Equality)
    if not is_plain or [other.id for other in constraint.variables()] != [variable.id]:
        return None
    try:
        gradient = constraint.expr.grad[variable]
    except NotImplementedError:
        return None
    if gradient is None:
        return None
    return sparse.csr_array(
        gradient if sparse.issparse(gradient) else np.reshape(gradient, (variable.size, -1))
    )
