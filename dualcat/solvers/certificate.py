"""The proof that a policy is near the optimum, whichever method proposed it.

Multipliers give a linear function below the caution, so the best response to it bounds the optimum
from above. The policy, evaluated afresh and found within every limit, bounds it from below. Both
hold whatever was proposed, so a method's mistake can only widen the gap.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dualcat.arrays import EPSILON, Array, frozen, largest
from dualcat.cautions.budget import LIMIT_TOLERANCE, BoundBudget
from dualcat.cautions.chance import BoundChance
from dualcat.cautions.limit import BoundLimit
from dualcat.cautions.terms import OccupancyError
from dualcat.evaluation.accuracy import digits
from dualcat.evaluation.evaluate import ROUGHEST
from dualcat.solvers.problem import Problem
from dualcat.solvers.solution import Scale, Solution

MAX_FLOOR = 1e-3
"""Wild multipliers inflate the rounding, and may excuse no more than this share of the answer."""


class Minorant(NamedTuple):
    """Within the limits, the terms that it stands for add up to at least ⟨visits, costs⟩ − offset.

    Attributes:
        prices: Those of the budgets, and then of the other limits.
        leverage: The size of the numbers in `costs` and `offset`, by which their rounding goes.
    """

    costs: Array
    offset: float
    prices: Sequence[Any] | Array
    leverage: float

    def plus(self, other: "Minorant") -> "Minorant":
        """Return the minorant of both sets of terms."""
        costs, offset = self.costs + other.costs, self.offset + other.offset
        return Minorant(costs, offset, self.prices, self.leverage + other.leverage)


@dataclass(frozen=True, eq=False)
class Proposal:
    """A method's answer.

    Attributes:
        policy: Action indices, probabilities or a controller.
        values: The flow constraint's multipliers: the values of the priced reward r̃.
        minorant: Of every term but an entropic one, which the best response takes in.
        visits: A guess at the policy's occupancy of each state.
        is_optional: Whether another policy with the same visits will be proposed next.
    """

    policy: Any
    values: Array
    minorant: Minorant
    visits: Array | None = None
    is_optional: bool = False


def certify(problem: Problem, proposal: Proposal, tolerance: float) -> Solution:
    """Return the proposed policy's evaluation and gap, which is infinite if it breaks a limit."""
    criterion, caution, minorant = problem.criterion, problem.caution, proposal.minorant
    chances = [(k, b) for k, b in enumerate(problem.budgets) if isinstance(b, BoundChance)]
    fined = criterion.fined(np.array([minorant.prices[k] for k, _ in chances]))
    bound = fined.bound(minorant.costs, proposal.values, proposal.policy, problem.soft, tolerance)
    # A budget is checked to a share of its scale, which prohibitive costs lie far above.
    steepest = max([1.0, *(largest(budget.costs) / budget.scale for budget in problem.budgets)])
    closely = min(ROUGHEST, 0.01 * LIMIT_TOLERANCE / steepest)
    hints = {"guess": proposal.values, "visits": proposal.visits, "closely": closely}
    found = fined.evaluate(proposal.policy, caution, tolerance, **hints)

    occupancy, error = (shares := criterion.shares(found)), criterion.error_in(shares)
    doubt = caution.doubt(occupancy, error)
    limits: list[BoundBudget | BoundLimit] = [*problem.budgets, *problem.limits]
    pricing = 8 * EPSILON * (minorant.leverage + abs(found.caution) + caution.unit)
    # A limit's slight excess can lift the objective above the optimum, and that counts too.
    gap = abs(bound.upper + minorant.offset - found.objective) + found.error + doubt + pricing
    failing = zip(chances, criterion.chances_of(found), strict=True)
    is_safe = all(own.allows(chance) for (_, own), chance in failing)
    if not (gap < math.inf and is_safe and all(own.is_met(occupancy, error) for own in limits)):
        return replace(found, gap=math.inf, residual=bound.residual, _duals=bound.duals)

    # A budget's offset is paid in every state alike.
    shift = sum(
        p * budget.offset for p, budget in zip(minorant.prices, problem.budgets, strict=False)
    )
    costs = minorant.costs + shift if shift else minorant.costs
    costs = costs + problem.soft.gradient(occupancy) if problem.soft else costs
    own = caution.unit + abs(found.caution) * (not caution.unit)
    # If a policy earns the same in every state, its values give no scale, so the prices set it.
    size = found._gap_scale.size + min(minorant.leverage, abs(found.expected_return))
    size, top = min(size, found._residual_scale.size) + own, found._residual_scale.size + own
    if error.absolute:
        doubt = caution.doubt(occupancy, OccupancyError(0.0, error.relative))
    noise, floor = bound.noise, found._gap_scale.floor
    if size < top:
        # Only the rounding of the values that the policy meets can reach the start.
        noise *= _share_met(occupancy, bound.duals)
        floor *= _share_met(occupancy, found.values)
    floor += min(8 * (noise + doubt + pricing), MAX_FLOOR * size)
    if max(gap, bound.residual + pricing) > tolerance * size + floor:
        # Even an answer near 0 carries the rounding of the smallest reward, and of the prices.
        least = problem.least_reward + minorant.leverage
        floor += digits(problem.mdp) * criterion.duration * 100 * min(problem.unit, least)
    worst = 8 * (bound.noise + pricing) + floor + found._residual_scale.floor
    return replace(
        found,
        gap=gap,
        residual=bound.residual + pricing,
        prices=as_prices(minorant.prices),
        _costs=costs,
        _duals=frozen(bound.duals - shift) if shift and bound.duals.ndim == 1 else bound.duals,
        _gap_scale=Scale(size, floor),
        _residual_scale=Scale(top, worst),
    )


def as_prices(prices: Sequence[Any] | Array) -> Array:
    """Return numbers as an array, or as one of objects if some limit has a price for each row."""
    is_plain = not any(np.ndim(price) for price in prices)
    return frozen(np.array(prices, dtype=float)) if is_plain else np.fromiter(prices, dtype=object)


def _share_met(visits: Array, values: Array) -> float:
    """Return about what share of the largest value a policy with these visits meets."""
    if values.shape != visits.shape[:-1] or not 0 < (top := largest(values)) < math.inf:
        return 1.0
    met = float(np.vdot(np.abs(values), visits @ np.ones(visits.shape[-1])))
    return min(1.0, 1e3 * met / top)
