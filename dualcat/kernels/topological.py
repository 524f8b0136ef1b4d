"""Value iteration on one strongly connected component at a time, each after all that it reaches."""

import numpy as np

from dualcat.arrays import EPSILON, Array
from dualcat.kernels.bellman import Rows
from dualcat.kernels.chain.matrix import ONE
from dualcat.kernels.compile import kernel

BUDGET = 150
"""Policy iteration costs about as much as this many sweeps over the whole model."""
TRIAL = 8
"""A component's rate of convergence is judged over this many sweeps."""


@kernel
def sweep_components(
    rows: Rows,
    rewards: Array,
    discount: float,
    components: tuple[Array, Array],
    least: float,
    enough: float,
) -> Array:
    """Return the optimal values, none of which is below `least`, given the `strong_components`.

    Each is swept until its values change by no more than `enough`, or than their rounding. One that
    would take too long is left with rough values.
    """
    offsets, successors, probabilities = rows
    (n_states, n_actions), (order, groups) = rewards.shape, components
    # These hold one component's allowed pairs. A step out of it, or back to the same state, is
    # folded into the pair's constant, so that a lone state needs no second sweep.
    pair_ends, entry_ends = np.empty(n_states, np.uint32), np.empty(rewards.size, np.uint32)
    constants, columns = np.empty(rewards.size), np.empty(len(successors), np.uint32)
    weights, budget = np.empty(len(successors)), float(BUDGET * n_states)
    place, values = np.empty(n_states, np.uint32), np.empty(n_states)
    for k in range(n_states):
        place[order[k]], values[k] = k, least
    for group in range(len(groups) - 1):
        first, last = groups[group], groups[group + 1]
        pair, entry = np.uint32(0), np.uint32(0)
        for k in range(first, last):
            state = order[k]
            for action in range(n_actions):
                total = rewards[state, action]
                if total > -np.inf:
                    own, begin, leaving = np.uint32(state * n_actions + action), entry, 1.0
                    for outcome in range(offsets[own], offsets[own + ONE]):
                        successor = place[successors[outcome]]
                        weight = discount * probabilities[outcome]
                        if successor < first:
                            total += weight * values[successor]
                        elif successor == k:
                            leaving -= weight
                        else:
                            columns[entry], weights[entry] = successor, weight
                            entry += ONE
                    if leaving < 1:
                        total /= leaving
                        for term in range(begin, entry):
                            weights[term] /= leaving
                    constants[pair], entry_ends[pair] = total, entry
                    pair += ONE
            pair_ends[k] = pair

        sweeps, earlier = 0, np.inf
        while True:
            choice, at, change, size = np.uint32(0), np.uint32(0), 0.0, 0.0
            for k in range(first, last):
                top = -np.inf
                while choice < pair_ends[k]:
                    value = constants[choice]
                    while at < entry_ends[choice]:
                        value += weights[at] * values[columns[at]]
                        at += ONE
                    top = value if value > top else top
                    choice += ONE
                change, size = max(change, abs(top - values[k])), max(size, abs(top))
                values[k] = top
            sweeps, budget = sweeps + 1, budget - (last - first)
            goal = enough + 4 * EPSILON * size
            if not entry or not change > goal:
                break
            if sweeps % TRIAL == 0:
                trials = max(budget, 0.0) / (TRIAL * (last - first))
                if not change * (change / earlier) ** trials < goal:
                    break
                earlier = change
    found = np.empty(n_states)
    for state in range(n_states):
        found[state] = values[place[state]]
    return found
