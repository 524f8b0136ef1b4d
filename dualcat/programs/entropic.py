"""The entropic utility of the return over a finite horizon: an LP in Z_t = exp(βγᵗ·V_t)."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse, special

from dualcat.arguments import as_number
from dualcat.arrays import Array, frozen, largest
from dualcat.errors import SolverError
from dualcat.evaluation.utility import as_schedule
from dualcat.model.mdp import MDP, paid_on_outcomes
from dualcat.model.tables import policy_matrix
from dualcat.programs.base.derived import DerivedProgram
from dualcat.programs.base.program import Scaling
from dualcat.solvers.criteria.entropic import (
    MAX_EXPONENT,
    MAX_VALUES,
    EntropicSolution,
    exponents,
    induct,
    tilted,
)
from dualcat.solvers.criteria.horizon import checked_horizon
from dualcat.solvers.solution import unmet

if TYPE_CHECKING:
    import cvxpy as cp

    from dualcat.solvers.conic.answer import ConicAnswer
    from dualcat.solvers.conic.run import Attempt

ILL_CONDITIONED = "use solver='auto', as the LP in Z is ill-conditioned where |β|·return is large"


class EntropicProgram(DerivedProgram[EntropicSolution]):
    """For β < 0, max ΣZ subject to Z_t(s) ≤ E[exp(βγᵗr)·Z_{t+1}(s′)] for each action, Z_T = 1.

    For β > 0 it is min ΣZ under ≥. At β = 0, where Z is 1, the variable is V itself. A given policy
    averages each state's constraints.
    """

    def __init__(self, mdp: MDP, beta: float, horizon: int, policy: Any = None) -> None:
        super().__init__(mdp)
        self.beta, self.horizon = as_number(beta, "beta"), checked_horizon(mdp, horizon, MAX_VALUES)
        self.policy = None if policy is None else as_schedule(mdp, policy, horizon)
        self.variable_name = "Z" if self.beta else "V"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.horizon, self.mdp.n_states

    @property
    def _betas(self) -> Array:
        """βγᵗ, as a column."""
        return self.beta * self.mdp.discount ** np.arange(self.horizon)[:, None]

    @property
    def _is_shifted(self) -> bool:
        """Whether a solver gets the LP in Y. Added constraints need Z, and its own objective."""
        return not (self.added and self.beta)

    def _formulate(self, variables: list[cp.Variable], scaling: Scaling) -> cp.Problem:
        import cvxpy as cp

        (variable,) = variables
        if not self.beta or (scaling.is_private and self._is_shifted):
            return self._shifted(variable, scaling.unit)
        now, later, last = self._recursion()
        z = cp.vec(variable, order="C")
        if self.beta < 0:
            return cp.Problem(cp.Maximize(cp.sum(z)), [(now - later) @ z <= last])
        return cp.Problem(cp.Minimize(cp.sum(z)), [(now - later) @ z >= last])

    def _shifted(self, variable: cp.Variable, unit: float) -> cp.Problem:
        """Pose the same LP in Y = (Z − 1)/βγᵗ, which keeps its digits as βγᵗ nears 0."""
        import cvxpy as cp

        now, later, _ = self._recursion()
        y, gains = cp.vec(variable, order="C"), self._rows(self.policy) @ self._gains().ravel()
        bellman = (now - self.mdp.discount * later) @ y >= gains / unit
        return cp.Problem(cp.Minimize(cp.sum(y)), [bellman])

    def _rows(self, policy: Array | None) -> sparse.csr_array:
        """Return what makes constraints of all steps' pairs: the allowed ones, or their means."""
        if policy is not None:
            return policy_matrix(policy.reshape(-1, self.mdp.n_actions))
        allowed = np.tile(self.mdp.allowed.ravel(), self.horizon)
        return sparse.eye_array(len(allowed), format="csr")[np.flatnonzero(allowed)]

    def _gains(self) -> Array:
        """Return E[(exp(βγᵗr) − 1)/βγᵗ], `(horizon, S, A)`."""
        gains = paid_on_outcomes(self.mdp) * special.exprel(
            exponents(self.mdp, self.beta, self.horizon)
        )
        return np.stack([self.mdp.dynamics.mean(gain) for gain in gains])

    def _recursion(self) -> tuple[sparse.csr_array, sparse.csr_array, Array]:
        """Return the constraints' terms in Z_t, in Z_{t+1}, and in Z_T = 1."""
        n_states, n_actions = self.mdp.shape
        rows = self._rows(self.policy)
        now = policy_matrix(np.ones((self.horizon * n_states, n_actions))).T
        ahead = rows @ sparse.block_diag(tilted(self.mdp, self.beta, self.horizon), format="csr")
        shift = sparse.eye_array(self.horizon * n_states, k=n_states)
        return rows @ now, ahead @ shift, ahead[:, -n_states:].sum(axis=1)

    def _solve(self, tolerance: float) -> EntropicSolution:
        solution = self._induct(self.policy)
        if not solution.meets(tolerance):
            raise unmet(solution, tolerance)
        return solution

    def _induct(self, followed: Array | None) -> EntropicSolution:
        return induct(self.mdp, self.beta, self.horizon, followed, optimising=self.policy is None)

    def _scaling(self, attempt: Attempt, weight: float = 0.0, steps: float = 1.0) -> Scaling:
        unit = largest(paid_on_outcomes(self.mdp)) if self._is_shifted else 1.0
        return Scaling(self._paid, unit or 1.0, True)

    def _attempt(self, attempt: Attempt, tolerance: float, polish: bool) -> EntropicSolution:
        try:
            solution = super()._attempt(attempt, tolerance, polish)
        except SolverError as error:
            raise SolverError(f"{error}; {ILL_CONDITIONED}") from error
        if not (self._is_shifted and self.beta and solution.raw):
            return solution
        z = frozen(1 + self._betas * solution.raw.variable)
        raw = replace(solution.raw, objective=float(z.sum()), variable=z)
        return replace(
            solution, raw=raw, _shown=solution._shown._replace(own=None if polish else ([z], []))
        )

    def _check(self, answer: ConicAnswer, exact: EntropicSolution) -> None:
        from dualcat.solvers.conic.answer import FAR

        with np.errstate(over="ignore"):
            x = self._betas * exact.values
            optimum = exact.values * special.exprel(x) if self._is_shifted else np.exp(x)
        answer.check(float(optimum.sum()), float(np.abs(optimum).sum()), "try another")
        # Where Z is near 0, its sum says nothing of the utilities.
        if not (own := self._read(answer, exact)).meets(FAR):
            raise SolverError(f"{answer.solver}'s policy has a gap of {own.residual:.2g}")

    def _read(self, answer: ConicAnswer, exact: EntropicSolution) -> EntropicSolution:
        """Evaluate the given policy, or else the one that is greedy for the solver's variable."""
        if self.policy is not None:
            return exact
        mdp, y = self.mdp, answer.found[0]
        if not self._is_shifted:
            y = (y - 1) / np.where(self._betas != 0, self._betas, np.inf)
        steps = zip(tilted(mdp, self.beta, self.horizon), [*y[1:], 0 * y[0]], strict=True)
        ahead = np.stack([step @ later for step, later in steps]).reshape(-1, *mdp.shape)
        return self._induct(mdp.restrict(self._gains() + mdp.discount * ahead).argmax(2))

    def _main(self, answer: ConicAnswer) -> Array:
        return answer.duals[0]

    def _values_to_show(self, answer: EntropicSolution) -> tuple[list[Array], list[Any]]:
        with np.errstate(over="ignore", invalid="ignore"):
            value = np.exp(self._betas * answer.values) if self.beta else answer.values
            if (self.beta * paid_on_outcomes(self.mdp)).max() > MAX_EXPONENT:
                return [value], []
            flows = answer.duals
        return [value], [
            (flows[:, self.mdp.allowed] if self.policy is None else flows.sum(2)).ravel()
        ]


def entropic_program(mdp: MDP, beta: float, horizon: int, policy: Any = None) -> EntropicProgram:
    """Return the program of the best entropic utility of the return, or of a policy's.

    The utility is U_β[X] = log E[exp(βX)] / β, about mean + (β/2)·variance. The default solver is
    backward induction on V, which is stable for any β, return and horizon.

    Args:
        mdp: The model; its discount may be 1.
        beta: Negative to avoid risk, 0 for the mean, positive to seek risk; in 1/reward.
        horizon: The number of steps.
        policy: `(S,)`, `(S, A)` or `(horizon, S, A)`, to evaluate it instead of optimising.

    Examples:
        >>> bet = dc.MDP([[[0.5, 0.5]], [[0, 1]]], [[[0, 2]], [[0, 0]]], discount=1, start=[1, 0])
        >>> round(dc.entropic_program(bet, beta=-1, horizon=1).solve().objective, 3)
        0.566
    """
    return EntropicProgram(mdp, beta, horizon, policy)
