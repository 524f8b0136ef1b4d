"""The checks that every model passes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from dualcat.arrays import EPSILON, Array, extremes, frozen, largest
from dualcat.errors import ModelError
from dualcat.model.alignment import aligned, along
from dualcat.model.dynamics import Dynamics
from dualcat.model.labels import Axes, Labels
from dualcat.model.signal import Signal

SUM_TOLERANCE = 5e-7
"""How far probabilities may sum from 1: single precision passes, and six typed digits do not."""

MAX_REWARD = 1e120
"""Beyond this, the square of a return could overflow."""

NamePair = Callable[[int], str]


def checked_start(start: Any, states: Labels) -> Array:
    """Return the start distribution, which is uniform unless given."""
    if start is None:
        return frozen(np.full(len(states), 1 / len(states)))
    weights = along(start, "start", state=states)
    if weights.shape != (len(states),):
        raise ModelError(
            f"start has shape {weights.shape}, but must be a distribution over the "
            f"{len(states)} states"
        )
    if not weights.min() >= 0:
        state = int(np.argmin(weights >= 0))
        raise ModelError(f"state {states[state]!r}: start probability is {weights[state]:g}")
    total = weights.sum()
    if abs(total - 1) > SUM_TOLERANCE:
        raise ModelError(f"start probabilities sum to {total:.9g}, not 1")
    # Dividing only beyond rounding keeps a saved model's numbers bit for bit.
    return frozen(weights / (total if abs(total - 1) > 64 * EPSILON else 1))


def checked_allowed(allowed: Any, labels: Axes) -> Array:
    """Return the mask of allowed pairs, which is all of them unless given."""
    shape = len(labels[0]), len(labels[1])
    if allowed is None:
        return np.ones(shape, dtype=bool)
    mask = aligned(allowed, labels, "allowed")
    if mask.shape != shape or not ((mask == 0) | (mask == 1)).all():
        raise ModelError(f"allowed must be a boolean array of shape (S, A) = {shape}")
    return mask == 1


def check_probabilities(dynamics: Dynamics, name_pair: NamePair) -> None:
    """Refuse a probability that is negative or not finite."""
    probabilities = dynamics.probabilities
    least, most = extremes(probabilities) if probabilities.size else (0, 0)
    if not (least >= 0 and most < np.inf):
        outcome = int(np.argmin((probabilities >= 0) & np.isfinite(probabilities)))
        value = probabilities[outcome]
        fault = "NaN" if np.isnan(value) else f"negative, {value:g}" if value < 0 else "infinite"
        raise ModelError(f"{name_pair(dynamics.pair_of(outcome))}: a probability is {fault}")


def normalised(dynamics: Dynamics, allowed: Array, name_pair: NamePair) -> Dynamics:
    """Check that each allowed row sums to 1, and remove what rounding left over.

    An excess of 1e-7 would move the values by 1% at a discount of 0.99999.
    """
    sums = np.where(allowed, dynamics.total(dynamics.probabilities), 1.0).ravel()
    excess = np.abs(sums - 1)
    worst = largest(excess)
    if worst > SUM_TOLERANCE:
        pair = int(np.argmax(excess > SUM_TOLERANCE))
        hint = "; to forbid an action, use allowed= or a reward of -inf" * int(sums[pair] == 0)
        raise ModelError(f"{name_pair(pair)}: probabilities sum to {sums[pair]:.9g}, not 1{hint}")
    if worst <= 4 * EPSILON:
        return dynamics
    divisors = np.where(excess > np.maximum(dynamics.counts, 4) * EPSILON, sums, 1.0)
    probabilities = dynamics.probabilities / np.repeat(divisors, dynamics.counts)
    return replace(dynamics, probabilities=frozen(probabilities))


def allowed_by(rewards: Signal, dynamics: Dynamics, allowed: Array, name_pair: NamePair) -> Array:
    """Return the pairs that `allowed` and the rewards both allow; refuse NaN and +inf on them."""
    if largest(rewards.table) <= MAX_REWARD:
        return allowed

    def pairs_with(flags: Array) -> Array:
        return Signal(flags * 1.0, rewards.per).on_pairs(dynamics).reshape(dynamics.shape) > 0

    faults = {
        "NaN": np.isnan(rewards.table),
        "+inf": rewards.table == np.inf,
        f"beyond ±{MAX_REWARD:g}": np.isfinite(rewards.table) & (abs(rewards.table) > MAX_REWARD),
    }
    for fault, flags in faults.items():
        if (faulty := pairs_with(flags) & allowed).any():
            raise ModelError(f"{name_pair(int(faulty.argmax()))}: the reward is {fault}")
    return allowed & ~pairs_with(rewards.table == -np.inf)


def check_every_state_acts(allowed: Array, states: Labels) -> None:
    """Refuse a state in which every action is forbidden."""
    if np.count_nonzero(allowed) < allowed.size and not (acts := allowed.any(axis=1)).all():
        raise ModelError(
            f"state {states[int(acts.argmin())]!r} has no allowed action; "
            "to make it terminal, give it one that stays there and pays nothing"
        )
