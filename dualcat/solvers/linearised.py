"""Certifying a conic solver's answer under the user's own CVXPY constraints.

A convex constraint implies its tangent at any point. Turning the tangents into budgets gives a
relaxation that the structured solver can solve, and whose optimum bounds the true one.
"""

from dataclasses import replace

import cvxpy as cp
import numpy as np
from scipy import sparse

from dualcat.arrays import Array, frozen, largest
from dualcat.cautions.budget import Budget
from dualcat.evaluation.evaluate import Evaluation, action_values, evaluate_bound
from dualcat.model.tables import under
from dualcat.solvers.certificate import BUDGET_TOLERANCE, Certificate, value_error
from dualcat.solvers.plain import optimise
from dualcat.solvers.pool import policy_of
from dualcat.solvers.problem import Problem
from dualcat.solvers.structured import solve_convex, unmet

MAX_SEPARATE_ROWS = 8


class ConicAnswer:
    """What a conic solver left in the occupancy variable and the constraints, in user units.

    Args:
        variable: The occupancy, holding the solver's value.
        constraints: The user's constraints.
        duals: Their multipliers.
        values: The flow constraint's multipliers.
        reduced_costs: The multipliers of d ≥ 0, `(S, A)`.
        prices: The budgets' multipliers.
        is_accurate: Whether the solver claims full accuracy.
    """

    def __init__(
        self,
        variable: cp.Variable,
        constraints: list[cp.Constraint],
        duals: list[Array],
        values: Array,
        reduced_costs: Array,
        prices: Array,
        is_accurate: bool,
    ) -> None:
        self.variable, self.constraints, self.duals = variable, constraints, duals
        self.values, self.reduced_costs, self.prices = values, reduced_costs, prices
        self.is_accurate = is_accurate
        self.occupancy = np.maximum(variable.value, 0.0)

    def certify(self, problem: Problem, tolerance: float) -> Certificate:
        """Return the answer with a proven gap or, if a constraint is not linear, perhaps none."""
        budgets = [b for k in range(len(self.constraints)) for b in self._tangents(k)]
        relaxation = replace(problem, budgets=(*problem.budgets, *budgets))
        relaxed = solve_convex(relaxation, tolerance / 4, self.values)
        relaxed = replace(relaxed, prices=relaxed.prices[: len(problem.budgets)])
        if self._is_met(problem, relaxed.evaluation.occupancy):
            return relaxed
        evaluation, values, residual = self._completed(problem, tolerance)
        upper = relaxed.evaluation.objective + relaxed.gap
        gap = max(upper - evaluation.objective, 0.0) + value_error(evaluation)
        size = largest(evaluation.values) + problem.caution.weight
        own = Certificate(evaluation, gap, residual, relaxed.floor, size, values, self.prices)
        if not self._is_met(problem, evaluation.occupancy):
            raise unmet(replace(own, gap=np.inf), tolerance)
        if own.meets(tolerance):
            return own
        if not self.is_accurate or all(map(self._is_linear, self.constraints)):
            raise unmet(own, tolerance)
        return replace(own, gap=0.0, is_proved=False)

    def _is_plain(self, constraint: cp.Constraint) -> bool:
        kinds = (cp.constraints.Inequality, cp.constraints.Equality)
        variables = [variable.id for variable in constraint.variables()]
        return isinstance(constraint, kinds) and variables == [self.variable.id]

    def _is_linear(self, constraint: cp.Constraint) -> bool:
        return self._is_plain(constraint) and constraint.expr.is_affine()

    def _tangents(self, k: int) -> list[Budget]:
        """Return budgets that constraint k implies: its rows, or their sum at the multipliers."""
        constraint = self.constraints[k]
        if not self._is_plain(constraint):
            return []
        self.variable.save_value(self.occupancy)
        try:
            gradient = constraint.expr.grad[self.variable]
        except NotImplementedError:
            return []
        if gradient is None:
            return []
        # CVXPY flattens by columns.
        slopes = (
            gradient
            if sparse.issparse(gradient)
            else np.reshape(gradient, (self.variable.size, -1))
        )
        heights = np.ravel(constraint.expr.value, order="F")
        if len(heights) * len(self.constraints) > MAX_SEPARATE_ROWS:
            weights = np.ravel(self.duals[k], order="F")
            mixes = [
                weights if isinstance(constraint, cp.constraints.Equality) else weights.clip(0)
            ]
        else:
            mixes = list(np.eye(len(heights)))
            if isinstance(constraint, cp.constraints.Equality):
                mixes += [-row for row in mixes]
        budgets = []
        for weights in mixes:
            cost = (slopes @ weights).reshape(self.variable.shape, order="F")
            limit = float(np.sum(cost * self.occupancy) - heights @ weights)
            budgets.append(Budget(cost, limit, f"constraint {k}"))
        return budgets

    def _is_met(self, problem: Problem, occupancy: Array) -> bool:
        self.variable.save_value(np.array(occupancy))
        spent = problem.measure(occupancy)[len(problem.caution.statistics) :]
        excess = spent - [budget.limit for budget in problem.budgets]
        if (excess > BUDGET_TOLERANCE * problem.sizes[len(problem.caution.statistics) :]).any():
            return False
        for k, constraint in enumerate(self.constraints):
            sizes = [largest(budget.cost) for budget in self._sizes(k)]
            self.variable.save_value(np.array(occupancy))
            if not np.max(constraint.violation()) <= BUDGET_TOLERANCE * max(sizes, default=1.0):
                return False
        return True

    def _sizes(self, k: int) -> list[Budget]:
        constraint = self.constraints[k]
        return (
            self._tangents(k)
            if constraint.size == 1 and len(self.constraints) <= MAX_SEPARATE_ROWS
            else []
        )

    def _completed(self, problem: Problem, tolerance: float) -> tuple[Evaluation, Array, float]:
        """Return the solver's own policy, without the actions that its multipliers rule out."""
        mdp = problem.mdp
        # By stationarity, this is the reward less every caution and constraint at its price.
        drop = self.values[:, None] - action_values(mdp, np.zeros(mdp.shape), self.values)
        rewards = np.where(problem.usable, drop - mdp.leak * self.reduced_costs, -np.inf)
        greedy = optimise(mdp, rewards, guess=self.values)
        size = largest(self.values) + problem.caution.weight
        # An interior point has d·z near 0: a pair is in use if d is the larger, in like units.
        kept = problem.usable & (self.occupancy * size >= self.reduced_costs)
        kept &= greedy.shortfalls <= np.sqrt(tolerance) * size * mdp.leak
        policy = policy_of(self.occupancy * kept, greedy.policy)
        residual = float(under(policy, greedy.shortfalls).max()) / mdp.leak + greedy.error
        return evaluate_bound(mdp, policy, problem.caution), frozen(greedy.values), residual
