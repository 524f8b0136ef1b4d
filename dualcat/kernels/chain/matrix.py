"""The matrix γ·P of one policy: gathered from the model, and put in an order that suits sweeps."""

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.compile import inlined, kernel

Matrix = tuple[Array, Array, Array, Array, Array]
"""Each row's start and end, the entries' columns and weights, and each row's likeliest column
other than its own. Rows may leave room between them, and may be padded with zeros."""
Pivots = tuple[Array, Array]
"""For each row, the reciprocal of its pivot, and its weight on the row just before it."""

ONE = np.uint32(1)
LIKELY = 0.3
"""A step with less weight than this is not worth searching for a step back."""
HUB = 64
"""A state with more successors than this is not searched for a step back to each of them."""
SAMPLE = 100
"""How many rows, and entries of each, show which way a chain's steps lead."""
_BITS = np.array([0.0, 1.0])


@inlined
def indicator(condition: bool) -> float:
    """Return 1 or 0 from a table, since the compiler would use a branch, and mispredict it."""
    return _BITS[np.uint8(condition)]


@kernel
def blend(rows: tuple[Array, Array, Array], policy: Array, discount: float) -> Matrix:
    """Return γ·P under an `(S, A)` policy, with each successor listed once."""
    offsets, successors, probabilities = rows
    n_states, n_actions = policy.shape
    bounds, likeliest = np.empty(n_states + 1, np.uint32), np.empty(n_states, np.uint32)
    # Only the pages that get written are ever resident.
    columns, weights = np.empty(len(successors), np.uint32), np.empty(len(successors))
    place, end = np.empty(n_states, np.uint32), np.uint32(0)
    for state in range(n_states):
        place[state] = bounds[state] = 0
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
def make_room(matrix: Matrix, order: Array, starts: Array) -> None:
    """Set the `starts` of the rows in this `order`, each with as much room as it has now."""
    old, end = matrix[0], np.uint32(0)
    for k in range(len(order)):
        state, starts[k] = order[k], end
        end += (old[state + ONE] if state + ONE < len(old) else len(matrix[2])) - old[state]


@kernel
def arrange(matrix: Matrix, place: Array, stale: Array, into: Matrix) -> None:
    """Copy the `stale` states' rows `into` a matrix in which each state has a new `place`."""
    starts, ends, columns, weights, likeliest = matrix
    new_starts, new_ends, new_columns, new_weights, new_likeliest = into
    # The processor waits for a scattered read, but not for a scattered write.
    for state in range(np.uint64(len(place))):
        if stale[state]:
            k, entry = place[state], np.uint64(starts[state])
            cursor, new_likeliest[k] = np.uint64(new_starts[k]), place[likeliest[state]]
            while entry < ends[state]:
                new_columns[cursor], new_weights[cursor] = place[columns[entry]], weights[entry]
                entry, cursor = entry + ONE, cursor + ONE
            new_ends[k] = cursor


@kernel
def find_pivots(matrix: Matrix, order: Array, stale: Array, pivots: Pivots) -> None:
    """Find the `pivots` of an incomplete LU, in the rows of the `stale` states.

    They account for returning to a state in one step or two, which is what sweeps are slowest at.
    """
    (starts, ends, columns, weights, likeliest), (relaxations, carries) = matrix, pivots
    for row in range(np.uint64(len(order))):
        if stale[order[row]]:
            k, before, ahead = np.uint32(row), np.uint32(row - ONE), likeliest[row]
            stay, there, carry, entry = 0.0, 0.0, 0.0, np.uint64(starts[k])
            while entry < ends[k]:
                column, weight = columns[entry], weights[entry]
                stay += weight * indicator(column == k)
                there += weight * indicator(column == ahead)
                carry += weight * indicator(column == before)
                entry += ONE
            if there > LIKELY and ahead < k and ends[ahead] - starts[ahead] <= HUB:
                back, entry = 0.0, np.uint64(starts[ahead])
                while entry < ends[ahead]:
                    back += weights[entry] * indicator(columns[entry] == k)
                    entry += ONE
                stay += there * back * relaxations[ahead]
            relaxations[k], carries[k] = 1 / (1 - stay), carry
