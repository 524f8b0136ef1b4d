"""Bellman backups. A model arrives as `Dynamics.rows`; a reward of -inf forbids its action."""

from functools import partial

import numpy as np

from dualcat.arrays import EPSILON, Array
from dualcat.kernels.compile import inlined, kernel
from dualcat.kernels.threads import in_parts

Rows = tuple[Array, Array, Array]


def back_up(rows: Rows, rewards: Array, discount: float, values: Array) -> tuple[Array, Array]:
    """Return the action values r + γ·P·V, and each state's largest."""
    q, best = np.empty(rewards.shape), np.empty(len(rewards))
    in_parts(partial(_back_up, rows, rewards, discount, values, q, best), len(q), len(rows[1]))
    return q, best


@inlined
def dot(weights: Array, columns: Array, x: Array, start: int, end: int) -> float:
    """Return the product of `x` with the sparse row in entries `start:end`.

    Four terms at a time are quicker than the compiler's own loop, on short rows and on long ones.
    """
    total, one, at, stop = 0.0, np.uint64(1), np.uint64(start), np.uint64(end)
    while at + np.uint64(3) < stop:
        second, third, fourth = at + one, at + np.uint64(2), at + np.uint64(3)
        front = weights[at] * x[columns[at]] + weights[second] * x[columns[second]]
        total += front + (weights[third] * x[columns[third]] + weights[fourth] * x[columns[fourth]])
        at = fourth + one
    for _ in range(3):
        if at == stop:
            break
        total += weights[at] * x[columns[at]]
        at += one
    return total


@kernel
def _back_up(
    rows: Rows,
    rewards: Array,
    discount: float,
    values: Array,
    q: Array,
    best: Array,
    first: int,
    last: int,
) -> None:
    offsets, successors, probabilities = rows
    n_actions = rewards.shape[1]
    for state in range(np.uint32(first), np.uint32(last)):
        top = -np.inf
        for action in range(n_actions):
            pair, value = np.uint32(state * n_actions + action), rewards[state, action]
            if value != -np.inf:
                start, end = offsets[pair], offsets[pair + 1]
                value += discount * dot(probabilities, successors, values, start, end)
            q[state, action] = value
            top = value if value > top else top
        best[state] = top


@kernel
def rounded_advantages(
    rows: Rows, rewards: Array, discount: float, values: Array, rounding: float
) -> tuple[Array, Array]:
    """Return r + γ·P·V − V, and a bound on each entry's error, given the relative `rounding`."""
    offsets, successors, probabilities = rows
    gains, doubts, sizes = np.empty(rewards.shape), np.empty(rewards.shape), np.empty(len(values))
    for state in range(len(values)):
        sizes[state] = abs(values[state])
    for state in range(len(values)):
        for action in range(rewards.shape[1]):
            pair = np.uint32(state * rewards.shape[1] + action)
            q, terms = rewards[state, action], 0.0
            if q > -np.inf:
                start, end = offsets[pair], offsets[pair + 1]
                terms = abs(q) + discount * dot(probabilities, successors, sizes, start, end)
                q += discount * dot(probabilities, successors, values, start, end)
            gains[state, action] = q - values[state]
            doubts[state, action] = rounding * max(terms, sizes[state])
    return gains, doubts


@kernel
def first_best(q: Array) -> Array:
    """Return each state's lowest action whose value is the largest but for rounding."""
    actions = np.empty(len(q), np.int32)
    for state in range(len(q)):
        top, actions[state] = -np.inf, 0
        for action in range(q.shape[1]):
            top = max(top, q[state, action])
        while q[state, actions[state]] < top - 4 * EPSILON * abs(top):
            actions[state] += 1
    return actions


@kernel
def row_maxima(table: Array) -> Array:
    """Return each row's largest entry; NumPy is several times slower on short rows."""
    maxima = np.empty(len(table))
    for row in range(len(table)):
        top = -np.inf
        for column in range(table.shape[1]):
            top = table[row, column] if table[row, column] > top else top
        maxima[row] = top
    return maxima


@kernel
def inflow(rows: Rows, occupancy: Array) -> Array:
    """Return the mass that one step carries from an `(S, A)` occupancy into each state."""
    offsets, successors, probabilities = rows
    arriving, n_actions = np.zeros(len(occupancy)), occupancy.shape[1]
    for state in range(len(occupancy)):
        for action in range(n_actions):
            pair, mass = np.uint32(state * n_actions + action), occupancy[state, action]
            if mass != 0:
                for outcome in range(offsets[pair], offsets[pair + 1]):
                    arriving[successors[outcome]] += probabilities[outcome] * mass
    return arriving
