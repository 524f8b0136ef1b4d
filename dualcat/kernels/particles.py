"""Carrying the reward so far forward, as particles that keep its mean and variance exactly.

A particle is a row (mass, mean, mass·variance). Those of node n are `starts[n]:starts[n + 1]`.
Particles merge if they meet in one node and one bin. Bins widen with the distance from a centre,
so that a remote crash or prize costs only a few more of them.
"""

from typing import NamedTuple

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.compile import kernel
from dualcat.kernels.targets import FAINT, Step, next_node

STRAY = 0.01
"""The variance that a particle may add by joining a distant bin, in squared widths of a bin."""


class Bins(NamedTuple):
    """How finely particles are kept apart.

    Attributes:
        scale: The distance from the centre within which bins are equally wide.
        usual: The bins within that distance, and in each octave beyond it, for a usual node.
    """

    scale: float
    usual: float

    @property
    def width(self) -> float:
        """That of a usual node's central bin."""
        return self.scale / self.usual


@kernel
def _bin(offset: float, per_octave: float) -> int:
    """Return about ±per_octave·log₂(1 + |offset|), rounded; it rises with the offset."""
    # The bits of a float are a piecewise linear logarithm, and far quicker than the true one.
    bits = np.float64(1.0 + abs(offset)).view(np.int64) - (1023 << 52)
    count = int(bits * 2.0**-52 * per_octave + 0.5)
    return count if offset > 0 else -count


@kernel
def _merged(
    mass: float, mean: float, spread: float, more: float, its_mean: float, its_spread: float
) -> tuple[float, float, float]:
    """Return the particle that two make together."""
    share, apart = more / (mass + more), its_mean - mean
    return mass + more, mean + apart * share, spread + its_spread + apart * apart * mass * share


@kernel
def retire(
    starts: Array,
    particles: Array,
    weight: float,
    moments: Array,
    limits: tuple[float, float],
    bins: tuple[float, float, float],
    ended: Array,
) -> int:
    """Move the particles whose future matters little to `ended`, and count those that remain.

    What is to come has the `moments` `(N, 2)` of its node, times `weight`. It matters little if its
    variance is at most `limits[0] + limits[1] / mass`. `bins` are the centre, scale and bins to an
    octave of `ended`, whose middle row is the centre's.
    """
    middle, left = len(ended) // 2, 0
    for node in range(len(moments)):
        variance = weight * weight * moments[node, 1]
        for row in range(starts[node], starts[node + 1]):
            mass = particles[row, 0]
            if mass > 0:
                if mass * (variance - limits[0]) > limits[1]:
                    left += 1
                    continue
                mean = particles[row, 1] + weight * moments[node, 0]
                into = middle + min(max(_bin((mean - bins[0]) / bins[1], bins[2]), -middle), middle)
                spread = particles[row, 2] + mass * variance
                ended[into, 0], ended[into, 1], ended[into, 2] = _merged(
                    ended[into, 0], ended[into, 1], ended[into, 2], mass, mean, spread
                )
                particles[row, 0] = 0.0
    return left


@kernel
def _carry(
    step: Step,
    weight: float,
    starts: Array,
    particles: Array,
    scale: float,
    stray: float,
    layout: Array,
    later_starts: Array,
    later: Array,
) -> None:
    """Merge the moved particles into `later`; or, if that is empty, see where they will arrive.

    A node's row of `layout` then gets the mass that arrives, that times its mean, and its least and
    greatest. To merge, the last three must be the centre, the first bin and the bins to an octave.
    """
    (offsets, successors, probabilities), paid, _, planned, grids, size, n_actions, actions = step
    for node in range(len(layout)):
        mass = total = 0.0
        begin, end = np.uint64(starts[node]), np.uint64(starts[node + 1])
        for row in range(begin, end):
            mass += particles[row, 0]
            total += particles[row, 0] * particles[row, 1]
        if mass <= FAINT:
            continue
        low = high = middle = total / mass
        for row in range(begin, begin if len(later) else end):
            # A particle that would add next to no variance to any bin needs none of its own.
            if particles[row, 0] * (particles[row, 1] - middle) ** 2 > stray * mass:
                low, high = min(low, particles[row, 1]), max(high, particles[row, 1])
        state = np.uint32(node) // np.uint32(size)
        target = grids[state, 0] + (node - state * size) * grids[state, 1]
        pair = state * n_actions + actions[node]
        for outcome in range(offsets[pair], offsets[pair + 1]):
            after, chance, gain = (
                successors[outcome],
                probabilities[outcome],
                weight * paid[outcome],
            )
            wanted = target - paid[outcome]
            ahead = next_node(after, wanted, planned, grids[after, 0], grids[after, 1], size)
            if not len(later):
                is_new = layout[ahead, 0] == 0
                layout[ahead, 0] += chance * mass
                layout[ahead, 1] += chance * mass * (middle + gain)
                layout[ahead, 2] = min(low + gain, np.inf if is_new else layout[ahead, 2])
                layout[ahead, 3] = max(high + gain, -np.inf if is_new else layout[ahead, 3])
                continue
            first, last = later_starts[ahead], later_starts[ahead + np.uint64(1)] - 1
            centre, origin, bins = layout[ahead, 1], first - int(layout[ahead, 2]), layout[ahead, 3]
            for row in range(begin, end):
                own, mean = chance * particles[row, 0], particles[row, 1] + gain
                if own > FAINT:
                    place = origin + _bin((mean - centre) / scale, bins)
                    into = np.uint64(min(max(place, first), last))
                    later[into, 0], later[into, 1], later[into, 2] = _merged(
                        later[into, 0],
                        later[into, 1],
                        later[into, 2],
                        own,
                        mean,
                        chance * particles[row, 2],
                    )


@kernel
def _lay_out(layout: Array, scale: float, bins: float, starts: Array) -> None:
    """Turn what arrives at each node into its bins, and fill in where they start."""
    mass = roots = 0.0
    for node in range(len(layout)):
        if layout[node, 0] > 0:
            layout[node, 1] /= layout[node, 0]
            mass, layout[node, 0] = mass + layout[node, 0], layout[node, 0] ** (1 / 3)
            roots += layout[node, 0]
    for node in range(len(layout)):
        starts[node + 1] = starts[node]
        if layout[node, 0] > 0:
            # For the least variance from a given number of bins, their width goes as mass^(−1/3).
            own = bins * layout[node, 0] * np.sqrt(roots / mass)
            first = _bin((layout[node, 2] - layout[node, 1]) / scale, own)
            starts[node + 1] += _bin((layout[node, 3] - layout[node, 1]) / scale, own) - first + 1
            layout[node, 2], layout[node, 3] = first, own


def advance(
    step: Step, weight: float, starts: Array, particles: Array, bins: Bins, most: int
) -> tuple[Array, Array] | None:
    """Return the particles after a step whose rewards count `weight` times; None if over `most`.

    Each node's bins are centred on the mean of what arrives there.
    """
    layout, later_starts = np.zeros((len(starts) - 1, 4)), np.zeros(len(starts), np.int64)
    given = step, weight, starts, particles, bins.scale, STRAY * bins.width**2, layout, later_starts
    _carry(*given, np.zeros((0, 3)))
    _lay_out(layout, *bins, later_starts)
    if later_starts[-1] > most:
        return None
    _carry(*given, later := np.zeros((later_starts[-1], 3)))
    return later_starts, later
