"""The region of statistics on which a caution's constants L, K and Δ must be valid."""

import numpy as np

from dualcat.arrays import Array, largest
from dualcat.cautions.bound import BoundCaution
from dualcat.evaluation.accuracy import rounding
from dualcat.evaluation.evaluate import action_values
from dualcat.model.mdp import MDP
from dualcat.solvers.criteria.criterion import aim
from dualcat.solvers.criteria.discounted.criterion import Discounted
from dualcat.solvers.criteria.discounted.policy_iteration import optimise
from dualcat.solvers.problem import Problem


def reachable_box(mdp: MDP, caution: BoundCaution, scope: str) -> tuple[Array, Array]:
    """Return bounds `(K,)` below and above each statistic, over every policy."""
    low, high = (np.array(end) for end in Problem(Discounted(mdp), caution).ranges)
    for term, span in caution.spans:
        for k in range(span.start, span.stop):
            high[k] = min(high[k], _most(mdp, caution.statistics[k], scope))
            # An increasing term's constants depend on the upper end alone.
            if not term.is_increasing:
                low[k] = max(low[k], -_most(mdp, -caution.statistics[k], scope))
    return low, high


def box_around(mdp: MDP, caution: BoundCaution, x: Array, error: float) -> tuple[Array, Array]:
    """Return bounds on statistics `(K, ·)` whose occupancies have this ℓ₁ error.

    Without the margin, a policy on the barrier itself could pass as just inside it.
    """
    problem = Problem(Discounted(mdp), caution)
    margin, (low, high) = (error + rounding(mdp, 1.0)) * problem.sizes, problem.ranges
    return np.maximum(x.min(axis=1) - margin, low), np.minimum(x.max(axis=1) + margin, high)


def is_covered(caution: BoundCaution, low: Array, high: Array) -> bool:
    """Return whether the terms have finite constants on a box; no box helps a divergence."""
    return bool(np.isfinite(caution.without(caution.separable).constants(low, high)).all())


def _most(mdp: MDP, table: Array, scope: str) -> float:
    """Return an upper bound on ⟨d, table⟩, for the occupancies that start where `scope` says."""
    best = optimise(mdp, mdp.restrict(table), relative=aim(mdp, 1e-6))
    if scope == "policy":
        top = best.bound
    else:
        top = float(action_values(mdp, table, best.values).max()) + best.error
    return mdp.leak * (top + rounding(mdp, largest(best.values)))
