"""Backups of a lower bound on the least shortfall E(z − X)⁺ below each target z.

A state's bound is linear between its M evenly spaced targets, 0 below them, and rises with slope 1
above them. Row s of `grids` holds its first target and their spacing.
"""

from typing import NamedTuple

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.bellman import Rows
from dualcat.kernels.compile import inlined, kernel

TIE_BREAK = 1e-9
"""The weight of the mean beside the shortfall, so that it decides among equally safe actions."""


class Moves(NamedTuple):
    """A model's outcomes, with each state's sorted by their successor and then their reward.

    The actions of a state often share such moves, and each is then worked out only once.
    """

    discount: float
    offsets: Array
    actions: Array
    successors: Array
    paid: Array
    probabilities: Array


@kernel
def back_up_window(rows: Rows, paid: Array, means: Array, discount: float, later: Array) -> Array:
    """Return each state's best worst case, and the best case of its largest `means`, `(S, 2)`."""
    offsets, successors, _ = rows
    windows = np.empty(later.shape)
    for state in range(len(means)):
        windows[state, 0], top = -np.inf, -np.inf
        for action in range(means.shape[1]):
            if means[state, action] > -np.inf:
                pair, low, high = state * means.shape[1] + action, np.inf, -np.inf
                for outcome in range(offsets[pair], offsets[pair + 1]):
                    low = min(low, paid[outcome] + discount * later[successors[outcome], 0])
                    high = max(high, paid[outcome] + discount * later[successors[outcome], 1])
                windows[state, 0] = max(windows[state, 0], low)
                if means[state, action] > top:
                    windows[state, 1], top = high, means[state, action]
    return windows


@inlined
def _count_below(place: float, most: int) -> int:
    """Return how many of 0, 1, …, `most` − 1 lie below `place`."""
    return int(np.ceil(min(max(place, 0.0), most)))


@inlined
def _note_sag(work: Array, place: float, value: float) -> None:
    """Record that the shortfall has this value at a place, which is counted in cells."""
    if 0 < place < work.shape[1] - 1:
        cell = np.uint64(int(place))
        left, right = work[0, cell], work[0, cell + np.uint64(1)]
        work[1, cell] = max(work[1, cell], left + (place - int(place)) * (right - left) - value)


@inlined
def _resample(
    later: Array, discount: float, first: float, stride: float, spacing: float, work: Array
) -> None:
    """Write a move's shortfall at each target into `work[0]`, and each cell's sag into `work[1]`.

    The successor's targets lie at `first + k·stride` from this state's first. The sag of a cell
    between two targets is how far the shortfall dips below its chord there.

    Where `later` is negative it is read as 0. Otherwise each sweep would lower a dip by its own
    sag, and on a cycle of sure moves it would deepen for ever.
    """
    size, last, flat = work.shape[1], len(later) - 1 if stride > 1e-300 else 0, 0
    while flat < last and later[flat + 1] <= 0:
        flat += 1
    start, pace, end = first / spacing, stride / spacing, first + last * stride
    low, high = _count_below(start + flat * pace, size), _count_below(start + last * pace, size)
    top = discount * max(later[last], 0.0)
    for k in range(size):
        work[0, k], work[1, k] = top + max(k * spacing - end, 0.0) if k >= high else 0.0, 0.0
    per_stride, final = 1 / stride, np.uint64(last - 1)
    for k in range(low, high):
        place = max(k * spacing - first, 0.0) * per_stride
        below = min(np.uint64(int(place)), final)
        left, right = later[below], later[below + np.uint64(1)]
        work[0, np.uint64(k)] = discount * max(left + (place - int(below)) * (right - left), 0.0)
    before = 0.0
    for k in range(flat, last + 1):
        here = later[np.uint64(k)]
        _note_sag(work, start + k * pace, discount * max(here, 0.0))
        if (before < 0 < here) or (here < 0 < before):
            _note_sag(work, start + (k - here / (here - before)) * pace, 0.0)
        before = here


@kernel
def back_up_shortfalls(
    moves: Moves,
    states: Array,
    means: Array,
    later_grids: Array,
    later: Array,
    grids: Array,
    shortfalls: Array,
    actions: Array,
) -> Array:
    """Fill in these states' bounds and greedy actions `(S, M)`; return how far each bound moved.

    If `later` is a bound for every z, then so is the result, which may overwrite it. `means`
    `(S, A)` must be at least the best expected return of each pair, and a state whose spacing is 0
    must have its target at or above them.
    """
    n_actions, size, discount = means.shape[1], shortfalls.shape[1], moves.discount
    work, totals = np.empty((2, size)), np.empty((n_actions, 2, size))
    least, scores, changes = np.empty(size), np.empty(size), np.zeros(len(means))
    for state in states:
        origin, spacing, neutral = grids[state, 0], grids[state, 1], 0
        for action in range(n_actions):
            neutral = action if means[state, action] > means[state, neutral] else neutral
        for k in range(size):
            # No action whose mean lies below the first target falls short by less than this.
            least[k], scores[k], actions[state, k] = k * spacing, np.inf, neutral
        totals.fill(0.0)
        held, held_paid = -1, 0.0
        for move in range(moves.offsets[state], moves.offsets[state + 1]):
            action, after, paid = moves.actions[move], moves.successors[move], moves.paid[move]
            if spacing > 0 and means[state, action] > origin:
                if after != held or paid != held_paid:
                    held, held_paid = after, paid
                    first = paid + discount * later_grids[after, 0] - origin
                    stride = discount * later_grids[after, 1]
                    _resample(later[after], discount, first, stride, spacing, work)
                chance = moves.probabilities[move]
                for row in range(2):
                    for k in range(size):
                        totals[action, row, k] += chance * work[row, k]
        for action in range(n_actions):
            mean = means[state, action] - origin
            if spacing > 0 and mean > 0:
                # Lowered by its sag, each action's chord lies below it. The least of those
                # chords is concave within the cell, so it lies above a chord of its own.
                for k in range(size - 2):
                    sag = max(totals[action, 1, k], totals[action, 1, k + 1])
                    least[k + 1] = min(least[k + 1], totals[action, 0, k + 1] - sag)
                for k in range(size - 1):
                    score = max(totals[action, 0, k], k * spacing - mean, 0.0) - TIE_BREAK * mean
                    if score < scores[k]:
                        scores[k], actions[state, k] = score, action
        # In the two outer cells, and beyond them, the bound is 0 and z less the best mean.
        top = means[state, neutral] - origin if spacing > 0 else 0.0
        least[0], least[1] = 0.0, min(least[1], 0.0)
        least[size - 2] = min(least[size - 2], (size - 2) * spacing - top)
        least[size - 1] = (size - 1) * spacing - top
        change = 0.0
        for k in range(size):
            change = max(change, abs(least[k] - shortfalls[state, k]))
            shortfalls[state, k] = least[k]
        changes[state] = change
    return changes
