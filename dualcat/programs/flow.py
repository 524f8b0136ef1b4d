"""The programs over a flow of visits to pairs, under any criterion."""

from __future__ import annotations

import copy
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np
from scipy import sparse

from dualcat.arrays import Array
from dualcat.cautions.bound import BoundCaution
from dualcat.errors import SolverError
from dualcat.model.mdp import MDP
from dualcat.model.tables import policy_matrix
from dualcat.programs.program import Answer, Program
from dualcat.solvers.criteria.criterion import Criterion
from dualcat.solvers.problem import Problem
from dualcat.solvers.scalar_search import solve_any
from dualcat.solvers.solution import Solution
from dualcat.solvers.structured import solve_convex

if TYPE_CHECKING:
    import cvxpy as cp

    from dualcat.solvers.conic.added import Added
    from dualcat.solvers.conic.answer import ConicAnswer
    from dualcat.solvers.conic.run import Attempt


class FlowProgram(Program[Answer]):
    """A maximisation over visits, whose multipliers are the values."""

    variable_name = "x"
    variable_in_reward_units = False

    def __init__(self, criterion: Criterion, caution: BoundCaution | None = None) -> None:
        super().__init__(criterion.mdp)
        self._data = Problem(criterion, caution or BoundCaution(criterion.shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self._data.criterion.shape

    @property
    def _needs_cvxpy(self) -> bool:
        return bool(self.added) or self._data.method == "conic"

    def _solve(self, tolerance: float) -> Answer:
        return cast(Answer, solve_any(self._data, tolerance, solve_convex))

    def _attempt(self, attempt: Attempt, tolerance: float, polish: bool) -> Answer:
        def solve(polish: bool, problem: Problem, tolerance: float, _: Array | None) -> Solution:
            convex = copy.copy(self)
            convex._data, convex.mdp = problem, problem.mdp
            return Program._attempt(convex, attempt, tolerance, polish)

        last = None if polish else partial(solve, False)
        return cast(Answer, solve_any(self._data, tolerance, partial(solve, True), last))

    def _added(self) -> Added | None:
        from dualcat.solvers.conic.added import Added

        return (
            Added(self.variable, self.added, self._data.conic_terms) if self._needs_cvxpy else None
        )

    def _polish(
        self, answer: ConicAnswer, tolerance: float, is_wanted: bool
    ) -> tuple[Answer, Array]:
        from dualcat.solvers.conic.polish import polish

        best, given, y = polish(self._data, answer, tolerance, is_wanted)
        answer.check(self._optimum(best), best._residual_scale.size)
        return cast(Answer, given), y

    def _optimum(self, best: Solution) -> float:
        """Return what a solver should find."""
        return best.objective

    def _prove_infeasible(self, added: Added | None) -> None:
        problem = self._data
        if problem.criterion.mixes:
            rows = (added and added.budgets(self.mdp.allowed)) or ()
            caution = problem.caution.without(problem.caution.scored if problem.conic_terms else ())
            with suppress(SolverError):
                solve_convex(
                    replace(problem, caution=caution, budgets=(*problem.budgets, *rows), limits=()),
                    1e-2,
                )


def outflow_matrix(mdp: MDP) -> sparse.csr_array:
    """Return the `(S, S·A)` matrix that adds up each state's visits."""
    return policy_matrix(np.ones(mdp.shape))


def only_on(variable: cp.Variable, pairs: Array) -> list[cp.Constraint]:
    """Return the constraints that visits are not negative, and are 0 outside the mask `pairs`."""
    import cvxpy as cp

    closed = np.flatnonzero(~np.broadcast_to(pairs, variable.shape))
    flat = cp.vec(variable, order="C")
    return [flat >= 0, *([flat[closed] == 0] if len(closed) else [])]


def sign_duals(advantages: Array, pairs: Array) -> list[Array]:
    """Return the multipliers of `only_on`, given what a visit to each pair would add."""
    closed = ~np.broadcast_to(pairs, advantages.shape)
    shortfalls = np.where(closed, 0.0, -advantages).clip(0).ravel()
    return [shortfalls, *([advantages[closed]] if closed.any() else [])]


def rise(mdp: MDP, values: Array) -> Array:
    """Return P·V − V, `(S, A)`."""
    return (mdp.transitions @ values).reshape(mdp.shape) - values[:, None]
