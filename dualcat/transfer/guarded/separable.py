"""Mixing under terms that separate by pair, which the columns' statistics do not sum up."""

import numpy as np

from dualcat.arrays import Array
from dualcat.errors import SolverError
from dualcat.solvers.columns.master import Master
from dualcat.solvers.columns.pool import Mixture, tabulate
from dualcat.solvers.problem import Problem

LEAST_RATIO = 2e-9
"""An unused candidate's slope may be infinite, so it is taken at this share of the reference."""
OUTSIDE = 1e3
"""The loss that turns a line search back from outside the caution's domain."""
LIFTS = (0.0, 1e-6, 1e-4, 1e-2, 1.0)
"""Masses to spread over the pairs, in turn, where a slope is too steep for a solver to find."""


def least_values(problem: Problem) -> list[float]:
    """Return the least value that each separable term can take."""
    return [-term.conjugate(np.zeros(problem.mdp.shape)) for term in problem.separable]


def tangent_near(problem: Problem, occupancy: Array) -> tuple[Array, Array]:
    """Return a point at or near an occupancy, and the separable terms' slopes there."""
    is_open = problem.open_pairs
    for lift in LIFTS:
        point = occupancy + lift / np.count_nonzero(is_open) * is_open
        slopes = np.asarray(sum(term.gradient(point) for term in problem.separable))
        if not np.isnan(slopes[is_open]).any():
            return point, slopes
    raise SolverError("the caution has no slope near any mixture of the candidates; use solve")


def mix_separably(master: Master, start: Mixture, charges: Array) -> tuple[Array, Array]:
    """Maximise a mixture's return, less each column's charge and the convex caution.

    Returns shares no worse than those of `start`, which is within the limits, and each column's
    gain there with the separable terms linearised.
    """
    from scipy import optimize

    problem, mdp, statistics = master.problem, master.problem.mdp, tabulate(start.columns)[1]
    caution, terms, is_open = problem.caution, problem.separable, problem.open_pairs
    occupancies = np.array([column.occupancy(mdp.n_actions)[is_open] for column in start.columns])
    gains = occupancies @ mdp.rewards[is_open] / mdp.leak - charges
    gains -= gains @ start.shares
    unit, mixed = caution.unit + gains.max(), np.zeros(mdp.shape)
    least = LEAST_RATIO * np.max([term.reference for term in terms], axis=0)
    best = (-np.inf, start.shares, gains)

    def loss(point: Array) -> tuple[float, Array]:
        nonlocal best
        shares = point.clip(0) / point.clip(0).sum()
        x, mixed[is_open] = statistics @ shares, shares @ occupancies
        margins = gains - occupancies @ tangent_near(problem, np.maximum(mixed, least))[1][is_open]
        value = gains @ shares - sum(term.value(mixed) for term in terms) - caution.of_statistics(x)
        if value == -np.inf:
            return OUTSIDE, -margins / unit
        best = (value, shares, margins) if value > best[0] else best
        pulls = [term.slope(x[span]) @ statistics[span] for term, span in caution.spans]
        slope = margins - np.nan_to_num(sum(pulls))
        return -value / unit, (slope @ shares - slope) / unit

    limits = master.limits
    constraints = [optimize.LinearConstraint(np.ones(len(gains)), 1, 1)]
    if limits.rows:
        constraints.append(optimize.LinearConstraint(limits.excess(statistics), ub=0))
    optimize.minimize(
        loss,
        start.shares,
        jac=True,
        method="SLSQP",
        bounds=optimize.Bounds(0, 1),
        constraints=constraints,
        options={"ftol": 1e-9, "maxiter": 100},
    )
    return best[1], best[2]
