"""Backups of the entropic utility and of a categorical return distribution.

`paid` holds each outcome's reward, and `taken` masks or weighs the `(S, A)` pairs to back up.
"""

import math

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.bellman import Rows
from dualcat.kernels.compile import inlined, kernel
from dualcat.kernels.targets import Step, next_node

SERIES_BELOW = 0.1
"""Below this, the terms up to x¹⁰ give eˣ − 1 − x to rounding, far faster than `expm1`."""
FAINT = 1e-18
"""A tail with less mass than this need not settle to digits of its own."""


@inlined
def _utility(chances: Array, amounts: Array, count: int | np.int64, beta: float) -> float:
    """Return U_β of the lottery in the first `count` places, whose chances are all positive.

    It leaves the chances tilted, in proportion to p·exp(β·amount).
    """
    mean, low, high = 0.0, np.inf, -np.inf
    for k in range(count):
        mean += chances[k] * amounts[k]
        low, high = min(low, amounts[k]), max(high, amounts[k])
    reach, total = abs(beta) * (high - low), 0.0
    if low == high:
        return low
    if reach < 1e-17:
        return mean
    if reach > 1:
        peak = high if beta > 0 else low
        for k in range(count):
            chances[k] *= math.exp(beta * (amounts[k] - peak))
            total += chances[k]
        return peak + math.log(total) / beta
    # The linear terms cancel exactly; left in, their rounding would be divided by a tiny β.
    for k in range(count):
        x = beta * (amounts[k] - mean)
        if reach < SERIES_BELOW:
            tail = 1 / 5040 + x * (1 / 40320 + x * (1 / 362880 + x * (1 / 3628800)))
            tail = 1 / 24 + x * (1 / 120 + x * (1 / 720 + x * tail))
            rest = x * x * (1 / 2 + x * (1 / 6 + x * tail))
        else:
            rest = math.expm1(x) - x
        total += chances[k] * rest
        chances[k] *= 1 + x + rest
    return mean + math.log1p(total) / beta


@kernel
def row_utilities(chances: Array, amounts: Array, beta: float) -> Array:
    """Return U_β of each row's lottery; an amount without chance may be infinite."""
    utilities = np.empty(len(chances))
    kept_chances, kept_amounts = np.empty(chances.shape[1]), np.empty(chances.shape[1])
    for row in range(len(chances)):
        count = 0
        for k in range(chances.shape[1]):
            if chances[row, k] > 0:
                kept_chances[count], kept_amounts[count] = chances[row, k], amounts[row, k]
                count += 1
        utilities[row] = _utility(kept_chances, kept_amounts, count, beta)
    return utilities


@kernel
def back_up_utility(
    rows: Rows, widest: int, paid: Array, taken: Array, discount: float, beta: float, values: Array
) -> Array:
    """Return U_β[r + γ·V(s′)] on the pairs in the mask `taken`, and `-inf` on the others."""
    offsets, successors, probabilities = rows
    q, chances, amounts = np.empty(taken.shape), np.empty(widest), np.empty(widest)
    for state in range(len(taken)):
        for action in range(taken.shape[1]):
            q[state, action] = -np.inf
            if taken[state, action]:
                pair, count = state * taken.shape[1] + action, 0
                for outcome in range(offsets[pair], offsets[pair + 1]):
                    if probabilities[outcome] > 0:
                        chances[count] = probabilities[outcome]
                        amounts[count] = paid[outcome] + discount * values[successors[outcome]]
                        count += 1
                q[state, action] = _utility(chances, amounts, count, beta)
    return q


@kernel
def bound_utility(
    rows: Rows,
    widest: int,
    paid: Array,
    taken: Array,
    discount: float,
    beta: float,
    ratios: tuple[float, float],
    later: Array,
    actions: Array,
) -> Array:
    """Return the best U_β, β < 0, and upper bounds on the best at β over each ratio, `(S, 3)`.

    U_β is the least E_q X + KL(q‖p)/|β| over nature's choice q, so the q that is worst at β gives
    a bound at any other. `later` holds the same three for the next step. `actions` gets the best.
    """
    offsets, successors, probabilities = rows
    now, chances, amounts = np.empty((len(taken), 3)), np.empty(widest), np.empty(widest)
    n_actions = taken.shape[1]
    means = np.empty((n_actions, 3))
    for state in range(len(taken)):
        now[state, 0] = now[state, 1] = now[state, 2] = top = -np.inf
        lead = 0
        for action in range(n_actions):
            pair, own, left, right = np.uint32(state * n_actions + action), 0.0, 0.0, 0.0
            for outcome in range(offsets[pair], offsets[pair + 1]):
                chance, after = probabilities[outcome], successors[outcome]
                own += chance * (paid[outcome] + discount * later[after, 0])
                left += chance * (paid[outcome] + discount * later[after, 1])
                right += chance * (paid[outcome] + discount * later[after, 2])
            means[action, 0], means[action, 1], means[action, 2] = own, left, right
            if taken[state, action] and own > top:
                lead, top = action, own
        for turn in range(n_actions):
            # Nature may also choose q = p. So after the action with the best mean, one whose means
            # raise none of the three needs no exponentials.
            action = lead if turn == 0 else turn - (turn <= lead)
            if taken[state, action] and (
                means[action, 0] > now[state, 0]
                or means[action, 1] > now[state, 1]
                or means[action, 2] > now[state, 2]
            ):
                pair, least = np.uint32(state * n_actions + action), np.inf
                first, count = offsets[pair], np.int64(offsets[pair + 1] - offsets[pair])
                for k in range(count):
                    chances[k] = probabilities[first + k]
                    amounts[k] = paid[first + k] + discount * later[successors[first + k], 0]
                    least = min(least, amounts[k])
                utility = _utility(chances, amounts, count, beta)
                total = mean = left = right = 0.0
                for k in range(count):
                    weight, after = chances[k], successors[first + k]
                    total, mean = total + weight, mean + weight * (amounts[k] - least)
                    left += weight * (paid[first + k] + discount * later[after, 1])
                    right += weight * (paid[first + k] + discount * later[after, 2])
                price = max(utility - least - mean / total, 0.0)
                if utility > now[state, 0]:
                    now[state, 0], actions[state] = utility, action
                now[state, 1] = max(now[state, 1], left / total + ratios[0] * price)
                now[state, 2] = max(now[state, 2], right / total + ratios[1] * price)
    return now


@kernel
def back_up_range(rows: Rows, paid: Array, taken: Array, discount: float, ranges: Array) -> Array:
    """Return each state's least and greatest return, `(S, 2)`, given those of the next step."""
    offsets, successors, _ = rows
    earlier = np.empty(ranges.shape)
    for state in range(len(taken)):
        low, high = np.inf, -np.inf
        for action in range(taken.shape[1]):
            if taken[state, action] > 0:
                pair = state * taken.shape[1] + action
                for outcome in range(offsets[pair], offsets[pair + 1]):
                    low = min(low, paid[outcome] + discount * ranges[successors[outcome], 0])
                    high = max(high, paid[outcome] + discount * ranges[successors[outcome], 1])
        earlier[state, 0], earlier[state, 1] = low, high
    return earlier


@kernel
def back_up_masses(
    rows: Rows,
    paid: Array,
    taken: Array,
    discount: float,
    later_ranges: Array,
    later: Array,
    ranges: Array,
    masses: Array,
    moves: Array,
    settled: float,
    is_reversed: bool,
) -> None:
    """Fill `masses` `(S, atoms)`, which may be `later`, with those of r + γ·Z(s′).

    A point between two atoms is split so as to keep its mean, and one outside goes to the end.
    `moves` holds each state's latest change in the mass of any tail, as a share of that mass. A
    state is left as it is if it and all its successors have moved by far less than `settled`.
    """
    offsets, successors, probabilities = rows
    n_atoms, n_actions = later.shape[1], taken.shape[1]
    spare, last = np.empty(n_atoms + 1), n_atoms - 1.0
    for count in range(len(taken)):
        state = len(taken) - 1 - count if is_reversed else count
        stirred = moves[state]
        for action in range(n_actions):
            if taken[state, action] > 0:
                pair = state * n_actions + action
                for outcome in range(offsets[pair], offsets[pair + 1]):
                    stirred = max(stirred, moves[successors[outcome]])
        if stirred <= settled / 4:
            continue
        width = ranges[state, 1] - ranges[state, 0]
        per_unit = last / width if width > 1e-300 else 0.0
        for atom in range(n_atoms + 1):
            spare[atom] = 0.0
        for action in range(taken.shape[1]):
            if taken[state, action] > 0:
                pair = state * taken.shape[1] + action
                for outcome in range(offsets[pair], offsets[pair + 1]):
                    after = successors[outcome]
                    low, high = later_ranges[after, 0], later_ranges[after, 1]
                    first = (paid[outcome] + discount * low - ranges[state, 0]) * per_unit
                    stride = discount * (high - low) / last * per_unit
                    chance = taken[state, action] * probabilities[outcome]
                    for atom in range(n_atoms):
                        if later[after, atom] > 0:
                            mass = chance * later[after, atom]
                            place = min(max(first + atom * stride, 0.0), last)
                            below = np.uint32(place)
                            upper = mass * (place - below)
                            spare[below] += mass - upper
                            spare[below + np.uint32(1)] += upper
        left, right, left_change, right_change, moved = FAINT, FAINT, 0.0, 0.0, 0.0
        for atom in range(n_atoms):
            mirror = n_atoms - 1 - atom
            left, right = left + spare[atom], right + spare[mirror]
            left_change += spare[atom] - later[state, atom]
            right_change += spare[mirror] - later[state, mirror]
            if abs(left_change) > moved * left or abs(right_change) > moved * right:
                moved = max(abs(left_change) / left, abs(right_change) / right)
        moves[state] = moved
        for atom in range(n_atoms):
            # Arithmetic on subnormal numbers is a hundred times slower.
            masses[state, atom] = spare[atom] if spare[atom] > 1e-280 else 0.0


@kernel
def back_up_step_utility(step: Step, widest: int, beta: float, later: Array) -> Array:
    """Return each node's U_β[r + γ·V(next node)] under one step of a policy, `(N,)`."""
    (offsets, successors, probabilities), paid, _, planned, grids, size, n_actions, actions = step
    now, chances, amounts = np.empty(len(later)), np.empty(widest), np.empty(widest)
    for node in range(len(now)):
        state, memory = divmod(node, size)
        target, pair = grids[state, 0] + memory * grids[state, 1], state * n_actions + actions[node]
        first, count = offsets[pair], np.int64(offsets[pair + 1] - offsets[pair])
        for k in range(count):
            after, wanted = successors[first + k], target - paid[first + k]
            ahead = next_node(after, wanted, planned, grids[after, 0], grids[after, 1], size)
            chances[k] = probabilities[first + k]
            amounts[k] = paid[first + k] + step.discount * later[ahead]
        now[node] = _utility(chances, amounts, count, beta)
    return now
