"""The proof that a policy is near the optimum, whichever solver proposed it.

Every bound here holds for any multipliers and any values, so a solver's mistake can only widen it.
"""

import math
from dataclasses import dataclass

import numpy as np

from dualcat.arrays import Array, extremes, frozen, largest
from dualcat.evaluation.evaluate import Evaluation, chain_of, evaluate_bound, occupancy_of
from dualcat.kernels.bellman import back_up, inflow
from dualcat.model.mdp import MDP
from dualcat.model.tables import one_hot, under
from dualcat.solvers.accuracy import aim, rounding
from dualcat.solvers.columns.limits import Limits
from dualcat.solvers.interior.dual import Tilt, log_of
from dualcat.solvers.problem import Problem

BUDGET_TOLERANCE = 1e-6
MAX_FLOOR = 1e-3


@dataclass(frozen=True, eq=False)
class Proposal:
    """A solver's answer.

    Attributes:
        policy: `(S,)` actions or `(S, A)` probabilities.
        values: The flow constraint's multipliers: the values of the priced reward r̃.
        limits: The rows to which `multipliers` belong.
        visits: A guess at the policy's occupancy of each state.
    """

    policy: Array
    values: Array
    limits: Limits
    multipliers: Array
    visits: Array | None = None


@dataclass(frozen=True, eq=False)
class Certificate:
    """A policy's evaluation, and what is proved of it.

    Attributes:
        gap: Bounds the optimum less the objective; infinite if a limit is breached.
        residual: Bounds what the policy loses, under r̃, from its worst state.
        floor: The part of both that rounding alone may cause.
        size: What the tolerance is relative to.
        is_proved: False if a user's constraint left the gap an estimate.
    """

    evaluation: Evaluation
    gap: float
    residual: float
    floor: float
    size: float
    duals: Array
    prices: Array
    is_proved: bool = True

    def meets(self, tolerance: float) -> bool:
        """Return whether both the gap and the residual are within the tolerance."""
        allowed = tolerance * self.size + self.floor
        return self.gap <= allowed and self.residual <= allowed


def certify(problem: Problem, proposal: Proposal, tolerance: float) -> Certificate:
    """Evaluate the proposed policy afresh, and bound the optimum from its multipliers."""
    mdp, values = problem.mdp, frozen(proposal.values)
    policy = frozen(one_hot(proposal.policy, mdp.n_actions))
    prices, offset = proposal.limits.minorant(proposal.multipliers)
    rewards = problem.priced(prices)
    noise = rounding(mdp, largest(values) + problem.caution.weight)

    if divergence := problem.divergence:
        tilt = Tilt(mdp, rewards, log_of(divergence.reference), divergence.weight, values)
        upper, residual = tilt.bound, tilt.error + float(tilt.regret(policy).max()) / mdp.leak
    else:
        q, best = back_up(mdp.dynamics.rows, rewards, mdp.discount, values)
        above = max(extremes(best - values)[1], 0.0) / mdp.leak
        below = max(extremes(values - under(proposal.policy, q))[1], 0.0) / mdp.leak
        upper, residual = float(mdp.start @ values) + above, above + below
        if not len(prices):
            # Then r̃ is r, and the two residuals enclose the policy's own values as well.
            evaluation = Evaluation(mdp, policy, values, frozen(q), 0.0)
            gap = residual + noise
            return Certificate(evaluation, gap, gap, 8 * noise, largest(values), values, prices)

    leverage = float(np.abs(prices) @ problem.sizes) + 10 * problem.caution.weight
    rough_size = abs(upper + offset) + problem.caution.weight
    closely = min(1e-8, aim(mdp, tolerance) * 0.05 * (rough_size / (leverage + rough_size or 1)))
    chain = chain_of(mdp, policy)
    occupancy = occupancy_of(mdp, policy, chain, guess=proposal.visits, tolerance=closely)
    evaluation = evaluate_bound(
        mdp,
        policy,
        problem.caution,
        tolerance=aim(mdp, tolerance) / 5,
        guess=values,
        occupancy=occupancy,
        chain=chain,
    )
    size = largest(evaluation.values) + problem.caution.weight
    noise += rounding(mdp, size + leverage)
    doubt = value_error(evaluation) + leverage * occupancy_error(mdp, occupancy)
    gap = max(upper + offset - evaluation.objective, 0.0) + doubt + noise
    if not (math.isfinite(gap) and within_budgets(problem, occupancy)):
        gap = math.inf
    # Wild multipliers inflate the noise, and must not excuse themselves by it.
    floor = min(8 * noise, MAX_FLOOR * size) + rounding(mdp, 100 * problem.unit)
    budget_prices = proposal.limits.prices(proposal.multipliers)
    return Certificate(evaluation, gap, residual + noise, floor, size, values, budget_prices)


def value_error(evaluation: Evaluation) -> float:
    """Bound the error in an evaluation's values by their Bellman residual."""
    return largest(under(evaluation.policy, evaluation.q) - evaluation.values) / evaluation.mdp.leak


def occupancy_error(mdp: MDP, occupancy: Array) -> float:
    """Bound the ℓ₁ error in an occupancy by its flow residual."""
    arriving = mdp.leak * mdp.start + mdp.discount * inflow(mdp.dynamics.rows, occupancy)
    return float(np.abs(occupancy @ np.ones(mdp.n_actions) - arriving).sum()) / mdp.leak


def within_budgets(problem: Problem, occupancy: Array) -> bool:
    """Return whether an occupancy meets every budget, to the stated tolerance."""
    if not problem.budgets:
        return True
    last = slice(-len(problem.budgets), None)
    excess = problem.measure(occupancy)[last] - [budget.limit for budget in problem.budgets]
    return bool((excess <= BUDGET_TOLERANCE * problem.sizes[last]).all())
