"""The Q-LP (eq 13) and its dual (eq 14): the action values and the occupancy of one policy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from dualcat.arrays import Array, largest
from dualcat.evaluation.evaluate import evaluate_bound
from dualcat.model.mdp import MDP
from dualcat.model.tables import as_policy, policy_matrix, under
from dualcat.programs.linear import LinearProgram
from dualcat.solvers.accuracy import aim, rounding
from dualcat.solvers.certificate import Certificate, value_error
from dualcat.solvers.solution import Solution
from dualcat.solvers.structured import unmet

if TYPE_CHECKING:
    import cvxpy as cp


class _PolicyProgram(LinearProgram):
    def __init__(self, mdp: MDP, policy: Any) -> None:
        super().__init__(mdp)
        self.policy = as_policy(mdp, policy)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mdp.shape

    @property
    def _first_step(self) -> Array:
        """μ(s)·π(a|s), flat."""
        return (self.mdp.start[:, None] * self.policy).ravel()

    @property
    def _bellman(self) -> sparse.csr_array:
        """(I − γ·P·π)/h over pairs."""
        mdp = self.mdp
        step = mdp.transitions @ policy_matrix(self.policy)
        return sparse.csr_array(sparse.eye_array(self.policy.size) - mdp.discount * step) / mdp.leak

    def _with_forbidden_at_zero(
        self, main: cp.Constraint, variable: cp.Variable
    ) -> list[cp.Constraint]:
        return [main] if self.mdp.allowed.all() else [main, variable[~self.mdp.allowed] == 0]

    def _certify(self, found: Array | None, tolerance: float) -> Certificate:
        mdp = self.mdp
        guess = (
            under(self.policy, found)
            if found is not None and self.variable_in_reward_units
            else None
        )
        evaluation = evaluate_bound(mdp, self.policy, tolerance=aim(mdp, tolerance), guess=guess)
        size = largest(evaluation.values)
        noise = rounding(mdp, size + largest(under(self.policy, np.abs(mdp.rewards))))
        error = value_error(evaluation) + noise
        certificate = Certificate(
            evaluation, error, error, 4 * noise, size, evaluation.q, np.empty(0)
        )
        if not certificate.meets(tolerance):
            raise unmet(certificate, tolerance)
        return certificate

    def _pinned(self) -> list[Array]:
        """The multipliers of the forbidden pairs' constraint, if there is one."""
        return [] if self.mdp.allowed.all() else [np.zeros(np.count_nonzero(~self.mdp.allowed))]


class QProgram(_PolicyProgram):
    """min Σ μ·π·Q subject to (Q − r − γ·P·π·Q)/h ≥ 0."""

    variable_name = "Q"

    def _formulate(self, variable: cp.Variable, rewards: Array) -> cp.Problem:
        import cvxpy as cp

        q, pairs = cp.vec(variable, order="C"), np.flatnonzero(self.mdp.allowed)
        bellman = self._bellman[pairs] @ q >= rewards.flat[pairs] / self.mdp.leak
        constraints = self._with_forbidden_at_zero(bellman, variable)
        return cp.Problem(cp.Minimize(self._first_step @ q), constraints)

    def _exact(self, solution: Solution) -> tuple[Array, list[Any]]:
        allowed = self.mdp.allowed
        return np.where(allowed, solution.q, 0.0), [solution.occupancy[allowed], *self._pinned()]


class DualQProgram(_PolicyProgram):
    """max ⟨d, r⟩/h subject to (d − γ·π·Pᵀd)/h = μ·π."""

    variable_name = "d"
    variable_in_reward_units = False

    def _formulate(self, variable: cp.Variable, rewards: Array) -> cp.Problem:
        import cvxpy as cp

        d, pairs = cp.vec(variable, order="C"), np.flatnonzero(self.mdp.allowed)
        flow = self._bellman[pairs][:, pairs].T @ d[pairs] == self._first_step[pairs]
        constraints = self._with_forbidden_at_zero(flow, variable)
        return cp.Problem(cp.Maximize(rewards.ravel() @ d / self.mdp.leak), constraints)

    def _duals(self, certificate: Certificate) -> Array:
        return certificate.evaluation.q

    def _exact(self, solution: Solution) -> tuple[Array, list[Any]]:
        return solution.occupancy, [solution.q[self.mdp.allowed], *self._pinned()]


def q_program(mdp: MDP, policy: Any) -> QProgram:
    """Return the Q-LP: its variable is the policy's action values, its duals the occupancy."""
    return QProgram(mdp, policy)


def dual_q_program(mdp: MDP, policy: Any) -> DualQProgram:
    """Return the dual Q-LP: its variable is the policy's occupancy, its duals the action values."""
    return DualQProgram(mdp, policy)
