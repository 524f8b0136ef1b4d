"""The best long-run reward per step."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dualcat.arrays import Array
from dualcat.model.mdp import MDP
from dualcat.programs.flow import FlowProgram, only_on, outflow_matrix, rise, sign_duals
from dualcat.programs.program import Scaling
from dualcat.solvers.criteria.undiscounted.average import AverageReward, AverageSolution

if TYPE_CHECKING:
    import cvxpy as cp


class AverageRewardProgram(FlowProgram[AverageSolution]):
    """max ⟨x, r⟩ subject to Σₐ x + Σₐ y − Pᵀy = μ, Σₐ x = Pᵀx, x ≥ 0 and y ≥ 0.

    The flow y carries the start into the stationary flow x, so the program is right for any number
    of recurrent classes. The constraints are, in order: these two, the signs and zeros of x and of
    y, and those added. The first one's multipliers are the gain, the second's relative values.
    """

    def __init__(self, mdp: MDP) -> None:
        super().__init__(criterion := AverageReward(mdp))
        self._recurrent = criterion.components.pairs

    @property
    def transit(self) -> cp.Variable:
        """The variable y, `(S, A)`."""
        return self._variables[1]

    def _new_variables(self) -> list[cp.Variable]:
        import cvxpy as cp

        return [*super()._new_variables(), cp.Variable(self.shape, name="y")]

    def _formulate(self, variables: list[cp.Variable], scaling: Scaling) -> cp.Problem:
        import cvxpy as cp

        mdp, (x, y) = self.mdp, (cp.vec(variable, order="C") for variable in variables)
        leaving = outflow_matrix(mdp)
        balance = leaving - mdp.transitions.T
        flows = [leaving @ x + balance @ y == mdp.start, balance @ x == 0]
        # Balance alone confines x to the end components; saying so spares the solver the proof.
        signs = only_on(variables[0], self._recurrent) + only_on(variables[1], mdp.allowed)
        return cp.Problem(cp.Maximize(scaling.rewards.ravel() @ x), [*flows, *signs])

    def _values_to_show(self, answer: AverageSolution) -> tuple[list[Array], list[Any]]:
        mdp, gain, potential = self.mdp, answer.duals, answer._potential
        advantages = mdp.rewards - gain[:, None] + rise(mdp, potential)
        signs = sign_duals(advantages, self._recurrent) + sign_duals(rise(mdp, gain), mdp.allowed)
        return [answer.occupancy, answer.transit], [
            gain,
            *(() if self.added else (potential, *signs)),
        ]


def average_reward_program(mdp: MDP) -> AverageRewardProgram:
    """Return the program of the best long-run reward per step; `mdp.discount` is not used.

    Its variable `(S, A)` is the long-run share of time in each pair, and its duals are the gain,
    which may differ between states. The chain may be periodic, and have many recurrent classes.
    """
    return AverageRewardProgram(mdp)
