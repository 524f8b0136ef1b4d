"""The matrix γ·P of one policy: gathered from the model, and put in an order that suits sweeps."""

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.compile import kernel

Matrix = tuple[Array, Array, Array, Array, Array]
"""Each row's start and end, the entries' columns and weights, and each row's likeliest column
other than its own. Rows may leave room between them, and may be padded with zeros."""

ONE = np.uint32(1)
LIKELY = 0.3
"""A step with less weight than this is not worth searching for a step back."""
HUB = 64
"""A state with more successors than this is not searched for a step back to each of them."""
SAMPLE = 100
"""How many rows, and entries of each, show which way a chain's steps lead."""


@kernel
def blend(rows: tuple[Array, Array, Array], policy: Array, discount: float) -> Matrix:
    """Return γ·P under an `(S, A)` policy, with each successor listed once."""
    offsets, successors, probabilities = rows
    n_states, n_actions = policy.shape
    bounds, likeliest = np.zeros(n_states + 1, np.uint32), np.empty(n_states, np.uint32)
    # Only the pages that get written are ever resident.
    columns, weights = np.empty(len(successors), np.uint32), np.empty(len(successors))
    place, end = np.zeros(n_states, np.uint32), np.uint32(0)
    for state in range(n_states):
        first = end
        for action in range(n_actions):
            if policy[state, action] > 0:
                pair, share = state * n_actions + action, discount * policy[state, action]
                is_merging = end > first
                for outcome in range(offsets[pair], offsets[pair + 1]):
                    successor, weight = successors[outcome], share * probabilities[outcome]
                    if is_merging and place[successor] > first:
                        weights[place[successor] - ONE] += weight
                    else:
                        columns[end], weights[end] = successor, weight
                        end += ONE
                        place[successor] = end
        top, choice = 0.0, np.uint32(state)
        for entry in range(first, end):
            if weights[entry] > top and columns[entry] != state:
                top, choice = weights[entry], columns[entry]
        bounds[state + 1], likeliest[state] = end, choice
    return bounds[:-1], bounds[1:], columns[:end], weights[:end], likeliest


@kernel
def downstream_first(matrix: Matrix) -> tuple[Array, Array]:
    """Order the states so that each follows its likeliest successor, wherever cycles allow.

    One sweep in this order carries a value along a whole path, however the states are numbered.
    The paths are taken up by number, in the direction that suits most of the other steps.
    Returns the order, and each state's place in it.
    """
    starts, ends, columns, weights, likeliest = matrix
    n_states, rising = len(likeliest), 0.0
    for origin in range(0, n_states, n_states // SAMPLE + 1):
        # A few steps on, the states are those in which the chain spends its time.
        state = likeliest[likeliest[likeliest[origin]]]
        for entry in range(starts[state], min(ends[state], starts[state] + SAMPLE)):
            if columns[entry] != likeliest[state]:
                rising += weights[entry] * ((columns[entry] > state) - (columns[entry] < state))
    order, place = np.empty(n_states, np.uint32), np.empty(n_states, np.uint32)
    seen, path, end = np.zeros(n_states, np.bool_), np.empty(n_states, np.uint32), np.uint32(0)
    for origin in range(n_states):
        length, state = 0, np.uint32(n_states - 1 - origin if rising > 0 else origin)
        while not seen[state]:
            seen[state], path[length] = True, state
            state = likeliest[state]
            length += 1
        while length:
            length -= 1
            order[end], place[path[length]] = path[length], end
            end += ONE
    return order, place


@kernel
def arrange(
    matrix: Matrix, order: Array, place: Array, stale: Array, into: Matrix, end: int
) -> int:
    """Append the `stale` states' rows to `into`, renumbered by `order`, from entry `end` on.

    Returns the new end.
    """
    starts, ends, columns, weights, likeliest = matrix
    new_starts, new_ends, new_columns, new_weights, new_likeliest = into
    for k in range(len(order)):
        if stale[order[k]]:
            new_starts[k] = end
            end += ends[order[k]] - starts[order[k]]
            new_ends[k] = end
    # The processor waits for a scattered read, but not for a scattered write.
    for state in range(len(order)):
        if stale[state]:
            cursor, new_likeliest[place[state]] = new_starts[place[state]], place[likeliest[state]]
            for entry in range(starts[state], ends[state]):
                new_columns[cursor], new_weights[cursor] = place[columns[entry]], weights[entry]
                cursor += ONE
    return end


@kernel
def find_relaxations(matrix: Matrix, order: Array, stale: Array, relaxations: Array) -> None:
    """Find the reciprocal pivots of an incomplete LU, in the rows of the `stale` states.

    They account for returning to a state in one step or two, which is what sweeps are slowest at.
    """
    starts, ends, columns, weights, likeliest = matrix
    for k in range(len(order)):
        if stale[order[k]]:
            ahead, stay, there, back = likeliest[k], 0.0, 0.0, 0.0
            for entry in range(starts[k], ends[k]):
                stay += weights[entry] * (columns[entry] == k)
                there += weights[entry] * (columns[entry] == ahead)
            if there > LIKELY and ahead < k and ends[ahead] - starts[ahead] <= HUB:
                for entry in range(starts[ahead], ends[ahead]):
                    back += weights[entry] * (columns[entry] == k)
                stay += there * back * relaxations[ahead]
            relaxations[k] = 1 / (1 - stay)
