"""Loops over the states of a model whose policy carries a target for the return.

Row s of `grids` holds the first of state s's M evenly spaced targets, and their spacing. Node
`s·M + m` is the state s with its target m. Where a node leads is worked out as it is needed, so
nothing here is larger than the number of nodes. `paid` holds each outcome's reward.
"""

from typing import NamedTuple

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.bellman import Rows
from dualcat.kernels.compile import kernel

FAINT = 1e-200
"""Less mass than this is dropped, since it would soon be slow denormal arithmetic."""
TIE_BREAK = 1e-9
"""The weight of the mean beside the shortfall, so that it decides among equally safe actions."""


class Step(NamedTuple):
    """One step of a deterministic policy, which takes `actions[node]`.

    `discount` weighs the rewards, and `planned` is the γ by which the target moves.
    """

    rows: Rows
    paid: Array
    discount: float
    planned: float
    grids: Array
    size: int
    n_actions: int
    actions: Array


@kernel
def next_node(
    state: int, wanted: float, discount: float, origin: float, spacing: float, size: int
) -> np.uint64:
    """Return the node of a state, with this grid, whose target is nearest to `wanted`/γ."""
    place = (wanted - discount * origin) / (discount * spacing + 1e-300)
    return np.uint64(state * size + int(min(max(place + 0.5, 0.0), size - 1.0)))


@kernel
def nearest_targets(
    grids: Array, size: int, discount: float, wanted: Array, states: Array
) -> Array:
    """Return the number of the target nearest to `wanted`/γ, in each of `states`."""
    found = np.empty(len(states), np.int32)
    for k in range(len(states)):
        found[k] = next_node(0, wanted[k], discount, grids[states[k], 0], grids[states[k], 1], size)
    return found


@kernel
def push(step: Step, factor: float, lost: Array, mass: Array, later: Array, visits: Array) -> None:
    """Move `mass` to `visits`, and `factor` times it on to `later`, which may be `mass` itself.

    Unless it is empty, `lost` is the share of each node's mass that goes no further.
    """
    (offsets, successors, probabilities), paid, _, planned, grids, size, n_actions, actions = step
    for state in range(len(grids)):
        for memory in range(size):
            node = np.uint64(state * size + memory)
            here = mass[node]
            if here > FAINT:
                mass[node], visits[node] = 0.0, visits[node] + here
                here *= factor * (1 - lost[node]) if len(lost) else factor
                target = grids[state, 0] + memory * grids[state, 1]
                pair = np.uint32(state * n_actions + actions[node])
                for outcome in range(offsets[pair], offsets[pair + 1]):
                    after, wanted = successors[outcome], target - paid[outcome]
                    ahead = next_node(
                        after, wanted, planned, grids[after, 0], grids[after, 1], size
                    )
                    later[ahead] += probabilities[outcome] * here


@kernel
def back_up_moments(step: Step, is_reversed: bool, later: Array, now: Array) -> None:
    """Write the mean and variance of each node's return into `now`, which may be `later`."""
    (offsets, successors, probabilities), paid, _, planned, grids, size, n_actions, actions = step
    discount = step.discount
    for count in range(len(grids)):
        state = len(grids) - 1 - count if is_reversed else count
        for memory in range(size):
            node, target = (
                np.uint64(state * size + memory),
                grids[state, 0] + memory * grids[state, 1],
            )
            pair = np.uint32(state * n_actions + actions[node])
            centre = first = second = 0.0
            for outcome in range(offsets[pair], offsets[pair + 1]):
                after, wanted = successors[outcome], target - paid[outcome]
                ahead = next_node(after, wanted, planned, grids[after, 0], grids[after, 1], size)
                amount = paid[outcome] + discount * later[ahead, 0]
                # Measured from one of its own values, a sure return has no variance to round.
                centre = amount if outcome == offsets[pair] else centre
                first += probabilities[outcome] * (amount - centre)
                spread = (amount - centre) ** 2 + discount * discount * later[ahead, 1]
                second += probabilities[outcome] * spread
            variance = second - first * first
            now[node, 0], now[node, 1] = centre + first, variance if variance > FAINT else 0.0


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


@kernel
def _add_outcome(
    chance: float,
    first: float,
    stride: float,
    discount: float,
    later: Array,
    spacing: float,
    work: Array,
) -> None:
    """Add an outcome's shortfall at each target to `work[0]`, and its sag to `work[1]`.

    The successor's targets lie at `first + k·stride` from this state's first. The sag of a cell
    between two targets is how far the shortfall dips below its chord there.
    """
    total, total_sag, own, sag = work[0], work[1], work[2], work[3]
    size, last = len(own), len(later) - 1
    end, per_stride = first + last * stride, 1 / stride if stride > 1e-300 else 0.0
    for k in range(size):
        place = min(max((k * spacing - first) * per_stride, 0.0), last)
        below = np.uint32(min(place, last - 1.0))
        inside = later[below] + (place - below) * (later[below + np.uint32(1)] - later[below])
        own[k], sag[k] = discount * inside + max(k * spacing - end, 0.0), 0.0
    start, pace = first / spacing, stride / spacing
    for k in range(last + 1 if per_stride else 1):
        place = start + k * pace
        if 0 < place < size - 1:
            cell = np.uint32(place)
            chord = own[cell] + (place - cell) * (own[cell + np.uint32(1)] - own[cell])
            sag[cell] = max(sag[cell], chord - discount * later[k])
    for k in range(size):
        total[k] += chance * own[k]
        total_sag[k] += chance * sag[k]


@kernel
def back_up_shortfalls(
    rows: Rows,
    paid: Array,
    means: Array,
    discount: float,
    later_grids: Array,
    later: Array,
    grids: Array,
    shortfalls: Array,
    actions: Array,
) -> None:
    """Fill in `(S, M)` actions, and a lower bound on the least shortfall E(z − X)⁺.

    The bound holds for every z: it is linear between a state's targets, 0 below them, and rises
    with slope 1 above them. If `later` is such a bound, then so is the result, which may overwrite
    it. `means` `(S, A)` must be at least the best expected return of each pair, and a state whose
    spacing is 0 must have its target at or above them.
    """
    offsets, successors, probabilities = rows
    n_actions, size = means.shape[1], shortfalls.shape[1]
    work, least, scores = np.empty((4, size)), np.empty(size), np.empty(size)
    for state in range(len(means)):
        origin, spacing, neutral = grids[state, 0], grids[state, 1], 0
        for action in range(n_actions):
            neutral = action if means[state, action] > means[state, neutral] else neutral
        for k in range(size):
            # No action whose mean lies below the first target falls short by less than this.
            least[k], scores[k], actions[state, k] = k * spacing, np.inf, neutral
        for action in range(n_actions):
            mean = means[state, action] - origin
            if spacing > 0 and mean > 0:
                for k in range(size):
                    work[0, k] = work[1, k] = 0.0
                pair = state * n_actions + action
                for outcome in range(offsets[pair], offsets[pair + 1]):
                    after, chance = successors[outcome], probabilities[outcome]
                    first = paid[outcome] + discount * later_grids[after, 0] - origin
                    stride = discount * later_grids[after, 1]
                    _add_outcome(chance, first, stride, discount, later[after], spacing, work)
                # Lowered by its sag, each action's chord lies below it. The least of those
                # chords is concave within the cell, so it lies above a chord of its own.
                for k in range(size - 1):
                    sag = max(work[1, k], work[1, max(k - 1, 0)])
                    least[k] = min(least[k], work[0, k] - sag)
                    score = max(work[0, k], k * spacing - mean, 0.0) - TIE_BREAK * mean
                    if score < scores[k]:
                        scores[k], actions[state, k] = score, action
        # In the two outer cells, and beyond them, the bound is 0 and z less the best mean.
        top = means[state, neutral] - origin if spacing > 0 else 0.0
        least[0], least[1] = 0.0, min(least[1], 0.0)
        least[size - 2] = min(least[size - 2], (size - 2) * spacing - top)
        least[size - 1] = (size - 1) * spacing - top
        for k in range(size):
            shortfalls[state, k] = least[k]
