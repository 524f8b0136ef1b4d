"""Where a CVXPY constraint stands at an answer, row by row."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import cvxpy as cp
import numpy as np

from dualcat.arrays import Array, largest
from dualcat.cautions.budget import LIMIT_TOLERANCE
from dualcat.cautions.own.expressions import substituted, variables_in
from dualcat.programs.inspection.labels import row_labels
from dualcat.programs.inspection.linear import Sides, sides_of
from dualcat.programs.inspection.statements import statement_of
from dualcat.solvers.inspection.standing import Standing

if TYPE_CHECKING:
    from dualcat.programs.base.program import Program

TIGHT = 10 * LIMIT_TOLERANCE
"""A solver leaves a binding row at most this share of its size as slack."""


def standing_of(
    program: Program[Any], constraint: cp.Constraint, name: str, dual: Any, at: Mapping[int, Array]
) -> Standing:
    """Return a constraint's standing, given its multipliers and the variables' values by id."""
    # A program in V keeps no values for the variables of its primal's constraints.
    fixed = {
        id(v): cp.Constant(at.get(v.id, np.full(v.shape, np.nan))) for v in variables_in(constraint)
    }
    sides, dual = _as_sides(constraint, dual)
    if sides is None:
        unknown = np.full(1, np.nan)
        return Standing(name, [""], unknown, "in", unknown, unknown, 0.0)
    shape = sides.excess.shape
    with np.errstate(all="ignore"):
        value, limit, price = (
            np.broadcast_to(np.asarray(side, dtype=float), shape or np.shape(side)).ravel()
            for side in (*(substituted(x, fixed).value for x in (sides.left, sides.right)), dual)
        )
    labels = row_labels(sides.excess, program.variable, statement_of(program).axes[0])
    rows = [label[0] if len(label) == 1 else label or "" for label in labels]
    size = largest(np.nan_to_num([value, limit], posinf=0.0, neginf=0.0))
    # A row whose two sides are near 0 has no size, but it binds if it is priced above its slack.
    allowance = TIGHT * size + LIMIT_TOLERANCE * (np.abs(price) > LIMIT_TOLERANCE) * (size < TIGHT)
    return Standing(name, rows, value, sides.sense, limit, price, allowance)


def _as_sides(constraint: cp.Constraint, dual: Any) -> tuple[Sides | None, Any]:
    """Return a cone as the inequality that it stands for, with that inequality's multipliers."""
    if sides := sides_of(constraint):
        # CVXPY's multiplier of an equality prices its right side, whichever is the constant.
        is_swapped = sides.sense == "==" and sides.left is not constraint.args[0]
        return sides, -np.asarray(dual) if is_swapped else dual
    if isinstance(constraint, cp.SOC):
        top, x = constraint.args
        norms = cp.norm(x, 2, axis=constraint.axis if x.ndim == 2 else None)
        return Sides(cp.vec(norms, order="C"), "<=", cp.vec(top, order="C")), np.ravel(dual[0])
    if isinstance(constraint, cp.PSD):
        matrix = constraint.args[0]
        least = cp.lambda_min((matrix + matrix.T) / 2)
        return Sides(least, ">=", cp.Constant(0.0)), np.trace(dual)
    if isinstance(constraint, cp.ExpCone):
        x, y, z = (cp.vec(part, order="C") for part in constraint.args)
        return Sides(cp.multiply(y, cp.exp(x / y)), "<=", z), np.ravel(dual[2])
    return None, dual
