"""The entropic utility of the return over a finite horizon: an LP in Z_t = exp(βγᵗ·V_t)."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse, special

from dualcat.arguments import as_count, as_number
from dualcat.arrays import Array, largest
from dualcat.errors import InfeasibleError, ModelError, SolverError
from dualcat.evaluation.utility import as_schedule
from dualcat.model.mdp import MDP, paid_on_outcomes
from dualcat.model.tables import policy_matrix
from dualcat.programs.program import STRUCTURED, Program
from dualcat.solvers.criteria.entropic import EntropicSolution, induct

if TYPE_CHECKING:
    import cvxpy as cp

MAX_VALUES = 250_000_000
"""The most steps times states; their values and actions take 3 GB."""
MAX_EXPONENT = 700.0
ILL_CONDITIONED = "the LP in Z is ill-conditioned where |β|·return is large; use solver='auto'"


class EntropicProgram(Program[EntropicSolution]):
    """For β < 0, max ΣZ subject to Z_t(s) ≤ E[exp(βγᵗr)·Z_{t+1}(s′)] for each action, Z_T = 1.

    For β > 0 it is min ΣZ under ≥. At β = 0, where Z is 1, the variable is V itself. A given policy
    averages each state's constraints.
    """

    def __init__(self, mdp: MDP, beta: float, horizon: int, policy: Any = None) -> None:
        super().__init__(mdp)
        self.beta, self.horizon = as_number(beta, "beta"), as_count(horizon, "horizon")
        if self.horizon * mdp.n_states > MAX_VALUES:
            raise ModelError(
                f"{horizon:,} steps of {mdp.n_states:,} states exceed the limit of "
                f"{MAX_VALUES:,} values; shorten the horizon"
            )
        self.policy = None if policy is None else as_schedule(mdp, policy, horizon)
        self.variable_name = "Z" if self.beta else "V"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.horizon, self.mdp.n_states

    @property
    def _betas(self) -> Array:
        """βγᵗ, as a column."""
        return self.beta * self.mdp.discount ** np.arange(self.horizon)[:, None]

    def _formulate(self, variable: cp.Variable, rewards: Array) -> cp.Problem:
        import cvxpy as cp

        if not self.beta:
            return self._shifted(variable, 1.0)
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

    def _exponents(self) -> Array:
        """Return βγᵗr for each step and outcome."""
        exponents = self._betas * paid_on_outcomes(self.mdp)
        if exponents.max() > MAX_EXPONENT:
            raise ModelError(
                f"the LP's coefficient exp(β·r) overflows at β·r = {exponents.max():g}; "
                "solve() with the default solver does not need it"
            )
        return exponents

    def _tilted(self) -> list[sparse.csr_array]:
        """Return each step's `(S·A, S)` matrix of p·exp(βγᵗr)."""
        dynamics, shape = self.mdp.dynamics, self.mdp.transitions.shape
        weights = dynamics.probabilities * np.exp(self._exponents())
        return [
            sparse.csr_array((w, (dynamics.pairs, dynamics.successors)), shape) for w in weights
        ]

    def _gains(self) -> Array:
        """Return E[(exp(βγᵗr) − 1)/βγᵗ], `(horizon, S, A)`."""
        gains = paid_on_outcomes(self.mdp) * special.exprel(self._exponents())
        return np.stack([self.mdp.dynamics.mean(gain) for gain in gains])

    def _recursion(self) -> tuple[sparse.csr_array, sparse.csr_array, Array]:
        """Return the constraints' terms in Z_t, in Z_{t+1}, and in Z_T = 1."""
        n_states, n_actions = self.mdp.shape
        rows = self._rows(self.policy)
        now = policy_matrix(np.ones((self.horizon * n_states, n_actions))).T
        ahead = rows @ sparse.block_diag(self._tilted(), format="csr")
        shift = sparse.eye_array(self.horizon * n_states, k=n_states)
        return rows @ now, ahead @ shift, ahead[:, -n_states:].sum(axis=1)

    def _solve(self, solver: str, tolerance: float) -> EntropicSolution:
        if self.added:
            return self._solve_with_added(solver)
        followed = self.policy
        if solver != STRUCTURED:
            followed = self._follow(self._run_shifted(solver))
        solution = self._induct(followed, solver)
        if not solution.meets(tolerance):
            cause = "loosen the tolerance" if solver == STRUCTURED else ILL_CONDITIONED
            raise SolverError(f"{solver} stopped at a gap of {solution.residual:.2g}: {cause}")
        return solution

    def _induct(self, followed: Array | None, solver: str) -> EntropicSolution:
        optimising = self.policy is None
        return induct(self.mdp, self.beta, self.horizon, followed, optimising, solver)

    def _run_shifted(self, solver: str) -> Array:
        import cvxpy as cp

        from dualcat.solvers.conic.run import run

        y, unit = cp.Variable(self.shape), largest(paid_on_outcomes(self.mdp)) or 1.0
        try:
            run(self._shifted(y, unit), solver)
        except (InfeasibleError, SolverError) as error:
            raise SolverError(f"{solver} found no answer: {ILL_CONDITIONED}") from error
        return unit * y.value

    def _follow(self, shifted: Array) -> Array:
        """Return the given policy, or else the `(horizon, S)` actions that are greedy for Y."""
        if self.policy is not None:
            return self.policy
        mdp, later = self.mdp, [*shifted[1:], np.zeros(self.mdp.n_states)]
        ahead = np.stack([step @ y for step, y in zip(self._tilted(), later, strict=True)])
        return mdp.restrict(self._gains() + mdp.discount * ahead.reshape(-1, *mdp.shape)).argmax(2)

    def _solve_with_added(self, solver: str) -> EntropicSolution:
        """Return the exact answer if it meets the added constraints, and else an unproved one."""
        from dualcat.solvers.conic.run import run

        run(self.problem, solver)
        found, duals = self.variable.value, [c.dual_value for c in self.problem.constraints]
        solution = self._induct(self.policy, solver)
        if not self._added_bind(self._values_to_show(solution)[0], found, duals):
            return solution
        if self.beta:
            found = (found - 1) / np.where(self._betas != 0, self._betas, np.inf)
        return replace(self._induct(self._follow(found), solver), gap=None)

    def _values_to_show(self, answer: EntropicSolution) -> tuple[Array, list[Any]]:
        with np.errstate(over="ignore", invalid="ignore"):
            value = np.exp(self._betas * answer.values) if self.beta else answer.values
            if (self.beta * paid_on_outcomes(self.mdp)).max() > MAX_EXPONENT:
                return value, []
            return value, [self._multipliers(answer), *(np.zeros(c.shape) for c in self.added)]

    def _multipliers(self, answer: EntropicSolution) -> Array:
        """Return the flow that each state and step's unit weight sends along the policy."""
        scale = 1.0 if self.beta else self.mdp.discount
        flows, arriving = [], np.zeros(self.mdp.n_states)
        for policy, step in zip(answer.policy, self._tilted(), strict=True):
            flows.append((1 + scale * arriving)[:, None] * policy)
            arriving = flows[-1].ravel() @ step
        stacked = np.stack(flows)
        return (stacked[:, self.mdp.allowed] if self.policy is None else stacked.sum(2)).ravel()


def entropic_program(mdp: MDP, beta: float, horizon: int, policy: Any = None) -> EntropicProgram:
    """Return the program of the best entropic utility of the return, or of a policy's.

    The utility is U_β[X] = log E[exp(βX)] / β, about mean + (β/2)·variance. The default solver is
    backward induction on V, which is stable for any β, return and horizon.

    Args:
        mdp: The model; its discount may be 1.
        beta: Negative to avoid risk, 0 for the mean, positive to seek risk; in 1/reward.
        horizon: The number of steps.
        policy: `(S,)`, `(S, A)` or `(horizon, S, A)`, to evaluate it instead of optimising.
    """
    return EntropicProgram(mdp, beta, horizon, policy)
