"""The greedy step of policy iteration, which also keeps the policy's matrix up to date."""

import numpy as np

from dualcat.arrays import EPSILON, Array
from dualcat.kernels.bellman import Rows, dot
from dualcat.kernels.chain.banded import factorise, solve_banded
from dualcat.kernels.chain.matrix import ONE, Matrix, indicator
from dualcat.kernels.compile import inlined, kernel, signed

TIE = 8 * EPSILON
"""Actions this close, relative to their value, tie; the lowest is taken."""
STALLS = 3
"""Rounding can flip tied actions for ever, so this many rounds without a gain end the search."""

Policy = tuple[Array, Array, Array, Array]
"""Each state's action, its reward, its lead over the next best, and a flag that is set whenever
the action changes."""


@kernel
def empty_matrix(offsets: Array, n_actions: int, width: int) -> Matrix:
    """Return a matrix in which each state has room for any action's row, and for `width`."""
    n_states = (len(offsets) - 1) // n_actions
    starts, end = np.empty(n_states, np.uint32), 0
    for state in range(n_states):
        starts[state], room = end, width
        for pair in range(state * n_actions, (state + 1) * n_actions):
            room = max(room, signed(offsets[pair + 1]) - offsets[pair])
        end += room
    ends, likeliest = np.empty(n_states, np.uint32), np.empty(n_states, np.uint32)
    return starts, ends, np.empty(end, np.uint32), np.empty(end), likeliest


@kernel
def improve(
    rows: Rows,
    known: tuple[Array, Array, Array],
    rewards: Array,
    discount: float,
    values: Array,
    out: Array,
    backward: bool,
    drift: float,
    policy: Policy,
    matrix: Matrix,
    width: int,
    first: int,
    last: int,
) -> tuple[float, float, int]:
    """Back up `values` into `out`, which may be the same array, and update `policy` and `matrix`.

    A state whose lead outlasts the `drift` of the values keeps its action unexamined. Rows are
    padded to `width`. If pairs share rows, `known` holds their `kinds_of_rows` and each kind's
    expected next value; otherwise its kinds are empty.
    Returns, over states `first` to `last`, the least and the largest change in a value, and the
    number of actions changed.
    """
    offsets, successors, probabilities = rows
    starts, ends, columns, weights, _ = matrix
    (actions, earned, leads, stale), (kinds, examples, futures) = policy, known
    # The last entry of q belongs to action −1, which a state has until it first chooses.
    n_actions, q = np.uint64(rewards.shape[1]), np.empty(rewards.shape[1] + 1)
    q[n_actions], low, high, changed = -np.inf, np.inf, -np.inf, 0
    for k in range(last - first):
        state = np.uint64(last - 1 - k if backward else first + k)
        lead = leads[state] - drift
        if lead > 0:
            top = earned[state] + dot(weights, columns, values, starts[state], ends[state])
        else:
            top, runner_up = -np.inf, -np.inf
            for action in range(n_actions):
                pair, value = state * n_actions + action, rewards[state, action]
                if value > -np.inf:
                    # Only the last pair of each kind is backed up afresh, since it is the likeliest
                    # to gain from the values just updated.
                    if len(kinds) and examples[kinds[pair]] != pair:
                        value += discount * futures[kinds[pair]]
                    else:
                        start, end = offsets[pair], offsets[pair + ONE]
                        value += discount * dot(probabilities, successors, values, start, end)
                q[action], lesser = value, value if value < top else top
                runner_up = lesser if lesser > runner_up else runner_up
                top = value if value > top else top
            good = top - TIE * abs(top)
            if runner_up >= good or q[actions[state]] < top:
                choice = 0
                while q[choice] < good:
                    choice += 1
                if choice != actions[state]:
                    actions[state], earned[state] = choice, rewards[state, choice]
                    stale[state], changed = True, changed + 1
                    pair = state * n_actions + np.uint64(choice)
                    _copy_row(rows, pair, discount, matrix, np.uint32(state), width)
            lead = min(good - runner_up - TIE * abs(top), 1e300)
        change = top - values[state]
        low, high = change if change < low else low, change if change > high else high
        out[state], leads[state] = top, lead
    return low, high, changed


@inlined
def _copy_row(
    rows: Rows, pair: np.uint64, discount: float, matrix: Matrix, state: np.uint32, width: int
) -> None:
    (offsets, successors, probabilities), (starts, ends, columns, weights, likeliest) = rows, matrix
    outcome, end = np.uint64(offsets[pair]), np.uint64(starts[state])
    heaviest, ahead, padded = 0.0, state, end + np.uint64(width)
    while outcome < offsets[pair + ONE]:
        successor, weight = successors[outcome], discount * probabilities[outcome]
        columns[end], weights[end] = successor, weight
        weight *= indicator(successor != state)
        ahead = successor if weight > heaviest else ahead
        heaviest = weight if weight > heaviest else heaviest
        outcome, end = outcome + ONE, end + ONE
    # Rows of one length spare the processor a misprediction at the end of each.
    while end < padded:
        columns[end], weights[end] = state, 0.0
        end += ONE
    ends[state], likeliest[state] = end, ahead


@kernel
def iterate_exactly(
    rows: Rows,
    rewards: Array,
    discount: float,
    values: Array,
    bandwidth: int,
    enough: float,
    rounds: int,
) -> tuple[Array, Array, float, bool]:
    """Run policy iteration on a banded model from `values`, which are overwritten.

    Its backups go forward and backward in turn, to carry a prize at either end to the other.
    Returns the actions, the values, their error, and whether that is small `enough` or final.
    """
    # Plain constants would each make the compiler specialise the kernels anew.
    n_states = len(values)
    zero, no = n_states - n_states, n_states < 0
    matrix = empty_matrix(rows[0], rewards.shape[1], zero)
    actions, earned, leads = np.empty(n_states, np.int32), np.empty(n_states), np.empty(n_states)
    for state in range(n_states):
        actions[state], leads[state] = -1, 0.0
    policy = actions, earned, leads, np.empty(n_states, np.bool_)
    stalls, highest = zero, -np.inf
    while True:
        low, high, changed = improve(
            rows,
            (matrix[0][:0], matrix[0], earned),
            rewards,
            discount,
            values,
            values,
            rounds % 2 == 1,
            np.inf,
            policy,
            matrix,
            zero,
            zero,
            n_states,
        )
        error = discount * (max(high, 0.0) - min(low, 0.0)) / (1 - discount)
        is_final = not changed or error <= enough or stalls == STALLS
        if is_final or not rounds:
            return actions, values, error, is_final
        values = solve_banded(factorise(matrix, bandwidth, 1 - discount), earned, no)
        total = 0.0
        for value in values:
            total += value
        stalls, highest, rounds = stalls + (total <= highest), max(highest, total), rounds - 1
