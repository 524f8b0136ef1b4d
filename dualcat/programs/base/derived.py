"""The programs whose variable is worked out from a policy, such as its values."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dualcat.arrays import Array, largest
from dualcat.errors import ModelError, SolverError
from dualcat.programs.base.program import Answer, Program, Scaling

if TYPE_CHECKING:
    from dualcat.solvers.conic.answer import ConicAnswer
    from dualcat.solvers.conic.run import Attempt

EXACTLY = 1e-9
"""How closely the exact answer must meet an added constraint for that not to bind."""


class DerivedProgram(Program[Answer]):
    """An LP whose answer belongs to one policy, unless an added constraint binds.

    If one does, the variable is no policy's any more. It then shows the solver's own answer, and
    the solution's gap is None.
    """

    def _check_has_dual(self) -> None:
        if self.added:
            raise ModelError("take the dual before adding constraints to this program's variable")

    def _read(self, answer: ConicAnswer, exact: Answer) -> Answer:
        """Return the solution that goes with the solver's own variable."""
        return exact

    def _check(self, answer: ConicAnswer, exact: Answer) -> None:
        answer.check(exact.objective, exact._residual_scale.size)

    def _polish(
        self, answer: ConicAnswer, tolerance: float, is_wanted: bool
    ) -> tuple[Answer, Array]:
        from dualcat.solvers.conic.answer import FAR

        exact, found = self._solve(tolerance), answer.found[0]
        value = self._values_to_show(exact)[0][0] if answer.added else found
        if answer.is_met(value, largest(value), EXACTLY):
            self._check(answer, exact)
            return exact if is_wanted else self._read(answer, exact), np.zeros(len(answer.y))
        if not (answer.violation <= FAR and answer.is_met(found, largest(found), FAR)):
            raise SolverError(f"{answer.solver}'s answer is far from meeting the constraints")
        return replace(self._read(answer, exact), gap=None, _duals=self._main(answer)), answer.y

    def _main(self, answer: ConicAnswer) -> Array:
        """Return the solver's own multipliers of the main constraint, shaped as `duals` are."""
        main = np.zeros((*self.mdp.shape, *answer.duals[0].shape[1:]))
        main[self.mdp.allowed] = answer.duals[0]
        return main

    def _scaling(self, attempt: Attempt, weight: float = 0.0, steps: float = 1.0) -> Scaling:
        # Nothing would correct a variable that an added constraint has moved.
        return super()._scaling(replace(attempt, caps=attempt.caps and not self.added))
