"""The best CVaR, which is the largest z − E(z − X)⁺/α over policies and targets z.

A grid of targets holds a function that lies below the least shortfall E(z − X)⁺, which bounds the
optimum from above. Its greedy controller is measured afresh, which bounds it from below. The grid
is refined until the two meet.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dualcat.arrays import Array, frozen, largest
from dualcat.errors import ModelError
from dualcat.evaluation.memory.run import Run
from dualcat.evaluation.tail import Bounded, ControlledReturn
from dualcat.model.mdp import MDP
from dualcat.progress import tick
from dualcat.solvers.criteria.tail.shortfalls import EndlessPlan, Plan, TimedPlan
from dualcat.solvers.criteria.tail.solution import TailSolution

FIRST_POINTS = 128
MAX_NODES = 20_000_000
"""The most states times targets; planning and measuring take about 3 GB."""
MAX_ACTIONS = 1_000_000_000
"""The most steps times states times targets, each of which has an action of one or two bytes."""
ROOMY, CROWDED = 0.1, 0.6
"""The shares of the tolerance that a roomy grid costs, and one too coarse to be worth measuring."""
MAX_STRETCH = 20
"""While it is cheap, the tolerance is relative to so many times the CVaR, or to the best mean."""
CHEAP_NODES = 150_000
"""The most states times targets that count as cheap, which take a second or two."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CVaRSolution(TailSolution):
    """The best CVaR.

    Attributes:
        target: The best z found. It is near the policy's value at risk, its `level` quantile.
    """

    target: float
    # Each step's grids and then the end's or, without a horizon, the one set for all steps.
    _grids: Array
    _headline = ("objective", "level", "target", "expected_return", "gap", "solver")


def check_grid(mdp: MDP, horizon: int | None, points: int = FIRST_POINTS) -> None:
    """Refuse a grid of targets that is past the memory limit."""
    nodes, advice = mdp.n_states * points, "loosen the tolerance, or " * (points > FIRST_POINTS)
    if nodes > MAX_NODES:
        raise ModelError(
            f"{mdp.n_states:,} states with {points:,} targets each exceed the limit of "
            f"{MAX_NODES:,}; {advice}use evar_program, which needs no grid"
        )
    if horizon and horizon * nodes > MAX_ACTIONS:
        raise ModelError(
            f"{horizon:,} steps of {mdp.n_states:,} states with {points:,} targets each exceed the "
            f"limit of {MAX_ACTIONS:,}; {advice}shorten the horizon or leave it out"
        )


class _Attempt(NamedTuple):
    """A grid's controller, its measured CVaR, and a bound on the best."""

    run: Run
    found: Bounded
    upper: float
    target: float
    grids: Array


def best_cvar(mdp: MDP, level: float, horizon: int | None, tolerance: float) -> CVaRSolution:
    """Return a controller whose CVaR is within the tolerance of the best."""
    plan = TimedPlan(mdp, level, horizon) if horizon else EndlessPlan(mdp, level, tolerance)
    scale, points, before = plan.scale(), FIRST_POINTS, None
    allowed = scale.allowance(tolerance)
    while True:
        _, found, upper, *_ = latest = _attempt(plan, points, math.inf, allowed)
        if upper - found.low <= allowed:
            break
        # The excess falls with the square of the spacing, but only in proportion beside an atom.
        excess = max(_excess(upper, found), ROOMY * allowed) / allowed
        order = math.log(before[1] / excess) / math.log(points / before[0]) if before else 2.0
        needed = points * max((1.5 * excess) ** (1 / min(max(order, 1.0), 2.0)), 1.5)
        most = plan.exact_points(points)
        check_grid(mdp, horizon, math.ceil(min(needed, most)))
        # Measuring is far quicker on a grid that leaves it most of the tolerance.
        roomy = min(points * math.sqrt(excess / ROOMY), _most_points(mdp, horizon))
        before, points = (points, excess), math.ceil(min(max(needed, roomy), most, 8 * points))
    run, found, upper, target, grids = _sharpened(plan, latest, points, tolerance)
    own = {"level": level, "horizon": horizon, "target": target, "_grids": grids}
    return CVaRSolution.of(run, found.low, upper, scale, **own)


def _attempt(plan: Plan, points: int, reach: float, allowed: float) -> _Attempt:
    controller, target, upper = plan.solve(points, reach, allowed)
    run = Run(plan.mdp, controller)
    found = ControlledReturn(run, plan.horizon).refined(plan.level, partial(_room, upper, allowed))
    tick("CVaR", upper - found.low)
    return _Attempt(run, found, upper, target, frozen(plan.latest))


def _sharpened(plan: Plan, best: _Attempt, points: int, tolerance: float) -> _Attempt:
    """Refine an answer whose gap is large beside the CVaR itself, for as long as that is cheap.

    A rare, huge loss or prize stretches both the tolerance and the windows. The grids are therefore
    kept near the means, and widen as they grow, since that cuts off ever less.
    """
    cheap = min(CHEAP_NODES // plan.mdp.n_states, _most_points(plan.mdp, plan.horizon))
    count = points
    while count <= max(cheap, points):
        size = max(MAX_STRETCH * abs(best.found.high), abs(plan.best_mean))
        aim = plan.scale()._replace(size=size).allowance(tolerance)
        if best.upper - best.found.low <= aim or plan.level == 1:
            break
        # The best target lies at most this depth above the CVaR.
        depth = (plan.best_mean - best.found.low) / (1 - plan.level)
        reach = depth * count ** (1 / 3)
        if count > points or 4 * reach < largest(np.diff(plan.windows)):
            try:
                latest = _attempt(plan, count, reach, aim)
            except ModelError:  # Measuring is past its memory limit, but the tolerance is met.
                break
            upper = min(best.upper, latest.upper)
            best = (latest if latest.found.low > best.found.low else best)._replace(upper=upper)
        count *= 4
    return best


def _excess(upper: float, found: Bounded) -> float:
    """Return a cautious estimate of the gap that would remain if the measurement were exact."""
    return upper - (found.value + found.high) / 2


def _room(upper: float, allowed: float, found: Bounded) -> float:
    """Return how far apart a measurement's bounds may be, to prove the gap or to give up on it."""
    if upper - found.low <= allowed or _excess(upper, found) >= CROWDED * allowed:
        return math.inf
    # The upper of the two bounds falls as they close, so aiming by it would take more passes.
    likely = upper - found.value
    return allowed - (likely if likely < CROWDED * allowed else upper - found.high)


def _most_points(mdp: MDP, horizon: int | None) -> int:
    return min(MAX_NODES, MAX_ACTIONS // (horizon or 1)) // mdp.n_states
