"""A CVXPY solver's own answer to a program, and the check that it is not far off."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from dualcat.arrays import Array, frozen, largest
from dualcat.cautions.budget import LIMIT_TOLERANCE
from dualcat.errors import InfeasibleError, SolverError
from dualcat.solvers.conic.added import Added
from dualcat.solvers.conic.posed import Posed
from dualcat.solvers.conic.run import Attempt
from dualcat.solvers.solution import Raw

FAR = 1e-3
"""A solver whose answer is off by this share of its size has not solved the program."""
LEAST_CONFLICT = 1e-7
"""Constraints that this much loosening reconciles are not called infeasible."""


@dataclass(frozen=True, eq=False)
class ConicAnswer:
    """What a CVXPY solver found, in the user's units.

    Attributes:
        found: The values of the program's variables.
        duals: The multipliers of the program's own constraints.
        added: The part that only such a solver can take, or None.
        z: The values of that part's own variables.
        y: Its multipliers.
        unit: That of the objective, as the solver saw it.
        violation: How far it misses the program's own constraints, as a share of its size.
    """

    solver: str
    raw: Raw
    found: list[Array]
    duals: list[Any]
    added: Added | None
    z: Array
    y: Array
    unit: float
    violation: float

    def is_met(self, x: Array, size: float, tolerance: float = LIMIT_TOLERANCE) -> bool:
        """Return whether a value of the variable, of about this size, meets the added part."""
        return self.added is None or self.added.is_met(x, self.z, size, tolerance)

    def check(self, optimum: float, size: float, advice: str = "use solver='auto'") -> None:
        """Refuse an objective that is far from the certified optimum, whose size is given."""
        if not abs(self.raw.objective - optimum) <= FAR * (
            max(size, abs(optimum)) + FAR * self.unit
        ):
            raise SolverError(
                f"{self.solver}'s own optimum, {self.raw.objective:.6g}, is far from the certified "
                f"{optimum:.6g}; tighten its options or {advice}"
            )


def run_copy(
    attempt: Attempt,
    posed: cp.Problem,
    variables: list[cp.Variable],
    added: Added | None,
    unit: float,
    variable_unit: float,
) -> ConicAnswer:
    """Solve a program whose objective and variables are in these units."""
    x, objective, constraints = cp.vec(variables[0], order="C"), posed.objective, posed.constraints
    part = Posed(added.form, x, variable_unit) if added else None
    if part and isinstance(objective, cp.Maximize):
        objective = cp.Maximize(objective.expr - part.cost / unit)
    problem = cp.Problem(objective, [*constraints, *(part.constraints if part else ())])
    try:
        seconds = attempt.run(problem)
    except InfeasibleError as error:
        raise SolverError(
            f"{attempt.solver} wrongly reports no solution; try solver='auto', or another"
        ) from error
    found = [frozen(variable_unit * np.asarray(variable.value)) for variable in variables]
    with np.errstate(all="ignore"):
        missed = max(float(np.max(constraint.violation())) for constraint in constraints)
    return ConicAnswer(
        attempt.solver,
        Raw(unit * float(problem.value), found[0], problem.status, seconds),
        found,
        [unit / variable_unit * _dual_of(c) for c in constraints],
        added,
        part.z if part else np.empty(0),
        unit * part.y if part else np.empty(0),
        unit,
        missed / (largest(variables[0].value) + 1),
    )


def _dual_of(constraint: cp.Constraint) -> Array:
    dual = constraint.dual_value
    return np.concatenate(dual, None) if isinstance(dual, list) else np.asarray(dual)


def check_feasible(
    attempt: Attempt, posed: cp.Problem, x: cp.Variable, added: Added, unit: float
) -> None:
    """Raise an `InfeasibleError` if the added constraints have to be loosened to be met.

    The least loosening is a program that always has a solution, so it rests on no solver's status.
    """
    slack = cp.Variable(nonneg=True)
    loosened = Posed(added.form, cp.vec(x, order="C"), unit, slack).constraints
    constraints = [*posed.constraints, *posed.objective.expr.domain, *loosened]
    attempt.run(cp.Problem(cp.Minimize(slack), constraints))
    if slack.value > LEAST_CONFLICT:
        raise InfeasibleError(f"{attempt.solver} finds that the constraints cannot all be met")
