"""Backward induction, and following a policy that changes with time."""

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.bellman import Rows
from dualcat.kernels.compile import kernel


@kernel
def steps_back(
    rows: Rows, rewards: Array, discount: float, values: Array, actions: Array, sizes: Array
) -> None:
    """Fill all rows of `values` from its last, with the lowest best `actions` and largest `sizes`.

    No table of action values is stored. Sharing the inner loop with `plan_back` costs both 10–15%.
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


@kernel
def plan_back(
    rows: Rows,
    rewards: Array,
    weights: Array,
    settled: Array,
    ending: Array,
    values: Array,
    actions: Array,
) -> float:
    """Replace `values` by those `len(actions)` steps earlier; return the largest met on the way.

    The model is some copies of S states. Step t pays `weights[t]` times `rewards`, which are
    `(1, S, A)` or one table for each step. The last states need no plan if `settled` lists them:
    from step t on, they are worth `weights[t] * settled + ending`. It has one row, or one for each
    step.
    """
    offsets, successors, probabilities = rows
    _, n_states, n_actions = rewards.shape
    live, size = len(values) - len(ending), 0.0
    later, now = values.copy(), values.copy()
    for step in range(len(actions) - 1, -1, -1):
        paid, weight, chosen = rewards[min(step, len(rewards) - 1)], weights[step], actions[step]
        pair, outcome = np.uint64(0), np.uint64(0)
        for first in range(0, live, n_states):
            for state in range(n_states):
                top, choice = -np.inf, 0
                for action in range(n_actions):
                    pair += np.uint64(1)
                    future, end = 0.0, np.uint64(offsets[pair])
                    while outcome < end:
                        future += probabilities[outcome] * later[successors[outcome]]
                        outcome += np.uint64(1)
                    # A forbidden action must lose even at a weight of 0.
                    reward = paid[state, action]
                    value = future + weight * reward if reward > -np.inf else reward
                    choice = action if value > top else choice
                    top = max(top, value)
                if top == -np.inf:
                    choice = int(paid[state].argmax())
                else:
                    size = max(size, abs(top))
                now[np.uint64(first + state)], chosen[np.uint64(first + state)] = top, choice
        rest, known = now[live:], settled[min(step, len(settled) - 1)]
        for state in range(len(ending)):
            rest[state] = weight * known[state] + ending[state]
        later, now = now, later
    for state in range(len(values)):
        values[state] = later[state]
    return size


@kernel
def follow_back(rows: Rows, rewards: Array, discount: float, policy: Array, values: Array) -> None:
    """Fill in the values of `(steps, N)` actions or `(steps, N, A)` probabilities, last step first.

    Step t's go to row t modulo `len(values)`. The model and `rewards` are as for `plan_back`.
    """
    offsets, successors, probabilities = rows
    _, n_states, n_actions = rewards.shape
    for step in range(len(policy) - 1, -1, -1):
        later, now = values[(step + 1) % len(values)], values[step % len(values)]
        paid = rewards[min(step, len(rewards) - 1)]
        for first in range(0, len(now), n_states):
            for own in range(n_states):
                state, total = np.uint64(first + own), 0.0
                low = np.int64(policy[step, state]) if policy.ndim == 2 else 0
                for action in range(low, low + 1 if policy.ndim == 2 else n_actions):
                    share = 1.0 if policy.ndim == 2 else policy[step, state, action]
                    if share > 0:
                        pair, future = np.uint32((first + own) * n_actions + action), 0.0
                        for outcome in range(offsets[pair], offsets[pair + 1]):
                            future += probabilities[outcome] * later[successors[outcome]]
                        total += share * (paid[own, action] + discount * future)
                now[state] = total


@kernel
def follow_forward(
    rows: Rows, policy: Array, weights: Array, lost: Array, mass: Array, visits: Array
) -> Array:
    """Return `mass` after the policy's steps, and add each step's weighted pairs to `visits`.

    Unless it is empty, `lost` is the share of each pair's mass that goes no further.
    """
    offsets, successors, probabilities = rows
    n_actions = visits.shape[1]
    mass, arriving = mass.copy(), np.zeros(len(mass))
    for step in range(len(policy)):
        weight = weights[step]
        for state in range(len(mass)):
            here = mass[state]
            # Below 1e-200, mass would soon be slow denormal arithmetic.
            if here > 1e-200:
                low = np.int64(policy[step, state]) if policy.ndim == 2 else 0
                for action in range(low, low + 1 if policy.ndim == 2 else n_actions):
                    moving = here if policy.ndim == 2 else here * policy[step, state, action]
                    visits[state, np.uint32(action)] += weight * moving
                    if len(lost):
                        moving *= 1 - lost[state, action]
                    if moving == 0:
                        continue
                    pair = np.uint32(state * n_actions + action)
                    for outcome in range(offsets[pair], offsets[pair + 1]):
                        arriving[successors[outcome]] += probabilities[outcome] * moving
            mass[state] = 0.0
        mass, arriving = arriving, mass
    return mass
