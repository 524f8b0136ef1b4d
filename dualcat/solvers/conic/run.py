"""Running a CVXPY problem on one of CVXPY's solvers."""

import math
import warnings
from typing import Any

import cvxpy as cp

from dualcat.errors import InfeasibleError, ModelError, SolverError
from dualcat.progress import seconds_left, tick

CLOSE_SETTINGS: dict[str, dict[str, Any]] = {
    "CLARABEL": {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10},
    "SCS": {"eps_abs": 1e-9, "eps_rel": 1e-9},
}
TIME_SETTINGS = {"CLARABEL": "time_limit", "HIGHS": "time_limit", "SCS": "time_limit_secs"}


def installed_name(solver: str) -> str:
    """Return CVXPY's name for a solver, which may be given in any letter case."""
    if solver.upper() not in cp.reductions.solvers.defines.INSTALLED_SOLVERS:
        choices = ", ".join(["auto", "structured", *cp.installed_solvers()])
        raise ModelError(f"there is no solver {solver!r}; choose from {choices}")
    return solver.upper()


def run(problem: cp.Problem, solver: str, closely: bool = True) -> bool:
    """Solve `closely`, or at the solver's defaults; return whether it claims full accuracy.

    Neither that claim nor an `InfeasibleError` from here is a proof.
    """
    settings = dict(CLOSE_SETTINGS.get(solver, {})) if closely else {}
    if solver == "CLARABEL":
        # A stalled answer is still a good start, and the certificate judges it.
        settings["accept_unknown"] = True
    if math.isfinite(left := seconds_left()) and solver in TIME_SETTINGS:
        settings[TIME_SETTINGS[solver]] = max(left, 1e-6)
    try:
        with warnings.catch_warnings():
            # The certificate, not the solver, judges the accuracy.
            warnings.simplefilter("ignore")
            problem.solve(solver=solver, warm_start=False, **settings)
    except cp.DCPError as error:
        raise ModelError("a constraint is not convex by CVXPY's rules (DCP)") from error
    except cp.error.ParameterError as error:
        raise ModelError("a Parameter in an added constraint has no value") from error
    except cp.SolverError as error:
        tick(solver, math.inf)
        cause = " ".join(str(error).split()).split(". ")[0].rstrip(".")
        if "cannot solve" in cause:
            cause = f"{solver} does not take this kind of program"
        raise SolverError(f"{cause}; try solver='auto', or another") from error
    tick(solver, math.inf)
    if problem.status in (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE):
        raise InfeasibleError(f"{solver} finds that the constraints cannot all be met")
    if any(variable.value is None for variable in problem.variables()):
        raise SolverError(f"{solver} ended as {problem.status}; try solver='auto'")
    return problem.status == cp.OPTIMAL


def show(problem: cp.Problem, variable: cp.Variable, value: Any, duals: list[Any]) -> None:
    """Write an answer into `problem`, as if CVXPY had found it; `duals` covers a prefix."""
    primal = {other.id: other.value for other in problem.variables()} | {variable.id: value}
    dual = {
        constraint.id: multiplier
        for constraint, multiplier in zip(problem.constraints, duals, strict=False)
        if multiplier is not None
    }
    problem.unpack(cp.reductions.Solution(cp.OPTIMAL, None, primal, dual, {}))
