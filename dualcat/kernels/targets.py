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
def push(
    step: Step, factor: float, lost: Array, mass: Array, later: Array, visits: Array, least: float
) -> None:
    """Move `mass` to `visits`, and `factor` times it on to `later`, which may be `mass` itself.

    Unless it is empty, `lost` is the share of each node's mass that goes no further. A node that
    has been visited keeps its mass until that exceeds `least`.
    """
    (offsets, successors, probabilities), paid, _, planned, grids, size, n_actions, actions = step
    for state in range(len(grids)):
        for memory in range(size):
            node = np.uint64(state * size + memory)
            here = mass[node]
            if here > FAINT and (here > least or not visits[node]):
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
def reached(step: Step, is_reached: Array) -> None:
    """Add to the mask `is_reached` every node to which one of its nodes can lead."""
    (offsets, successors, _), paid, _, planned, grids, size, n_actions, actions = step
    waiting, count = np.empty(len(is_reached), np.uint32), 0
    for node in range(len(is_reached)):
        waiting[count], count = node, count + is_reached[node]
    while count:
        count -= 1
        state = waiting[count] // np.uint32(size)
        target = grids[state, 0] + (waiting[count] - state * size) * grids[state, 1]
        pair = state * n_actions + actions[waiting[count]]
        for outcome in range(offsets[pair], offsets[pair + 1]):
            after, wanted = successors[outcome], target - paid[outcome]
            ahead = next_node(after, wanted, planned, grids[after, 0], grids[after, 1], size)
            if not is_reached[ahead]:
                is_reached[ahead], waiting[count], count = True, ahead, count + 1


@kernel
def back_up_moments(step: Step, nodes: Array, later: Array, now: Array) -> None:
    """Write the mean and variance of the return from `nodes` into `now`, which may be `later`."""
    (offsets, successors, probabilities), paid, _, planned, grids, size, n_actions, actions = step
    discount = step.discount
    for node in nodes:
        state = node // np.uint32(size)
        target = grids[state, 0] + (node - state * size) * grids[state, 1]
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
