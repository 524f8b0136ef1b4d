"""Backward induction."""

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.bellman import Rows
from dualcat.kernels.compile import kernel


@kernel
def steps_back(
    rows: Rows, rewards: Array, discount: float, values: Array, actions: Array, sizes: Array
) -> None:
    """Fill all rows of `values` from its last, with the lowest best `actions` and largest `sizes`.

    No table of action values is stored.
    """
    offsets, successors, probabilities = rows
    n_states, n_actions = rewards.shape
    for step in range(len(actions) - 1, -1, -1):
        later, now, chosen = values[step + 1], values[step], actions[step]
        size, pair, outcome = 0.0, np.uint64(0), np.uint64(0)
        for state in range(n_states):
            top, choice = -np.inf, 0
            for action in range(n_actions):
                pair += np.uint64(1)
                future, end = 0.0, np.uint64(offsets[pair])
                while outcome < end:
                    future += probabilities[outcome] * later[successors[outcome]]
                    outcome += np.uint64(1)
                value = rewards[state, action] + discount * future
                choice = action if value > top else choice
                top = max(top, value)
            now[state], chosen[state] = top, choice
            size = max(size, abs(top))
        sizes[step] = size
