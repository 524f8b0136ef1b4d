"""Running a CVXPY problem on one of CVXPY's solvers."""

import math
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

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


@dataclass(frozen=True)
class Attempt:
    """One way to run a solver.

    Attributes:
        options: The user's own settings, which override ours.
        closely: Whether to ask for more digits than its defaults, on which it may stall.
        caps: Whether to cap huge penalties, which cost it digits even where they are avoided.
    """

    solver: str
    options: Mapping[str, Any]
    closely: bool
    caps: bool

    def run(self, problem: cp.Problem) -> float:
        """Solve, and return the seconds that it took. An `InfeasibleError` here is no proof."""
        solver, started = self.solver, time.perf_counter()
        settings = {"warm_start": False, **(CLOSE_SETTINGS.get(solver, {}) if self.closely else {})}
        if math.isfinite(left := seconds_left()) and solver in TIME_SETTINGS:
            settings[TIME_SETTINGS[solver]] = max(left, 1e-6)
        try:
            with warnings.catch_warnings():
                # The certificate, not the solver, judges the accuracy.
                warnings.simplefilter("ignore")
                problem.solve(solver=solver, **(settings | dict(self.options)))
        except cp.SolverError as error:
            tick(solver, math.inf)
            cause = " ".join(str(error).split()).split(". ")[0].rstrip(".")
            if "cannot solve" in cause:
                cause = f"{solver} does not take this kind of program"
            raise SolverError(f"{cause}; try solver='auto', or another") from error
        except (TypeError, ValueError) as error:
            if not self.options:
                raise SolverError(f"{solver} could not read the program: {error}") from error
            raise ModelError(
                f"{solver} refuses the options {dict(self.options)}: {error}"
            ) from error
        tick(solver, math.inf)
        if problem.status in (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE):
            raise InfeasibleError(f"{solver} finds that the constraints cannot all be met")
        if any(variable.value is None for variable in problem.variables()):
            raise SolverError(f"{solver} ended as {problem.status}; try solver='auto'")
        return time.perf_counter() - started


def show(problem: cp.Problem, values: Mapping[int, Any], duals: list[Any]) -> None:
    """Write an answer into `problem`, as if CVXPY had found it.

    `values` go by each variable's id, and `duals` are in the order of its constraints.
    """
    primal = {other.id: other.value for other in problem.variables()} | dict(values)
    problem.unpack(cp.reductions.Solution(cp.OPTIMAL, None, primal, {}, {}))
    for constraint, dual in zip(problem.constraints, duals, strict=True):
        # A cone has a multiplier for each of its arguments.
        parts = dual if isinstance(dual, list) else [dual]
        for multiplier, part in zip(constraint.dual_variables, parts, strict=False):
            multiplier.save_value(None if part is None else np.array(part)[()])
