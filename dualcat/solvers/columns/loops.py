"""Cycles that earn at some prices, although the budgets keep the total finite.

Such a cycle is a ray of the master's program. It enters the pool as a policy that goes round it
for a long while and then leaves, so that every column is a policy that can be run. And it confines
the prices at which a bound is sought to those at which it earns nothing.
"""

import numpy as np

from dualcat.arrays import EPSILON, Array, frozen
from dualcat.errors import SolverError
from dualcat.evaluation.memory.controller import Controller
from dualcat.evaluation.memory.memory import Memory
from dualcat.solvers.criteria.memory.criterion import WithMemory
from dualcat.solvers.criteria.undiscounted.average import AverageReward
from dualcat.solvers.criteria.undiscounted.total import TotalReward, UnboundedError
from dualcat.solvers.problem import Problem

FIRST_STAY, GROWTH, LONGEST_STAY = 100.0, 30.0, 3e7
"""The mean steps spent on a cycle when it is first found, and each later time; and the most."""
MARGIN = 1e-9
"""The share of its terms that a cycle is made to lose, so that rounding cannot tip it over."""
MAX_PROJECTIONS = 2_000


class Loops:
    """The earning cycles found so far, for the statistics of `terms`.

    Attributes:
        exit: The policy to follow after a cycle.
    """

    def __init__(self, criterion: WithMemory, terms: Problem, tolerance: float) -> None:
        self.criterion, self.terms, self.tolerance = criterion, terms, tolerance
        self.exit: Controller | None = None
        self._stays: dict[bytes, float] = {}
        self._rates: dict[bytes, tuple[float, Array]] = {}

    def found(self, priced: WithMemory, costs: Array, error: UnboundedError) -> Controller:
        """Return a policy that stays long on the cycles that earn most under `costs`."""
        total, mdp, own = priced.base, priced.mdp, self.criterion
        assert isinstance(total, TotalReward)
        usable = total.usable | (mdp.allowed & ~total.usable.any(axis=1, keepdims=True))
        rewards = np.where(usable, mdp.rewards - costs, -np.inf)
        best = AverageReward(mdp.with_rewards(rewards)).respond(0.0, None, None)
        key, shares, self._error = best.actions.tobytes(), best.occupancy, error
        self._rates[key] = float(np.vdot(shares, own.mdp.rewards)), self.terms.measure(shares)
        stay = self._stays[key] = min(self._stays.get(key, 0) * GROWTH or FIRST_STAY, LONGEST_STAY)
        leaving = (
            self.exit
            or own.without_rewards.response(np.zeros(mdp.shape), self.tolerance).controller
        )
        circling = Controller.stationary(mdp.shape, Memory(), best.actions)
        both = Controller.drawn_from(
            [circling.with_flags(own.memory.dangers), leaving], np.array([1.0, 0.0])
        )
        memory = Memory(both.memory.shares, own.memory.dangers, frozen(np.array([1 / stay, 0.0])))
        return Controller(mdp.shape, memory, both.steps, both.then)

    def unprofitable(self, multipliers: Array, slopes: Array) -> Array:
        """Return nearby multipliers at which no known cycle earns, by repeated projection."""
        rates = [(gain, slopes @ statistics) for gain, statistics in self._rates.values()]
        for _ in range(MAX_PROJECTIONS):
            before = multipliers
            for gain, spent in rates:
                size = abs(gain) + multipliers @ np.abs(spent)
                movable = spent * ((spent > 0) | (multipliers > 0))
                if (earned := gain - multipliers @ spent) > EPSILON * size:
                    if not movable.any():
                        raise self._error
                    step = (earned + MARGIN * size) / (movable @ movable)
                    multipliers = (multipliers + step * movable).clip(0)
            if multipliers is before:
                return multipliers
        raise self.undecided()

    def undecided(self) -> SolverError:
        """Return the error for cycles that no prices were found to stop."""
        return SolverError(
            "at every price tried some cycle earns for ever, so the total may be unbounded within "
            "the budgets; use average_reward_program, finite_horizon_program or a discount"
        )
