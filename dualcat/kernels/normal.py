"""Assembling and ordering the normal equations of a Newton step."""

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.bellman import Rows
from dualcat.kernels.compile import kernel


@kernel
def assemble(
    rows: Rows, discount: float, weights: Array, totals: Array, near: Rows, pattern: Rows
) -> None:
    """Add Σ D·(b − b̄)(b − b̄)ᵀ + κ·b̄·b̄ᵀ, for each state, to the upper triangle `pattern`.

    Here b is a pair's row e − γ·P, D its entry of `weights`, b̄ the state's mean row under those,
    and κ its entry of `totals`. `near` lists for each state the places of the states that it
    touches, in rising order, and then holds every state's place.
    """
    offsets, successors, probabilities = rows
    starts, touched, place = near
    pointers, columns, entries = pattern
    n_states, n_actions = weights.shape
    local = np.empty((n_actions + 1, np.max(starts[1:] - starts[:-1])))
    slot, scales = np.empty(n_states, np.int64), np.empty(n_actions + 1)
    for state in range(n_states):
        first, count = starts[state], starts[state + 1] - starts[state]
        total, lead = 0.0, 0
        for k in range(count):
            slot[touched[first + k]] = k
        for action in range(n_actions):
            scales[action], total = weights[state, action], total + weights[state, action]
            lead = action if scales[action] > scales[lead] else lead
            for k in range(count):
                local[action, k] = 0.0
            pair = state * n_actions + action
            for outcome in range(offsets[pair], offsets[pair + 1]):
                local[action, slot[place[successors[outcome]]]] -= discount * probabilities[outcome]
        if total == 0:
            continue
        scales[n_actions] = totals[state]
        for k in range(count):
            # Measured from the heaviest action's row, the mean keeps the others' digits.
            leading, mean = local[lead, k], 0.0
            for action in range(n_actions):
                mean += scales[action] / total * (local[action, k] - leading)
            for action in range(n_actions):
                local[action, k] = (local[action, k] - leading) - mean
            local[n_actions, k] = leading + mean
        local[n_actions, slot[place[state]]] += 1.0
        for k in range(count):
            at = pointers[touched[first + k]]
            for j in range(k, count):
                while columns[at] < touched[first + j]:
                    at += 1
                product = 0.0
                for action in range(n_actions + 1):
                    product += scales[action] * local[action, k] * local[action, j]
                entries[at] += product


@kernel
def _levels(
    pointers: Array, neighbours: Array, members: Array, root: int, level: Array, queue: Array
) -> None:
    """List `members` breadth first in `queue`, with their `level`; all other nodes' is not -1."""
    for node in members:
        level[node] = -1
    level[root], queue[0], end, spare = 0, root, 1, 0
    for head in range(len(members)):
        if head == end:
            while level[members[spare]] >= 0:
                spare += 1
            level[members[spare]], queue[end] = level[queue[head - 1]] + 1, members[spare]
            end += 1
        for entry in range(pointers[queue[head]], pointers[queue[head] + 1]):
            if level[neighbours[entry]] < 0:
                level[neighbours[entry]], queue[end] = level[queue[head]] + 1, neighbours[entry]
                end += 1


@kernel
def dissect(pointers: Array, neighbours: Array, leaf: int) -> tuple[Array, Array]:
    """Order a graph's nodes so that each half comes before the nodes that separate the halves.

    Returns the order, and a mask of the places in it at which a separator or a `leaf` begins.
    """
    n = len(pointers) - 1
    order, level, queue = np.arange(n), np.zeros(n, np.int64), np.empty(n, np.int64)
    begins, stack = np.zeros(n, np.bool_), [(0, n)]
    while stack:
        low, high = stack.pop()
        size = high - low
        if size:
            begins[low] = True
        if size <= leaf:
            continue
        _levels(pointers, neighbours, order[low:high], order[low], level, queue)
        _levels(pointers, neighbours, order[low:high], queue[size - 1], level, queue)
        first = last = size // 2
        while first and level[queue[first - 1]] == level[queue[size // 2]]:
            first -= 1
        while last < size and level[queue[last]] == level[queue[size // 2]]:
            last += 1
        cut = high - (last - first)
        for k in range(size):
            to = low + k if k < first else cut + k - first if k < last else low + k - (last - first)
            order[to] = queue[k]
        begins[cut] = True
        stack.append((low, low + first))
        stack.append((low + first, cut))
    return order, begins


@kernel
def add_block(blocks: tuple[Array, Array, Array], places: Array, update: Array) -> None:
    """Add a lower triangle at rising `places` of a front: its pivots, the rows below, the rest.

    All four arrive transposed, so that their columns are contiguous.
    """
    pivots, below, rest = blocks
    n = len(pivots)
    for j in range(len(places)):
        for i in range(j, len(places)):
            row, column = places[i], places[j]
            if column >= n:
                rest[column - n, row - n] += update[j, i]
            elif row >= n:
                below[column, row - n] += update[j, i]
            else:
                pivots[column, row] += update[j, i]
