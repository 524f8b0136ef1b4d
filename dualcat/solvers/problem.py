"""The convex oracle as data, which the structured solver and the certificate both read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dualcat.arrays import Array, extremes, frozen
from dualcat.cautions.budget import Budget
from dualcat.cautions.divergences import Divergence
from dualcat.cautions.terms import BoundCaution
from dualcat.errors import InfeasibleError
from dualcat.evaluation.evaluate import visitable_states
from dualcat.model.graph import viable_pairs
from dualcat.model.mdp import MDP
from dualcat.model.tables import on_pairs
from dualcat.solvers.accuracy import reward_unit

OUTLYING = 1e3


@dataclass(frozen=True, eq=False)
class Problem:
    """Maximise the return less `caution`, within `budgets`."""

    mdp: MDP
    caution: BoundCaution
    budgets: tuple[Budget, ...] = ()

    @cached_property
    def statistics(self) -> Array:
        """The caution's tables and then the budgets' costs, `(K, S, A)`."""
        if not self.budgets:
            return self.caution.statistics
        costs = [on_pairs(self.mdp, budget.cost, "a budget's cost") for budget in self.budgets]
        return frozen(np.concatenate([self.caution.statistics, costs]))

    @cached_property
    def ranges(self) -> tuple[Array, Array]:
        """The least and the largest entry of each statistic over the allowed pairs."""
        allowed = self.mdp.allowed
        tables = self.statistics if self._is_all_usable else self.statistics[:, allowed]
        low, high = np.array([extremes(table) for table in tables]).reshape(-1, 2).T
        return low, high

    @cached_property
    def sizes(self) -> Array:
        """A positive size for each statistic: its largest magnitude, but for outlying costs."""
        sizes = np.maximum(-self.ranges[0], self.ranges[1])
        for place, budget in enumerate(self.budgets, len(self.caution.statistics)):
            # A prohibitive cost on a few pairs must not loosen the budget on all the others.
            if sizes[place] > OUTLYING * abs(budget.limit):
                costs = np.abs(self.statistics[place][self.statistics[place] != 0])
                usual = np.partition(costs, len(costs) // 4)[len(costs) // 4] + abs(budget.limit)
                sizes[place] = min(sizes[place], OUTLYING * usual)
        return np.where(sizes > 0, sizes, 1.0)

    @cached_property
    def unit(self) -> float:
        """A positive size for one step's reward and caution."""
        return reward_unit(self.mdp, self.caution.weight)

    @cached_property
    def usable(self) -> Array:
        """The pairs that keep the divergence finite; every allowed one in states that have none."""
        mdp, divergence = self.mdp, self.caution.divergence
        if divergence is None:
            return mdp.allowed
        support = divergence.reference > 0
        viable = viable_pairs(mdp.dynamics, support) if mdp.discount > 0 else support
        stuck = np.logical_not(viable.any(axis=1))
        if (starts := stuck & (mdp.start > 0)).any():
            raise InfeasibleError(
                f"every policy from state {mdp.states[int(starts.argmax())]!r} may take a pair to "
                "which the KL reference gives zero; smooth the reference to allow that",
                ("KL",),
            )
        return frozen(viable | (mdp.allowed & stuck[:, None]))

    @cached_property
    def divergence(self) -> Divergence | None:
        """The divergence, with its reference cut down to the pairs that a policy can visit."""
        if (divergence := self.caution.divergence) is None:
            return None
        visitable = self.usable & visitable_states(self.mdp, self.usable)[:, None]
        return replace(divergence, reference=frozen(divergence.reference * visitable))

    def measure(self, occupancy: Array) -> Array:
        """Return the statistics of an occupancy, `(K,)`."""
        return self.statistics.reshape(-1, occupancy.size) @ occupancy.ravel()

    def priced(self, prices: Array, rewards: Array | float | None = None) -> Array:
        """Return r̃: the rewards less each statistic at its price, with -inf on unusable pairs."""
        table = self.mdp.rewards if rewards is None else rewards
        if len(prices):
            flat = self.statistics.reshape(len(prices), -1)
            table = table - np.dot(self.mdp.leak * prices, flat).reshape(self.mdp.shape)
        return frozen(
            np.asarray(table) if self._is_all_usable else np.where(self.usable, table, -np.inf)
        )

    @cached_property
    def _is_all_usable(self) -> bool:
        return bool(np.count_nonzero(self.usable) == self.usable.size)
