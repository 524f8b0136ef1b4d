"""Optimal values and a policy for a reward, by inexact policy iteration."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from dualcat.arrays import Array, frozen, largest
from dualcat.errors import SolverError
from dualcat.evaluation.chain import mix
from dualcat.evaluation.sweeper import Sweeper
from dualcat.kernels.banded import factorise, solve_banded
from dualcat.kernels.bellman import back_up, row_maxima
from dualcat.kernels.improvement import empty_matrix, improve
from dualcat.kernels.threads import in_parts
from dualcat.model.dynamics import Dynamics
from dualcat.model.mdp import MDP
from dualcat.model.tables import under
from dualcat.progress import tick
from dualcat.solvers.accuracy import rounding

MAX_ITERATIONS = 100_000
MAX_STALLS = 4
PADDED_WIDTH = 6
"""Rows are padded to one length if none is longer than this."""


@dataclass(frozen=True, eq=False)
class Greedy:
    """An optimal deterministic policy.

    Attributes:
        rewards: The `(S, A)` reward solved for, with `-inf` on what it may not take.
        policy: `(S,)` actions.
        values: Within `error` of both the optimal values and the policy's own.
    """

    mdp: MDP
    rewards: Array
    policy: Array
    values: Array
    error: float

    @property
    def bound(self) -> float:
        """An upper bound on the optimal return from the start."""
        return float(self.mdp.start @ self.values) + self.error

    @cached_property
    def shortfalls(self) -> Array:
        """How far each action's value lies below its state's best, `(S, A)`."""
        q, best = back_up(self.mdp.dynamics.rows, self.rewards, self.mdp.discount, self.values)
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
    """Solve to an error of `absolute` plus `relative` times the largest value, or to rounding.

    `rewards` is `(S, A)`, with `-inf` on the actions that may not be taken.
    """
    rewards = frozen(rewards)
    iteration = _Iteration(mdp.dynamics, rewards, mdp.discount, mdp.leak, guess)
    order, stalls, previous = None, 0, np.inf
    for _ in range(MAX_ITERATIONS):
        error = iteration.improve()
        allowed = absolute + relative * iteration.size + rounding(mdp, iteration.size)
        is_settled = not iteration.changed or error < 1e3 * rounding(mdp, iteration.size)
        stalls = stalls + 1 if is_settled and error > previous / 2 else 0
        if error <= allowed or stalls > MAX_STALLS:
            break
        tick("values", error)
        # The last resort is to factorise.
        iteration.evaluate(error, allowed, exactly=stalls == MAX_STALLS)
        if order is None and iteration.is_sweeping and mdp.dynamics.gathered:
            order, dynamics = mdp.dynamics.gathered
            reordered, values = frozen(rewards.take(order, axis=0)), iteration.values[order]
            iteration = _Iteration(dynamics, reordered, mdp.discount, mdp.leak, values, False)
        previous = min(previous, error) if is_settled else error
    else:
        raise SolverError(
            f"stopped at the cap of {MAX_ITERATIONS} iterations, at a gap of {error:.2g}"
        )
    actions, values = iteration.actions, iteration.values
    if order is not None:
        actions[order], values[order] = actions.copy(), values.copy()
    return Greedy(mdp, rewards, frozen(actions), frozen(values), error)


class _Iteration:
    """Policy iteration that evaluates each policy only as closely as the next step can use."""

    def __init__(
        self,
        dynamics: Dynamics,
        rewards: Array,
        discount: float,
        leak: float,
        guess: Array | None,
        may_mix: bool = True,
    ) -> None:
        self.dynamics, self.rewards, self.discount, self.leak = dynamics, rewards, discount, leak
        n_states, best = dynamics.n_states, row_maxima(rewards)
        least, most = best.min() / leak, best.max() / leak
        if guess is None:
            self.values = best + discount * least
        else:
            self.values = np.minimum(np.maximum(guess, least), most)
        self.size = largest(self.values)
        self.actions, self.earned = np.full(n_states, -1, np.int32), best
        self.leads, self.drift = np.zeros(n_states), np.inf
        self.stale, self.changed = np.zeros(n_states, dtype=bool), 0
        self.width = dynamics.widest if dynamics.widest <= PADDED_WIDTH else 0
        self.matrix = empty_matrix(dynamics.rows[0], dynamics.n_actions, self.width)
        self.sweeper = Sweeper(self.matrix)
        self.mixes_fast = may_mix and dynamics.bandwidth is None
        self.backward = False

    @property
    def is_sweeping(self) -> bool:
        """Whether the model has turned out to need Gauss–Seidel sweeps."""
        return not self.mixes_fast and self.dynamics.bandwidth is None

    def improve(self) -> float:
        """Update the policy and the values; return a bound on the error in both."""
        self.examined, self.values = self.values, self.values.copy()
        # Reading long rows backward defeats the processor's prefetching.
        self.backward = not self.backward and self.width > 0
        sweep = partial(
            improve,
            self.dynamics.rows,
            self.rewards,
            self.discount,
            self.examined if self.mixes_fast else self.values,
            self.values,
            self.backward and not self.mixes_fast,
            self.drift,
            (self.actions, self.earned, self.leads, self.stale),
            self.matrix,
            self.width,
        )
        # In place, each state depends on the one before, and so takes one thread.
        work = self.dynamics.n_outcomes * self.mixes_fast
        lows, highs, counts = zip(*in_parts(sweep, len(self.values), work), strict=True)
        low, high, self.changed = min(lows), max(highs), sum(counts)
        if self.mixes_fast and self.changed < len(self.values):
            self.values += self.discount / self.leak * (low + high) / 2
        else:
            low, high = min(low, 0.0), max(high, 0.0)
        self.size, self.spread = largest(self.values), high - low
        return self.discount * self.spread / self.leak

    def evaluate(self, error: float, allowed: float, exactly: bool) -> None:
        """Move the values toward the policy's own."""
        if (bandwidth := self.dynamics.bandwidth) is not None:
            self.values = solve_banded(factorise(self.matrix, bandwidth), self.earned, False)
            return
        # The fewer actions have changed, the nearer this policy is to the last one.
        share = self.changed / len(self.values)
        factor = max(min(0.03, share**0.7), 1e-5, 0.2 * allowed / error)
        if self.mixes_fast and not exactly:
            span = factor * self.spread
            self.values, self.mixes_fast = mix(
                self.matrix, self.discount, self.earned, self.values, span
            )
        if exactly or not self.mixes_fast:
            self.sweeper.update(self.stale)
            self.sweeper.improve(self.earned, self.values, 0.0 if exactly else factor)
        self.drift = float(np.ptp(self.values - self.examined))
