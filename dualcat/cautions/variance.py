"""The variance of the reward per step (eq 5)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dualcat.arrays import Array, frozen
from dualcat.cautions.caution import Caution
from dualcat.cautions.terms import BoundCaution, Constants, Term
from dualcat.kernels.bellman import row_maxima
from dualcat.model.mdp import MDP, paid_on_outcomes

if TYPE_CHECKING:
    import cvxpy as cp


class Variance(Caution):
    """ρ(d) = ⟨d, r₂⟩ − ⟨d, r⟩²: the variance of one step's reward under the occupancy.

    It is concave in d, so its oracle is not one convex program but a certified search over the
    mean.
    """

    def __init__(self) -> None:
        """It has no parameters: the rewards are the task's own."""

    def __repr__(self) -> str:
        return "Variance()"

    def bind(self, mdp: MDP, weight: float = 1.0) -> BoundCaution:
        """Return this caution, times `weight`, on a model."""
        # Moments about a typical reward do not cancel when all rewards share a large offset.
        best = row_maxima(frozen(mdp.restrict(mdp.rewards)))
        centred = mdp.rewards - np.partition(best, len(best) // 2)[len(best) // 2]
        moments = np.stack([centred, mdp.reward_variances + centred**2]) * mdp.allowed
        return BoundCaution(mdp.shape, (VarianceTerm(weight, frozen(moments), mdp),))


@dataclass(frozen=True, eq=False)
class VarianceTerm(Term):
    """The variance on a model; its statistics are the reward's two moments about a constant."""

    weight: float
    statistics: Array
    mdp: MDP

    def value(self, x: Array) -> Array:
        return self.weight * np.maximum(x[1] - x[0] ** 2, 0.0)

    def slope(self, x: Array) -> Array:
        return self.weight * np.array([-2 * x[0], 1.0])

    def expression(self, x: cp.Expression) -> cp.Expression:
        return self.weight * (x[1] - x[0] ** 2)

    def constants(self, low: Array, high: Array) -> Constants:
        dynamics, paid = self.mdp.dynamics, paid_on_outcomes(self.mdp)
        square = self.weight * float(np.ptp(paid[self.mdp.allowed.ravel()[dynamics.pairs]])) ** 2
        return Constants(square / 2, square / 4, square / 4)
