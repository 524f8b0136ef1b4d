"""Iterative solvers for x = b + γ·P·x and its transpose, on the matrices of `kernels.chain`."""

from functools import partial

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.chain import Matrix
from dualcat.kernels.compile import kernel, reduction
from dualcat.kernels.threads import in_parts


def step(matrix: Matrix, right: Array, x: Array, out: Array) -> tuple[float, float]:
    """Write b + γ·P·x to `out`; return the least and the largest entry of out − x."""
    lows, highs = zip(
        *in_parts(partial(_step, matrix, right, x, out), len(x), len(matrix[2])), strict=True
    )
    return min(lows), max(highs)


@kernel
def _step(
    matrix: Matrix, right: Array, x: Array, out: Array, first: int, last: int
) -> tuple[float, float]:
    starts, ends, columns, weights, _ = matrix
    low, high = np.inf, -np.inf
    for state in range(np.uint32(first), np.uint32(last)):
        total = right[state]
        for entry in range(starts[state], ends[state]):
            total += weights[entry] * x[columns[entry]]
        out[state] = total
        change = total - x[state]
        low, high = change if change < low else low, change if change > high else high
    return low, high


@kernel
def add_residual(matrix: Matrix, x: Array, out: Array) -> None:
    """Add γ·Pᵀ·x − x to `out`."""
    starts, ends, columns, weights, _ = matrix
    for state in range(len(x)):
        if x[state] != 0:
            out[state] -= x[state]
            for entry in range(starts[state], ends[state]):
                out[columns[entry]] += weights[entry] * x[state]


@kernel
def _sweep(matrix: Matrix, relaxations: Array, right: Array, x: Array, change: Array) -> None:
    """Relax each state of `x` in turn, and record its `change`; an empty `right` is zero."""
    starts, ends, columns, weights, _ = matrix
    for state in range(len(x)):
        total = (right[state] if len(right) else 0.0) - x[state]
        for entry in range(starts[state], ends[state]):
            total += weights[entry] * x[columns[entry]]
        change[state] = total * relaxations[state]
        x[state] += change[state]


@kernel
def _push(matrix: Matrix, relaxations: Array, mass: Array, settled: Array) -> None:
    """The transpose of a sweep: settle each state's `mass` in turn, and pass on what leaves it."""
    starts, ends, columns, weights, _ = matrix
    for state in range(len(mass) - 1, -1, -1):
        amount = mass[state] * relaxations[state]
        settled[state] = amount
        # Thinner mass is beyond any tolerance, and would soon be slow denormal arithmetic.
        if abs(amount) > 1e-200:
            for entry in range(starts[state], ends[state]):
                mass[columns[entry]] += weights[entry] * amount
        mass[state] -= amount


@reduction
def _apply(
    matrix: Matrix, relaxations: Array, transposed: bool, x: Array, out: Array, scratch: Array
) -> None:
    """Write to `out` the preconditioned system times `x`, negated."""
    if transposed:
        for k in range(len(x)):
            out[k] = x[k]
        _push(matrix, relaxations, out, scratch)
        for k in range(len(x)):
            out[k] -= x[k]
    else:
        for k in range(len(x)):
            scratch[k] = x[k]
        _sweep(matrix, relaxations, scratch[:0], scratch, out)


@reduction
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@reduction
def _advance(x: Array, residual: Array, length: float, direction: Array, image: Array) -> float:
    """Move `x` along `direction`, whose negated image is given; return ‖residual‖²."""
    total = 0.0
    for k in range(len(x)):
        x[k] += length * direction[k]
        residual[k] += length * image[k]
        total += residual[k] * residual[k]
    return total


@reduction
def correct(
    matrix: Matrix,
    relaxations: Array,
    order: Array,
    transposed: bool,
    right: Array,
    solution: Array,
    factor: float,
    steps: int,
    work: Array,
) -> bool:
    """Improve `solution` by BiCGSTAB, preconditioned by one sweep, to cut its residual by `factor`.

    `right` and `solution` are numbered as before `order`; `work` has seven rows of scratch.
    Returns False, and changes nothing, if the residual has not even halved.
    """
    n = len(right)
    x, scratch, residual, direction = work[0], work[1], work[2], work[3]
    image, second, shadow = work[4], work[5], work[6]
    for k in range(n):
        x[k], scratch[k], residual[k] = 0.0, solution[order[k]], right[order[k]]
    if transposed:
        add_residual(matrix, scratch, residual)
    else:
        _sweep(matrix, relaxations, residual, scratch, residual)
    initial = size = _dot(residual, residual)
    floor = 1e-3 * np.sqrt(initial / n)
    for k in range(n):
        direction[k] = residual[k]
        # With the residual itself as its shadow, the method breaks down on acyclic chains.
        shadow[k] = residual[k] * (1 + (k * 40503 & 255) / 256) + floor
    alignment, goal = _dot(shadow, residual), factor**2 * initial
    for _ in range(steps):
        _apply(matrix, relaxations, transposed, direction, image, scratch)
        length = -alignment / _dot(shadow, image)
        if not abs(length) < np.inf:
            break
        size = _advance(x, residual, length, direction, image)
        if size <= goal:
            break
        _apply(matrix, relaxations, transposed, residual, second, scratch)
        damping = -_dot(second, residual) / _dot(second, second)
        if not 0 < abs(damping) < np.inf:
            break
        size = _advance(x, residual, damping, residual, second)
        previous, alignment = alignment, _dot(shadow, residual)
        if size <= goal or alignment == 0:
            break
        turn = alignment / previous * length / damping
        for k in range(n):
            direction[k] = residual[k] + turn * (direction[k] + damping * image[k])
    if not size <= initial / 4:
        return False
    # One more plain sweep is free: its change is the residual in hand.
    for k in range(n):
        x[k] += residual[k]
    if transposed:
        _push(matrix, relaxations, x, scratch)
        x = scratch
    for k in range(n):
        solution[order[k]] += x[k]
    return True
