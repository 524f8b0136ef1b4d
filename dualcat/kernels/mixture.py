"""The small dense program that mixes policies.

A general solver takes longer to set this program up than a small model takes to solve.
"""

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.compile import inlined, kernel

MAX_STEPS = 200


@inlined
def _eliminate(system: Array, work: Array, step: Array) -> bool:
    """Solve a system whose last column is its right side; return False if it is singular.

    `np.linalg.solve` takes seconds to compile, and longer to call than this takes to run.
    """
    n = len(step)
    for i in range(n):
        for j in range(n + 1):
            work[i, j] = system[i, j]
    for k in range(n):
        pivot = k
        for i in range(k + 1, n):
            if abs(work[i, k]) > abs(work[pivot, k]):
                pivot = i
        if not abs(work[pivot, k]) > 0:
            return False
        for j in range(k, n + 1):
            work[k, j], work[pivot, j] = work[pivot, j], work[k, j]
        for i in range(k + 1, n):
            if work[i, k] != 0:
                ratio = work[i, k] / work[k, k]
                for j in range(np.uint64(k + 1), np.uint64(n + 1)):
                    work[i, j] -= ratio * work[k, j]
    for i in range(n - 1, -1, -1):
        total = work[i, n]
        for j in range(i + 1, n):
            total -= work[i, j] * step[j]
        step[i] = total / work[i, i]
    return True


@kernel
def mix(
    gains: Array, matrix: Array, weights: Array, n_shares: int, n_signed: int
) -> tuple[Array, Array]:
    """Maximise gains·z + Σ weights·log(slack), where slack = −matrix·z ≥ 0, by interior points.

    The first `n_shares` entries of z sum to 1, and the first `n_signed` are not negative. A row of
    weight 0 is a plain constraint; a barrier holds slack × multiplier at its weight.
    Returns z followed by the slacks, and their reduced costs followed by the rows' multipliers.
    """
    m, n = matrix.shape
    last, right = n + m, n + m + 1
    large = 1.0
    for j in range(n):
        large = max(large, abs(gains[j]))
    primal, dual, step = np.empty(last), np.empty(last), np.empty(last + 1)
    primal_step, dual_step = np.empty(last), np.empty(last)
    system, work = np.zeros((last + 1, last + 2)), np.zeros((last + 1, last + 2))
    for k in range(last):
        primal[k] = 1 / n_shares if k < n_shares else 1.0
        dual[k] = 0.0 if n_signed <= k < n else large
        system[k, last] = system[last, k] = k < n_shares
    level, length, unmet = 0.0, 0.0, large
    for _ in range(MAX_STEPS):
        excess = 0.0
        for k in range(last):
            excess += abs(primal[k] * dual[k] - (weights[k - n] if k >= n else 0.0))
        excess /= n_signed + m
        if excess < 1e-15 and unmet < 1e-20:
            break
        target = max(excess * min(max((1 - length) * (1 - length), 1e-3), 0.5), 1e-17)
        system[last, right] = 1.0
        for j in range(n):
            system[j, j] = 1e-18 + (dual[j] / primal[j] if j < n_signed else 0.0)
            system[j, right] = gains[j] + (target / primal[j] if j < n_signed else 0.0)
            system[j, right] -= level * system[j, last]
            system[last, right] -= primal[j] * system[j, last]
        for k in range(n, last):
            system[k, k] = -primal[k] / dual[k]
            system[k, right] = -(weights[k - n] + target) / dual[k]
            for j in range(n):
                system[j, k] = system[k, j] = matrix[k - n, j]
                system[j, right] -= system[j, k] * dual[k]
                system[k, right] -= system[j, k] * primal[j]
        if not _eliminate(system, work, step):
            # The point is as good as double precision makes it.
            break
        length = 1.0
        for k in range(last):
            if n_signed <= k < n:
                primal_step[k], dual_step[k] = step[k], 0.0
                continue
            held = weights[k - n] if k >= n else 0.0
            missing = held + target - primal[k] * dual[k]
            if k >= n:
                primal_step[k], dual_step[k] = (missing - primal[k] * step[k]) / dual[k], step[k]
            else:
                primal_step[k], dual_step[k] = step[k], (missing - dual[k] * step[k]) / primal[k]
            # A barrier's pair must stay near its product, so it may only halve.
            reach = 0.5 if held > target else 0.995
            shrinkage = max(-primal_step[k] / primal[k], -dual_step[k] / dual[k])
            if length * shrinkage > reach:
                length = reach / shrinkage
        for k in range(last):
            primal[k] += length * primal_step[k]
            dual[k] += length * dual_step[k]
        level += length * step[last]
        unmet *= 1 - length
    return primal, dual
