"""The barrier on time in danger (eq 4)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arguments import as_positive
from dualcat.arrays import Array, frozen
from dualcat.cautions.caution import Caution
from dualcat.cautions.terms import BoundCaution, Constants, Term
from dualcat.model.mdp import MDP
from dualcat.model.tables import as_weights, on_pairs

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Barrier(Caution):
    """ρ(d) = −log(δ − ⟨d, danger⟩): it keeps the discounted share of time in danger below δ.

    Args:
        danger: A mask, or weights in [0, 1], of shape `(S,)` or `(S, A)`.
        delta: δ > 0.
    """

    danger: Array
    delta: float

    def __init__(self, danger: Any, delta: float = 0.5) -> None:
        delta = as_positive(delta, "delta")
        self.__dict__.update(danger=as_weights(danger, "danger"), delta=delta)

    def bind(self, mdp: MDP, weight: float = 1.0) -> BoundCaution:
        """Return this caution, times `weight`, on a model."""
        statistics = frozen(on_pairs(mdp, self.danger, "danger")[None])
        return BoundCaution(mdp.shape, (BarrierTerm(weight, statistics, self.delta),))

    def __repr__(self) -> str:
        return f"Barrier(delta={self.delta:g})"


@dataclass(frozen=True, eq=False)
class BarrierTerm(Term):
    """A barrier on a model; its one statistic is the time in danger."""

    weight: float
    statistics: Array
    delta: float

    def value(self, x: Array) -> Array:
        if x.ndim == 1:
            room = self.delta - x.item()
            return np.asarray(-self.weight * math.log(room) if room > 0 else math.inf)
        with np.errstate(divide="ignore"):
            return -self.weight * np.log(np.maximum(self.delta - x[0], 0.0))

    def slope(self, x: Array) -> Array:
        return self.weight / (self.delta - x)

    def expression(self, x: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        return -self.weight * cp.log(self.delta - x[0])

    def constants(self, low: Array, high: Array) -> Constants:
        room = self.delta - float(high[0])
        if room <= 0:
            return Constants(math.inf, math.inf, math.inf)
        return Constants(
            self.weight / (2 * room),
            self.weight * max(abs(math.log(self.delta)), abs(math.log(room))),
            self.weight * math.log(self.delta / room),
        )
