"""The best expected return over a fixed number of steps."""

from __future__ import annotations

from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from dualcat.arrays import Array, frozen, largest
from dualcat.errors import ModelError
from dualcat.model.mdp import MDP, check_model
from dualcat.model.tables import as_table, on_model
from dualcat.programs.flow import FlowProgram, only_on, outflow_matrix, sign_duals
from dualcat.programs.program import Scaling
from dualcat.solvers.criteria.horizon import Horizon, HorizonSolution

if TYPE_CHECKING:
    import cvxpy as cp

    from dualcat.solvers.conic.run import Attempt


class FiniteHorizonProgram(FlowProgram[HorizonSolution]):
    """max Σₜ γᵗ⟨xₜ, r⟩ subject to Σₐ x₀ = μ, Σₐ xₜ₊₁ = Pᵀxₜ and x ≥ 0.

    Its constraints are, in order: flow, x ≥ 0, x = 0 on any forbidden pairs, and those added. They
    are flat, in NumPy's order.
    """

    def __init__(self, mdp: MDP, horizon: int, terminal: Any = None) -> None:
        check_model(mdp)
        self.terminal = frozen(np.zeros(mdp.n_states))
        if terminal is not None:
            self.terminal = on_model(mdp, as_table(terminal, "terminal"), "terminal")
            if self.terminal.ndim != 1:
                raise ModelError(f"terminal has shape {mdp.shape}, but must be ({mdp.n_states},)")
        self._criterion = Horizon(mdp, horizon, self.terminal)
        super().__init__(self._criterion)
        self.horizon = self._criterion.horizon

    @cached_property
    def problem(self) -> cp.Problem:
        """The CVXPY problem, in the user's units. After a solve, it holds the multipliers."""
        problem: Any = super().problem
        # CVXPY picks this backend for a variable with three axes anyway, but warns as it does.
        problem.solve = partial(problem.solve, canon_backend="SCIPY")
        return problem

    def _formulate(self, variables: list[cp.Variable], scaling: Scaling) -> cp.Problem:
        import cvxpy as cp

        mdp, x = self.mdp, cp.vec(variable := variables[0], order="C")
        paid = self._criterion.discounts * scaling.rewards
        ending = (mdp.transitions @ self.terminal).reshape(mdp.shape) / scaling.unit
        paid[-1] += mdp.discount**self.horizon * ending
        leaving = sparse.kron(sparse.eye_array(self.horizon), outflow_matrix(mdp), "csr")
        arriving = sparse.kron(sparse.eye_array(self.horizon, k=-1), mdp.transitions.T, "csr")
        start = np.pad(mdp.start, (0, (self.horizon - 1) * mdp.n_states))
        flow = (leaving - arriving) @ x == start
        return cp.Problem(cp.Maximize(paid.ravel() @ x), [flow, *only_on(variable, mdp.allowed)])

    def _scaling(self, attempt: Attempt, weight: float = 0.0, steps: float = 1.0) -> Scaling:
        return super()._scaling(attempt, largest(self.terminal))

    def _values_to_show(self, answer: HorizonSolution) -> tuple[list[Array], list[Any]]:
        mdp, later = self.mdp, np.vstack([answer.values[1:], self.terminal])
        # Unlike the solution's own, these action values are finite on forbidden pairs too.
        q = mdp.rewards + mdp.discount * (later @ mdp.transitions.T).reshape(self.shape)
        signs = sign_duals(self._criterion.discounts * (q - answer.values[..., None]), mdp.allowed)
        return [answer.occupancy], [answer.duals.ravel(), *(() if self.added else signs)]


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
