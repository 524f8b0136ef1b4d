"""The programs whose variable a policy determines: the Q-LP, its dual, and the V-LP."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from dualcat.arrays import Array
from dualcat.model.mdp import MDP, check_discounted
from dualcat.programs.program import STRUCTURED, Program, as_prices
from dualcat.solvers.certificate import Certificate
from dualcat.solvers.solution import Solution


class LinearProgram(Program[Solution]):
    """An LP whose answer is one policy's values or occupancy, unless an added constraint binds.

    If one does, the variable is no policy's any more. It then shows the solver's own answer, and
    the solution's gap is None.
    """

    def __init__(self, mdp: MDP) -> None:
        super().__init__(mdp)
        check_discounted(mdp)

    @abstractmethod
    def _certify(self, found: Array | None, tolerance: float) -> Certificate:
        """Solve without added constraints, starting from the variable that a conic solver found."""

    @abstractmethod
    def _exact(self, solution: Solution) -> tuple[Array, list[Any]]:
        """Return the variable and the multipliers that belong to a solution's policy."""

    def _duals(self, certificate: Certificate) -> Array | None:
        """Return the main multipliers, or None if they are the occupancy."""
        return None

    def _bent(self, solution: Solution, found: Array) -> Solution:
        """Return the solution that goes with a variable which an added constraint has moved."""
        return solution

    def _solve(self, solver: str, tolerance: float) -> Solution:
        found: Array | None = None
        if solver != STRUCTURED:
            found, duals = self._run_conic(solver, *self._scaled(self.mdp))
        certificate = self._certify(found, tolerance)
        solution = Solution.of(certificate, solver, self._duals(certificate))
        if found is None or not self.added:
            return solution
        prices = as_prices(duals[-len(self.added) :])
        if not self._added_bind(self._exact(solution)[0], found, duals):
            return replace(solution, prices=0 * prices)
        main = np.zeros(self.mdp.shape)
        main[self.mdp.allowed] = duals[0]
        return replace(self._bent(solution, found), gap=None, prices=prices, _duals=main)

    def _values_to_show(self, answer: Solution) -> tuple[Array, list[Any]]:
        value, duals = self._exact(answer)
        return value, [*duals, *answer.prices]
