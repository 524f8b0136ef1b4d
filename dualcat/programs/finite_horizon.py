"""The best expected return over a fixed number of steps."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from dualcat.arguments import as_count
from dualcat.arrays import Array, frozen
from dualcat.errors import ModelError
from dualcat.model.mdp import MDP
from dualcat.model.tables import as_table, under
from dualcat.programs.criterion import CriterionProgram, only_on, outflow_matrix, sign_duals
from dualcat.solvers.criteria.horizon import HorizonSolution, follow, induct

if TYPE_CHECKING:
    import cvxpy as cp

MAX_VALUES = 500_000_000
"""The most steps times states; their values and actions take 4.5 GB."""


class FiniteHorizonProgram(CriterionProgram[HorizonSolution]):
    """max Σₜ γᵗ⟨xₜ, r⟩ subject to Σₐ x₀ = μ, Σₐ xₜ₊₁ = Pᵀxₜ and x ≥ 0.

    Its constraints are, in order: flow, x ≥ 0, x = 0 on any forbidden pairs, and those added. They
    are flat, in NumPy's order.
    """

    def __init__(self, mdp: MDP, horizon: int, terminal: Any = None) -> None:
        super().__init__(mdp)
        self.horizon = as_count(horizon, "horizon")
        if self.horizon * mdp.n_states > MAX_VALUES:
            raise ModelError(
                f"{horizon:,} steps of {mdp.n_states:,} states exceed the limit of "
                f"{MAX_VALUES:,} values; shorten the horizon, or use total_reward_program"
            )
        if terminal is not None:
            self.terminal = as_table(terminal, "terminal")
            if self.terminal.shape != (mdp.n_states,):
                raise ModelError(
                    f"terminal has shape {self.terminal.shape}, but must be ({mdp.n_states},)"
                )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.horizon, *self.mdp.shape

    @cached_property
    def problem(self) -> cp.Problem:
        """The CVXPY problem, in the user's units. After a solve, it holds the multipliers."""
        problem: Any = super().problem
        # CVXPY picks this backend for a variable with three axes anyway, but warns as it does.
        problem.solve = partial(problem.solve, canon_backend="SCIPY")
        return problem

    @property
    def _discounts(self) -> Array:
        """γᵗ, shaped to multiply the variable."""
        return self.mdp.discount ** np.arange(self.horizon)[:, None, None]

    def _pose(self, variable: cp.Variable, rewards: Array, unit: float) -> cp.Problem:
        import cvxpy as cp

        mdp, x = self.mdp, cp.vec(variable, order="C")
        paid = self._discounts * rewards
        ending = (mdp.transitions @ self.terminal).reshape(mdp.shape) / unit
        paid[-1] += mdp.discount**self.horizon * ending
        leaving = sparse.kron(sparse.eye_array(self.horizon), outflow_matrix(mdp), "csr")
        arriving = sparse.kron(sparse.eye_array(self.horizon, k=-1), mdp.transitions.T, "csr")
        start = np.pad(mdp.start, (0, (self.horizon - 1) * mdp.n_states))
        flow = (leaving - arriving) @ x == start
        return cp.Problem(cp.Maximize(paid.ravel() @ x), [flow, *only_on(variable, mdp.allowed)])

    def _optimise(
        self, relative: float, guess: Array | None, costs: Array | None
    ) -> HorizonSolution:
        if costs is not None:
            # Costs are not discounted, so the discount moves into the rewards.
            mdp, terminal = self.mdp, self.mdp.discount**self.horizon * self.terminal
            paid = self._discounts * mdp.rewards - costs
            return induct(mdp.with_discount(1), paid, terminal, self.horizon)
        best = induct(self.mdp, self.mdp.rewards, self.terminal, self.horizon)
        if guess is None:
            return best
        # One backward pass of policy improvement: an action stays unless another is better.
        q = self.mdp.restrict(self._action_values(best)).reshape(guess.size, -1)
        is_best = (under(guess.ravel(), q) == q.max(axis=1)).reshape(guess.shape)
        return replace(best, _choices=frozen(np.where(is_best, guess, best.actions)))

    def _follow(self, policy: Array) -> HorizonSolution:
        return follow(self.mdp, policy, self.terminal)

    def _action_values(self, answer: HorizonSolution) -> Array:
        """Return r + γ·P·V at each step, which is finite on forbidden pairs too."""
        mdp, later = self.mdp, np.vstack([answer.values[1:], self.terminal])
        return mdp.rewards + mdp.discount * (later @ mdp.transitions.T).reshape(self.shape)

    def _own_duals(self, answer: HorizonSolution) -> list[Array | None]:
        advantages = self._discounts * (self._action_values(answer) - answer.values[..., None])
        return [answer.duals.ravel(), *sign_duals(advantages, self.mdp.allowed)]


def finite_horizon_program(mdp: MDP, horizon: int, terminal: Any = None) -> FiniteHorizonProgram:
    """Return the program of the best return over `horizon` steps, discounted by `mdp.discount`.

    Its variable `(horizon, S, A)` is the chance of each pair at each step, and its duals are the
    values times γᵗ. The default solver is backward induction.

    Args:
        mdp: The model; its discount may be 1.
        horizon: The number of steps.
        terminal: The value `(S,)` of the state that the last step enters; 0 by default.
    """
    return FiniteHorizonProgram(mdp, horizon, terminal)
