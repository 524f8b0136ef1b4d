"""Optimal values of a model whose states fall into layers that are never re-entered."""

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.bellman import Rows
from dualcat.kernels.compile import kernel


@kernel
def solve_layers(rows: Rows, rewards: Array, discount: float, width: int, settled: float) -> Array:
    """Solve each run of `width` states, the last first; no outcome may lead to an earlier run.

    A run is swept in alternating directions, while it is in the cache, until no value moves by
    more than `settled`. States after the last whole run are worth 0.
    """
    offsets, successors, probabilities = rows
    n_states, n_actions = rewards.shape
    values = np.zeros(n_states)
    for layer in range(n_states // width - 1, -1, -1):
        moved, is_forward = np.inf, True
        while moved > settled:
            moved, is_forward = 0.0, not is_forward
            for place in range(width):
                state, best = layer * width + (place if is_forward else width - 1 - place), -np.inf
                for action in range(n_actions):
                    pair, future = np.uint32(state * n_actions + action), 0.0
                    for outcome in range(offsets[pair], offsets[pair + 1]):
                        future += probabilities[outcome] * values[successors[outcome]]
                    best = max(best, rewards[state, action] + discount * future)
                moved, values[state] = max(moved, abs(best - values[state])), best
    return values
