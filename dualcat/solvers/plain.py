"""Optimal values and a policy for a reward, by policy iteration."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dualcat.arrays import EPSILON, Array, frozen, largest
from dualcat.errors import SolverError
from dualcat.evaluation.chain import Chain
from dualcat.kernels.bellman import back_up, first_best
from dualcat.model.mdp import MDP
from dualcat.model.tables import under
from dualcat.progress import tick
from dualcat.solvers.accuracy import rounding

MAX_ITERATIONS = 100_000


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
    rewards, leak = frozen(rewards), mdp.leak
    values = frozen(np.zeros(mdp.n_states) if guess is None else guess)
    for iteration in range(MAX_ITERATIONS):
        q, best = back_up(mdp.dynamics.rows, rewards, mdp.discount, values)
        size = largest(values)
        policy = first_best(q, 2 * EPSILON * size)
        error = (max((best - values).max(), 0) - min((under(policy, q) - values).min(), 0)) / leak
        if iteration and error <= absolute + relative * size + 2 * rounding(mdp, size):
            return Greedy(mdp, rewards, frozen(policy), values, float(error))
        tick("values", error)
        values = Chain(mdp.dynamics, policy, mdp.discount).values(under(policy, rewards), values)
    raise SolverError(f"stopped after {MAX_ITERATIONS} iterations at a gap of {error:.2g}")
