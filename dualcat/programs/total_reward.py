"""The best undiscounted total."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arrays import Array, frozen, largest
from dualcat.errors import ModelError
from dualcat.model.mdp import MDP, check_model
from dualcat.programs.flow import FlowProgram, only_on, outflow_matrix, rise, sign_duals
from dualcat.programs.program import Scaling
from dualcat.solvers.criteria.undiscounted.components import moves
from dualcat.solvers.criteria.undiscounted.total import TotalReward, TotalSolution
from dualcat.solvers.solution import Solution

if TYPE_CHECKING:
    import cvxpy as cp

    from dualcat.solvers.conic.run import Attempt


class TotalRewardProgram(FlowProgram[TotalSolution]):
    """max ⟨x, r⟩ + ⟨y, payoff⟩ subject to Σₐ x − Pᵀx + y = μ, x ≥ 0 and y ≥ 0.

    Here y is the chance of coming to rest in each state. It is 0 outside the end components that
    earn nothing, and `payoff` is what staying in one pays: 0, unless rewards of both signs cancel
    there. The constraints are, in order: flow, then the signs and zeros of x and of y, and those
    added. States whose total is `-inf` are left out.
    """

    def __init__(self, mdp: MDP, terminal: Array | None = None) -> None:
        check_model(mdp)
        self.terminal = frozen(np.zeros(mdp.n_states)) if terminal is None else terminal
        self._total = TotalReward(mdp, self.terminal)
        super().__init__(self._total)
        self._is_finite = self._total.usable.any(axis=1)

    @property
    def resting(self) -> cp.Variable:
        """The variable y, `(S,)`."""
        return self._variables[1]

    @property
    def _open(self) -> Array:
        # A visit that stays put and pays nothing would leave x without a bound.
        return self._total.usable & (moves(self.mdp.dynamics) | ~self._total.havens.pairs)

    def _new_variables(self) -> list[cp.Variable]:
        import cvxpy as cp

        return [*super()._new_variables(), cp.Variable(self.mdp.n_states, name="y")]

    def _formulate(self, variables: list[cp.Variable], scaling: Scaling) -> cp.Problem:
        import cvxpy as cp

        mdp, x, y = self.mdp, cp.vec(variables[0], order="C"), variables[1]
        flow = (outflow_matrix(mdp) - mdp.transitions.T) @ x + y == mdp.start * self._is_finite
        objective = scaling.rewards.ravel() @ x + self._total.payoffs / scaling.unit @ y
        if mdp.start[~self._is_finite].any() and not scaling.is_private:
            objective -= np.inf
        signs = [*only_on(variables[0], self._open), *only_on(y, self._total.havens.states)]
        return cp.Problem(cp.Maximize(objective), [flow, *signs])

    def _scaling(self, attempt: Attempt, weight: float = 0.0, steps: float = 1.0) -> Scaling:
        if self.added and (lost := (self.mdp.start > 0) & ~self._is_finite).any():
            state = self.mdp.states[int(lost.argmax())]
            raise ModelError(
                f"every policy may lose for ever from state {state!r}, so "
                "the objective is -inf under any constraint; start elsewhere with mdp.with_start"
            )
        return super()._scaling(attempt, largest(self.terminal))

    def _optimum(self, best: Solution) -> float:
        return float(self.mdp.start[self._is_finite] @ best.values[self._is_finite])

    def _values_to_show(self, answer: TotalSolution) -> tuple[list[Array], list[Any]]:
        mdp, x, havens = self.mdp, answer.occupancy, self._total.havens.states
        resting = (mdp.start + x.ravel() @ mdp.transitions - x.sum(axis=1)).clip(0) * havens
        values = np.where(self._is_finite, answer.duals, 0.0)
        signs = sign_duals(mdp.rewards + rise(mdp, values), self._open)
        signs += sign_duals(self._total.payoffs - values, havens)
        return [x, resting], [values, *(() if self.added else signs)]


def total_reward_program(mdp: MDP) -> TotalRewardProgram:
    """Return the program of the best undiscounted total reward; `mdp.discount` is not used.

    Its variable `(S, A)` counts the expected visits before the policy comes to rest, and its duals
    are the values. A policy may go round a cycle that earns nothing for ever, if that is best.

    Raises:
        ModelError: Some cycle earns reward, so that the total is unbounded.
    """
    return TotalRewardProgram(mdp)
