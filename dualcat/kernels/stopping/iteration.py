"""Policy iteration on one block: the nodes `low:high`, whose exits all have their values.

A choice is worth (r + Σ p·V)/Σ p, since it is repeated until it leaves its node.
"""

import numpy as np

from dualcat.arrays import EPSILON, TINY, Array
from dualcat.kernels.bellman import Rows
from dualcat.kernels.chain.elimination import ENDLESS, TOO_FULL, factorise, substitute
from dualcat.kernels.compile import kernel, signed
from dualcat.kernels.components import (
    approach,
    entries_of,
    prune_dead_ends,
    spread_distances,
    strong_components,
)

WORK = 150
"""The operations that an elimination is worth, for each entry of the chain."""
ALWAYS_ELIMINATED = 300_000
"""It may always take this many, which cost less than setting up an iterative solver."""
QUICK, SETTLING = 2.0, 60
"""Sweeps go on, in the same direction, while each shrinks the change by that much; and how long."""
OPTIMAL, SETTLED, UNSETTLED = range(3)

Model = tuple[Array, Rows, Array]
"""The offsets of each node's choices, their outcomes and their rewards."""


@kernel
def begin(
    model: Model, low: int, high: int, values: Array, radii: Array, chosen: Array
) -> tuple[Array, bool]:
    """Settle what the graph alone decides, and give the other nodes a policy that leaves.

    Where no choice earns, a node that can surely reach the best exit for free is worth that exit.

    Returns:
        The other nodes, and whether that policy must be evaluated first. If no choice costs, there
        is no cycle to get lost on, and the values can rise from the worst exit.
    """
    first, rows, rewards = model
    offsets, successors, _ = rows
    n, base = high - low, signed(first[low])
    steps, left = np.zeros(n, np.uint32), np.zeros(n, np.uint32)
    top, bottom, ceiling, earns, costs = -np.inf, np.inf, -np.inf, False, False
    for choice in range(first[low], first[high]):
        earns, costs = earns or rewards[choice] > 0, costs or rewards[choice] < 0
    for outcome in range(offsets[first[low]], offsets[first[high]]):
        ahead = successors[outcome]
        if not low <= ahead < high:
            top, bottom = max(top, values[ahead]), min(bottom, values[ahead])
            ceiling = max(ceiling, values[ahead] + radii[ahead])

    kept, nodes = np.zeros(first[high] - base, np.bool_), np.empty(n, np.uint32)
    for k in range(n):
        nodes[k], chosen[low + k] = k, first[low + k]
    radius, is_any_sure = 0.0, False
    for choice in range(base, base if earns else base + len(kept)):
        is_sure, widest = rewards[choice] == 0, -1.0
        for outcome in range(offsets[choice], offsets[choice + 1]):
            ahead = successors[outcome]
            if not low <= ahead < high:
                is_sure, widest = is_sure and values[ahead] == top, max(widest, radii[ahead])
        kept[choice - base] = is_sure
        if is_sure and widest >= 0:
            radius, is_any_sure = max(radius, widest), True
    entries = steps, steps, steps
    if is_any_sure:
        # No cycle is free any more, so to keep to these choices is to leave by them.
        entries = entries_of(first, rows, kept, low, high)
        prune_dead_ends(first, entries, kept, nodes, low, left)

    count = 0
    for k in range(n):
        if left[k]:
            values[low + k], radii[low + k] = top, max(radius, ceiling - top)
        else:
            nodes[count], values[low + k], radii[low + k] = low + k, bottom, 0.0
            count += 1
        for choice in range(first[low + k], first[low + k + (left[k] > 0 or costs)]):
            kept[choice - base] |= not left[k]
            for outcome in range(offsets[choice], offsets[choice + 1]):
                steps[k] |= kept[choice - base] & (not low <= successors[outcome] < high)
    if costs or count < n:
        spread_distances(
            entries_of(first, rows, kept, low, high) if costs else entries, kept, steps
        )
        approach(first, rows, kept, steps, low, chosen)
    return nodes[:count], costs


@kernel
def chain_of(
    rows: Rows, nodes: Array, chosen: Array, paid: Array, values: Array, places: Array
) -> tuple[Rows, Array, Array]:
    """Return the policy's chain on `nodes`: its rows, chances of leaving, and what each step pays.

    That is what is `paid` in each node of the block, plus the `values` of where it leaves to.
    `places` is scratch space, which is 0 before and after.
    """
    offsets, successors, probabilities = rows
    n, room = len(nodes), 0
    for k in range(n):
        places[nodes[k]] = k + 1
        room += signed(offsets[chosen[nodes[k]] + 1]) - offsets[chosen[nodes[k]]]
    starts, exits, right = np.zeros(n + 1, np.uint32), np.zeros(n), np.empty(n)
    columns, chances, end = np.empty(room, np.uint32), np.empty(room), 0
    for k in range(n):
        choice, total = chosen[nodes[k]], paid[nodes[k]]
        for outcome in range(offsets[choice], offsets[choice + 1]):
            place = places[successors[outcome]]
            if place:
                columns[end], chances[end] = place - 1, probabilities[outcome]
                end += 1
            else:
                exits[k] += probabilities[outcome]
                total += probabilities[outcome] * values[successors[outcome]]
        starts[k + 1], right[k] = end, total
    for node in nodes:
        places[node] = 0
    return (starts, columns[:end], chances[:end]), exits, right


@kernel
def evaluate(
    rows: Rows, nodes: Array, chosen: Array, paid: Array, values: Array, places: Array, worth: int
) -> tuple[int, Array]:
    """Set the `values` of `nodes` under the policy, one of its own components at a time.

    An elimination may take `worth` operations for each entry.

    Returns:
        0, or else `ENDLESS` or `TOO_FULL` with the nodes that have that fault.
    """
    offsets, successors, probabilities = rows
    starts, targets, _ = chain_of(rows, nodes, chosen, paid, values, places)[0]
    order, groups = strong_components(starts[:-1], starts[1:], targets)
    for k in range(len(order)):
        order[k] = nodes[order[k]]
    unsolved = len(order)
    for group in range(len(groups) - 1):
        if groups[group + 1] - groups[group] == 1:
            node = order[groups[group]]
            total, leaving = paid[node], 0.0
            for outcome in range(offsets[chosen[node]], offsets[chosen[node] + 1]):
                total += probabilities[outcome] * values[successors[outcome]]
                leaving += probabilities[outcome]
            values[node] = total / leaving
            continue
        members = order[groups[group] : groups[group + 1]]
        chain, exits, right = chain_of(rows, members, chosen, paid, values, places)
        if not exits.any():
            return ENDLESS, members
        if unsolved < len(order):
            continue
        budget = worth * len(chain[1]) + ALWAYS_ELIMINATED
        room = min(budget // 10 + len(chain[1]), len(members) ** 2)
        factors, work = factorise(chain, exits, room, budget)
        if work < 0:
            unsolved = signed(groups[group])
            continue
        substitute(factors, right)
        for k in range(len(members)):
            values[members[k]] = right[k]
    return TOO_FULL if unsolved < len(order) else 0, order[unsolved:]


@kernel
def improve(
    model: Model,
    nodes: Array,
    pad: float,
    sweeps: int,
    is_evaluated: bool,
    values: Array,
    chosen: Array,
) -> int:
    """Improve the values and the policy by sweeps, while that is quicker than an evaluation.

    A choice gives way only to one that is clearly better, so no tie closes a loop.

    Returns:
        `OPTIMAL` if the values were evaluated and no choice gave way, `SETTLED` if the sweeps have
        converged, and else `UNSETTLED`.
    """
    first, (offsets, successors, probabilities), rewards = model
    margin, last, is_forward, slow = max(pad / 4, 4 * EPSILON), np.inf, True, 0
    for sweep in range(sweeps + SETTLING):
        changes, moved = 0, 0.0
        for k in range(len(nodes)):
            node = nodes[k if is_forward else len(nodes) - 1 - k]
            own, top, size, best = 0.0, -np.inf, 0.0, chosen[node]
            for choice in range(first[node], first[node + 1]):
                total, leaving, terms = rewards[choice], 0.0, abs(rewards[choice])
                for outcome in range(offsets[choice], offsets[choice + 1]):
                    term = probabilities[outcome] * values[successors[outcome]]
                    total, terms = total + term, terms + abs(term)
                    leaving += probabilities[outcome]
                if leaving != 1:
                    total, terms = total / leaving, terms / leaving
                if choice == chosen[node]:
                    own, size = total, terms
                if total > top:
                    top, best = total, np.uint32(choice)
            # Where the values underflow, their noise would pick a policy that wanders for an age.
            if top - own > margin * size + TINY:
                own, chosen[node] = top, best
                changes += 1
            step = abs(own - values[node])
            if step > margin * size + TINY:
                moved += step / (size + step)
            values[node] = own
        if is_evaluated and not (sweep or changes):
            return OPTIMAL
        if not moved:
            return SETTLED
        if not moved < last / QUICK:
            is_forward, slow = not is_forward, slow + 1
            if slow >= (sweeps if changes else 3):
                break
        last = moved
    return UNSETTLED
