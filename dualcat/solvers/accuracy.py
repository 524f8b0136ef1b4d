"""How close a solve must come, and how close it can."""

import numpy as np

from dualcat.arrays import frozen, largest
from dualcat.evaluation.accuracy import rounding as rounding
from dualcat.kernels.bellman import row_maxima
from dualcat.model.mdp import MDP

SMALL_MODEL = 2_500
"""Up to this many states, an exact answer costs little more than an approximate one."""


def aim(mdp: MDP, tolerance: float) -> float:
    """Return the relative error to work to, which leaves the certificate room to spare."""
    return tolerance * (1e-6 if mdp.n_states <= SMALL_MODEL else 0.5)


def reward_unit(mdp: MDP, weight: float = 0.0) -> float:
    """Return a positive size for one step's reward and caution, whatever penalties it can avoid."""
    if size := largest(row_maxima(frozen(mdp.restrict(mdp.rewards)))) + weight * (1 - mdp.discount):
        return size
    return float(np.abs(mdp.rewards[mdp.rewards != 0]).min()) if mdp.rewards.any() else 1.0
