"""What transfer needs for KL, the one caution that no few statistics sum up."""

import numpy as np
from scipy.special import rel_entr, xlogy

from dualcat.arrays import TINY, Array
from dualcat.cautions.divergences import Divergence
from dualcat.errors import ModelError
from dualcat.model.mdp import MDP
from dualcat.model.tables import policy_matrix
from dualcat.solvers.columns.master import Master

MAX_DENSE = 2**24
"""The largest S²·A: 2,048 states with four actions."""
LEAST_RATIO = -20.0
OUTSIDE = 1e3
"""The loss that turns a line search back from outside the caution's domain."""


def divergences(mdp: MDP, policy: Array, divergence: Divergence, of_pairs: bool) -> Array:
    """Return c·KL of the occupancy that starts in each state `(S, 1)`, or with each pair."""
    if mdp.n_states * policy.size > MAX_DENSE:
        raise ModelError(
            f"KL in the scopes 'state' and 'action' needs S²·A = {mdp.n_states * policy.size:,} "
            f"numbers, and the limit is {MAX_DENSE:,}; use scope='policy' or guarded_transfer"
        )
    support = divergence.reference > 0
    # Whether a start leaves the support is read from the graph, since rounding blurs a zero.
    reference = np.where(support, divergence.reference, 1.0)
    step = policy_matrix(policy) @ mdp.transitions
    strays: Array = np.asarray(((policy > 0) & ~support).any(axis=1))
    while mdp.discount > 0 and (added := (step @ strays > 0) & ~strays).any():
        strays |= added
    visits = mdp.leak * np.linalg.inv(np.eye(mdp.n_states) - mdp.discount * step.toarray()).clip(0)
    if of_pairs:
        visits = mdp.discount * (mdp.transitions @ visits)
    total = xlogy(visits, visits).sum(axis=1) + visits @ rel_entr(policy, reference).sum(axis=1)
    total = total.reshape(mdp.n_states, -1)
    if not of_pairs:
        return np.where(strays[:, None], np.inf, divergence.weight * total)
    pairs = np.arange(policy.size)
    returning = visits[pairs, pairs // mdp.n_actions].reshape(mdp.shape) * policy
    total += rel_entr(returning + mdp.leak, reference) - rel_entr(returning, reference)
    leaves = ~support | (mdp.discount * (mdp.transitions @ strays).reshape(mdp.shape) > 0)
    return np.where(leaves, np.inf, divergence.weight * total)


def least_divergent(
    master: Master, gains: Array, statistics: Array, occupancies: Array, start: Array
) -> tuple[Array, Array]:
    """Maximise a mixture's gain less its caution, from the feasible shares `start`.

    Args:
        master: Holds the problem, which has a divergence, and its limits.
        gains: Each candidate's return, `(n,)`.
        statistics: Theirs, `(K, n)`.
        occupancies: Theirs, on the support of the reference, `(n, pairs)`.
        start: Shares within the limits.

    Returns:
        Shares no worse than `start`, and the slope of the gain less the divergence at them.
    """
    from scipy import optimize

    caution, divergence = master.problem.caution, master.problem.divergence
    assert divergence
    log_reference = np.log(divergence.reference[divergence.reference > 0])
    gains = gains - gains @ start
    unit = caution.weight + gains.max()
    best = (-np.inf, start, gains)

    def loss(point: Array) -> tuple[float, Array]:
        nonlocal best
        shares = point.clip(0) / point.clip(0).sum()
        x, mixed = statistics @ shares, shares @ occupancies
        # An unused candidate's slope is infinite if it alone visits a pair; a step needs a number.
        ratios = np.log(np.maximum(mixed, TINY)) - log_reference
        margins = gains - divergence.weight * (occupancies @ np.maximum(ratios, LEAST_RATIO))
        value = gains @ shares - divergence.weight * (mixed @ ratios) - caution.of_statistics(x)
        if value == -np.inf:
            return OUTSIDE, -margins / unit
        best = (value, shares, margins) if value > best[0] else best
        pulls = [term.slope(x[span]) @ statistics[span] for term, span in caution.spans()]
        slope = margins - np.nan_to_num(sum(pulls))
        return -value / unit, (slope @ shares - slope) / unit

    limits = master.limits.selected(~master.limits.is_tangent)
    constraints = [optimize.LinearConstraint(np.ones(len(gains)), 1, 1)]
    if limits.rows:
        constraints.append(optimize.LinearConstraint(limits.excess(statistics), ub=0))
    optimize.minimize(
        loss,
        start,
        jac=True,
        method="SLSQP",
        bounds=optimize.Bounds(0, 1),
        constraints=constraints,
        options={"ftol": 1e-9, "maxiter": 100},
    )
    return best[1], best[2]
