"""The answer to a discounted program."""

from __future__ import annotations

from dataclasses import dataclass, field

from dualcat.arrays import Array, frozen
from dualcat.evaluation.evaluate import Evaluation
from dualcat.solvers.certificate import Certificate


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Evaluation):
    """A policy's evaluation, with the proof of how near it is to the program's optimum.

    Attributes:
        gap: A proven bound on the optimum less `objective`; None only where a user's own
            constraint allows no proof.
        residual: A bound on how far the policy is from optimal in its worst state, visited or
            not, for the reward less each caution and constraint at its price. Where the program
            fixes the policy, a bound on the error in its values.
        prices: For each constraint, the objective gained per unit of its limit.
        solver: `"structured"`, or the name of the CVXPY solver that ran.
    """

    gap: float | None
    residual: float
    prices: Array
    solver: str
    _duals: Array | None = field(default=None, kw_only=True)

    @classmethod
    def of(cls, certificate: Certificate, solver: str, duals: Array | None) -> Solution:
        """Return a certified answer; without `duals`, the multipliers are the occupancy."""
        found = certificate.evaluation
        return cls(
            found.mdp,
            found.policy,
            found.values,
            found.q,
            found.caution,
            certificate.gap if certificate.is_proved else None,
            certificate.residual,
            frozen(certificate.prices),
            solver,
            _occupancy=found._occupancy,
            _duals=duals,
        )

    @property
    def duals(self) -> Array:
        """The multipliers of the program's main constraint, with the sign of its dual's variable.

        They are the occupancy for the Q-LP and the V-LP, the action values for the dual Q-LP, and
        for the occupancy program the values of the priced reward.
        """
        return self.occupancy if self._duals is None else self._duals

    def summary(self) -> dict[str, object]:
        """Return the objective, its parts and its certificate."""
        gap = "not proved" if self.gap is None else self.gap
        return {**super().summary(), "gap": gap, "residual": self.residual, "solver": self.solver}
