"""The V-LP: the optimal values."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arrays import Array
from dualcat.cautions.terms import BoundCaution
from dualcat.evaluation.evaluate import action_values, evaluate_bound
from dualcat.model.mdp import MDP
from dualcat.model.tables import one_hot
from dualcat.programs.linear import LinearProgram
from dualcat.solvers.certificate import Certificate
from dualcat.solvers.problem import Problem
from dualcat.solvers.solution import Solution
from dualcat.solvers.structured import solve_convex

if TYPE_CHECKING:
    import cvxpy as cp


class ValueProgram(LinearProgram):
    """min μ·V subject to (V − r − γ·P·V)/h ≥ 0."""

    variable_name = "V"

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.mdp.n_states,)

    def _formulate(self, variable: cp.Variable, rewards: Array) -> cp.Problem:
        import cvxpy as cp

        mdp, pairs = self.mdp, np.flatnonzero(self.mdp.allowed)
        bellman = mdp.flow_matrix.T.tocsr()[pairs] @ variable >= rewards.flat[pairs] / mdp.leak
        return cp.Problem(cp.Minimize(mdp.start @ variable), [bellman])

    def _certify(self, found: Array | None, tolerance: float) -> Certificate:
        return solve_convex(Problem(self.mdp, BoundCaution(self.mdp.shape)), tolerance, found)

    def _exact(self, solution: Solution) -> tuple[Array, list[Any]]:
        return solution.values, [solution.occupancy[self.mdp.allowed]]

    def _bent(self, solution: Solution, found: Array) -> Solution:
        """Return the evaluation of the policy that is greedy for the solver's V."""
        mdp = self.mdp
        actions = action_values(mdp, mdp.rewards, found).argmax(axis=1)
        own = evaluate_bound(mdp, one_hot(actions, mdp.n_actions))
        residual = float((solution.values - own.values).max()) + solution.residual
        return replace(solution, policy=own.policy, values=own.values, q=own.q, residual=residual)


def value_program(mdp: MDP) -> ValueProgram:
    """Return the V-LP: its variable is the optimal values, its duals the optimal occupancy."""
    return ValueProgram(mdp)
