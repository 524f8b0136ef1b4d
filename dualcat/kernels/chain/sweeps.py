"""Iterative solvers for x = b + γ·P·x and its transpose, on the matrices of `kernels.chain`."""

import math
from functools import partial

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.bellman import dot
from dualcat.kernels.chain.matrix import ONE, Matrix, Pivots
from dualcat.kernels.compile import kernel, reduction
from dualcat.kernels.threads import in_parts

FAILED, UNFINISHED, FINISHED = range(3)
LEAST_COSINE = 0.7
"""Under a strong drift, the residual is nearly orthogonal to its image, and BiCGSTAB would stall.
Sleijpen and van der Vorst's remedy is to step as if their cosine were at least this."""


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
        out[state] = total = right[state] + dot(weights, columns, x, starts[state], ends[state])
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
def _sweep(matrix: Matrix, pivots: Pivots, right: Array, x: Array, change: Array) -> None:
    """Relax each state of `x` in turn, and record its `change`; an empty `right` is zero.

    In the order `downstream_first`, most rows read the value that the last row has just updated.
    So that the processor need not wait for it, each row reads the old value, and adds the effect
    of the last change at the end. The new value is therefore stored one row late.
    """
    (starts, ends, columns, weights, _), (relaxations, carries) = matrix, pivots
    before, updated, last = np.uint64(0), x[0], 0.0
    for state in range(np.uint64(len(x))):
        own, relaxation = x[state], relaxations[state]
        total = (right[state] if len(right) else 0.0) - own
        total += dot(weights, columns, x, starts[state], ends[state])
        x[before] = updated
        change[state] = last = carries[state] * relaxation * last + total * relaxation
        before, updated = np.uint64(state), own + last
    x[before] = updated


@kernel
def _push(matrix: Matrix, pivots: Pivots, mass: Array, settled: Array) -> None:
    """The transpose of a sweep: settle each state's `mass` in turn, and pass on what leaves it."""
    (starts, ends, columns, weights, _), (relaxations, carries) = matrix, pivots
    waiting = mass[-1]
    for k in range(len(mass)):
        state = np.uint64(len(mass) - 1 - k)
        settled[state] = amount = waiting * relaxations[state]
        waiting = mass[state - ONE] if state else 0.0
        # Thinner mass is beyond any tolerance, and would soon be slow denormal arithmetic.
        if abs(amount) > 1e-200:
            waiting += carries[state] * amount
            for entry in range(starts[state], ends[state]):
                mass[columns[entry]] += weights[entry] * amount
        mass[state] -= amount


@reduction
def _apply(
    matrix: Matrix, pivots: Pivots, transposed: bool, x: Array, copy: Array, out: Array
) -> tuple[float, float, float]:
    """Write to `out` the preconditioned system times `x`, negated, using up a `copy` of `x`.

    Returns the products of `out` with the shadow, with `x` and with itself.
    """
    if transposed:
        _push(matrix, pivots, copy, out)
        for k in range(len(x)):
            out[k] = copy[k] - x[k]
    else:
        _sweep(matrix, pivots, copy[:0], copy, out)
    shadowed = mixed = square = 0.0
    for k in range(len(x)):
        shadowed += _shadow(k) * out[k]
        mixed += x[k] * out[k]
        square += out[k] * out[k]
    return shadowed, mixed, square


@kernel
def _shadow(k: int) -> float:
    """BiCGSTAB's shadow vector; the usual choice, the residual, fails on acyclic chains."""
    return float(np.int32(k * 40503) & 255) - 100.0


@reduction
def _advance(
    x: Array, residual: Array, copy: Array, length: float, direction: Array, image: Array
) -> tuple[float, float]:
    """Move `x` along `direction`, whose negated image is given.

    Returns the products of the new residual with the shadow and with itself.
    """
    shadowed = square = 0.0
    for k in range(len(x)):
        x[k] += length * direction[k]
        residual[k] = copy[k] = left = residual[k] + length * image[k]
        shadowed += _shadow(k) * left
        square += left * left
    return shadowed, square


@reduction
def correct(
    matrix: Matrix,
    pivots: Pivots,
    order: Array,
    transposed: bool,
    right: Array,
    solution: Array,
    factor: float,
    steps: int,
    work: Array,
) -> int:
    """Improve `solution` by BiCGSTAB, preconditioned by one sweep, to cut its residual by `factor`.

    `right` and `solution` are numbered as before `order`; `work` has six rows of scratch.
    Returns `FAILED`, and changes nothing, if the residual has not even halved; else `UNFINISHED`
    if the `steps` ran out, and otherwise `FINISHED`.
    """
    n = len(right)
    x, scratch, residual, direction = work[0], work[1], work[2], work[3]
    image, second = work[4], work[5]
    for k in range(n):
        scratch[k], residual[k] = solution[order[k]], right[order[k]]
    if transposed:
        add_residual(matrix, scratch, residual)
    else:
        _sweep(matrix, pivots, residual, scratch, residual)
    alignment = initial = 0.0
    for k in range(n):
        x[k] = 0.0
        direction[k] = scratch[k] = residual[k]
        alignment += _shadow(k) * residual[k]
        initial += residual[k] * residual[k]
    size, goal, outcome = initial, factor**2 * initial, FINISHED
    for _ in range(steps):
        length = -alignment / _apply(matrix, pivots, transposed, direction, scratch, image)[0]
        if not abs(length) < np.inf:
            break
        _, size = _advance(x, residual, scratch, length, direction, image)
        if size <= goal:
            break
        _, mixed, square = _apply(matrix, pivots, transposed, residual, scratch, second)
        damping = math.copysign(max(abs(mixed), LEAST_COSINE * math.sqrt(size * square)), -mixed)
        damping, previous = damping / square, alignment
        if not 0 < abs(damping) < np.inf:
            break
        alignment, size = _advance(x, residual, scratch, damping, residual, second)
        if size <= goal or alignment == 0:
            break
        turn = alignment / previous * length / damping
        for k in range(n):
            direction[k] = scratch[k] = residual[k] + turn * (direction[k] + damping * image[k])
    else:
        outcome = UNFINISHED
    if not size <= initial / 4:
        return FAILED
    # One more plain sweep is free: its change is the residual in hand.
    for k in range(n):
        x[k] += residual[k]
    if transposed:
        _push(matrix, pivots, x, scratch)
        x = scratch
    for k in range(n):
        solution[order[k]] += x[k]
    return outcome
