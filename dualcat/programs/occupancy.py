"""The occupancy LP and, with a caution, the oracle (eq 16)."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arrays import Array
from dualcat.cautions.budget import Budget
from dualcat.cautions.caution import Caution, bind
from dualcat.errors import InfeasibleError, ModelError, SolverError
from dualcat.evaluation.evaluate import action_values
from dualcat.model.mdp import MDP, check_discounted
from dualcat.model.tables import check_shape
from dualcat.programs.program import STRUCTURED, Program, added_duals, as_prices
from dualcat.solvers.certificate import Certificate
from dualcat.solvers.problem import Problem
from dualcat.solvers.scalar_search import solve_any, split_variance
from dualcat.solvers.solution import Solution
from dualcat.solvers.structured import solve_convex

if TYPE_CHECKING:
    import cvxpy as cp


class OccupancyProgram(Program[Solution]):
    """max ⟨d, r⟩/h − c·ρ(d) subject to the flow constraint, d ≥ 0, and the budgets.

    Its constraints are, in order: flow, d ≥ 0, the budgets, d = 0 on any pairs that may not be
    taken, and those added. Under `Variance`, `problem` is the convex program at one value of the
    parameter `mean`, and only `solve` is the oracle.
    """

    variable_name = "d"
    variable_in_reward_units = False

    def __init__(self, mdp: MDP, caution: Caution | None, constraints: Iterable[Budget]) -> None:
        super().__init__(mdp)
        check_discounted(mdp)
        constraints = () if constraints is None else constraints
        budgets = tuple(constraints) if isinstance(constraints, Iterable) else (constraints,)
        if not all(isinstance(budget, Budget) for budget in budgets):
            raise ModelError("constraints takes Budgets; add a CVXPY constraint with subject_to")
        self._data = Problem(mdp, bind(caution, mdp), budgets)
        for budget in budgets:
            check_shape(mdp, budget.cost, "a budget's cost")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mdp.shape

    @cached_property
    def mean(self) -> cp.Parameter:
        """The m of `Variance`, which is min over m of E(r − m)². A solve sets it to the optimum."""
        import cvxpy as cp

        return cp.Parameter(name="m", value=0.0)

    def _formulate(self, variable: cp.Variable, rewards: Array) -> cp.Problem:
        import cvxpy as cp

        weight, rest = split_variance(self._data.caution)
        posed = _pose(replace(self._data, caution=rest), variable, rewards)
        if not weight:
            return posed
        d, mean = cp.vec(variable, order="C"), self.mean
        squares = (self.mdp.reward_variances + rewards**2).ravel()
        # As a parameter of its own, m² leaves the program linear.
        mean_squared = cp.CallbackParam(lambda: mean.value**2, name="m²")
        spread = squares @ d - 2 * mean * (rewards.ravel() @ d) + mean_squared
        return cp.Problem(cp.Maximize(posed.objective.expr - weight * spread), posed.constraints)

    def _solve(self, solver: str, tolerance: float) -> Solution:
        inner = solve_convex if solver == STRUCTURED else partial(self._solve_conic, solver)
        certificate = solve_any(self._data, tolerance, inner)
        return Solution.of(certificate, solver, certificate.duals)

    def _solve_conic(
        self, solver: str, problem: Problem, tolerance: float, _guess: Array | None
    ) -> Certificate:
        if self.added:
            # Nothing polishes this answer, so ask for more digits first; solvers may stall on them.
            with contextlib.suppress(SolverError):
                return self._attempt(solver, problem, tolerance, closely=True)
        return self._attempt(solver, problem, tolerance, closely=False)

    def _attempt(
        self, solver: str, problem: Problem, tolerance: float, closely: bool
    ) -> Certificate:
        import cvxpy as cp

        from dualcat.solvers.conic.added import tangents_of
        from dualcat.solvers.conic.polish import ConicAnswer

        unit, rewards = self._scaled(problem.mdp, problem.caution.weight)
        variable = self.variable if self.added else cp.Variable(self.shape)
        # Now the objective is near 1 at any discount, and a budget that only just holds has room.
        unit, rewards = unit / problem.mdp.leak, rewards * problem.mdp.leak
        posed = _pose(problem, variable, rewards, unit, margin=1e-8)
        try:
            is_accurate = self._run(posed, solver, closely=closely)
        except (InfeasibleError, SolverError):
            # If the barriers and budgets are the cause, this proves it and says how to mend them.
            solve_convex(problem, 1e-2)
            raise
        values, reduced_costs, *rest = (unit * c.dual_value for c in posed.constraints)
        prices = np.array(rest[: len(problem.budgets)], dtype=float)
        if self.added:
            duals = added_duals(self.added, unit)
            tangents = tangents_of(variable, self.added, duals)
            found = variable.value, values, reduced_costs, prices, is_accurate
            certificate = ConicAnswer(problem, tangents, *found).certify(tolerance)
            return replace(certificate, prices=as_prices([*certificate.prices, *duals]))
        x = problem.caution.measure(variable.value)
        slopes = [term.slope(x[span]) for term, span in problem.caution.spans()]
        start = np.nan_to_num(np.concatenate([*slopes, prices]), posinf=0.0, neginf=0.0)
        return solve_convex(problem, tolerance, values, start)

    def _values_to_show(self, answer: Solution) -> tuple[Array, list[Any]]:
        mdp, data, n_budgets = self.mdp, self._data, len(self._data.budgets)
        is_open = _open_pairs(data)
        if split_variance(data.caution)[0]:
            self.mean.value = mdp.leak * answer.expected_return
        if self.added:
            # Only the solver knows the slope of the user's constraints.
            reduced_costs = None
        else:
            rewards = mdp.rewards - mdp.leak * np.tensordot(
                answer.prices, data.statistics[len(data.caution.statistics) :], 1
            )
            gradient = np.where(is_open, data.caution.gradient(answer.occupancy), 0.0)
            q = action_values(mdp, rewards - mdp.leak * gradient, answer.duals)
            shortfalls = np.where(is_open, answer.duals[:, None] - q, 0.0)
            reduced_costs = shortfalls.clip(0) / mdp.leak
        closed = [] if is_open.all() else [np.zeros(np.count_nonzero(~is_open))]
        prices = list(answer.prices)
        duals = [answer.duals, reduced_costs, *prices[:n_budgets], *closed, *prices[n_budgets:]]
        return answer.occupancy, duals


def _open_pairs(problem: Problem) -> Array:
    return problem.divergence.reference > 0 if problem.divergence else problem.mdp.allowed


def _pose(
    problem: Problem, variable: cp.Variable, rewards: Array, unit: float = 1.0, margin: float = 0.0
) -> cp.Problem:
    """Pose a convex problem, for rewards that are already divided by `unit`."""
    import cvxpy as cp

    mdp, d = problem.mdp, cp.vec(variable, order="C")
    objective = rewards.ravel() @ d / mdp.leak
    if caution := replace(problem.caution, divergence=problem.divergence):
        objective -= caution.expression(d) if unit == 1 else caution.expression(d) / unit
    constraints = [mdp.flow_matrix @ d == mdp.start, variable >= 0]
    for place, budget in enumerate(problem.budgets, len(problem.caution.statistics)):
        constraints.append(
            problem.statistics[place].ravel() @ d <= budget.limit + margin * problem.sizes[place]
        )
    if len(closed := np.flatnonzero(~_open_pairs(problem))):
        constraints.append(d[closed] == 0)
    return cp.Problem(cp.Maximize(objective), constraints)


def occupancy_program(
    mdp: MDP, caution: Caution | None = None, constraints: Iterable[Budget] = ()
) -> OccupancyProgram:
    """Return the dual of the V-LP or, with a caution, the oracle.

    Its variable is the occupancy. Its duals are the values of the reward less each caution and
    budget at its price.

    Args:
        mdp: The model; its discount must be below 1.
        caution: c·ρ, which is subtracted from the return.
        constraints: The `Budget`s that the policy must keep to.
    """
    return OccupancyProgram(mdp, caution, constraints)


def solve(
    mdp: MDP,
    caution: Caution | None = None,
    constraints: Iterable[Budget] = (),
    solver: str = "auto",
    tolerance: float = 1e-6,
    *,
    time_limit: float | None = None,
) -> Solution:
    """Return the policy with the best return less `caution`, within the budgets `constraints`.

    Short for `occupancy_program(mdp, caution, constraints).solve(solver, tolerance)`.

    Args:
        mdp: The model; its discount must be below 1.
        caution: c·ρ, which is subtracted from the return.
        constraints: The `Budget`s that the policy must keep to.
        solver: `"auto"`, `"structured"`, or the name of a CVXPY solver.
        tolerance: The largest gap and residual to accept, relative to the largest value plus the
            caution's weights.
        time_limit: Seconds after which to give up.

    Raises:
        SolverError: No answer could be certified, or the time ran out.
        InfeasibleError: No policy meets the barriers and budgets.
    """
    program = occupancy_program(mdp, caution, constraints)
    return program.solve(solver, tolerance, time_limit=time_limit)
