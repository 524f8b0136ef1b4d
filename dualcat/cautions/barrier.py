"""The barrier on time in danger (eq 4)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arguments import as_positive
from dualcat.arrays import Array, frozen
from dualcat.cautions.caution import Caution
from dualcat.cautions.terms import UNBOUNDED, Constants, LinearLimit, OccupancyError, Term
from dualcat.model.mdp import MDP
from dualcat.model.tables import as_cost, as_weights, on_pairs

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Barrier(Caution):
    """ρ(d) = −log(δ − ⟨d, danger⟩): it keeps the discounted share of time in danger below δ.

    Args:
        danger: A mask, or weights in [0, 1], of shape `(S,)` or `(S, A)`.
        delta: δ > 0.

    Examples:
        >>> mdp = dc.domains.garnet(5, 2)
        >>> oracle = dc.solve(mdp, dc.Barrier([1, 0, 0, 0, 0], delta=0.2))
        >>> print(oracle.occupancy[0].sum().round(3))
        0.02
    """

    danger: Array
    delta: float

    def __init__(self, danger: Any, delta: float = 0.5) -> None:
        delta = as_positive(delta, "delta")
        self.__dict__.update(danger=as_weights(danger, "danger"), delta=delta)

    def _term(self, mdp: MDP, weight: float) -> Term:
        danger = on_pairs(mdp, as_cost(mdp, self.danger, "danger"), "danger")
        return BarrierTerm(weight, frozen(danger[None]), self.delta)

    def _dangers(self, mdp: MDP) -> list[Array]:
        return [as_cost(mdp, self.danger, "danger")]

    def __repr__(self) -> str:
        return f"Barrier(delta={self.delta:g})"


@dataclass(frozen=True, eq=False)
class BarrierTerm(LinearLimit):
    """A barrier on a model; its one statistic is the time in danger, and its limit is δ."""

    weight: float
    statistics: Array
    limit: float

    name, domain = "barrier", "the barrier"

    @property
    def symbol(self) -> str:  # type: ignore[override]
        return rf"\bigl(-\log({self.limit:g} - \langle d, \mathrm{{danger}} \rangle)\bigr)"

    @property
    def danger(self) -> Array:
        return np.array([1 / self.limit])

    def at(self, x: Array) -> Array:
        if x.ndim == 1:
            room = self.limit - x.item()
            return np.asarray(-self.weight * math.log(room) if room > 0 else math.inf)
        with np.errstate(divide="ignore"):
            return -self.weight * np.log(np.maximum(self.limit - x[0], 0.0))

    def slope(self, x: Array) -> Array:
        return self.weight / (self.limit - x)

    def atoms(self, x: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        return -self.weight * cp.log(self.limit - x[0])

    def doubt(self, occupancy: Array, error: OccupancyError) -> float:
        spent = self.measure(occupancy).item()
        room, reach = self.limit - spent, error.of(spent, 1.0)
        if abs(room) <= reach:
            return math.inf
        return -self.weight * math.log1p(-reach / room) if room > 0 else 0.0

    def constants(self, low: Array, high: Array) -> Constants:
        room = self.limit - float(high[0])
        if room <= 0:
            return UNBOUNDED
        return Constants(
            self.weight / (2 * room),
            self.weight * max(abs(math.log(self.limit)), abs(math.log(room))),
            self.weight * math.log(self.limit / room),
        )

    def breach(self, occupancy: Array) -> str:
        spent = self.measure(occupancy).item()
        return f"its time in danger is {spent:.3g}, and the barrier is at {self.limit:g}"
