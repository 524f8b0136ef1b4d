"""What any values V prove about a discounted MDP, through their Bellman residual.

The bounds hold for every V, so a solver's mistake can only widen them.
"""

import numpy as np

from dualcat.arrays import Array, extremes, frozen, largest
from dualcat.evaluation.accuracy import OUTLYING, rounding
from dualcat.evaluation.evaluate import from_start
from dualcat.model.mdp import MDP
from dualcat.model.tables import one_hot, policy_matrix, under
from dualcat.solvers.criteria.discounted.policy_iteration import (
    advantages,
    bellman_backup,
    optimise,
)


class BellmanBound:
    """The bounds that `values` give under `rewards`, which are `-inf` on what may not be taken.

    Attributes:
        q: r + γ·P·V.
        best: Each state's largest q.
        noise: What rounding can hide in a bound.
        above: How far the optimal value of any state may lie above `values`.
    """

    def __init__(self, mdp: MDP, rewards: Array, values: Array) -> None:
        self.mdp, self.rewards, self.values = mdp, frozen(rewards), frozen(values)
        self.q, self.best = bellman_backup(mdp, self.rewards, self.values)
        self.top, self.at_start = largest(values), from_start(mdp, values)
        self.noise = rounding(mdp, self.top)
        self.rise = extremes(self.best - values)[1] / mdp.leak
        self.above = max(self.rise, 0.0) + self.noise

    @property
    def after_a_step(self) -> float:
        """A bound on the optimal return from the start, from the values one backup further."""
        mdp = self.mdp
        return from_start(mdp, self.best) + mdp.discount * self.rise + 2 * self.noise

    def below(self, policy: Array) -> float:
        """Return how far the policy's value in any state may lie below `values`."""
        fall = extremes(self.values - under(policy, self.q))[1] / self.mdp.leak
        return max(fall, 0.0) + self.noise

    def above_at_start(self, size: float, slack: float = 0.0) -> float:
        """Return `above` for the start alone, whose own values have about this `size`.

        An outlying value's rounding hardly reaches the start. What does is the optimum for the
        advantages, which is a problem with far smaller numbers, and is bounded in the same way.
        No work is spent on a bound below `slack`.
        """
        if self._is_even(size) or self.above <= slack:
            return self.above
        gains = np.add(*advantages(self.mdp, self.rewards, self.values))
        lacking = optimise(self.mdp, gains, absolute=rounding(self.mdp, size) + slack / 4).values
        rest = BellmanBound(self.mdp, gains, lacking)
        own = rounding(self.mdp, float(self.mdp.start @ np.abs(self.values)))
        return min(self.above, max(rest.at_start + rest.above_at_start(size, slack / 2), 0.0) + own)

    def below_at_start(self, policy: Array, size: float, slack: float = 0.0) -> float:
        """Return `below` for the start alone."""
        if (below := self.below(policy)) <= slack or self._is_even(size):
            return below
        mdp, paid = self.mdp, -under(policy, self.rewards)[:, None]
        step = policy_matrix(one_hot(policy, mdp.n_actions)) @ mdp.transitions
        chain = MDP(step, np.zeros(mdp.n_states), mdp.discount, mdp.start)
        return min(below, BellmanBound(chain, paid, -self.values).above_at_start(size, slack))

    def _is_even(self, size: float) -> bool:
        return not OUTLYING * (size + abs(self.at_start)) < self.top < np.inf or not size
