"""The flow balance of an occupancy that is given by its logarithm, and so cannot underflow."""

import math

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.bellman import Rows
from dualcat.kernels.compile import kernel


@kernel
def balance(
    rows: Rows, logits: Array, discount: float, source: Array
) -> tuple[Array, Array, Array, Array]:
    """Compare each state's outflow Σₐ d with its inflow `source` + γ·Pᵀd, for d = exp(logits).

    Returns log(outflow / inflow), log(outflow), each pair's share of its state's outflow, and each
    outcome's share of its successor's inflow. States without outflow get zeros.
    """
    offsets, successors, probabilities = rows
    n_states, n_actions = logits.shape
    flat = logits.ravel()
    log_out, policy = np.zeros(n_states), np.zeros((n_states, n_actions))
    peak, shares = np.empty(n_states), np.zeros(len(successors))
    has_outflow = np.zeros(n_states, np.bool_)
    for state in range(n_states):
        peak[state] = math.log(source[state]) if source[state] > 0 else -np.inf
        top, total = -np.inf, 0.0
        for action in range(n_actions):
            top = max(top, logits[state, action])
        if top > -np.inf:
            for action in range(n_actions):
                policy[state, action] = math.exp(logits[state, action] - top)
                total += policy[state, action]
            for action in range(n_actions):
                policy[state, action] /= total
            log_out[state], has_outflow[state] = top + math.log(total), True
    arriving = np.zeros(n_states)
    if discount > 0:
        for pair in range(len(flat)):
            for outcome in range(offsets[pair], offsets[pair + 1]):
                peak[successors[outcome]] = max(peak[successors[outcome]], flat[pair])
        for pair in range(len(flat)):
            if flat[pair] > -np.inf:
                for outcome in range(offsets[pair], offsets[pair + 1]):
                    successor = successors[outcome]
                    mass = math.exp(flat[pair] - peak[successor])
                    shares[outcome] = discount * probabilities[outcome] * mass
                    arriving[successor] += shares[outcome]
    imbalance = np.zeros(n_states)
    for state in range(n_states):
        if source[state] > 0:
            arriving[state] += math.exp(math.log(source[state]) - peak[state])
        if has_outflow[state]:
            imbalance[state] = log_out[state] - peak[state] - math.log(arriving[state])
    for outcome in range(len(successors)):
        if shares[outcome] > 0:
            shares[outcome] /= arriving[successors[outcome]]
    return imbalance, log_out, policy, shares
