"""Where a policy can stay for ever, and from where it can get there."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from dualcat.arrays import Array
from dualcat.model.dynamics import Dynamics
from dualcat.model.graph import viable_pairs
from dualcat.model.tables import policy_matrix

OUTSIDE = -1


class Components:
    """The maximal end components: sets within which some pairs can stay and go anywhere.

    Args:
        dynamics: The model's outcomes.
        permitted: The `(S, A)` mask of pairs that may be taken.

    Attributes:
        pairs: The mask of those that stay within their state's component.
        states: The mask of states that are in a component.
        labels: Each state's component, counted from 0, or `OUTSIDE`.
    """

    def __init__(self, dynamics: Dynamics, permitted: Array) -> None:
        origins = dynamics.origins
        # A pair that only stays put is always in. Without it, dead ends are pruned in one pass.
        staying = permitted & ~moves(dynamics)
        kept = permitted & ~staying
        while True:
            kept = viable_pairs(dynamics, kept)
            _, labels = csgraph.connected_components(graph(dynamics, kept), connection="strong")
            leaving = kept & any_outcome(dynamics, labels[origins] != labels[dynamics.successors])
            if not leaving.any():
                break
            kept &= ~leaving
        self.pairs = kept | staying
        self.states: Array = np.asarray(self.pairs.any(axis=1))
        self.labels = np.full(dynamics.n_states, OUTSIDE)
        self.labels[self.states] = np.unique(labels[self.states], return_inverse=True)[1]

    def highest(self, per_state: Array) -> Array:
        """Return in each state the largest entry of its component, and 0 outside them."""
        tops = np.full(self.labels.max() + 2, -np.inf)
        np.maximum.at(tops, self.labels, per_state.astype(float, copy=False))
        tops[OUTSIDE] = 0.0
        return tops[self.labels]

    def touching(self, states: Array) -> Array:
        """Return the mask of the components that hold one of `states`."""
        return self.highest(states) > 0


def any_outcome(dynamics: Dynamics, flags: Array) -> Array:
    """Return the `(S, A)` mask of pairs that have a flagged outcome."""
    mask = np.zeros(dynamics.shape, dtype=bool)
    mask.ravel()[dynamics.pairs[flags]] = True
    return mask


def moves(dynamics: Dynamics) -> Array:
    """Return the `(S, A)` mask of pairs that can lead to another state."""
    return any_outcome(dynamics, dynamics.origins != dynamics.successors)


def graph(dynamics: Dynamics, weights: Array) -> sparse.csr_array:
    """Return the `(S, S)` sum of each state's rows, weighted by an `(S, A)` policy or mask."""
    return policy_matrix(weights) @ dynamics.matrix


def distances(dynamics: Dynamics, permitted: Array, targets: Array) -> Array:
    """Return the fewest steps in which permitted pairs may lead each state to `targets`."""
    if not targets.any():
        return np.full(dynamics.n_states, np.inf)
    backward = graph(dynamics, permitted & ~targets[:, None]).T
    return csgraph.dijkstra(
        backward, indices=np.flatnonzero(targets), unweighted=True, min_only=True
    )


def sure_pairs(dynamics: Dynamics, permitted: Array, havens: Components) -> Array:
    """Return the permitted pairs after which a policy can still reach `havens` for certain."""
    kept = havens.pairs | (permitted & moves(dynamics))
    while True:
        kept = viable_pairs(dynamics, kept)
        lost = np.isinf(distances(dynamics, kept, havens.states))
        if not kept[lost].any():
            return kept | (permitted & ~moves(dynamics) & ~lost[:, None])
        kept[lost] = False
