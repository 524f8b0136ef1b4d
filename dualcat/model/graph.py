"""Where a model's actions can lead."""

import numpy as np

from dualcat.arrays import Array, frozen
from dualcat.kernels.components import entries_of, prune_dead_ends
from dualcat.kernels.graph import reachable
from dualcat.model.dynamics import Dynamics


def reachable_states(dynamics: Dynamics, taken: Array, origins: Array) -> Array:
    """Return the `(S,)` mask of states reached from `origins` by the pairs in the mask `taken`."""
    return (
        np.array(origins)
        if np.count_nonzero(origins) == len(origins)
        else reachable(dynamics.rows, frozen(taken), frozen(origins))
    )


def viable_pairs(dynamics: Dynamics, permitted: Array) -> Array:
    """Return the permitted pairs from which a policy can keep to permitted pairs for ever."""
    kept = np.array(permitted, dtype=bool, order="C")
    if not kept.any(axis=1).all():
        first, n = first_pairs(dynamics), dynamics.n_states
        entries = entries_of(first, dynamics.rows, kept.ravel(), 0, n)
        states, left = np.arange(n, dtype=np.uint32), np.zeros(n, np.uint32)
        prune_dead_ends(first, entries, kept.ravel(), states, 0, left)
    return kept


def first_pairs(dynamics: Dynamics) -> Array:
    """Return the offsets of each state's pairs, as the graph kernels take them."""
    return frozen(np.arange(0, len(dynamics.offsets), dynamics.n_actions, dtype=np.uint32))
