"""Backups without a discount, written in differences: r + Σ p·(V(s′) − V(s)).

That form is exactly 0 where nothing is paid and V is flat, however the probabilities were rounded.
"""

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.bellman import Rows
from dualcat.kernels.compile import kernel


@kernel
def best_advantages(rows: Rows, rewards: Array, values: Array) -> tuple[Array, Array]:
    """Return each state's largest r + P·V − V and its action; `-inf` where all rewards are."""
    offsets, successors, probabilities = rows
    n_states, n_actions = rewards.shape
    best, actions = np.empty(n_states), np.zeros(n_states, np.int32)
    for state in range(n_states):
        top, own = -np.inf, values[state]
        for action in range(n_actions):
            pair, advantage = np.uint32(state * n_actions + action), rewards[state, action]
            if advantage > -np.inf:
                for outcome in range(offsets[pair], offsets[pair + 1]):
                    advantage += probabilities[outcome] * (values[successors[outcome]] - own)
                if advantage > top:
                    top, actions[state] = advantage, action
        best[state] = top
    return best, actions
