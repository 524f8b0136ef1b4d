"""The best long-run reward per step."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from dualcat.arrays import Array
from dualcat.cautions.caution import Caution, bind
from dualcat.model.mdp import MDP
from dualcat.model.tables import outflow_matrix
from dualcat.programs.base.flow import FlowProgram, only_on, rise, sign_duals
from dualcat.programs.base.program import Scaling
from dualcat.solvers.criteria.undiscounted.average import AverageReward, AverageSolution

if TYPE_CHECKING:
    import cvxpy as cp


class AverageRewardProgram(FlowProgram[AverageSolution]):
    """max ⟨x, r⟩ subject to Σₐ x + Σₐ y − Pᵀy = μ, Σₐ x = Pᵀx, x ≥ 0 and y ≥ 0.

    The flow y carries the start into the stationary flow x, so the program is right for any number
    of recurrent classes. The constraints are, in order: these two, the signs and zeros of x and of
    y, the limits, and those added. The first one's multipliers are the gain, the second's relative
    values.
    """

    def __init__(self, mdp: MDP, caution: Caution | None = None, constraints: Any = ()) -> None:
        super().__init__(criterion := AverageReward(mdp), bind(caution, mdp))
        self._recurrent = criterion.components.pairs
        self._constrain_at_first(constraints)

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
        return self._limited(scaling.rewards.ravel() @ x, [*flows, *signs], variables, scaling)

    def _values_to_show(self, answer: AverageSolution) -> tuple[list[Array], list[Any]]:
        if not self._data.is_plain:
            count = 4 + (not self._recurrent.all()) + (not self.mdp.allowed.all())
            return [answer.occupancy, answer.transit], self._limited_duals(answer, count)
        mdp, gain, potential = self.mdp, answer.duals, answer._potential
        advantages = mdp.rewards - gain[:, None] + rise(mdp, potential)
        signs = sign_duals(advantages, self._recurrent) + sign_duals(rise(mdp, gain), mdp.allowed)
        return [answer.occupancy, answer.transit], [
            gain,
            *(() if self.added else (potential, *signs)),
        ]


def average_reward_program(
    mdp: MDP, caution: Caution | None = None, constraints: Iterable[Any] = ()
) -> AverageRewardProgram:
    """Return the program of the best long-run reward per step; `mdp.discount` is not used.

    Its variable `(S, A)` is the long-run share of time in each pair, and its duals are the gain,
    which may differ between states. The chain may be periodic, and have many recurrent classes.

    Args:
        mdp: The model.
        caution: c·ρ of the long-run shares of time.
        constraints: Anything that `Program.subject_to` takes. A `Budget` limits the long-run cost
            per step, averaged over episodes.

    Examples:
        >>> cycle = dc.MDP([[[0, 1]], [[1, 0]]], rewards=[5, 0], discount=1)
        >>> dc.average_reward_program(cycle).solve().gain.round(3)
        array([2.5, 2.5])
    """
    return AverageRewardProgram(mdp, caution, constraints)
