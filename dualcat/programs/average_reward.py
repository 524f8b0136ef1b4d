"""The best long-run reward per step."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arrays import Array
from dualcat.model.mdp import MDP
from dualcat.programs.criterion import (
    CriterionProgram,
    chain_under,
    only_on,
    outflow_matrix,
    rise,
    sign_duals,
)
from dualcat.solvers.criteria.undiscounted.average import AverageReward, AverageSolution

if TYPE_CHECKING:
    import cvxpy as cp


class AverageRewardProgram(CriterionProgram[AverageSolution]):
    """max ⟨x, r⟩ subject to Σₐ x + Σₐ y − Pᵀy = μ, Σₐ x = Pᵀx, x ≥ 0 and y ≥ 0.

    The flow y carries the start into the stationary flow x, so the program is right for any number
    of recurrent classes. The constraints are, in order: these two, the signs and zeros of x and of
    y, and those added. The first one's multipliers are the gain, the second's relative values.
    """

    def __init__(self, mdp: MDP) -> None:
        super().__init__(mdp)
        self._average = AverageReward(mdp)

    @cached_property
    def transit(self) -> cp.Variable:
        """The variable y, `(S, A)`."""
        import cvxpy as cp

        return cp.Variable(self.shape, name="y")

    def _pose(self, variable: cp.Variable, rewards: Array, unit: float) -> cp.Problem:
        import cvxpy as cp

        mdp, x, y = self.mdp, cp.vec(variable, order="C"), cp.vec(self.transit, order="C")
        leaving = outflow_matrix(mdp)
        balance = leaving - mdp.transitions.T
        flows = [leaving @ x + balance @ y == mdp.start, balance @ x == 0]
        # Balance alone confines x to the end components; saying so spares the solver the proof.
        signs = only_on(variable, self._average.components.pairs)
        signs += only_on(self.transit, mdp.allowed)
        return cp.Problem(cp.Maximize(rewards.ravel() @ x), [*flows, *signs])

    def _optimise(
        self, relative: float, guess: Array | None, costs: Array | None
    ) -> AverageSolution:
        if costs is None:
            return self._average.solve(relative, guess)
        return AverageReward(self.mdp.with_rewards(self.mdp.rewards - costs)).solve(relative)

    def _follow(self, policy: Array) -> AverageSolution:
        own = AverageReward(chain_under(self.mdp, policy)).solve(0.0)
        return replace(own, mdp=self.mdp, _choices=policy)

    def _policy_of(self, visits: Array, fallback: Array) -> Array:
        return super()._policy_of(visits, super()._policy_of(self.transit.value, fallback))

    def _own_duals(self, answer: AverageSolution) -> list[Array | None]:
        mdp, gain, potential = self.mdp, answer.duals, answer._potential
        advantages = mdp.rewards - gain[:, None] + rise(mdp, potential)
        return [
            gain,
            potential,
            *sign_duals(advantages, self._average.components.pairs),
            *sign_duals(rise(mdp, gain), mdp.allowed),
        ]

    def _values_to_show(self, answer: AverageSolution) -> tuple[Array, list[Any]]:
        self.transit.save_value(np.array(answer.transit))
        return super()._values_to_show(answer)


def average_reward_program(mdp: MDP) -> AverageRewardProgram:
    """Return the program of the best long-run reward per step; `mdp.discount` is not used.

    Its variable `(S, A)` is the long-run share of time in each pair, and its duals are the gain,
    which may differ between states. The chain may be periodic, and have many recurrent classes.
    """
    return AverageRewardProgram(mdp)
