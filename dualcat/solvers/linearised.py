"""Certifying a conic solver's answer under the user's own CVXPY constraints.

A convex constraint implies its tangent at any point. Turning the tangents into budgets gives a
relaxation that the structured solver can solve, and whose optimum bounds the true one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression

from dualcat.arrays import Array, frozen, largest
from dualcat.cautions.budget import Budget
from dualcat.errors import SolverError
from dualcat.evaluation.evaluate import action_values, evaluate_bound
from dualcat.solvers.certificate import BUDGET_TOLERANCE, Certificate, value_error, within_budgets
from dualcat.solvers.lagrangian import slopes_of
from dualcat.solvers.plain import Greedy, optimise
from dualcat.solvers.pool import policy_of
from dualcat.solvers.problem import Problem
from dualcat.solvers.structured import solve_convex, unmet

MAX_SEPARATE_ROWS = 8


class Tangent:
    """One of the user's constraints, and any linearisation of it at the solver's occupancy.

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

    def budgets(self, name: str, separately: bool) -> list[Budget]:
        """Return budgets that the constraint implies: its rows, or their sum at the multipliers."""
        if self.slopes is None:
            return []
        if separately:
            rows = np.eye(self.constraint.size)
            mixes = np.vstack([rows, -rows]) if self.is_equality else rows
        else:
            weights = np.ravel(self.multiplier, order="F")
            mixes = (weights if self.is_equality else weights.clip(0))[None]
        return [
            Budget(
                (self.slopes @ mix).reshape(self.variable.shape, order="F"), self.limits @ mix, name
            )
            for mix in mixes
        ]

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


@dataclass(frozen=True, eq=False)
class ConicAnswer:
    """What a conic solver found for a problem with added constraints, in the user's units.

    Attributes:
        values: The flow constraint's multipliers.
        reduced_costs: The multipliers of d ≥ 0, `(S, A)`.
        prices: The budgets' multipliers.
        is_accurate: Whether the solver claims full accuracy.
    """

    problem: Problem
    tangents: list[Tangent]
    occupancy: Array
    values: Array
    reduced_costs: Array
    prices: Array
    is_accurate: bool

    def certify(self, tolerance: float) -> Certificate:
        """Return the answer with a proven gap or, if a constraint is not linear, perhaps none."""
        relaxed = self._relax(tolerance)
        if self._is_met(relaxed):
            return relaxed
        best = replace(relaxed, gap=np.inf)
        for policy in self._policies(tolerance):
            own = self._against(relaxed, policy)
            if self._is_met(own) and own.residual <= tolerance * own.size + own.floor:
                if own.meets(tolerance):
                    return own
                best = min(best, own, key=lambda certificate: certificate.gap)
        if best.gap < np.inf and self.is_accurate and not all(t.is_exact for t in self.tangents):
            return replace(best, gap=0.0, is_proved=False)
        if best.gap == np.inf:
            raise SolverError(
                "the solver's answer, once evaluated, misses an added constraint; rescale the "
                "constraint or try another solver"
            )
        raise unmet(best, tolerance)

    def _relax(self, tolerance: float) -> Certificate:
        budgets, room = list(self.problem.budgets), MAX_SEPARATE_ROWS
        for place, tangent in enumerate(self.tangents):
            separately = tangent.constraint.size <= room
            room -= tangent.constraint.size * separately
            budgets += tangent.budgets(f"constraint {place}", separately)
        relaxation = replace(self.problem, budgets=tuple(budgets))
        relaxed = solve_convex(relaxation, tolerance / 4, self.values)
        return replace(relaxed, prices=relaxed.prices[: len(self.prices)])

    def _is_met(self, certificate: Certificate) -> bool:
        occupancy = certificate.evaluation.occupancy
        terms = max((t.terms for t in self.tangents if not t.is_exact), default=0.0)
        is_met = all(tangent.is_met(occupancy, terms) for tangent in self.tangents)
        return is_met and within_budgets(self.problem, occupancy)

    @cached_property
    def _response(self) -> Greedy:
        """The optimum for the reward less every caution and constraint at its price."""
        mdp = self.problem.mdp
        # By stationarity, that reward is what the multipliers leave over.
        drop = self.values[:, None] - action_values(mdp, np.zeros(mdp.shape), self.values)
        rewards = np.where(self.problem.usable, drop - mdp.leak * self.reduced_costs, -np.inf)
        return optimise(mdp, rewards, guess=self.values)

    def _policies(self, tolerance: float) -> Iterator[Array]:
        """Yield the solver's policy without the actions that its multipliers rule out.

        The second drops only as many as each state needs to, which disturbs the flow less.
        """
        response, problem = self._response, self.problem
        size = largest(self.values) + problem.caution.weight
        threshold = 0.1 * tolerance * size * problem.mdp.leak
        occupancy = self.occupancy.clip(0) * problem.usable
        policy = policy_of(occupancy * (response.shortfalls <= threshold), response.policy)
        yield policy
        for factor in (10, 1e2, 1e3, 1e4, 1e6, 1e9):
            kept = policy_of(occupancy * (response.shortfalls <= factor * threshold), policy)
            policy = np.where((response.regret(kept) <= 5 * threshold)[:, None], kept, policy)
        yield policy

    def _against(self, relaxed: Certificate, policy: Array) -> Certificate:
        problem, response = self.problem, self._response
        evaluation = evaluate_bound(problem.mdp, policy, problem.caution)
        upper = relaxed.evaluation.objective + relaxed.gap
        return Certificate(
            evaluation,
            max(upper - evaluation.objective, 0.0) + value_error(evaluation),
            float(response.regret(policy).max()) / problem.mdp.leak + response.error,
            relaxed.floor,
            largest(evaluation.values) + problem.caution.weight,
            frozen(response.values),
            self.prices,
        )
