"""Certifying a conic solver's answer under the user's own CVXPY constraints.

A convex constraint implies its tangent at any point. Turning the tangents into budgets gives a
relaxation that the structured solver can solve, and whose optimum bounds the true one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dualcat.arrays import Array, frozen, largest
from dualcat.errors import SolverError
from dualcat.evaluation.evaluate import action_values, evaluate_bound
from dualcat.solvers.certificate import Certificate, value_error, within_budgets
from dualcat.solvers.columns.pool import policy_of
from dualcat.solvers.conic.added import Tangent
from dualcat.solvers.criteria.discounted.policy_iteration import Greedy, optimise
from dualcat.solvers.problem import Problem
from dualcat.solvers.structured import solve_convex, unmet

MAX_SEPARATE_ROWS = 8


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
