"""The best undiscounted total."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arrays import Array
from dualcat.errors import ModelError
from dualcat.model.mdp import MDP
from dualcat.programs.criterion import (
    CriterionProgram,
    chain_under,
    only_on,
    outflow_matrix,
    rise,
    sign_duals,
)
from dualcat.solvers.criteria.undiscounted.components import moves
from dualcat.solvers.criteria.undiscounted.total import TotalReward, TotalSolution

if TYPE_CHECKING:
    import cvxpy as cp


class TotalRewardProgram(CriterionProgram[TotalSolution]):
    """max ⟨x, r⟩ + ⟨y, payoff⟩ subject to Σₐ x − Pᵀx + y = μ, x ≥ 0 and y ≥ 0.

    Here y is the chance of coming to rest in each state. It is 0 outside the end components that
    earn nothing, and `payoff` is what staying in one pays: 0, unless rewards of both signs cancel
    there. The constraints are, in order: flow, then the signs and zeros of x and of y, and those
    added. States whose total is `-inf` are left out.
    """

    def __init__(self, mdp: MDP, terminal: Array | None = None) -> None:
        super().__init__(mdp)
        if terminal is not None:
            self.terminal = terminal
        self._total = TotalReward(mdp, self.terminal)
        self._is_finite = self._total.usable.any(axis=1)

    @cached_property
    def resting(self) -> cp.Variable:
        """The variable y, `(S,)`."""
        import cvxpy as cp

        return cp.Variable(self.mdp.n_states, name="y")

    @property
    def _open(self) -> Array:
        # A visit that stays put and pays nothing would leave x without a bound.
        return self._total.usable & (moves(self.mdp.dynamics) | ~self._total.havens.pairs)

    def _pose(self, variable: cp.Variable, rewards: Array, unit: float) -> cp.Problem:
        import cvxpy as cp

        mdp, x, y = self.mdp, cp.vec(variable, order="C"), self.resting
        flow = (outflow_matrix(mdp) - mdp.transitions.T) @ x + y == mdp.start * self._is_finite
        objective = rewards.ravel() @ x + self._total.payoffs / unit @ y
        signs = [*only_on(variable, self._open), *only_on(y, self._total.havens.states)]
        return cp.Problem(cp.Maximize(objective), [flow, *signs])

    def _formulate(self, variable: cp.Variable, rewards: Array) -> cp.Problem:
        import cvxpy as cp

        posed = super()._formulate(variable, rewards)
        if not self.mdp.start[~self._is_finite].any():
            return posed
        return cp.Problem(cp.Maximize(posed.objective.expr - np.inf), posed.constraints)

    def _solve(self, solver: str, tolerance: float) -> TotalSolution:
        if self.added and (lost := (self.mdp.start > 0) & ~self._is_finite).any():
            state = self.mdp.states[int(lost.argmax())]
            raise ModelError(
                f"every policy may lose for ever from state {state!r}, so "
                "the objective is -inf under any constraint; start elsewhere with mdp.with_start"
            )
        return super()._solve(solver, tolerance)

    def _optimise(self, relative: float, guess: Array | None, costs: Array | None) -> TotalSolution:
        return self._total.solve(relative, guess, costs)

    def _follow(self, policy: Array) -> TotalSolution:
        own = TotalReward(chain_under(self.mdp, policy), self.terminal).solve(0.0)
        return replace(own, mdp=self.mdp, _choices=policy)

    def _own_duals(self, answer: TotalSolution) -> list[Array | None]:
        mdp, values = self.mdp, np.where(self._is_finite, answer.duals, 0.0)
        return [
            values,
            *sign_duals(mdp.rewards + rise(mdp, values), self._open),
            *sign_duals(self._total.payoffs - values, self._total.havens.states),
        ]

    def _values_to_show(self, answer: TotalSolution) -> tuple[Array, list[Any]]:
        mdp, x = self.mdp, answer.occupancy
        ending = mdp.start + x.ravel() @ mdp.transitions - x.sum(axis=1)
        self.resting.save_value(ending.clip(0) * self._total.havens.states)
        return super()._values_to_show(answer)


def total_reward_program(mdp: MDP) -> TotalRewardProgram:
    """Return the program of the best undiscounted total reward; `mdp.discount` is not used.

    Its variable `(S, A)` counts the expected visits before the policy comes to rest, and its duals
    are the values. A policy may go round a cycle that earns nothing for ever, if that is best.

    Raises:
        ModelError: Some cycle earns reward, so that the total is unbounded.
    """
    return TotalRewardProgram(mdp)
