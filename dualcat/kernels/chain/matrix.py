"""The matrix γ·P of one policy: gathered from the model, and put in an order that suits sweeps."""

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.compile import kernel

Matrix = tuple[Array, Array, Array, Array, Array]
"""Each row's start and end, the entries' columns and weights, and each row's likeliest column
other than its own. Rows may leave room between them, and may be padded with zeros."""

ONE = np.uint32(1)
HUB = 64
"""A state with more successors than this is not searched for a step back to each of them."""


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
def downstream_first(likeliest: Array) -> tuple[Array, Array]:
    """Order the states so that each follows its likeliest successor, wherever cycles allow.

    One sweep in this order carries a value along a whole path, however the states are numbered.
    Returns the order, and each state's place in it.
    """
    n_states = len(likeliest)
    order, place = np.empty(n_states, np.uint32), np.empty(n_states, np.uint32)
    seen, path, end = np.zeros(n_states, np.bool_), np.empty(n_states, np.uint32), np.uint32(0)
    for origin in range(n_states):
        length, state = 0, np.uint32(origin)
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
    matrix: Matrix,
    order: Array,
    place: Array,
    stale: Array,
    into: Matrix,
    relaxations: Array,
    end: int,
) -> int:
    """Append the `stale` states' rows to `into`, renumbered by `order`, from entry `end` on.

    Their `relaxations` become the reciprocal pivots of an incomplete LU, which account for
    returning to the state in one step or two: what sweeps are slowest at. Returns the new end.
    """
    starts, ends, columns, weights, likeliest = matrix
    new_starts, new_ends, new_columns, new_weights, _ = into
    cursor = np.uint32(end)
    for k in range(len(order)):
        state = order[k]
        if not stale[state]:
            continue
        new_starts[k], ahead, stay, there = cursor, place[likeliest[state]], 0.0, 0.0
        critical = cursor
        for entry in range(starts[state], ends[state]):
            column, weight = place[columns[entry]], weights[entry]
            new_columns[cursor], new_weights[cursor] = column, weight
            critical = cursor if column == ahead else critical
            cursor += ONE
            stay += weight * (column == k)
            there += weight * (column == ahead)
        new_ends[k] = cursor
        if cursor > critical:
            # A sweep has only just updated the likeliest successor, so let it wait for that last.
            last = cursor - ONE
            new_columns[critical], new_columns[last] = new_columns[last], new_columns[critical]
            new_weights[critical], new_weights[last] = new_weights[last], new_weights[critical]
        if ahead < k and new_ends[ahead] - new_starts[ahead] <= HUB:
            back = 0.0
            for entry in range(new_starts[ahead], new_ends[ahead]):
                back += new_weights[entry] * (new_columns[entry] == k)
            stay += there * back * relaxations[ahead]
        relaxations[k] = 1 / (1 - stay)
    return int(cursor)
