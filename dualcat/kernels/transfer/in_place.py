"""Steps on the model's own rows that use each new number at once, and need no policy's matrix."""

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.bellman import Rows
from dualcat.kernels.compile import kernel


@kernel
def sweep(rows: Rows, rewards: Array, discount: float, values: Array, backward: bool) -> None:
    """Back up `values` in place, so that each state sees the new values of those before it."""
    offsets, successors, probabilities = rows
    n_states, n_actions = rewards.shape
    for k in range(n_states):
        state, top = np.uint32(n_states - 1 - k if backward else k), -np.inf
        for action in range(n_actions):
            pair, future = np.uint32(state * n_actions + action), 0.0
            for outcome in range(offsets[pair], offsets[pair + 1]):
                future += probabilities[outcome] * values[successors[outcome]]
            value = rewards[state, action] + discount * future
            top = value if value > top else top
        values[state] = top


@kernel
def spread(
    rows: Rows, actions: Array, discount: float, start: Array, tolerance: float, rounds: int
) -> tuple[Array, bool]:
    """Return each state's occupancy under `(S,)` actions, and whether it is within `tolerance`.

    Only states that hold much of the unsettled mass pass it on, and that mass is the ℓ₁ error.
    It gives up after `rounds`, or once the mass has spread too widely for this to be quick.
    """
    offsets, successors, probabilities = rows
    n_states = len(start)
    n_actions = (len(offsets) - 1) // n_states
    mass, visits, heavy = start.copy(), np.zeros(n_states), np.empty(n_states, np.uint32)
    unsettled, work, count = 1.0, 0, n_states
    for _ in range(rounds):
        threshold, count = 0.01 * unsettled / (count or n_states), 0
        for state in range(n_states):
            heavy[count] = state
            count += mass[state] > threshold
        for state in heavy[:count]:
            amount, mass[state] = mass[state], 0.0
            visits[state] += (1 - discount) * amount
            unsettled -= (1 - discount) * amount
            pair = np.uint32(state * n_actions + actions[state])
            for outcome in range(offsets[pair], offsets[pair + 1]):
                mass[successors[outcome]] += discount * amount * probabilities[outcome]
        work += count
        if unsettled <= 0.99 * tolerance or work > 10 * n_states:
            break
    return visits, mass.sum() <= tolerance
