"""Optimal values and a policy for a reward, by policy iteration."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dualcat.arrays import Array, frozen, largest
from dualcat.errors import SolverError
from dualcat.evaluation.accuracy import MAX_REFINEMENTS, digits, rounding, size_of
from dualcat.evaluation.evaluate import from_start
from dualcat.kernels.bellman import back_up, rounded_advantages, row_maxima
from dualcat.kernels.improvement import iterate_exactly
from dualcat.kernels.sharing import expectations
from dualcat.kernels.topological import sweep_components
from dualcat.model.mdp import MDP
from dualcat.model.tables import under
from dualcat.progress import tick
from dualcat.solvers.criteria.discounted.inexact import Iteration

MAX_ITERATIONS = 100_000
MAX_STALLS = 4
MAX_SETBACKS = 12
"""Values that fall this often are being led by their own rounding, and need a fresh origin."""
ROUGH = 1e-3
"""Values must be at least this good to serve as that origin."""
CORRECTION = 1e-9
"""The relative accuracy of each correction to them."""
SETTLED = 4
"""An error of more than this many roundings is corrected, since no certificate would excuse it."""
ROUNDS_BETWEEN_TICKS = 10
CACHED = 5_000
"""Up to this many states, the processor's cache holds their values in any order."""


@dataclass(frozen=True, eq=False)
class Greedy:
    """An optimal deterministic policy.

    Attributes:
        rewards: The `(S, A)` reward solved for, with `-inf` on what it may not take.
        policy: `(S,)` actions.
        values: Within `error` of both the optimal values and the policy's own, but for rounding.
    """

    mdp: MDP
    rewards: Array
    policy: Array
    values: Array
    error: float

    @cached_property
    def size(self) -> float:
        """What the error is judged against."""
        paid = under(self.policy, self.rewards)
        return size_of(self.values, paid, self.mdp.start, 1 / self.mdp.leak)

    @property
    def bound(self) -> float:
        """An upper bound on the optimal return from the start."""
        return from_start(self.mdp, self.values) + self.error

    @cached_property
    def shortfalls(self) -> Array:
        """How far each action's value lies below its state's best, `(S, A)`."""
        q, best = bellman_backup(self.mdp, self.rewards, self.values)
        return best[:, None] - q

    def regret(self, policy: Array) -> Array:
        """Return what one step of `policy` loses in each state."""
        return under(policy, self.shortfalls)


def optimise(
    mdp: MDP,
    rewards: Array,
    *,
    relative: float = 0.0,
    absolute: float = 0.0,
    guess: Array | None = None,
) -> Greedy:
    """Solve to an error of `absolute` plus `relative` times the values' size, or to rounding.

    `rewards` is `(S, A)`, with `-inf` on the actions that may not be taken.
    """
    rewards = frozen(rewards)
    found, noise = _iterate(mdp, rewards, relative, absolute, guess), rounding(mdp, 1.0)
    if mdp.dynamics.bandwidth is not None and found.error <= noise * abs(found.bound):
        # The banded elimination gives each value digits of its own.
        return found
    if (
        found.size == largest(found.values)
        and found.error <= absolute + (relative + SETTLED * noise) * found.size
    ):
        return found
    # The optimum for the advantages is what the values still lack. It is a problem without their
    # offset or their outliers, and so without the rounding that those spread.
    for _ in range(MAX_REFINEMENTS):
        gains, doubts = advantages(mdp, rewards, found.values)
        gains[np.abs(gains) <= doubts] = 0.0
        error = (
            largest(row_maxima(frozen(gains))) + largest(under(found.policy, gains))
        ) / mdp.leak
        if error <= absolute + (relative + noise) * found.size:
            break
        enough = (absolute + relative * found.size) / 4
        lacking = _iterate(mdp, frozen(gains), CORRECTION, enough, None)
        found = Greedy(mdp, rewards, lacking.policy, frozen(found.values + lacking.values), error)
    return replace(found, error=error)


def bellman_backup(mdp: MDP, rewards: Array, values: Array) -> tuple[Array, Array]:
    """Return r + γ·P·V, `(S, A)`, and each state's largest, taking a repeated row only once."""
    if not mdp.dynamics.kinds:
        return back_up(mdp.dynamics.rows, rewards, mdp.discount, values)
    kinds, examples = mdp.dynamics.kinds
    futures = mdp.discount * expectations(mdp.dynamics.rows, examples, values)
    q = futures.take(kinds.view(np.int32)).reshape(mdp.shape)
    q += rewards
    return q, q.max(axis=1)


def advantages(mdp: MDP, rewards: Array, values: Array) -> tuple[Array, Array]:
    """Return r + γ·P·V − V, `(S, A)`, and a bound on the rounding error in each entry."""
    rows = mdp.dynamics.rows
    return rounded_advantages(rows, frozen(rewards), mdp.discount, frozen(values), digits(mdp))


def _iterate(
    mdp: MDP, rewards: Array, relative: float, absolute: float, guess: Array | None
) -> Greedy:
    if guess is None and (components := mdp.dynamics.components):
        least, enough = row_maxima(rewards).min() / mdp.leak, absolute * mdp.leak / 2
        rows = mdp.dynamics.rows
        guess = sweep_components(rows, rewards, mdp.discount, components, least, enough)
    if mdp.dynamics.bandwidth is None:
        actions, values, error = _approximately(mdp, rewards, relative, absolute, guess)
    else:
        actions, values, error = _exactly(mdp, rewards, mdp.dynamics.bandwidth, absolute, guess)
    return Greedy(mdp, rewards, frozen(actions), frozen(values), error)


def _exactly(
    mdp: MDP, rewards: Array, bandwidth: int, absolute: float, guess: Array | None
) -> tuple[Array, Array, float]:
    values = np.zeros(mdp.n_states) if guess is None else np.array(guess, dtype=float)
    rounds = min(ROUNDS_BETWEEN_TICKS, MAX_ITERATIONS)
    for _ in range(MAX_ITERATIONS // rounds):
        actions, values, error, is_final = iterate_exactly(
            mdp.dynamics.rows, rewards, mdp.discount, values, bandwidth, float(absolute), rounds
        )
        tick("values", error)
        if is_final:
            return actions, values, error
    raise _capped(error)


def _approximately(
    mdp: MDP, rewards: Array, relative: float, absolute: float, guess: Array | None
) -> tuple[Array, Array, float]:
    iteration = Iteration(mdp.dynamics, rewards, mdp.discount, guess)
    order, stalls, previous, noise = None, 0, np.inf, rounding(mdp, 1.0)
    # The roundings in a long row mostly cancel, so it is worth aiming below their worst case.
    likely = noise * min(1.0, 4 / math.sqrt(mdp.dynamics.widest))
    for _ in range(MAX_ITERATIONS):
        error = iteration.improve()
        allowed = absolute + (relative + likely) * iteration.size
        is_settled = not iteration.changed or error < 1e3 * noise * iteration.size
        stalls = stalls + 1 if is_settled and error > previous / 2 else 0
        # An exact evaluation's own rounding counts once more in the error, over 1 − γ.
        is_rough = error < (ROUGH + noise / mdp.leak) * iteration.size
        is_cycling = iteration.setbacks > MAX_SETBACKS and is_rough
        is_rounding = stalls and error <= allowed + noise * iteration.size
        if error <= allowed or is_rounding or stalls > MAX_STALLS or is_cycling:
            break
        tick("values", error)
        # The last resort is to factorise.
        iteration.evaluate(error, allowed, exactly=stalls == MAX_STALLS)
        is_slow = not iteration.mixes_fast and mdp.n_states > CACHED
        if order is None and is_slow and mdp.dynamics.gathered:
            order, dynamics = mdp.dynamics.gathered
            reordered, values = frozen(rewards.take(order, axis=0)), iteration.values[order]
            iteration = Iteration(dynamics, reordered, mdp.discount, values, mixes_fast=False)
        previous = min(previous, error) if is_settled else error
    else:
        raise _capped(error)
    actions, values = iteration.actions, iteration.values
    if order is not None:
        actions[order], values[order] = actions.copy(), values.copy()
    return actions, values, error


def _capped(error: float) -> SolverError:
    return SolverError(
        f"stopped at the cap of {MAX_ITERATIONS} iterations, at a gap of {error:.2g}"
    )
