"""The V-LP: the optimal values."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arrays import Array, largest
from dualcat.cautions.bound import BoundCaution
from dualcat.model.mdp import MDP
from dualcat.programs.derived import DerivedProgram
from dualcat.programs.program import Scaling
from dualcat.solvers.criteria.discounted.bellman import BellmanBound
from dualcat.solvers.criteria.discounted.criterion import Discounted
from dualcat.solvers.solution import Solution

if TYPE_CHECKING:
    import cvxpy as cp

    from dualcat.solvers.conic.answer import ConicAnswer

TIGHT = 1e-6
"""A solver leaves a tight constraint this much slack, as a share of the values."""


class ValueProgram(DerivedProgram[Solution]):
    """min μ·V subject to (V − r − γ·P·V)/h ≥ 0."""

    variable_name = "V"

    def __init__(self, mdp: MDP) -> None:
        super().__init__(mdp)
        self._criterion = Discounted(mdp)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.mdp.n_states,)

    def _formulate(self, variables: list[cp.Variable], scaling: Scaling) -> cp.Problem:
        import cvxpy as cp

        mdp, pairs, (v,) = self.mdp, np.flatnonzero(self.mdp.allowed), variables
        bellman = mdp.flow_matrix.T.tocsr()[pairs] @ v >= scaling.rewards.flat[pairs] / mdp.leak
        return cp.Problem(cp.Minimize(mdp.start @ v), [bellman])

    def _solve(self, tolerance: float) -> Solution:
        return replace(self._criterion.best(tolerance), _duals=None)

    def _values_to_show(self, answer: Solution) -> tuple[list[Array], list[Any]]:
        return [answer.values], [answer.occupancy[self.mdp.allowed]]

    def _read(self, answer: ConicAnswer, exact: Solution) -> Solution:
        """Evaluate the policy that is greedy for the solver's V; its multipliers settle ties."""
        bound = BellmanBound(self.mdp, self._criterion.priced(None), answer.found[0])
        is_tight = bound.q >= bound.best[:, None] - TIGHT * bound.top * self.mdp.leak
        actions = np.where(is_tight, self._main(answer), -np.inf).argmax(axis=1)
        own = self._criterion.evaluate(actions, BoundCaution(self.mdp.shape), 1e-6)
        gap = max(exact.upper - own.objective, 0.0) + own.residual
        residual = largest(exact.values - own.values) + exact.residual + own.residual
        return replace(own, gap=gap, residual=residual)


def value_program(mdp: MDP) -> ValueProgram:
    """Return the V-LP: its variable is the optimal values, its duals the optimal occupancy."""
    return ValueProgram(mdp)
