"""Searches over which transitions are possible."""

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.bellman import Rows
from dualcat.kernels.compile import kernel


@kernel
def reachable(rows: Rows, taken: Array, origins: Array) -> Array:
    """Return the states that the pairs in the `(S, A)` mask `taken` can lead to from `origins`."""
    offsets, successors, _ = rows
    n_states, n_actions = taken.shape
    seen, queue, end = np.empty(n_states, np.bool_), np.empty(n_states, np.uint32), 0
    for state in range(n_states):
        seen[state], queue[end] = origins[state], state
        end += seen[state]
    head = 0
    while head < end < n_states:
        state = queue[head]
        head += 1
        for action in range(n_actions):
            if taken[state, action]:
                pair = state * n_actions + action
                for outcome in range(offsets[pair], offsets[pair + 1]):
                    successor = successors[outcome]
                    if not seen[successor]:
                        seen[successor], queue[end] = True, successor
                        end += 1
    return seen


@kernel
def renumbered(rows: Rows, n_actions: int) -> tuple[Array, Rows]:
    """Return a breadth-first order of the states, and the model's rows numbered in it."""
    offsets, successors, probabilities = rows
    n_states = (len(offsets) - 1) // n_actions
    order, place = np.empty(n_states, np.uint32), np.full(n_states, n_states, np.uint32)
    new_offsets = np.zeros(len(offsets), np.uint32)
    new_successors, new_probabilities = (
        np.empty(len(successors), np.uint32),
        np.empty(len(successors)),
    )
    found, origin, end = 0, 0, np.uint32(0)
    for head in range(n_states):
        if head == found:
            while place[origin] < n_states:
                origin += 1
            order[found], place[origin] = origin, found
            found += 1
        for action in range(n_actions):
            pair = order[head] * n_actions + action
            for outcome in range(offsets[pair], offsets[pair + 1]):
                successor = successors[outcome]
                if place[successor] == n_states:
                    order[found], place[successor] = successor, found
                    found += 1
                new_successors[end], new_probabilities[end] = (
                    place[successor],
                    probabilities[outcome],
                )
                end += np.uint32(1)
            new_offsets[head * n_actions + action + 1] = end
    return order, (new_offsets, new_successors, new_probabilities)


@kernel
def longest_jump(rows: Rows, n_actions: int, enough: int) -> int:
    """Return how far in number a successor can be from its state, or stop once that is `enough`."""
    offsets, successors, _ = rows
    longest = 0
    for state in range((len(offsets) - 1) // n_actions):
        for outcome in range(offsets[state * n_actions], offsets[(state + 1) * n_actions]):
            longest = max(longest, abs(int(np.int64(successors[outcome]) - state)))
        if longest >= enough:
            break
    return longest


@kernel
def absorb(offsets: Array, states: Array, successors: Array, rewards: Array) -> None:
    """Make the `states` in a mask lead only to themselves, and pay nothing."""
    n_actions = rewards.shape[1]
    for state in range(len(states)):
        if states[state]:
            for outcome in range(offsets[state * n_actions], offsets[(state + 1) * n_actions]):
                successors[outcome] = state
            for action in range(n_actions):
                rewards[state, action] = 0.0
