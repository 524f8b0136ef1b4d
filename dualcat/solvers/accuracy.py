"""How close a solve must come, and how close it can."""

from dualcat.arrays import EPSILON
from dualcat.model.mdp import MDP

SMALL_MODEL = 2_500
"""Up to this many states, an exact answer costs little more than an approximate one."""


def rounding(mdp: MDP, size: float) -> float:
    """Return what rounding can hide in a bound taken from a Bellman residual of this size."""
    return (4 + mdp.dynamics.widest) * EPSILON * size / mdp.leak


def aim(mdp: MDP, tolerance: float) -> float:
    """Return the relative error to work to, which leaves the certificate room to spare."""
    return tolerance * (1e-6 if mdp.n_states <= SMALL_MODEL else 0.5)
