"""Backward induction."""

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.bellman import Rows
from dualcat.kernels.compile import kernel


@kernel
def step_back(
    rows: Rows, rewards: Array, discount: float, later: Array, values: Array, actions: Array
) -> float:
    """Write each state's best value and lowest best action, given the values one step `later`.

    Returns the largest magnitude written. No table of action values is stored.
    """
    offsets, successors, probabilities = rows
    n_states, n_actions = rewards.shape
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
        values[state], actions[state] = top, choice
        size = max(size, abs(top))
    return size
