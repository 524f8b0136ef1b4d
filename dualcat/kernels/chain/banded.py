"""Direct solves for small models and for chains whose steps are short.

I − γ·P is diagonally dominant, so it needs no row swaps. LAPACK's banded routine makes them, is
several times slower on narrow bands, and lets a huge value blur states that never reach it.
Each pivot is taken as the mass that leaves its state, so the elimination never subtracts and keeps
its digits at any discount (the method of Grassmann, Taksar and Heyman).
"""

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.chain.matrix import Matrix
from dualcat.kernels.compile import kernel


@kernel
def factorise(matrix: Matrix, bandwidth: int, leak: float) -> Array:
    """Return the LU factors of I − γ·P; entry (i, j) is at `[i, bandwidth + j − i]`.

    The diagonal holds the pivots' reciprocals.
    """
    starts, ends, columns, weights, _ = matrix
    n, middle = len(starts), np.uint64(bandwidth)
    band, exits = np.zeros((n, 2 * bandwidth + 1)), np.empty(n)
    for i in range(n):
        leaving = leak
        for entry in range(starts[i], ends[i]):
            band[i, bandwidth + columns[entry] - i] -= weights[entry]
        for k in range(max(0, i - bandwidth), i):
            at = np.uint64(bandwidth + k - i)
            if band[i, at] != 0:
                band[i, at] = ratio = band[i, at] * band[k, middle]
                leaving -= ratio * exits[k]
                for j in range(np.uint64(1), np.uint64(min(bandwidth + 1, n - k))):
                    band[i, at + j] -= ratio * band[k, middle + j]
        exits[i] = leaving
        for j in range(np.uint64(1), np.uint64(min(bandwidth + 1, n - i))):
            leaving -= band[i, middle + j]
        band[i, middle] = 1 / leaving
    return band


@kernel
def solve_banded(band: Array, right: Array, transposed: bool) -> Array:
    """Solve the factorised system, or its transpose."""
    n, bandwidth = len(band), band.shape[1] // 2
    x = np.empty(n)
    for i in range(n):
        total = right[i]
        for k in range(max(0, i - bandwidth), i):
            total -= x[k] * (
                band[k, bandwidth + i - k] if transposed else band[i, bandwidth + k - i]
            )
        x[i] = total * band[i, bandwidth] if transposed else total
    for i in range(n - 1, -1, -1):
        total = x[i]
        for k in range(i + 1, min(i + bandwidth + 1, n)):
            total -= x[k] * (
                band[k, bandwidth + i - k] if transposed else band[i, bandwidth + k - i]
            )
        x[i] = total if transposed else total * band[i, bandwidth]
    return x
