"""Pairs with the same outcomes, such as all the orders that fill a stock to the same level."""

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.bellman import Rows, dot
from dualcat.kernels.compile import kernel

MIXER = np.uint64(0x9E3779B97F4A7C15)
"""2⁶⁴ over the golden ratio, the usual multiplier for hashing."""


@kernel
def kinds_of_rows(rows: Rows, n_pairs: int) -> tuple[Array, Array]:
    """Return the kind of each of the first pairs, and the last pair of each kind.

    Pairs of one kind have equal rows. Equal rows may now and then be of different kinds, since a
    row is compared only with the last one that hashed alike.
    """
    offsets, successors, probabilities = rows
    bits, slots = probabilities.view(np.uint64), np.zeros(n_pairs // 4 + 2**16, np.uint32)
    kinds, examples, count = np.empty(n_pairs, np.uint32), np.zeros(n_pairs, np.uint32), 0
    for pair in range(n_pairs):
        start, length = offsets[pair], np.uint64(offsets[pair + 1] - offsets[pair])
        code = length
        for third in range(np.uint64(3 if length else 0)):
            at = start + (third * (length - np.uint64(1)) >> np.uint64(1))
            code = ((code ^ bits[at]) * MIXER + successors[at]) * MIXER
        slot = (code >> np.uint64(32)) * np.uint64(len(slots)) >> np.uint64(32)
        example = examples[slots[slot]]
        other = offsets[example]
        differences = np.uint64(offsets[example + 1] - other) ^ length | np.uint64(not count)
        for k in range(np.uint64(0) if differences else length):
            differences |= bits[start + k] ^ bits[other + k]
            differences |= successors[start + k] ^ successors[other + k]
        if differences:
            slots[slot], count = count, count + 1
        kinds[pair], examples[slots[slot]] = slots[slot], pair
    return kinds, examples[:count]


@kernel
def expectations(rows: Rows, pairs: Array, values: Array) -> Array:
    """Return the expected next value after each of these `pairs`."""
    offsets, successors, probabilities = rows
    means = np.empty(len(pairs))
    for k in range(len(pairs)):
        means[k] = dot(probabilities, successors, values, offsets[pairs[k]], offsets[pairs[k] + 1])
    return means
