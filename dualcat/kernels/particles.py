"""Carrying the reward so far forward, as particles that keep its mean and variance exactly.

A particle is a row (mass, mean, mass·variance). Those of node n are `starts[n]:starts[n + 1]`.
Particles merge if they meet in one node and one bin. Bins widen with the distance from a centre,
so that a remote crash or prize costs only a few more of them.
"""

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.compile import kernel
from dualcat.kernels.targets import FAINT, Step, next_target


@kernel
def _bin(offset: float, scale: float, per_octave: float) -> int:
    """Return about ±per_octave·log₂(1 + |offset|/scale), rounded; it rises with the offset."""
    # The bits of a float are a piecewise linear logarithm, and far quicker than the true one.
    bits = np.float64(1.0 + abs(offset) / scale).view(np.int64) - (1023 << 52)
    count = int(bits * 2.0**-52 * per_octave + 0.5)
    return count if offset > 0 else -count


@kernel
def _merge(particles: Array, row: int, mass: float, mean: float, spread: float) -> None:
    before, apart = particles[row, 0], mean - particles[row, 1]
    share = mass / (before + mass)
    particles[row, 0] = before + mass
    particles[row, 1] += apart * share
    particles[row, 2] += spread + apart * apart * before * share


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
                place = min(max(_bin(mean - bins[0], bins[1], bins[2]), -middle), middle)
                _merge(ended, middle + place, mass, mean, particles[row, 2] + mass * variance)
                particles[row, 0] = 0.0
    return left


@kernel
def advance(
    step: Step,
    weight: float,
    starts: Array,
    particles: Array,
    scale: float,
    per_octave: float,
    most: int,
) -> tuple[Array, Array]:
    """Return the particles after a step whose rewards count `weight` times; none if over `most`.

    Each node's bins are centred on the mean of what arrives there.
    """
    (offsets, successors, probabilities), paid, _, planned, grids, size, n_actions, actions = step
    n_states, n_nodes = len(grids), len(starts) - 1
    # For each node: the mass that arrives, its mean, its least and its greatest.
    arriving, later_starts = np.zeros((n_nodes, 4)), np.zeros(n_nodes + 1, np.int64)
    later = np.zeros((0, 3))
    # The first pass finds the bins that each node needs, and the second fills them.
    for is_filling in (False, True):
        for node in range(n_nodes):
            mass, total, low, high, count = 0.0, 0.0, np.inf, -np.inf, starts[node]
            for row in range(starts[node], starts[node + 1]):
                if particles[row, 0] > FAINT:
                    own, mean = particles[row, 0], particles[row, 1]
                    mass, total = mass + own, total + own * mean
                    low, high, count = min(low, mean), max(high, mean), row + 1
            if mass == 0:
                continue
            memory, state = divmod(node, n_states)
            target = grids[state, 0] + memory * grids[state, 1]
            pair = state * n_actions + actions[node]
            for outcome in range(offsets[pair], offsets[pair + 1]):
                after, chance = successors[outcome], probabilities[outcome]
                memory_after = next_target(target - paid[outcome], planned, grids[after, 0], grids[after, 1], size)
                ahead = memory_after * n_states + after
                gain, is_new = weight * paid[outcome], arriving[ahead, 0] == 0
                if not chance > 1e-100:
                    continue
                if not is_filling:
                    arriving[ahead, 0] += chance * mass
                    arriving[ahead, 1] += chance * (total + gain * mass)
                    arriving[ahead, 2] = min(low + gain, np.inf if is_new else arriving[ahead, 2])
                    arriving[ahead, 3] = max(high + gain, -np.inf if is_new else arriving[ahead, 3])
                    continue
                first, last = later_starts[ahead], later_starts[ahead + 1] - 1
                centre, middle = arriving[ahead, 1], first - int(arriving[ahead, 2])
                for row in range(starts[node], count):
                    if particles[row, 0] > FAINT:
                        mean = particles[row, 1] + gain
                        place = middle + _bin(mean - centre, scale, per_octave)
                        own, spread = chance * particles[row, 0], chance * particles[row, 2]
                        _merge(later, min(max(place, first), last), own, mean, spread)
        if is_filling:
            break
        for node in range(n_nodes):
            later_starts[node + 1] = later_starts[node]
            if arriving[node, 0] > 0:
                centre = arriving[node, 1] / arriving[node, 0]
                first = _bin(arriving[node, 2] - centre, scale, per_octave)
                last = _bin(arriving[node, 3] - centre, scale, per_octave)
                later_starts[node + 1] += last - first + 1
                arriving[node, 1], arriving[node, 2] = centre, first
        if later_starts[n_nodes] > most:
            break
        later = np.zeros((later_starts[n_nodes], 3))
    return later_starts, later
