"""Gaussian elimination on a chain, without a subtraction (Grassmann, Taksar and Heyman).

Each pivot is the sum of its row's other entries, so every number keeps a small relative error
however long the chain takes to end. The functions also run uncompiled, on arrays of decimals.
"""

import heapq

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.bellman import Rows
from dualcat.kernels.compile import kernel, signed

Factors = tuple[Array, Array, Array, Array, Array]
"""Each row's offset, where its part right of the diagonal starts, columns, entries and pivots."""
TOO_FULL, ENDLESS = -1, -2


@kernel
def factorise(rows: Rows, exits: Array, room: int, budget: int) -> tuple[Factors, int]:
    """Eliminate the states in their order; return the factors and the number of operations.

    That is `TOO_FULL` if the factors need more than `room` entries or `budget` operations, and
    `ENDLESS` if the chain may never end.

    Args:
        rows: The chances of moving between the states. That of staying put is not read.
        exits: Each state's chance of ending. It becomes the share of its pivot that ends.
    """
    offsets, successors, chances = rows
    n = len(exits)
    starts, middles = np.zeros(n + 1, np.uint32), np.zeros(n, np.uint32)
    columns, entries = np.empty(room + n, np.uint32), np.empty(room + n, exits.dtype)
    row, pivots = np.zeros(n, exits.dtype), np.zeros(n, exits.dtype)
    factors = starts, middles, columns, entries, pivots
    marks, later = np.zeros(n, np.uint32), np.empty(n, np.uint32)
    earlier, end, work = [signed(k) for k in range(0)], 0, 0
    for state in range(n):
        # The row starts as the state's own, and takes in the row of each earlier state in it.
        sources, weights, weight = successors, chances, pivots[state] + 1
        begin, stop, n_later = offsets[state], offsets[state + 1], 0
        while True:
            for k in range(begin, stop):
                column = sources[k]
                if marks[column] != state + 1:
                    marks[column], row[column] = state + 1, 0
                    if column < state:
                        heapq.heappush(earlier, signed(column))
                    elif column > state:
                        later[n_later] = column
                        n_later += 1
                row[column] += weight * weights[k]
            work += signed(stop) - signed(begin) + 3
            if not earlier:
                break
            other = heapq.heappop(earlier)
            columns[end], entries[end], weight = other, row[other], row[other]
            end += 1
            exits[state] += weight * exits[other]
            sources, weights, begin, stop = columns, entries, middles[other], starts[other + 1]
        pivot = exits[state]
        for k in range(n_later):
            pivot += row[later[k]]
        if not pivot > 0:
            return factors, ENDLESS
        middles[state], pivots[state], exits[state] = end, pivot, exits[state] / pivot
        for k in range(n_later):
            columns[end], entries[end] = later[k], row[later[k]] / pivot
            end += 1
        starts[state + 1], work = end, work + n_later
        if end > room or work > budget:
            return factors, TOO_FULL
    return factors, work


@kernel
def substitute(factors: Factors, x: Array) -> None:
    """Turn what each state pays per step into its expected total, in place."""
    starts, middles, columns, entries, pivots = factors
    for state in range(len(x)):
        total = x[state]
        for k in range(starts[state], middles[state]):
            total += entries[k] * x[columns[k]]
        x[state] = total / pivots[state]
    for state in range(len(x) - 1, -1, -1):
        total = x[state]
        for k in range(middles[state], starts[state + 1]):
            total += entries[k] * x[columns[k]]
        x[state] = total


@kernel
def substitute_transposed(factors: Factors, x: Array) -> None:
    """Turn a start distribution into the expected visits to each state, in place."""
    starts, middles, columns, entries, pivots = factors
    for state in range(len(x)):
        for k in range(middles[state], starts[state + 1]):
            x[columns[k]] += entries[k] * x[state]
    for state in range(len(x) - 1, -1, -1):
        x[state] /= pivots[state]
        for k in range(starts[state], middles[state]):
            x[columns[k]] += entries[k] * x[state]
