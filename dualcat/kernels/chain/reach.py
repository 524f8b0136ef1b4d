"""Probability carried forward through a chain, until it hits a set."""

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.chain.matrix import Matrix
from dualcat.kernels.compile import kernel

NEGLIGIBLE = 1e-13
"""The most, relative to the answer, that all the mass dropped on the way could have added."""


@kernel
def carry(matrix: Matrix, hitting: Array, mass: Array, steps: int) -> tuple[Array, float]:
    """Move `mass` forward; return it, and the total of mass × `hitting` before each step.

    It stops once nothing moves that could change the total, however many steps are left.
    """
    starts, ends, columns, weights, likeliest = matrix
    arriving, total = np.zeros(len(mass)), 0.0
    for _step in range(steps):
        # Below 1e-200, mass would soon be slow denormal arithmetic.
        thin, is_moving = max(NEGLIGIBLE * total / len(mass) / steps, 1e-200), False
        for state in range(len(mass)):
            here, mass[state] = mass[state], 0.0
            if here > thin:
                total += here * hitting[state]
                is_moving |= (likeliest[state] != state) | (hitting[state] > 0)
                for entry in range(starts[state], ends[state]):
                    arriving[columns[entry]] += weights[entry] * here
        mass, arriving = arriving, mass
        if not is_moving:
            break
    return mass, total
