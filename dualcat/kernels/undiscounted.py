"""Backups without a discount, written in differences: r + Σ p·(V(s′) − V(s)).

That form is exactly 0 where nothing is paid and V is flat, however the probabilities were rounded.
"""

import math

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.bellman import Rows
from dualcat.kernels.compile import kernel

REST = -1
"""The action of a state that stops, and takes its payoff."""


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


@kernel
def improve(
    rows: Rows, rewards: Array, order: Array, margin: float, values: Array, actions: Array
) -> int:
    """Raise `values` by one sweep in `order`, and return the number of `actions` changed.

    An action gives way only to one that is better by `margin`, so a tie cannot close a loop.
    """
    offsets, successors, probabilities = rows
    n_actions, changes = rewards.shape[1], 0
    for state in order:
        own, kept, top, choice = values[state], 0.0, -np.inf, REST
        for action in range(n_actions):
            pair, advantage = np.uint32(state * n_actions + action), rewards[state, action]
            for outcome in range(offsets[pair], offsets[pair + 1]):
                advantage += probabilities[outcome] * (values[successors[outcome]] - own)
            if action == actions[state]:
                kept = max(advantage, 0.0)
            if advantage > top:
                top, choice = advantage, action
        if top > kept + margin:
            actions[state], kept = choice, top
            changes += 1
        values[state] = own + kept
    return changes


@kernel
def lift(rows: Rows, rewards: Array, order: Array, digits: float, levels: Array) -> int:
    """Raise whole-number `levels` toward W ≥ r + P·W by one sweep; return how many rose.

    If none does, the inequality holds in exact arithmetic, for `digits` bounds relative rounding.
    """
    offsets, successors, probabilities = rows
    n_actions, raised = rewards.shape[1], 0
    for state in order:
        own, excess = levels[state], 0.0
        for action in range(n_actions):
            pair, advantage = np.uint32(state * n_actions + action), rewards[state, action]
            if advantage > -np.inf:
                size = abs(advantage)
                for outcome in range(offsets[pair], offsets[pair + 1]):
                    term = probabilities[outcome] * (levels[successors[outcome]] - own)
                    advantage += term
                    size += abs(term)
                excess = max(excess, advantage + digits * size)
        if excess > 0:
            # Rounding to nearest cannot overshoot the neighbours, so a flat region stays flat.
            levels[state] = own + max(math.floor(excess + 0.5), 1)
            raised += 1
    return raised
