"""Where a model's actions can lead."""

import numpy as np

from dualcat.arrays import Array, frozen
from dualcat.kernels.graph import prune_dead_ends, reachable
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
        entering = dynamics.matrix.tocsc()
        prune_dead_ends(entering.indptr, entering.indices, kept)
    return kept
