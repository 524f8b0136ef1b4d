"""The average reward: find each end component's best gain, and then the best one to settle in."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from dualcat.arrays import Array, frozen, largest
from dualcat.display import label_index
from dualcat.evaluation.chain.long_run import LongRun
from dualcat.kernels.undiscounted import REST
from dualcat.model.mdp import MDP
from dualcat.model.tables import under
from dualcat.solvers.criteria.criterion import CriterionSolution
from dualcat.solvers.criteria.undiscounted.components import Components, graph
from dualcat.solvers.criteria.undiscounted.gains import best_gains
from dualcat.solvers.criteria.undiscounted.stopping import ROUNDING, Stopping

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AverageSolution(CriterionSolution):
    """The answer for the average reward. Its `policy` is `(S, A)`.

    Attributes:
        gain: The long-run reward per step from each state, `(S,)`. The `duals` are these too.
    """

    gain: Array
    _potential: Array

    @property
    def objective(self) -> float:
        """The long-run reward per step from the start distribution."""
        return float(self.mdp.start @ self.gain)

    @cached_property
    def bias(self) -> Array:
        """The policy's expected total of the reward less the gain, from each state, `(S,)`."""
        return frozen(self._long_run.bias(under(self.policy, self.mdp.rewards)))

    @cached_property
    def occupancy(self) -> Array:
        """The long-run share of time in each pair from the start, `(S, A)`; it sums to 1."""
        return frozen(self._long_run.shares(self.mdp.start)[:, None] * self.policy)

    @cached_property
    def transit(self) -> Array:
        """A flow `(S, A)` along the policy that carries the start into `occupancy`."""
        return frozen(self._long_run.transit(self.mdp.start)[:, None] * self.policy)

    @cached_property
    def _long_run(self) -> LongRun:
        return LongRun(graph(self.mdp.dynamics, self.policy))

    def _multipliers(self) -> Array:
        return self.gain

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return each state's gain, bias and likeliest action."""
        index = label_index(self.mdp.states[:rows], "state")
        return self._frame({"gain": self.gain, "bias": self.bias}, self._choices, index)


class AverageReward:
    """A model's average reward, reduced to a stopping problem whose payoffs are gains."""

    def __init__(self, mdp: MDP) -> None:
        self.mdp, self.components = mdp, Components(mdp.dynamics, mdp.allowed)

    def solve(self, relative: float, guess: Array | None = None) -> AverageSolution:
        """Return the optimum to about a `relative` error, starting from `(S,)` actions."""
        mdp, components = self.mdp, self.components
        within = best_gains(mdp.dynamics, mdp.rewards, components, relative / 2, guess)
        gain, actions, widths = within.middle, within.actions, within.upper - within.lower
        if not np.array_equal(components.pairs, mdp.allowed):
            unpaid = mdp.restrict(np.zeros(mdp.shape))
            route = Stopping(mdp.dynamics, unpaid, components, gain).solve(relative / 2, guess)
            actions = np.where(route.actions == REST, actions, route.actions)
            # A component's doubt matters only if it is rested in, or might be worth resting in.
            counts = (route.actions == REST) | (within.upper > route.values)
            gain, widths = route.values, route.widths + widths[counts].max()
        size = largest(gain)
        return AverageSolution(
            mdp=mdp,
            gain=frozen(gain),
            gap=float(mdp.start @ np.where(mdp.start > 0, widths, 0.0)),
            residual=largest(widths),
            _choices=frozen(actions),
            _potential=within.potential,
            _size=size,
            _floor=ROUNDING * (size + largest(under(actions, mdp.rewards))),
        )
