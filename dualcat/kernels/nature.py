"""Nature's move in a robust MDP: the worst mixture of each pair's options.

Options arrive as rows of their own, like a model's pairs, and `offsets` groups them by pair.
"""

import numpy as np

from dualcat.arrays import EPSILON, Array
from dualcat.kernels.bellman import Rows
from dualcat.kernels.compile import kernel

SCANNED = 12
"""Up to this many options, scanning for the next is quicker than keeping a heap."""


@kernel
def weigh(
    offsets: Array,
    worths: Array,
    base: Array,
    room: Array,
    movable: Array,
    is_ball: bool,
    widest: int,
) -> Array:
    """Return the weights that make each pair's mean of `worths` least.

    Each pair's `movable` mass is added to the `base` weights, worst option first, each up to its
    `room`. In a ball it is taken from the best options instead, and all given to the worst.
    """
    weights, keys, places = base.copy(), np.empty(widest), np.empty(widest, np.uint32)
    sign = -1.0 if is_ball else 1.0
    for pair in range(len(movable)):
        first, last, left = offsets[pair], offsets[pair + 1], movable[pair]
        if left <= 0:
            continue
        worst, least = first, np.inf
        if is_ball:
            for option in range(first, last):
                if worths[option] < least and base[option] > 0:
                    worst, least = option, worths[option]
        size = 0
        for option in range(first, last):
            keys[size], places[size] = sign * worths[option], option
            size += not is_ball or worths[option] > least
        is_heap = size > SCANNED
        for root in range(size // 2 * is_heap - 1, -1, -1):
            _sift(keys, places, root, size)
        # Mass that only rounding has left over must not open a way into a state.
        dust, moved = (2 + size) * EPSILON * (left if is_ball else 1.0), 0.0
        while size and left > dust:
            top = 0
            for other in range(1, 0 if is_heap else size):
                top = other if keys[other] < keys[top] else top
            option, size = places[top], size - 1
            amount = room[option] if room[option] <= left + dust else left
            weights[option] += sign * amount
            left, moved = left - amount, moved + amount
            keys[top], places[top] = keys[size], places[size]
            if is_heap:
                _sift(keys, places, 0, size)
        if is_ball and moved:
            weights[worst] += moved
    return weights


@kernel
def _sift(keys: Array, places: Array, root: int, size: int) -> None:
    """Move an entry down a heap whose least key is on top."""
    while 2 * root + 1 < size:
        child = 2 * root + 1
        child += child + 1 < size and keys[child + 1] < keys[child]
        if keys[root] <= keys[child]:
            return
        keys[root], keys[child] = keys[child], keys[root]
        places[root], places[child] = places[child], places[root]
        root = child


@kernel
def mixed(offsets: Array, options: Rows, paid: Array, weights: Array) -> tuple[Rows, Array]:
    """Return each pair's possible outcomes and mean reward, given the weights of its options."""
    firsts, successors, shares = options
    starts, means = np.zeros(len(offsets), np.int32), np.zeros(len(offsets) - 1)
    entered, chances = np.empty(len(successors), np.int32), np.empty(len(successors))
    end = np.uint32(0)
    for pair in range(len(means)):
        for option in range(offsets[pair], offsets[pair + 1]):
            means[pair] += weights[option] * paid[option]
            for outcome in range(firsts[option], firsts[option + 1]):
                entered[end], chances[end] = successors[outcome], weights[option] * shares[outcome]
                end += np.uint32(chances[end] > 0)
        starts[pair + 1] = end
    return (starts, entered[:end], chances[:end]), means
