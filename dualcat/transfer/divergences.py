"""A policy's KL divergence from every start, which needs a dense occupancy for each."""

import numpy as np
from scipy.special import rel_entr, xlogy

from dualcat.arrays import Array
from dualcat.cautions.kl import Divergence
from dualcat.errors import ModelError
from dualcat.model.mdp import MDP
from dualcat.programs.policy import policy_matrix

MAX_DENSE = 2**24
"""The largest S²·A: 2,048 states with four actions."""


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
    strays = ((policy > 0) & ~support).any(axis=1)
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
