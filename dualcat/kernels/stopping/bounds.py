"""Proving values. Each node has a radius about its value, within which lie both the optimum and
the true value of the policy. It is relative to the node's own numbers, however small they are.
"""

import numpy as np

from dualcat.arrays import EPSILON, Array
from dualcat.kernels.compile import kernel, signed
from dualcat.kernels.stopping.iteration import QUICK, Model

DUST = 1e-305
"""More than a backup can lose to underflow, which a long enough wait would multiply."""


@kernel
def rounding(count: int) -> float:
    """Return the relative rounding error of a backup over this many outcomes."""
    return (4 + count) * EPSILON


@kernel
def back_up(model: Model, low: int, high: int, values: Array, radii: Array, chosen: Array) -> None:
    """Solve and prove the nodes `low:high` in turn, each of which leads only to earlier ones."""
    first, (offsets, successors, probabilities), rewards = model
    for node in range(low, high):
        best, own, excess, pace = -np.inf, 0.0, 0.0, 0.0
        for choice in range(first[node], first[node + 1]):
            total = reward = rewards[choice]
            size, radius, leaving, widest = abs(reward), 0.0, 0.0, 0.0
            lead, is_flat = values[successors[offsets[choice]]], reward == 0
            for outcome in range(offsets[choice], offsets[choice + 1]):
                chance, value = probabilities[outcome], values[successors[outcome]]
                total, size = total + chance * value, size + chance * abs(value)
                radius += chance * radii[successors[outcome]]
                leaving, is_flat = leaving + chance, is_flat and value == lead
            error = rounding(signed(offsets[choice + 1]) - offsets[choice])
            widest = (radius + error * (radius + size * (not is_flat))) / leaving
            total = lead if is_flat else total / leaving
            # Of two choices that tie, the one that leaves sooner makes the quicker policy.
            margin = 4 * EPSILON * abs(total)
            if not pace or total > best + (-margin if leaving > 1.001 * pace else margin):
                excess = max(widest, excess + (best - total)) if pace else widest
                best, own, pace, chosen[node] = total, widest, leaving, choice
            else:
                excess = max(excess, widest + (total - best))
        values[node], radii[node] = best, max(own, excess)


@kernel
def paddings(
    model: Model, nodes: Array, chosen: Array, values: Array, pad: float, paid: Array
) -> None:
    """Set what each step is `paid` in a bound: its residual, rounding, and a `pad` of its size."""
    _, (offsets, successors, probabilities), rewards = model
    for node in nodes:
        choice = chosen[node]
        residual, size, leaving = rewards[choice], abs(rewards[choice]), 0.0
        for outcome in range(offsets[choice], offsets[choice + 1]):
            term = probabilities[outcome] * (values[successors[outcome]] - values[node])
            residual, size = residual + term, size + abs(term)
            leaving += probabilities[outcome]
        error = 2 * rounding(signed(offsets[choice + 1]) - offsets[choice]) * size + 2 * DUST
        paid[node] = abs(residual) + error + pad * (size + leaving * abs(values[node]))


@kernel
def best_exit(model: Model, low: int, high: int, values: Array, radii: Array) -> float:
    """Return what no node in `low:high` can be worth more than, or infinity if a choice earns."""
    first, (offsets, successors, _), rewards = model
    for choice in range(first[low], first[high]):
        if rewards[choice] > 0:
            return np.inf
    top = -np.inf
    for outcome in range(offsets[first[low]], offsets[first[high]]):
        if not low <= successors[outcome] < high:
            top = max(top, values[successors[outcome]] + radii[successors[outcome]])
    return top


@kernel
def widen(
    model: Model,
    nodes: Array,
    chosen: Array,
    sign: float,
    cap: float,
    pad: float,
    sweeps: int,
    values: Array,
    radii: Array,
) -> bool:
    """Widen the radii until they prove a bound, and return whether that took at most `sweeps`.

    With a `sign` of 1, W = V + radius must have r + Σ p·(W′ − W) ≤ 0 for every choice, and then no
    policy beats it. With −1, V − radius must meet the opposite under the policy alone. The sum is
    exactly 0 where nothing is paid and W is flat. So the time that a policy could spend there,
    which may be 10¹⁰⁰ steps, does not enter the bound. W is cut off at a `cap` that is known to
    hold, which makes it flat where the values are within rounding of that.
    """
    first, (offsets, successors, probabilities), rewards = model
    last, is_forward = len(nodes) * QUICK + 1, True
    for _ in range(sweeps):
        raised = 0
        for k in range(len(nodes)):
            node = nodes[k if is_forward else len(nodes) - 1 - k]
            own = needed = sign * values[node] + radii[node]
            if cap <= own < np.inf:
                continue
            is_short = False
            begin = first[node] if sign > 0 else chosen[node]
            for choice in range(begin, first[node + 1] if sign > 0 else np.uint32(begin + 1)):
                excess = reward = sign * rewards[choice]
                size, leaving, highest = abs(reward), 0.0, -np.inf
                for outcome in range(offsets[choice], offsets[choice + 1]):
                    ahead = sign * values[successors[outcome]] + radii[successors[outcome]]
                    ahead = cap if ahead > cap else ahead
                    term = probabilities[outcome] * (ahead - own)
                    excess, size = excess + term, size + abs(term)
                    leaving, highest = leaving + probabilities[outcome], max(highest, ahead)
                excess += rounding(signed(offsets[choice + 1]) - offsets[choice]) * size
                excess += DUST * (reward > 0 or highest > own)
                if not excess <= 0:
                    level = own + excess / leaving
                    level += pad * (abs(level) + size / leaving) + DUST
                    # Never to pass the highest neighbour lets a region become flat.
                    needed = max(needed, level if reward > 0 else min(level, highest))
                    is_short = True
            raised += is_short
            if needed > own:
                radii[node] = needed - sign * values[node]
        if not raised:
            return True
        is_forward, last = is_forward == (raised < last / QUICK), raised
    return False


@kernel
def is_tight(nodes: Array, values: Array, radii: Array, allowed: tuple[float, float]) -> bool:
    """Return whether each radius is within a share `allowed[0]` of its |value| + `allowed[1]`."""
    count = 0
    for node in nodes:
        count += radii[node] <= allowed[0] * (abs(values[node]) + allowed[1])
    return count == len(nodes)
