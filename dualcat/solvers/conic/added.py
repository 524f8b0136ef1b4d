"""The user's own CVXPY constraints, and the linear ones that they imply."""

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from scipy import sparse

from dualcat.arrays import Array, largest
from dualcat.cautions.budget import Budget
from dualcat.solvers.certificate import BUDGET_TOLERANCE


class Tangent:
    """One of the user's constraints, and any linearisation of it at the solver's answer.

    Attributes:
        slopes: A column for each row of the constraint, in CVXPY's column order; or None.
        terms: The largest magnitude among the terms on its two sides.
    """

    def __init__(self, constraint: cp.Constraint, variable: cp.Variable, multiplier: Array) -> None:
        self.constraint, self.variable, self.multiplier = constraint, variable, multiplier
        self.is_equality = isinstance(constraint, cp.constraints.Equality)
        self.slopes = slopes_of(variable, constraint)
        if self.slopes is not None:
            heights = np.ravel(constraint.expr.value, order="F")
            self.limits = variable.value.ravel(order="F") @ self.slopes - heights
        terms = [
            t
            for side in constraint.args
            for t in (side.args if isinstance(side, AddExpression) else [side])
        ]
        self.terms = max(float(np.max(abs(term.value))) for term in terms)

    @property
    def is_exact(self) -> bool:
        """Whether the constraint is its own linearisation."""
        return self.slopes is not None and self.constraint.expr.is_affine()

    @property
    def weights(self) -> Array:
        """The multiplier of each row; an inequality's are not negative."""
        weights = np.ravel(self.multiplier, order="F")
        return weights if self.is_equality else weights.clip(0)

    def row(self, weights: Array) -> tuple[Array, float]:
        """Return the costs and the limit of the rows' sum at these `weights`."""
        costs = (self.slopes @ weights).reshape(self.variable.shape, order="F")
        return costs, float(self.limits @ weights)

    def budgets(self, name: str, separately: bool) -> list[Budget]:
        """Return budgets that the constraint implies: its rows, or their sum at the multipliers."""
        if self.slopes is None:
            return []
        if not separately:
            return [Budget(*self.row(self.weights), name)]
        rows = np.eye(self.constraint.size)
        mixes = np.vstack([rows, -rows]) if self.is_equality else rows
        return [Budget(*self.row(mix), name) for mix in mixes]

    def is_met(self, occupancy: Array, terms: float) -> bool:
        """Return whether an occupancy meets the constraint as closely as it would a budget.

        `terms` is the size of the constraints' terms, which judges one that is not linear.
        """
        self.variable.save_value(np.array(occupancy))
        size = 0.0 if self.slopes is None else largest(self.slopes.data)
        if not self.is_exact:
            # A solver meets small constraints in absolute terms, so allow them two digits less.
            size = max(size, terms, min(100 * max(size, terms), 0.1))
        with np.errstate(all="ignore"):
            return bool(np.max(self.constraint.violation()) <= BUDGET_TOLERANCE * (size or 1.0))


def priced_costs(tangents: Sequence[Tangent], shape: tuple[int, ...]) -> tuple[Array, float]:
    """Return c and b such that ⟨x, c⟩ ≤ b wherever the constraints hold.

    It is the sum of their tangents at their multipliers. A constraint without a tangent is left
    out, which only weakens the statement.
    """
    rows = [tangent.row(tangent.weights) for tangent in tangents if tangent.slopes is not None]
    return sum((cost for cost, _ in rows), np.zeros(shape)), sum(limit for _, limit in rows)


def tangents_of(
    variable: cp.Variable, constraints: Sequence[cp.Constraint], duals: list[Any]
) -> list[Tangent]:
    """Return each constraint's tangent at the variable's value."""
    return [Tangent(c, variable, dual) for c, dual in zip(constraints, duals, strict=True)]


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
