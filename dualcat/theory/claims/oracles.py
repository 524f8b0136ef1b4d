"""How far a solution can be trusted as the oracle."""

import math

import numpy as np

from dualcat.arrays import largest
from dualcat.cautions.bound import BoundCaution
from dualcat.evaluation.accuracy import rounding
from dualcat.evaluation.evaluate import action_values
from dualcat.model.tables import under
from dualcat.solvers.solution import Solution

LOOSEST = 1e-3
"""An oracle that may be off by more than this share of its values would make bounds hold."""


def allowance(solution: Solution, weight: float) -> float:
    """Return the largest error that an oracle may have, under a caution of this weight."""
    return LOOSEST * (largest(solution.values) + weight)


def certified_error(solution: Solution) -> float:
    """Return what the solver's own certificate leaves open."""
    return solution.error + solution.residual


def stationary_error(solution: Solution, caution: BoundCaution, scale: float) -> float:
    """Bound what a solution loses for the reward r − scale·c·∇ρ(d); infinite without a gradient.

    Its own residual is at the solver's multipliers, which only approach c·∇ρ.
    """
    task, rewards, values = solution.mdp, solution.mdp.rewards, solution.values
    if caution:
        rewards, values = rewards - scale * caution.gradient(solution.occupancy), solution.duals
        if values.ndim != 1 or not np.isfinite(rewards[task.allowed]).all():
            return math.inf
    q = action_values(task, rewards, values)
    above, below = (q.max(axis=1) - values).max(), (values - under(solution.policy, q)).max()
    return float(above + below) / task.leak + rounding(task, largest(values))


def is_confirmed(solution: Solution, caution: BoundCaution) -> bool:
    """Return whether a solution from elsewhere is close enough to this caution's optimum.

    Where the caution is 0, a solution under any other weight has the same objective, so its
    optimality is checked afresh.
    """
    error = certified_error(solution)
    if abs(solution.caution) <= 1e-9 * caution.weight:
        error += stationary_error(solution, caution, solution.mdp.leak)
    return error <= allowance(solution, caution.weight)
