"""The small dense program that mixes policies.

A general solver takes longer to set this program up than a small model takes to solve.
"""

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.compile import kernel

MAX_STEPS = 200


@kernel
def mix(
    gains: Array, matrix: Array, weights: Array, n_shares: int, n_signed: int
) -> tuple[Array, Array, Array]:
    """Maximise gains·z + Σ weights·log(slack), where slack = −matrix·z ≥ 0, by interior points.

    The first `n_shares` entries of z sum to 1, and the first `n_signed` are not negative. A row of
    weight 0 is a plain constraint; a barrier holds slack × multiplier at its weight.
    Returns z, the rows' multipliers, and the reduced costs of z.
    """
    m, n = matrix.shape
    size = n + m + 1
    large = 1.0
    for j in range(n):
        large = max(large, abs(gains[j]))
    # Each primal entry pairs with a dual one: z with its reduced cost, slack with its multiplier.
    primal, dual, held = np.ones(n + m), np.full(n + m, large), np.zeros(n + m)
    signed = np.ones(n + m, np.bool_)
    system, right = np.zeros((size, size)), np.empty(size)
    primal_step, dual_step = np.empty(n + m), np.empty(n + m)
    for j in range(n_shares):
        primal[j] = 1 / n_shares
        system[j, -1] = system[-1, j] = 1.0
    for j in range(n_signed, n):
        signed[j], dual[j] = False, 0.0
    for i in range(m):
        held[n + i] = weights[i]
        for j in range(n):
            system[j, n + i] = system[n + i, j] = matrix[i, j]
    level, length, unmet = 0.0, 0.0, large
    for _ in range(MAX_STEPS):
        excess = 0.0
        for k in range(n + m):
            if signed[k]:
                excess += abs(primal[k] * dual[k] - held[k])
        excess /= n_signed + m
        if excess < 1e-15 and unmet < 1e-20:
            break
        target = max(excess * min(max((1 - length) ** 2, 1e-3), 0.5), 1e-17)
        right[-1] = 1.0
        for j in range(n):
            right[j] = gains[j]
            system[j, j] = 1e-18
            if signed[j]:
                right[j] += target / primal[j]
                system[j, j] += dual[j] / primal[j]
            if j < n_shares:
                right[j] -= level
                right[-1] -= primal[j]
        for i in range(m):
            k = n + i
            right[k] = -(held[k] + target) / dual[k]
            system[k, k] = -primal[k] / dual[k]
            for j in range(n):
                right[j] -= matrix[i, j] * dual[k]
                right[k] -= matrix[i, j] * primal[j]
        try:
            step = np.linalg.solve(system, right)
        except Exception:
            # Singular to rounding: the point is as good as double precision makes it.
            break
        length = 1.0
        for k in range(n + m):
            missing = held[k] + target - primal[k] * dual[k]
            if k >= n:
                dual_step[k] = step[k]
                primal_step[k] = (missing - primal[k] * step[k]) / dual[k]
            else:
                primal_step[k] = step[k]
                dual_step[k] = (missing - dual[k] * step[k]) / primal[k] if signed[k] else 0.0
            if signed[k]:
                # A barrier's pair must stay near its product, so it may only halve.
                reach = 0.5 if held[k] > target else 0.995
                if primal_step[k] < 0:
                    length = min(length, -reach * primal[k] / primal_step[k])
                if dual_step[k] < 0:
                    length = min(length, -reach * dual[k] / dual_step[k])
        for k in range(n + m):
            primal[k] += length * primal_step[k]
            dual[k] += length * dual_step[k]
        level += length * step[-1]
        unmet *= 1 - length
    return primal[:n], dual[n:], dual[:n]
