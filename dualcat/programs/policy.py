"""The Q-LP (eq 13) and its dual (eq 14): the action values and the occupancy of one policy."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from dualcat.arrays import Array
from dualcat.cautions.bound import BoundCaution
from dualcat.model.mdp import MDP
from dualcat.model.tables import as_policy, policy_matrix
from dualcat.programs.base.derived import DerivedProgram
from dualcat.programs.base.program import Scaling
from dualcat.solvers.criteria.discounted.criterion import Discounted
from dualcat.solvers.solution import Solution, unmet

if TYPE_CHECKING:
    import cvxpy as cp


class _PolicyProgram(DerivedProgram[Solution]):
    def __init__(self, mdp: MDP, policy: Any) -> None:
        super().__init__(mdp)
        self._criterion, self.policy = Discounted(mdp), as_policy(mdp, policy)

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

    def _solve(self, tolerance: float) -> Solution:
        found = self._criterion.evaluate(self.policy, BoundCaution(self.shape), tolerance)
        if not found.meets(tolerance):
            raise unmet(found, tolerance)
        return found

    def _pinned(self) -> list[Array]:
        """The multipliers of the forbidden pairs' constraint, if there is one."""
        return [] if self.mdp.allowed.all() else [np.zeros(np.count_nonzero(~self.mdp.allowed))]


class QProgram(_PolicyProgram):
    """min Σ μ·π·Q subject to (Q − r − γ·P·π·Q)/h ≥ 0."""

    variable_name = "Q"

    def dual(self) -> DualQProgram:
        """Return the dual Q-LP."""
        self._check_has_dual()
        return DualQProgram(self.mdp, self.policy)

    def _formulate(self, variables: list[cp.Variable], scaling: Scaling) -> cp.Problem:
        import cvxpy as cp

        q, pairs = cp.vec(variables[0], order="C"), np.flatnonzero(self.mdp.allowed)
        bellman = self._bellman[pairs] @ q >= scaling.rewards.flat[pairs] / self.mdp.leak
        constraints = self._with_forbidden_at_zero(bellman, variables[0])
        return cp.Problem(cp.Minimize(self._first_step @ q), constraints)

    def _values_to_show(self, answer: Solution) -> tuple[list[Array], list[Any]]:
        allowed = self.mdp.allowed
        return [np.where(allowed, answer.q, 0.0)], [answer.occupancy[allowed], *self._pinned()]


class DualQProgram(_PolicyProgram):
    """max ⟨d, r⟩/h subject to (d − γ·π·Pᵀd)/h = μ·π."""

    variable_name = "d"
    variable_in_reward_units = False

    def dual(self) -> QProgram:
        """Return the Q-LP."""
        self._check_has_dual()
        return QProgram(self.mdp, self.policy)

    def _formulate(self, variables: list[cp.Variable], scaling: Scaling) -> cp.Problem:
        import cvxpy as cp

        d, pairs = cp.vec(variables[0], order="C"), np.flatnonzero(self.mdp.allowed)
        flow = self._bellman[pairs][:, pairs].T @ d[pairs] == self._first_step[pairs]
        constraints = self._with_forbidden_at_zero(flow, variables[0])
        return cp.Problem(cp.Maximize(scaling.rewards.ravel() @ d / self.mdp.leak), constraints)

    def _solve(self, tolerance: float) -> Solution:
        found = super()._solve(tolerance)
        return replace(found, _duals=found.q)

    def _values_to_show(self, answer: Solution) -> tuple[list[Array], list[Any]]:
        return [answer.occupancy], [answer.q[self.mdp.allowed], *self._pinned()]


def q_program(mdp: MDP, policy: Any) -> QProgram:
    """Return the Q-LP: its variable is the policy's action values, its duals the occupancy.

    Examples:
        >>> moves = [[[1, 0], [0, 1]]] * 2  # action k leads to state k
        >>> mdp = dc.MDP(moves, rewards=[0, 1], discount=0.9, start=[1, 0])
        >>> program = dc.q_program(mdp, [1, 1])
        >>> program.solve().q.round(3).tolist()
        [[8.1, 9.0], [9.1, 10.0]]
    """
    return QProgram(mdp, policy)


def dual_q_program(mdp: MDP, policy: Any) -> DualQProgram:
    """Return the dual Q-LP: its variable is the policy's occupancy, its duals the action values.

    Examples:
        >>> moves = [[[1, 0], [0, 1]]] * 2  # action k leads to state k
        >>> mdp = dc.MDP(moves, rewards=[0, 1], discount=0.9, start=[1, 0])
        >>> dc.dual_q_program(mdp, [1, 1]).solve().occupancy.round(3).tolist()
        [[0.0, 0.1], [0.0, 0.9]]
    """
    return DualQProgram(mdp, policy)
