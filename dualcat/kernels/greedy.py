"""The choice of an action, and of the source that backs it."""

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.compile import kernel

OWN_TIE = 1e-11
"""Scores this close, as a share of their state's best, differ only by rounding."""
SHARED_TIE = 1e-13
"""The same as a share of the largest best score, whose rounding reaches every state."""


@kernel
def best_of_sources(scores: Array) -> tuple[Array, Array]:
    """Return each state's lowest action of the best `(n, S, A)` score, and its lowest source.

    The source is -1 where every score is -inf.
    """
    n_sources, n_states, n_actions = scores.shape
    pooled, flat = np.full(n_states * n_actions, -np.inf), scores.reshape(n_sources, -1)
    for source in range(n_sources):
        for pair in range(len(pooled)):
            pooled[pair] = max(pooled[pair], flat[source, pair])
    best, size = np.empty(n_states), 0.0
    for state in range(n_states):
        top = -np.inf
        for action in range(n_actions):
            top = max(top, pooled[state * n_actions + action])
        best[state] = top
        if top > -np.inf:
            size = max(size, abs(top))
    actions, sources = np.zeros(n_states, np.int64), np.full(n_states, -1, np.int64)
    for state in range(n_states):
        if best[state] > -np.inf:
            enough = best[state] - OWN_TIE * abs(best[state]) - SHARED_TIE * size
            action = source = 0
            while pooled[state * n_actions + action] < enough:
                action += 1
            while scores[source, state, action] < enough:
                source += 1
            actions[state], sources[state] = action, source
    return actions, sources
